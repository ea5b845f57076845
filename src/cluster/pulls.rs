//! Noticing that a node cannot pull Drover's own image.

use std::fmt;
use std::time::Duration;

use super::error::Result;
use super::{Cluster, Query};
use crate::api::Object;

/// A container's reasons to wait: pkg/kubelet/images/types.go. No retry mends the first two.
const HOPELESS: [&str; 2] = ["ErrImageNeverPull", "InvalidImageName"];
const RETRIED: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];
/// Most pods have started by then, and need no second watch.
const USUAL_START: Duration = Duration::from_secs(2);
/// Of a pod's time to start, pulls may fail for one part in so many. By default that gives a kubelet three tries.
const PARTS: u32 = 4;
/// A status would cut a longer one off before its remedy.
const LONGEST_CAUSE: usize = 160;

pub struct FailedPull {
    image: String,
    cause: String,
    is_hopeless: bool,
}

impl FailedPull {
    /// Of that container, among any that were injected beside it.
    pub fn of(pod: &Object, container: &str) -> Option<Self> {
        let own = |list| pod.items(list).iter().find(|one| one["name"] == container);
        let waiting = &own("/status/containerStatuses")?["state"]["waiting"];
        let (image, reason) = (own("/spec/containers")?["image"].as_str()?, waiting["reason"].as_str()?);
        let is_hopeless = HOPELESS.contains(&reason);
        // Each layer of the runtime repeats the image's name before the cause.
        let message = waiting["message"].as_str().unwrap_or(reason);
        let cause = message.rsplit_once(&format!("{image}\": ")).map_or(message, |(_, cause)| cause);
        let cause = cause.replace(&format!("{image}: "), "").chars().take(LONGEST_CAUSE).collect();
        (is_hopeless || RETRIED.contains(&reason)).then(|| Self {
            image: image.to_owned(),
            cause,
            is_hopeless,
        })
    }
}

impl fmt::Display for FailedPull {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "its image, {}, cannot be pulled ({}); make one with `drover image push REF`, and give that as \
             --mover-image, mover.image or the pair's moverImage",
            self.image, self.cause
        )
    }
}

impl Cluster {
    /// Tells of a failed pull at once, and ends only if it lasts. It is to be raced with a wait of `patience`.
    pub async fn give_up_on_pull(
        &self,
        pods: &Query,
        container: &str,
        patience: Duration,
        tell: impl Fn(&FailedPull),
    ) -> Result<FailedPull> {
        let failed = |pods: &[Object]| {
            pods.iter().filter(|pod| !pod.is_terminating()).find_map(|pod| FailedPull::of(pod, container))
        };
        tokio::time::sleep(USUAL_START).await;
        loop {
            let found = self.wait_until_all(pods, patience, |pods| failed(pods).is_some()).await?;
            let Some(pull) = failed(&found) else { continue };
            if pull.is_hopeless {
                return Ok(pull);
            }
            tell(&pull);
            let found = self.wait_until_all(pods, patience / PARTS, |pods| failed(pods).is_none()).await?;
            if failed(&found).is_some() {
                return Ok(pull);
            }
        }
    }
}

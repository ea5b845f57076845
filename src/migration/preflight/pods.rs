//! A workload is accepted even if its pods will not be, so they are tried apart.

use futures::{TryStreamExt, stream};

use super::Preflight;
use crate::api::{Check, Finding, Kind, Object};
use crate::plan::{Item, placement, pods};
use crate::supervision::Failure;

impl Preflight<'_> {
    pub(super) fn check_unmoved_data(&self) {
        for (item, workload) in self.workloads() {
            let volumes = placement::unmoved_volumes(&workload).join(" and ");
            if !volumes.is_empty() {
                let problem =
                    format!("the data in {volumes} does not move; put it on a claim, if it matters");
                self.report(Finding::warning(Check::Unmoved, &item.source, problem));
            }
        }
    }

    pub(super) async fn rehearse_pods(&self) -> Result<(), Failure> {
        let samples =
            self.workloads().filter_map(|(item, workload)| Some(Ok((item, pods::sample(&workload)?))));
        let rehearse = |(item, pod)| self.rehearse_pod(item, pod);
        stream::iter(samples).try_for_each_concurrent(self.run.config().limits.applies, rehearse).await
    }

    async fn rehearse_pod(&self, item: &Item, mut pod: Object) -> Result<(), Failure> {
        pod.set("/metadata/namespace", self.venue(item.target.namespace.as_deref().unwrap_or_default()));
        // Classes have a check of their own, and may be yet to arrive.
        for field in ["priorityClassName", "priority", "preemptionPolicy", "runtimeClassName", "overhead"] {
            pod.remove(&format!("/spec/{field}"));
        }
        loop {
            let Err(error) = self.there(&item.target).rehearse_creation(&Kind::POD, &pod).await else {
                return Ok(());
            };
            // So may its account.
            let lacks_account = error.to_string().contains("error looking up service account");
            let had_one =
                ["serviceAccountName", "serviceAccount"].map(|field| pod.remove(&format!("/spec/{field}")));
            match (lacks_account, had_one) {
                (false, _) => return self.refused(item, "its pods", error),
                (true, [None, None]) => {
                    let problem =
                        "its pods could not be tried, since the namespace has no account yet; plan again";
                    self.report(Finding::unchecked(Check::Admission, &item.source, problem));
                    return Ok(());
                }
                (true, _) => {}
            }
        }
    }
}

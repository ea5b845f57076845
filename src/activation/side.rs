//! The mark that says whether a namespace is the active side.

use serde_json::{Value, json};

use super::{StartOptions, Switchboard};
use crate::api::{ActiveSide, Kind, Object};
use crate::cluster::Cluster;
use crate::supervision::Failure;

impl Switchboard<'_> {
    /// Says whether starting here overrules the mark.
    pub(super) async fn check_side(&self, options: &StartOptions<'_>) -> Result<bool, Failure> {
        let mark = self.cluster.get(&ActiveSide::of(self.namespace)).await?.unwrap_or_default();
        if !mark.text(ActiveSide::REFRESHED).is_empty() {
            return Ok(true);
        }
        let doubt = match ActiveSide::why_stale(&mark) {
            Some(reason) => format!(
                "{reason}, so the data here may be stale; to go back to it all the same, and lose what was \
                 written there, stop that side and pass --force"
            ),
            None if mark.text(ActiveSide::FIELD) == ActiveSide::PARKED => {
                "this side was parked after it had taken over, so the other may have been started again; see that \
                 it has not, and pass --force".to_owned()
            }
            None => return Ok(false),
        };
        if options.force { Ok(true) } else { Err(Failure::permanent(doubt)) }
    }

    pub(super) async fn step_up(&self) -> Result<(), Failure> {
        mark_side(
            self.cluster,
            self.namespace,
            json!({"active": ActiveSide::HERE, "refreshed": "", "forced": ""}),
        )
        .await
    }

    pub(super) async fn step_down(&self) -> Result<(), Failure> {
        let step_down = |mark: &mut Object| {
            if mark.text(ActiveSide::FIELD) == ActiveSide::HERE {
                mark.set(ActiveSide::FIELD, ActiveSide::PARKED);
            }
            Ok(())
        };
        self.cluster.modify(&ActiveSide::of(self.namespace), step_down).await.map(drop)
    }
}

/// Writes these fields into a namespace's [`ActiveSide`], which it makes if need be.
pub async fn mark_side(cluster: &Cluster, namespace: &str, data: Value) -> Result<(), Failure> {
    let (mark, patch) = (ActiveSide::of(namespace), json!({"data": data}));
    match cluster.patch(&mark, &patch).await {
        Err(error) if error.is_not_found() => {
            cluster.create_if_absent(&Kind::CONFIG_MAP, &ActiveSide::blank(namespace)).await?;
            Ok(cluster.patch(&mark, &patch).await.map(drop)?)
        }
        patched => Ok(patched.map(drop)?),
    }
}

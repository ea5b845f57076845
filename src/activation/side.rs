//! Reading and writing the mark that says whether a namespace is the active side.

use serde_json::{Value, json};

use super::{StartOptions, Workloads};
use crate::api::{Active, ActiveSide, Kind, Object};
use crate::cluster::{Cluster, ClusterError};
use crate::supervision::{Failure, Result};

impl Workloads<'_> {
    /// Says whether starting here overrules the mark.
    pub(super) async fn check_side(&self, options: &StartOptions<'_>) -> Result<bool> {
        let mark = read_side(self.cluster, self.namespace).await?;
        if mark.is_refreshed() {
            return Ok(true);
        }
        let doubt = match mark.why_stale() {
            Some(reason) => format!(
                "{reason}, so the data here may be stale; to go back to it all the same, and lose what was \
                 written there, stop that side and pass --force"
            ),
            None if mark.active == Active::Parked => {
                "this side was parked after it had taken over, so the other may have been started again; see that \
                 it has not, and pass --force".to_owned()
            }
            None => return Ok(false),
        };
        if options.force { Ok(true) } else { Err(Failure::permanent(doubt)) }
    }

    pub(super) async fn step_up(&self) -> Result<()> {
        let mark = json!({"active": Active::Here, "refreshed": "", "forced": ""});
        mark_side(self.cluster, self.namespace, mark).await
    }

    pub(super) async fn step_down(&self) -> Result<()> {
        let step_down = |mark: &mut Object| {
            if ActiveSide::of(mark).active == Active::Here {
                mark.set("/data/active", json!(Active::Parked));
            }
            Ok(())
        };
        self.cluster.modify(&ActiveSide::place(self.namespace), step_down).await.map(drop)
    }
}

pub async fn read_side(cluster: &Cluster, namespace: &str) -> Result<ActiveSide, ClusterError> {
    Ok(ActiveSide::of(&cluster.get(&ActiveSide::place(namespace)).await?.unwrap_or_default()))
}

/// Credentials that may not read the mark cannot have written one, so it counts as absent.
pub async fn read_side_if_allowed(cluster: &Cluster, namespace: &str) -> Result<ActiveSide, ClusterError> {
    Ok(ActiveSide::of(&cluster.get_if_allowed(&ActiveSide::place(namespace)).await?.unwrap_or_default()))
}

/// A side that had handed over is no longer stale, once all has arrived there again.
pub async fn mark_refreshed(cluster: &Cluster, namespace: &str) -> Result<(), ClusterError> {
    let refresh = |mark: &mut Object| {
        if matches!(ActiveSide::of(mark).active, Active::Elsewhere | Active::Parked) {
            mark.set("/data/refreshed", "true");
        }
        Ok::<_, ClusterError>(())
    };
    match cluster.modify(&ActiveSide::place(namespace), refresh).await {
        Err(error) if !error.is_forbidden() => Err(error),
        _ => Ok(()),
    }
}

/// Writes these fields into a namespace's [`ActiveSide`], which it makes if need be.
pub async fn mark_side(cluster: &Cluster, namespace: &str, data: Value) -> Result<()> {
    let (mark, patch) = (ActiveSide::place(namespace), json!({"data": data}));
    match cluster.patch(&mark, &patch).await {
        Err(error) if error.is_not_found() => {
            cluster.create_if_absent(&Kind::CONFIG_MAP, &ActiveSide::blank(namespace)).await?;
            Ok(cluster.patch(&mark, &patch).await.map(drop)?)
        }
        patched => Ok(patched.map(drop)?),
    }
}

//! Carrying a retirement's list out. Volumes are made safe first, and nothing is deleted unless they all are.

use serde_json::json;

use super::finalizers::drop_quietly;
use super::list::{Action, Entry, Retirement, Side};
use super::proof::Sides;
use crate::api::{Kind, Mark, Object, RECLAIM_POLICY, keys};
use crate::bridge::End;
use crate::cluster::{Cluster, Dependents};
use crate::supervision::{Failure, Result};

impl Retirement {
    pub async fn carry_out(&self, sides: &Sides<'_>) -> Result<()> {
        let (accounts, mut rest): (Vec<_>, Vec<_>) = self.entries.iter().partition(|entry| is_a_pairs(entry));
        // Whatever stops this before the namespace has gone, the same command finds the rest again.
        rest.sort_by_key(|entry| {
            (
                entry.action == Action::Delete,
                entry.place.kind.is(&Kind::NAMESPACE),
                entry.place.name == Mark::NAME,
            )
        });
        for entry in rest {
            let cluster = if entry.side == Side::Source { sides.source } else { sides.other };
            let done = carry_out(entry, cluster).await;
            done.map_err(|failure| {
                failure.reword(|cause| format!("{cause}; mend that, and run this again"))
            })?;
        }
        remove_accounts(&accounts, sides.other).await
    }
}

fn is_a_pairs(entry: &Entry) -> bool {
    entry.side == Side::Destination
        && [Kind::ROLE_BINDING, Kind::ROLE, Kind::SERVICE_ACCOUNT].contains(&entry.place.kind)
}

/// These credentials may be the account's own. So it takes its roles and bindings with it, as their owner.
async fn remove_accounts(parts: &[&Entry], cluster: &Cluster) -> Result<()> {
    for account in parts.iter().filter(|part| part.place.kind.is(&Kind::SERVICE_ACCOUNT)) {
        let owner = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": account.place.name, "uid": account.uid});
        for part in parts
            .iter()
            .filter(|part| part.uid != account.uid && part.place.name.starts_with(&account.place.name))
        {
            cluster.patch(&part.place, &json!({"metadata": {"ownerReferences": [owner]}})).await?;
        }
        carry_out(account, cluster).await?;
    }
    Ok(())
}

async fn carry_out(Entry { action, place, uid, .. }: &Entry, cluster: &Cluster) -> Result<()> {
    let Some(live) = cluster.get(place).await?.filter(|live| live.uid() == uid) else { return Ok(()) };
    match action {
        Action::Keep => Ok(()),
        Action::Retain => set_policy(cluster, &place.kind, &live, "Retain").await,
        Action::Erase => set_policy(cluster, &place.kind, &live, "Delete").await,
        Action::Unbridge => match End::of(live) {
            Some(end) => Ok(end.remove(cluster).await?),
            None => Ok(()),
        },
        Action::Drop => drop_quietly(cluster, &place.kind, &live).await,
        Action::Delete => Ok(cluster.delete(&place.kind, &live, Dependents::Delete).await?),
    }
}

async fn set_policy(cluster: &Cluster, kind: &Kind, live: &Object, policy: &str) -> Result<()> {
    let field = if kind.is(&Kind::VOLUME) { RECLAIM_POLICY } else { "/spec/deletionPolicy" };
    let notes = json!({keys::OWN_RECLAIM_POLICY: null, keys::SAVED_CLAIM: null});
    let metadata = json!({"uid": live.uid(), "labels": {keys::SAFEGUARDED: null}, "annotations": notes});
    let (mut patch, place) = (Object::from(json!({"metadata": metadata})), live.reference(kind));
    patch.set(field, policy);
    match cluster.patch(&place, patch.at("")).await?.text(field) == policy {
        true => Ok(()),
        false => Err(Failure::permanent(format!("admission keeps {place} from becoming {policy}"))),
    }
}

//! The destination's own copy, as what a rehearsal is made from. It is only read.

use std::collections::{BTreeMap, HashSet};

use crate::activation::StartOptions;
use crate::api::{CopyState, Kind, Object, ObjectRef, Origin, keys};
use crate::cluster::Query;
use crate::migration::context::RunContext;
use crate::plan::{Inventory, Planner, hold, settle};
use crate::supervision::{Failure, Result};

pub struct Standby {
    /// With the destination for its source.
    pub run: RunContext,
    pub namespaces: Vec<Object>,
    /// Each claim's state and checkpoint, as they were found.
    claims: BTreeMap<ObjectRef, [Option<String>; 2]>,
}

impl Standby {
    /// `None` if the rehearsal is to be of the source.
    pub async fn find(real: &RunContext, wanted: Option<Origin>) -> Result<Option<Self>> {
        if wanted == Some(Origin::Source) {
            return Ok(None);
        }
        let (run, mut namespaces, mut lacking) = (real.mirrored(), Vec::new(), Vec::new());
        let cluster = run.clusters.source();
        for name in &run.planner.namespaces {
            let workloads = run.workloads(&cluster).within(name);
            let is_a_copy = |(_, one): &(Kind, Object)| keys::is_true(one.annotation(keys::MIGRATED));
            match cluster.get(&Kind::NAMESPACE.named(name)).await? {
                Some(namespace) if workloads.list_startable().await?.iter().any(is_a_copy) => {
                    namespaces.push(namespace)
                }
                _ => lacking.push(name),
            }
        }
        match lacking.first() {
            Some(_) if wanted.is_none() && namespaces.is_empty() => return Ok(None),
            Some(name) => {
                return Err(Failure::permanent(format!(
                    "the destination has no copy in namespace {name}; migrate it first, or pass --from source"
                )));
            }
            None => {}
        }
        let claims = read_claims(&run).await?;
        for name in &run.planner.namespaces {
            let options = StartOptions { source: None, force: false };
            let unfit = |cause: &str| {
                let cause = cause.trim_end_matches(", or pass --force");
                format!(
                    "the copy in namespace {name} could not be started as it is: {cause}, or pass --from source"
                )
            };
            let fit = run.workloads(&cluster).within(name).fit_claims(&options).await;
            for claim in fit.map_err(|failure| failure.reword(|cause| unfit(&cause)))? {
                if CopyState::of(&claim) == Some(CopyState::Committing) {
                    return Err(Failure::transient(format!(
                        "a run is committing its changes to claim {}",
                        claim.name()
                    )));
                }
            }
        }
        Ok(Some(Self { run, namespaces, claims }))
    }

    /// The run of another process may have committed to it while it was read.
    pub async fn check_unchanged(&self) -> Result<()> {
        match read_claims(&self.run).await? == self.claims {
            true => Ok(()),
            false => Err(Failure::transient("a run has changed the standby while it was read")),
        }
    }

    /// Puts what waits in holders in their place.
    pub async fn open_holders(&self, planner: &Planner, inventory: &mut Inventory) -> Result<()> {
        let clusters = &self.run.clusters;
        for (namespace, selector) in
            planner.namespaces.iter().flat_map(|name| hold::SELECTORS.map(|one| (name, one)))
        {
            for holder in clusters
                .source()
                .list(&Query::within(&Kind::CONFIG_MAP, namespace).labelled(selector))
                .await?
            {
                let place = holder.reference(&Kind::CONFIG_MAP);
                inventory.items.retain(|item| item.source != place);
                inventory.omissions.retain(|omission| omission.source != place);
                let Ok(mut held) = hold::open(&holder, &planner.registry) else { continue };
                let kind = clusters.served_by_source.preferred(hold::kind_of(&held));
                let Some(kind) = kind.filter(|_| holder.annotation(keys::RETIRED).is_none()) else {
                    continue;
                };
                held.set("/metadata/uid", holder.uid());
                let opened = settle(vec![planner.sight(kind, held)], &HashSet::new(), &planner.registry);
                *inventory = std::mem::take(inventory).absorb(opened);
            }
        }
        Ok(())
    }
}

async fn read_claims(run: &RunContext) -> Result<BTreeMap<ObjectRef, [Option<String>; 2]>> {
    let note = |claim: Object| {
        let notes =
            [keys::COPY_STATE, keys::COPY_CHECKPOINT].map(|key| claim.annotation(key).map(str::to_owned));
        CopyState::of(&claim).map(|_| (claim.reference(&Kind::CLAIM), notes))
    };
    let mut all = BTreeMap::new();
    for namespace in &run.planner.namespaces {
        all.extend(run.clusters.source().list_as(&Query::within(&Kind::CLAIM, namespace), note).await?);
    }
    Ok(all)
}

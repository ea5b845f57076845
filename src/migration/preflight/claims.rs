//! Whether the claims that a run copies are still the application's.
//!
//! These failures are transient: the next attempt finds the claims afresh, and keeps the data that has arrived.

use std::collections::HashSet;
use std::rc::Rc;

use crate::api::Kind;
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::planning;
use crate::plan::Inventory;
use crate::supervision::{Failure, Result};

pub fn check_new_claims(run: &RunContext, claims: &[Rc<Claim>], inventory: &Inventory) -> Result<()> {
    let known: HashSet<_> = claims.iter().map(|claim| &claim.item.source_uid).collect();
    let new = inventory
        .bound_claims()
        .find(|claim| run.spec().includes_volumes() && !known.contains(&claim.source_uid));
    new.map_or(Ok(()), |new| {
        Err(Failure::transient(format!("{} was bound after the copy had begun", new.source)))
    })
}

/// For a run that may wait for days.
pub async fn recheck_claims(run: &RunContext, claims: &[Rc<Claim>]) -> Result<()> {
    let inventory = planning::read(&run.clusters, &run.planner, |kind| kind.is(&Kind::CLAIM)).await?;
    let present: HashSet<_> = inventory.bound_claims().map(|claim| &claim.source_uid).collect();
    if let Some(lost) = claims.iter().find(|claim| !present.contains(&claim.item.source_uid)) {
        return Err(Failure::transient(format!("{} has left the application", lost.item.source)));
    }
    check_new_claims(run, claims, &inventory)
}

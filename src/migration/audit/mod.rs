//! An audit: comparing the two sides as they are, and changing neither.

mod files;
mod objects;
mod since_copy;

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::api::{Object, Stage};
use crate::migration::context::RunContext;
use crate::migration::status::{AuditEvent, RunEvent};
use crate::migration::{admission, copy, planning, preflight};
use crate::supervision::{Failure, Result};

/// Fails if anything differs, or could not be compared.
pub async fn audit(run: &Rc<RunContext>, namespaces: &[Object]) -> Result<()> {
    let RunContext { clusters, planner, reporter, .. } = &**run;
    admission::refuse_to_migrate_onto_itself(clusters, planner).await?;
    reporter.tell(RunEvent::Audit(AuditEvent::Begun));

    reporter.tell(RunEvent::Entered(Stage::Volumes));
    let claims = copy::read_claims(run).await?;
    let namespaces_of_movers: BTreeSet<_> =
        claims.iter().map(|claim| claim.destination_namespace().to_owned()).collect();
    reporter.commit(RunEvent::MoverNamespaces(Vec::from_iter(namespaces_of_movers))).await?;
    if !planner.spec.audit_since_copy.is_empty() {
        return since_copy::check_all(run, &claims).await;
    }
    let unread = files::compare_all(run, &claims).await;
    reporter.tell(RunEvent::VolumesDone);

    reporter.tell(RunEvent::Entered(Stage::Applications));
    let inventory = planning::read_with_needs(clusters, planner).await?;
    preflight::report_left_behind(run, &inventory).await?;
    objects::compare_all(run, inventory, namespaces).await?;
    reporter.tell(RunEvent::ResourcesDone);

    match (reporter.status().await?.differences(), unread) {
        (0, 0) => Ok(()),
        (1, 0) => Err(Failure::permanent("there is 1 difference")),
        (count, 0) => Err(Failure::permanent(format!("there are {count} differences"))),
        (count, _) => Err(Failure::permanent(format!(
            "{unread} of the claims could not be compared, and the rest have {count} differences"
        ))),
    }
}

//! Letting the source's Jobs end before it is stopped.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::api::{Check, Finding, Kind, Object, Stage};
use crate::cluster::Query;
use crate::migration::context::RunContext;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::application::Application;
use crate::supervision::{Failure, Result};

/// The first of a listing that a stop would cut short, unless the user has accepted that.
pub fn first_running<'a>(
    run: &RunContext,
    listing: &'a [(Kind, Object)],
    application: &Application,
) -> Option<&'a Object> {
    let found = listing.iter().find(|(kind, job)| application.must_wait_for(kind, job));
    found.filter(|_| !run.spec().waive_checks.contains(&Check::Jobs)).map(|(_, job)| job)
}

/// Each Job that is still running at the deadline is a blocker.
pub async fn await_all(
    run: &RunContext,
    applications: &BTreeMap<String, Application>,
    deadline: Instant,
) -> Result<()> {
    let (source, mut late) = (&run.migration.shared.source, Vec::new());
    for (namespace, application) in applications {
        let (query, is_running) = (Query::within(&Kind::JOB, namespace), |job: &&Object| {
            application.must_wait_for(&Kind::JOB, job)
        });
        let Some(first) =
            source.list(&query).await?.iter().find(is_running).map(|job| job.reference(&Kind::JOB))
        else {
            continue;
        };
        let patience = deadline.saturating_duration_since(Instant::now());
        let ended = source.wait_until_all(&query, patience, |jobs| !jobs.iter().any(|job| is_running(&job)));
        let jobs = run.reporter.waiting_for(|| format!("{first} to end, before the stop"), ended).await?;
        late.extend(jobs.iter().filter(is_running).map(|job| job.reference(&Kind::JOB)));
    }
    let problem = "it was still running after cutover.job_timeout, and a stop would cut it short; let it end, raise \
                   that limit, or waive the check Jobs";
    let findings: Vec<_> = late.iter().map(|job| Finding::blocker(Check::Jobs, job, problem)).collect();
    let verdict = findings.first().map(|first| Failure::permanent(format!("blocked by {first}")));
    findings.into_iter().for_each(|one| run.reporter.tell(RunEvent::Preflight(PreflightEvent::Finding(one))));
    run.reporter.tell(RunEvent::Entered(Stage::Volumes));
    verdict.map_or(Ok(()), Err)
}

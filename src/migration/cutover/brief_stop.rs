//! A brief stop: a cutover's final pass, after which the source is brought back instead.

use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::time::timeout;

use super::source::Source;
use super::{Cutover, phase, settle};
use crate::api::CutoverPhase;
use crate::migration::preflight;
use crate::migration::run::Run;
use crate::migration::volume::Driver;
use crate::supervision::Failure;
use crate::supervision::faults::die_if_asked;

/// Copies the volumes. If it fails while the source is stopped, the run's end brings that back.
pub async fn copy_with_a_brief_stop(run: &Rc<Run>, driver: &impl Driver) -> Result<(), Failure> {
    let cutover = Cutover::new(run, driver).await?;
    let passes = &cutover.passes;
    let namespaces: BTreeSet<_> =
        driver.volumes().iter().filter_map(|volume| volume.claim.source.namespace.clone()).collect();

    preflight::again(run, driver, &run.read_with_needs().await?).await?;
    passes.adopt_originals().await?;
    passes.prepare().await?;
    cutover.warm_up().await?;

    let stopping =
        passes.meanwhile(run.subject.shared.stops.take(namespaces.iter().cloned().collect())).await;
    let reserved = passes.reserve().await;
    let inventory = run.read_with_needs().await?;
    preflight::again(run, driver, &inventory).await?;
    let source = Source::new(run, &inventory, &namespaces).await?;
    let limit = cutover.begin_downtime(&namespaces).await?;
    let final_pass = async {
        source.stop().await?;
        die_if_asked("stopped");
        run.reporter.tell(phase(CutoverPhase::FinalPass));
        tokio::select! {
            outcome = passes.last() => outcome?,
            failure = source.revival() => return Err(failure),
        }
        source.confirm_stopped().await
    };
    timeout(limit, final_pass).await.map_err(|_| source.overran(limit))??;
    drop(reserved);

    // What is staged is applied while the application starts.
    let (returned, committed) = tokio::join!(settle(&run.subject, &run.reporter), passes.commit());
    drop(stopping);
    run.relax();
    returned.and(committed)?;
    passes.clear().await
}

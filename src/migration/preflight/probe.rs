//! Measures the volumes and the network with real movers, and estimates from that.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::context::Preflight;
use crate::api::{CLAIM_SIZE, Check, Estimate, NetworkPath, Object};
use crate::apply::claim_users;
use crate::migration::claim::Claim;
use crate::migration::movers::Movers;
use crate::migration::movers::control::{self, PassError};
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::mover::{PassRequest, Progress};
use crate::supervision::Result;

/// The sample ends at whichever comes first.
const SAMPLE_TIME: Duration = Duration::from_secs(5);
const SAMPLE_BYTES: u64 = 512 << 20;
/// With less, the time is all start-up.
const LEAST_SAMPLE: u64 = 1 << 20;
/// A final pass walks each side twice, the two sides at once.
const WALKS: f64 = 3.0;
/// Stopping a pod that ends at once, and the requests around the pass.
const OVERHEAD_SECONDS: f64 = 2.0;

#[derive(Default)]
struct Measurement {
    bytes: u64,
    walk: Duration,
    /// How long its pod took to be ready, the last time.
    start_seconds: f64,
    sample: Option<(NetworkPath, f64)>,
}

pub async fn measure(checks: &Preflight<'_>, claims: &[Rc<Claim>]) {
    match estimate(checks, claims).await {
        Ok(estimate) => checks.run.reporter.tell(RunEvent::Preflight(PreflightEvent::Estimate(estimate))),
        Err(failure) => checks.block(Check::Volume, "the probe", failure),
    }
}

async fn estimate(Preflight { run, absent, .. }: &Preflight<'_>, claims: &[Rc<Claim>]) -> Result<Estimate> {
    // The sample is real data, and only administrators can reach into that namespace.
    let admin_namespace = &run.config().admin_namespace;
    let namespace_for = |claim: &Claim| {
        let own = claim.destination_namespace();
        if absent.contains(own) { admin_namespace } else { own }.to_owned()
    };
    let namespaces: BTreeSet<_> = claims.iter().map(|claim| namespace_for(claim)).collect();
    run.reporter.commit(RunEvent::MoverNamespaces(Vec::from_iter(namespaces))).await?;

    // One at a time, since samples that shared the link would each see a part of it.
    let link = tokio::sync::Mutex::new(false);
    let read = async |claim: &Rc<Claim>| {
        let measured = read(claim, &namespace_for(claim), &link).await;
        measured.map_err(|failure| failure.about(&claim.item.source))
    };
    let measurements = try_join_all(claims.iter().map(read)).await?;
    let bytes = measurements.iter().map(|measured| measured.bytes).fold(0, u64::saturating_add);
    let sampled = measurements.iter().filter(|measured| measured.sample.is_some());
    let sample = sampled.max_by_key(|measured| measured.bytes).and_then(|measured| measured.sample);
    let rate = sample.map(|(_, rate)| rate).filter(|rate| *rate >= 1.0 && bytes >= LEAST_SAMPLE);
    let slowest = |seconds: fn(&Measurement) -> f64| measurements.iter().map(seconds).fold(0.0, f64::max);
    let all_walks: f64 = measurements.iter().map(|measured| measured.walk.as_secs_f64()).sum();
    let walks =
        slowest(|measured| measured.walk.as_secs_f64()).max(all_walks / run.config().limits.volumes as f64);
    Ok(Estimate {
        bytes,
        transport: sample.map(|(path, _)| path),
        bytes_per_second: rate.unwrap_or_default() as u64,
        copy_seconds: rate.map(|rate| (bytes as f64 / rate).ceil() as u64),
        downtime_seconds: (OVERHEAD_SECONDS + WALKS * walks + slowest(|measured| measured.start_seconds))
            .ceil() as u64,
    })
}

/// `link` says whether a sample has been large enough to go by.
async fn read(claim: &Claim, namespace: &str, link: &tokio::sync::Mutex<bool>) -> Result<Measurement> {
    let users = claim_users(&claim.run.clusters.source(), &claim.item.source).await?;
    let start_seconds = users.iter().filter_map(start_seconds).fold(0.0, f64::max);
    if claim.is_block() || (claim.storage.mounts_once && !users.is_empty()) {
        let bytes = claim.item.desired.unpack().bytes(CLAIM_SIZE);
        return Ok(Measurement { bytes, start_seconds, ..Measurement::default() });
    }
    let _permit = claim.run.volume_permits().acquire().await;
    let movers = Movers::start_probe(claim, users.first(), namespace).await?;
    let bytes = control::measure(claim, &movers.sender, 0).await?;
    // Again, since a final pass finds the directories cached by the warm ones.
    let start = Instant::now();
    control::measure(claim, &movers.sender, 0).await?;
    let mut measured = Measurement { bytes, walk: start.elapsed(), start_seconds, sample: None };
    let mut is_known = link.lock().await;
    if !*is_known {
        measured.sample = sample(claim, &movers).await?;
        *is_known = bytes >= SAMPLE_BYTES;
    }
    tokio::try_join!(movers.sender.delete(), movers.receiver.delete()).map(|_| measured)
}

/// Begins a real pass, and times it from its first report, so that finding the path is left out.
async fn sample(claim: &Claim, movers: &Movers) -> Result<Option<(NetworkPath, f64)>> {
    let (began, first, latest, enough) = (Instant::now(), Cell::new(None), Cell::new(None), Notify::new());
    let note = |progress: Progress, path| {
        let (now, sent) = (Instant::now(), progress.bytes_sent);
        let (since, before) = first.get().filter(|(_, before)| sent > *before).unwrap_or((began, 0));
        first.set(first.get().or(Some((now, sent))));
        latest.set(Some((path, (sent - before) as f64 / (now - since).as_secs_f64())));
        if sent >= SAMPLE_BYTES || (before > 0 && now - since >= SAMPLE_TIME) {
            enough.notify_one();
        }
    };
    let bandwidth_limit = claim.run.bandwidth(&claim.run.config());
    let request = PassRequest { bandwidth_limit, waive_ownership: true, ..Default::default() };
    tokio::select! {
        () = enough.notified() => Ok(latest.get()),
        outcome = control::pass(claim, movers, request, None, note) => match outcome {
            Err(PassError::BeforeStart(failure)) => Err(failure),
            Err(PassError::Mover(error)) => Err(control::failure(claim, error)),
            Ok(_) | Err(PassError::WantedElsewhere(_) | PassError::NewBandwidth) => Ok(latest.get()),
        },
    }
}

fn start_seconds(pod: &Object) -> Option<f64> {
    let is_first_start =
        pod.items("/status/containerStatuses").iter().all(|status| status["restartCount"] == 0);
    let ready = Some(pod.condition("Ready")).filter(|ready| ready["status"] == "True" && is_first_start)?;
    let since: Timestamp = ready["lastTransitionTime"].as_str()?.parse().ok()?;
    Some(since.duration_since(pod.created()).as_secs_f64())
}

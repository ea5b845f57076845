//! Measures the volumes and the network with real movers, and estimates from that.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::claim::Volume;
use super::movers::Movers;
use super::transfer::{self, Setback};
use crate::api::{CLAIM_SIZE, Estimate, NetworkPath, Object};
use crate::apply::claim_users;
use crate::migration::ledger::Fact;
use crate::migration::run::Run;
use crate::mover::{PassRequest, Progress};
use crate::supervision::Failure;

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
struct Reading {
    bytes: u64,
    walk: Duration,
    /// How long its pod took to be ready, the last time.
    start_seconds: f64,
    sample: Option<(NetworkPath, f64)>,
}

/// `venue` gives the namespace that stands in for a destination's.
pub async fn probe(
    run: &Run,
    volumes: &[Rc<Volume>],
    venue: impl Fn(&str) -> String,
) -> Result<Estimate, Failure> {
    let venue = |volume: &Volume| venue(volume.claim.target.namespace.as_deref().unwrap_or_default());
    let mut namespaces: Vec<_> = volumes.iter().map(|volume| venue(volume)).collect();
    namespaces.sort();
    namespaces.dedup();
    run.reporter.commit(Fact::MoverNamespaces(namespaces)).await?;

    // One at a time, since samples that shared the link would each see a part of it.
    let link = tokio::sync::Mutex::new(false);
    let read = async |volume: &Rc<Volume>| {
        let reading = read(volume, &venue(volume), &link).await;
        reading.map_err(|failure| failure.reword(|cause| format!("{}: {cause}", volume.claim.source)))
    };
    let readings = try_join_all(volumes.iter().map(read)).await?;
    let bytes = readings.iter().map(|reading| reading.bytes).fold(0, u64::saturating_add);
    let sampled = readings.iter().filter(|reading| reading.sample.is_some());
    let sample = sampled.max_by_key(|reading| reading.bytes).and_then(|reading| reading.sample);
    let rate = sample.map(|(_, rate)| rate).filter(|rate| *rate >= 1.0 && bytes >= LEAST_SAMPLE);
    let slowest = |seconds: fn(&Reading) -> f64| readings.iter().map(seconds).fold(0.0, f64::max);
    let all_walks: f64 = readings.iter().map(|reading| reading.walk.as_secs_f64()).sum();
    let walks =
        slowest(|reading| reading.walk.as_secs_f64()).max(all_walks / run.config().limits.volumes as f64);
    Ok(Estimate {
        bytes,
        transport: sample.map(|(path, _)| path),
        bytes_per_second: rate.unwrap_or_default() as u64,
        copy_seconds: rate.map(|rate| (bytes as f64 / rate).ceil() as u64),
        downtime_seconds: (OVERHEAD_SECONDS + WALKS * walks + slowest(|reading| reading.start_seconds)).ceil()
            as u64,
    })
}

/// `link` says whether a sample has been large enough to go by.
async fn read(volume: &Volume, namespace: &str, link: &tokio::sync::Mutex<bool>) -> Result<Reading, Failure> {
    let users = claim_users(&volume.run.here(), &volume.claim.source).await?;
    let start_seconds = users.iter().filter_map(start_seconds).fold(0.0, f64::max);
    if volume.is_block() || (volume.storage.mounts_once && !users.is_empty()) {
        let bytes = volume.claim.desired.unpack().bytes(CLAIM_SIZE);
        return Ok(Reading { bytes, start_seconds, ..Reading::default() });
    }
    let _permit = volume.run.volume_permits().acquire().await;
    let movers = Movers::start_probe(volume, users.first(), namespace).await?;
    let bytes = transfer::measure(volume, &movers, 0).await?;
    // Again, since a final pass finds the directories cached by the warm ones.
    let start = Instant::now();
    transfer::measure(volume, &movers, 0).await?;
    let mut reading = Reading { bytes, walk: start.elapsed(), start_seconds, sample: None };
    let mut is_known = link.lock().await;
    if !*is_known {
        reading.sample = sample(volume, &movers).await?;
        *is_known = bytes >= SAMPLE_BYTES;
    }
    movers.remove().await.map(|()| reading)
}

/// Begins a real pass, and times it from its first report, so that finding the path is left out.
async fn sample(volume: &Volume, movers: &Movers<'_>) -> Result<Option<(NetworkPath, f64)>, Failure> {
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
    let bandwidth_limit = volume.run.bandwidth(&volume.run.config());
    let request = PassRequest { bandwidth_limit, waive_ownership: true, ..Default::default() };
    tokio::select! {
        () = enough.notified() => Ok(latest.get()),
        outcome = transfer::pass(volume, movers, request, None, note) => match outcome {
            Err(Setback::BeforeStart(failure)) => Err(failure),
            Err(Setback::Mover(error)) => Err(transfer::failure(volume, error)),
            Ok(_) | Err(Setback::WantedElsewhere(_) | Setback::NewBandwidth) => Ok(latest.get()),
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

//! A cutover's part of a run's status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::events::CutoverEvent;
use super::size::fitting;
use crate::api::{CutoverPhase, CutoverStatus};

const HANDOFF_BYTES: usize = 48 << 10;

pub fn record(cutover: &mut CutoverStatus, event: CutoverEvent, now: Timestamp) {
    let down_for = cutover.seconds_since_stop(now);
    if matches!(event, CutoverEvent::SourceStarted { .. }) {
        cutover.git_ops.clear();
    }
    match event {
        CutoverEvent::Entered(phase) => cutover.phase = phase,
        CutoverEvent::WarmPassEnded { expected } => {
            cutover.warm_passes = cutover.warm_passes.saturating_add(1);
            let tenths = expected.map(|time| (time.as_secs_f64() * 10.0).round() / 10.0);
            cutover.expected_downtime_seconds = tenths.or(cutover.expected_downtime_seconds);
        }
        CutoverEvent::Holding(namespaces) => cutover.namespaces = namespaces,
        CutoverEvent::Paused(all) => cutover.git_ops = fitting(&all, HANDOFF_BYTES),
        CutoverEvent::Stopping { rebuilt } => {
            (cutover.phase, cutover.rebuilt) = (CutoverPhase::Stopping, rebuilt);
            (cutover.stops, cutover.stop_timestamp) = (cutover.stops + 1, Some(MicroTime(now)));
        }
        CutoverEvent::SourceStarted { .. } if !cutover.phase.has_stopped_the_source() => {}
        CutoverEvent::SourceStarted { after_a_brief_stop } => {
            let (phase, total) = match after_a_brief_stop {
                true => (CutoverPhase::Resumed, &mut cutover.brief_stop_seconds),
                false => (CutoverPhase::RolledBack, &mut cutover.rolled_back_seconds),
            };
            (cutover.phase, *total) = (phase, down_for.map(|seconds| seconds + total.unwrap_or(0.0)));
        }
        CutoverEvent::DestinationReady => {
            (cutover.phase, cutover.downtime_seconds) =
                (CutoverPhase::Done, cutover.downtime_seconds.or(down_for));
        }
    }
}

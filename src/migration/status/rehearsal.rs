//! Gathers how a rehearsal goes into `status.rehearsal`.

use super::events::RehearsalEvent;
use crate::api::RehearsalStatus;

pub fn record(status: &mut RehearsalStatus, event: RehearsalEvent) {
    match event {
        RehearsalEvent::Begun(from, namespaces) => {
            *status = RehearsalStatus { from: Some(from), namespaces, ..RehearsalStatus::default() }
        }
        RehearsalEvent::Isolated => status.isolated = true,
        RehearsalEvent::Ready(time) => {
            status.ready_seconds = Some((time.as_secs_f64() * 10.0).round() / 10.0)
        }
        RehearsalEvent::Checked(pod) => status.checked_in = pod,
        RehearsalEvent::Removed => status.removed = true,
    }
}

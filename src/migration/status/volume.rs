//! A volume's entry in a run's status.

use super::events::VolumeEvent;
use super::size::brief;
use crate::api::{ClassEntry, State, VolumeEntry};

pub fn record(entry: &mut VolumeEntry, event: VolumeEvent) {
    match event {
        VolumeEvent::Queued(volume) => {
            *entry = VolumeEntry { volume, bytes_sent: entry.bytes_sent, ..Default::default() };
            (entry.status, entry.reason) = (State::Pending, "Waiting for its turn".to_owned());
        }
        VolumeEvent::Entered(state, reason) => (entry.status, entry.reason) = (state, reason),
        VolumeEvent::Delayed(reason) => entry.reason = reason,
        VolumeEvent::Progress { total, done, newly_sent, rate, path } => {
            (entry.bytes_total, entry.bytes_done, entry.transport) = (total, done, Some(path));
            entry.bytes_sent = entry.bytes_sent.saturating_add(newly_sent);
            entry.bytes_per_second = rate.unwrap_or(entry.bytes_per_second);
        }
        VolumeEvent::Ended { state, consistency, reason, notes } => {
            (entry.status, entry.consistency, entry.note) =
                (state, Some(consistency), brief(notes.join("; ")));
            entry.reason = [vec![reason], notes].concat().join("; ");
        }
        VolumeEvent::Compared(evidence) => entry.evidence = Some(evidence),
        VolumeEvent::Class(class) => {
            entry.attributes_class = Some(ClassEntry { reason: brief(class.reason), ..class })
        }
    }
}

//! Shows a plan as it goes: a line for each change, and on a terminal its timeline below those.

use std::collections::HashMap;
use std::pin::pin;

use anyhow::Context;
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::api::{GroupState, GroupStatus, PlanStatus};
use crate::cli::output::{plain, remark};
use crate::cli::run::NOTICE;
use crate::cli::timeline;
use crate::migration::Store;
use crate::waves::is_answered;

/// A block that is taller than the terminal cannot be drawn again in place.
const WAVES_SHOWN: usize = 8;

struct Display {
    timeline: ProgressBar,
    /// By group.
    states: HashMap<String, GroupState>,
    reason: String,
}

/// Until `is_over`, or the plan is deleted.
pub async fn follow(store: &Store, uid: &str, is_over: impl Fn(&PlanStatus) -> bool) -> anyhow::Result<()> {
    let (mut changes, mut notice) = (pin!(store.follow()), pin!(tokio::time::sleep(NOTICE)));
    let (mut display, mut is_unnoticed) = (Display::new(), true);
    loop {
        let plan = tokio::select! {
            change = changes.next() => change.flatten().filter(|plan| plan.uid() == uid),
            () = &mut notice, if is_unnoticed && !store.is_local() => {
                remark!("warning: no daemon has taken this plan up; check that one is running, and its watch_selector");
                is_unnoticed = false;
                continue;
            }
        };
        let plan = plan.context("the plan was deleted; what has moved stays where it is")?;
        if is_answered(&plan) {
            let status = plan.parse("status")?;
            is_unnoticed = false;
            display.show(&status);
            if is_over(&status) {
                return Ok(());
            }
        }
    }
}

impl Display {
    fn new() -> Self {
        let style =
            ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let timeline = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { timeline, states: HashMap::new(), reason: String::new() }
    }

    fn show(&mut self, status: &PlanStatus) {
        let tell = |line: &str| self.timeline.suspend(|| remark!("{}", plain(line)));
        for GroupStatus { name, state, downtime_seconds, .. } in status.groups() {
            // What had finished before it was first seen is no news.
            let before = self.states.insert(name.clone(), *state);
            if before.map_or(!state.is_finished() && *state != GroupState::Pending, |before| before != *state)
            {
                let downtime = downtime_seconds.filter(|_| *state == GroupState::Done);
                let downtime =
                    downtime.map(|seconds| format!(", after {seconds:.1} s down")).unwrap_or_default();
                tell(&format!("{name}: {state:?}{downtime}"));
            }
        }
        let is_waiting = !status.reason.is_empty() && !status.needs_mending() && !status.is_complete();
        if is_waiting && self.reason != status.reason {
            tell(&status.reason);
        }
        self.reason.clone_from(&status.reason);

        let (mut lines, current) =
            (timeline::lines(status), status.waves.iter().position(|wave| wave.name == status.wave));
        let summary = lines.pop();
        let near = lines.into_iter().skip(current.unwrap_or_default().saturating_sub(2)).take(WAVES_SHOWN);
        self.timeline.set_message(near.chain(summary).collect::<Vec<_>>().join("\n"));
    }
}

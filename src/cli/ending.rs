//! How the account of a run ends: where the application is, what was left behind, and the next command.

use super::output::{plain, say, some_of};
use super::run::Run;
use crate::api::{CutoverPhase, MigrationSpec, MigrationStatus, Origin, RehearsalStatus, State, keys};
use crate::migration::has_switched;

/// For a run that has ended.
pub fn show(run: &Run, status: &MigrationStatus) {
    let spec: MigrationSpec = run.migration.parse("spec").unwrap_or_default();
    let ending = Ending { run, spec, status };
    let [place, left, next] = match &status.rehearsal {
        // These have accounts of their own.
        _ if ending.spec.dry_run || ending.spec.audit || ending.spec.reclass.is_some() => return,
        None if ending.spec.rehearsal.is_none() => {
            [ending.whereabouts(), ending.left_behind(), ending.next()]
        }
        rehearsal => ending.of_a_rehearsal(&rehearsal.clone().unwrap_or_default()),
    };
    close(&place, &left, &next);
}

pub fn close(place: &str, left: &str, next: &str) {
    say(format_args!("\n{}\nLeft behind: {}.\nNext: {}", plain(place), plain(left), plain(next)));
}

struct Ending<'a> {
    run: &'a Run,
    spec: MigrationSpec,
    status: &'a MigrationStatus,
}

impl Ending<'_> {
    fn destination(&self) -> &str {
        Some(&*self.status.destination).filter(|name| !name.is_empty()).unwrap_or("the destination")
    }

    fn phase(&self) -> Option<CutoverPhase> {
        self.status.cutover.as_ref().map(|cutover| cutover.phase)
    }

    fn has_switched(&self) -> bool {
        has_switched(&self.run.migration)
            || matches!(self.phase(), Some(CutoverPhase::Starting | CutoverPhase::Done))
    }

    fn whereabouts(&self) -> String {
        let (destination, state) = (self.destination(), self.status.status);
        let mapped = self.spec.namespaces.iter().map(|name| self.spec.destination_namespace(name));
        let home =
            Some(some_of(mapped, 3)).filter(|names| !names.is_empty()).map(|names| format!("{names} on "));
        let there = format!("{}{destination}", home.unwrap_or_default());
        match self.phase() {
            Some(CutoverPhase::Done) => format!("The application now runs in {there}."),
            _ if self.has_switched() => {
                format!("The active side is now {there}, but the application is not ready there.")
            }
            Some(phase) if phase.has_stopped_the_source() => {
                "The source has been stopped; see the cause below.".to_owned()
            }
            _ if state == State::Failed => "The application is still at the source.".to_owned(),
            _ if self.spec.start_applications => {
                format!("The source was left as it was, and a second copy has been started in {there}.")
            }
            _ => format!("The application is still at the source. Its copy in {there} is parked."),
        }
    }

    fn left_behind(&self) -> String {
        let plan = self.status.plan.clone().unwrap_or_default();
        let summary = &self.status.summary;
        let counts = [
            (summary.num_of_failed_volumes, "failed volume"),
            (summary.num_of_failed_resources, "failed object"),
            (summary.num_of_skipped_resources, "skipped object"),
            (plan.left_behind.iter().map(|some| some.count).sum(), "generated or unselected object"),
        ];
        let objects: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}{}", if *count == 1 { "" } else { "s" }))
            .collect();
        let objects = (!objects.is_empty()).then(|| {
            format!("{}, which `{} -o wide` names", objects.join(", "), self.run.command("describe"))
        });
        let source = self.has_switched().then(|| "the source, parked, with its data".to_owned());
        let bridges = (self.has_switched() && self.spec.bridge).then(|| "its bridges".to_owned());
        let all: Vec<_> = [source, bridges, objects].into_iter().flatten().collect();
        if all.is_empty() { "nothing".to_owned() } else { all.join("; ") }
    }

    fn next(&self) -> String {
        let (run, status) = (self.run, self.status);
        let is_torn = status.volumes.iter().flatten().any(|volume| volume.status == State::PartialSuccess);
        match status.status {
            State::Successful if self.spec.cutover => {
                format!(
                    "send your traffic there. Once you are sure of it, `{}` removes the source.",
                    run.retire_command()
                )
            }
            _ if self.has_switched() => {
                "do not migrate again; mend the cause, and run `drover activate` on the destination."
                    .to_owned()
            }
            _ if !status.overwrite_needed.is_empty() => format!(
                "the destination has run, and may hold newer work. To lose that, add --overwrite-started {}",
                status.overwrite_needed.join(",")
            ),
            State::Successful if self.spec.start_applications => {
                "stop one of the two, since each now takes its own writes.".to_owned()
            }
            State::Successful if run.migration.label(keys::SCHEDULE).is_some() => {
                "`drover failover` on the destination starts it.".to_owned()
            }
            State::Successful => format!(
                "`{}` tries the copy out. To move for good, migrate again with --cutover.",
                run.another_command("rehearse")
            ),
            State::PartialSuccess if is_torn => {
                "migrate again with --cutover or --brief-stop, which make the copy whole.".to_owned()
            }
            _ => "mend the causes, and migrate again. Only what is still missing is sent.".to_owned(),
        }
    }

    fn of_a_rehearsal(&self, rehearsal: &RehearsalStatus) -> [String; 3] {
        let original = if rehearsal.from == Some(Origin::Standby) { "the standby" } else { "the source" };
        let isolation = if rehearsal.isolated { "cut off" } else { "not cut off" };
        let check = match &*rehearsal.checked_in {
            "" => String::new(),
            pod => format!(", and passed its check in pod {pod}"),
        };
        let trial = rehearsal.ready_seconds.map(|seconds| {
            format!(
                "A copy of {original}, {isolation}, was ready in {seconds:.1} s on {}{check}. ",
                self.destination()
            )
        });
        let left = match rehearsal.removed || rehearsal.namespaces.is_empty() {
            true => "nothing but the run's record".to_owned(),
            false => format!("namespace {} there", some_of(&rehearsal.namespaces, 3)),
        };
        let next = match self.status.status {
            State::Successful => "migrate with --cutover, to move for good.",
            State::PartialSuccess => {
                "the copy was torn, so this proves less; migrate with --brief-stop, and rehearse that."
            }
            _ => "mend the cause, and rehearse again.",
        };
        [
            format!("{}The application and its standby were left as they were.", trial.unwrap_or_default()),
            left,
            next.to_owned(),
        ]
    }
}

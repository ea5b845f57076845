//! All that can happen next: a task's turn, a fault, or a person's hand.

use super::task::{self, Setback, is_an_unproved_copy};
use super::world::{A, B, Guard, LateWrite, Script, Task, World};
use crate::api::{Active, Author, Mark, Record};
use crate::handover::{Activation, Decision, Epochs, Overrides, Request, Sight};

/// Above those of the runs.
const FIRST_UID: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Turn(usize),
    LateWriteLands,
    /// Also stands for a cut link, after which an attempt begins again.
    Crash(usize),
    /// The task's next request is carried out, and then sent again.
    LostReply(usize),
    /// The task is replaced, and its next request is still on its way.
    Freeze(usize),
    Hand(Hand),
}

/// Each is about the first namespace of a cluster, or about a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hand {
    /// By the application, if it runs there.
    Write(usize),
    ScaleUp(usize),
    Deactivate(usize),
    /// With `--source-context`.
    Activate(usize),
    /// The same, with `--force`.
    GoBack(usize),
    /// With `--force`, and no way to the other side.
    GoBackUnseen(usize),
    /// Parks it, and starts it again with `--skip-source`.
    Bounce(usize),
    /// From A to B.
    ForceFailover,
    DeleteMark(usize),
    DamageMark(usize),
    /// With its finalizer stripped.
    DeleteRun(usize),
    DropDecision(usize),
}

/// What happens by itself, given time.
pub fn progress(world: &World) -> impl Iterator<Item = Event> {
    let turns = (0..world.tasks.len()).map(Event::Turn);
    turns.chain(world.late_write.as_ref().map(|_| Event::LateWriteLands))
}

pub fn faults(world: &World) -> impl Iterator<Item = Event> {
    (0..world.tasks.len()).flat_map(|task| [Event::Crash(task), Event::LostReply(task), Event::Freeze(task)])
}

pub fn after(before: &World, event: Event) -> Option<World> {
    let mut world = before.clone();
    match event {
        Event::Turn(task) => world = task::advance(world, task)?,
        Event::LateWriteLands => land(&mut world),
        Event::Crash(task) => crash(&mut world, task),
        Event::LostReply(task) => {
            world = task::advance(world, task)?;
            (world.tasks.len() == before.tasks.len())
                .then(|| world.tasks[task] = before.tasks[task].clone())?;
        }
        Event::Freeze(task) => {
            world.late_write = Some(difference(before, &task::advance(before.clone(), task)?)?);
            crash(&mut world, task);
        }
        Event::Hand(hand) => {
            meddle(&mut world, hand)?;
            world.hands += 1;
        }
    }
    world.faults += u8::from(matches!(event, Event::Crash(_) | Event::LostReply(_) | Event::Freeze(_)));
    let is_outdated = |write: &mut LateWrite| match write {
        LateWrite::Site { cluster, namespace, before, .. } => world.sites[*cluster][*namespace] != **before,
        LateWrite::Decision { run, before, .. } => world.runs[*run].decision != *before,
    };
    world.late_write.take_if(is_outdated);
    Some(world)
}

fn crash(world: &mut World, index: usize) {
    let task = world.tasks.remove(index);
    // Nobody takes up a Migration that has gone.
    if world.runs.get(usize::from(task.uid)).is_some_and(|run| run.is_deleted) {
        world.is_a_persons = true;
    } else if let Some(successor) = task::recover(world, task, Setback::Passing) {
        world.tasks.insert(index, successor);
    }
}

/// A write to a mark, a workload or a Migration. A pass is no single request.
fn difference(before: &World, after: &World) -> Option<LateWrite> {
    let runs = before.runs.iter().zip(&after.runs).enumerate();
    let mut decisions = runs.map(|(run, (old, new))| (run, old.decision, new.decision));
    if let Some((run, before, after)) = decisions.find(|(_, old, new)| old != new) {
        return Some(LateWrite::Decision { run, before, after });
    }
    let mut places =
        (0..before.sites.len()).flat_map(|cluster| (0..before.sites[A].len()).map(move |one| (cluster, one)));
    places.find_map(|(cluster, namespace)| {
        let [old, new] = [before, after].map(|world| &world.sites[cluster][namespace]);
        let is_written = old.mark != new.mark || old.runs != new.runs || old.calls != new.calls;
        is_written.then(|| LateWrite::Site {
            cluster,
            namespace,
            before: old.clone().into(),
            after: new.clone().into(),
        })
    })
}

fn land(world: &mut World) {
    match world.late_write.take() {
        Some(LateWrite::Site { cluster, namespace, before, after }) => {
            let runs_elsewhere = world
                .sites
                .iter()
                .any(|sites| sites[namespace].runs && !sites[namespace].was_started_blindly);
            world.has_had_a_second_writer |=
                after.runs && !before.runs && !after.was_started_blindly && runs_elsewhere;
            // Only the margin between a tenure and its Lease keeps a stop from landing after its rollback.
            world.is_a_persons |= before.runs && !after.runs;
            world.sites[cluster][namespace] = *after;
        }
        Some(LateWrite::Decision { run, after, .. }) => {
            world.runs[run].stops += u8::from(after == Decision::Stopping);
            world.runs[run].decision = after;
        }
        None => {}
    }
}

/// `None` if it would change nothing.
fn meddle(world: &mut World, hand: Hand) -> Option<()> {
    let uid = FIRST_UID + world.hands;
    match hand {
        Hand::Write(cluster) => {
            let site = Some(&mut world.sites[cluster][0]).filter(|site| site.runs)?;
            site.writes |= 1 << cluster;
        }
        Hand::ScaleUp(cluster) => {
            let site = Some(&mut world.sites[cluster][0]).filter(|site| !site.runs)?;
            (site.runs, site.was_started_blindly, world.is_a_persons) = (true, true, true);
            world.tasks.iter_mut().for_each(|task| task.is_blindsided = true);
        }
        Hand::Deactivate(cluster) => {
            let site = &mut world.sites[cluster][0];
            site.mark = Request::Park.answer(&site.mark, &Record::default(), Epochs::default()).ok()?;
            (site.runs, world.is_a_persons) = (false, true);
        }
        Hand::Activate(cluster) => activate(world, uid, cluster, false)?,
        Hand::GoBack(cluster) => activate(world, uid, cluster, true)?,
        Hand::GoBackUnseen(cluster) => {
            let (mark, overrides) = (world.mark(cluster, 0)?, Overrides { force: true, skip_source: false });
            let activation =
                Activation { mark: &mark, overrides, has_copies: is_an_unproved_copy(world, cluster, 0) };
            let task =
                Task::new(uid, Script::Activation(activation.steps(&Sight::Unseen).ok()?, 0), [cluster; 2]);
            world.tasks.push(Task { epochs: [[mark.epoch; 2]; 2], ..task });
        }
        Hand::Bounce(cluster) => {
            let site = Some(&mut world.sites[cluster][0]).filter(|site| site.runs)?;
            let asker =
                Record { author: Author { uid: uid.to_string(), ..Author::default() }, ..Record::default() };
            for request in [Request::Park, Request::Reclaim] {
                site.mark =
                    request.answer(&site.mark, &asker, Epochs { own: site.mark.epoch, other: 0 }).ok()?;
            }
        }
        Hand::ForceFailover => world.tasks.extend(
            [Script::ForcedFailover(0), Script::Fence(0)].map(|script| Task::new(uid, script, [A, B])),
        ),
        Hand::DeleteMark(cluster) => {
            // Once a side has handed over, this is how a person overrules Drover.
            let site =
                Some(&mut world.sites[cluster][0]).filter(|site| site.mark.active != Active::Elsewhere)?;
            site.mark = Mark::default();
        }
        Hand::DamageMark(cluster) => world.sites[cluster][0].is_mark_damaged = true,
        Hand::DeleteRun(run) => world.runs[run].is_deleted = true,
        Hand::DropDecision(run) => world.runs[run].decision = Decision::Open,
    }
    Some(())
}

fn activate(world: &mut World, uid: u8, cluster: usize, force: bool) -> Option<()> {
    let (mark, overrides) = (world.mark(cluster, 0)?, Overrides { force, skip_source: false });
    let activation =
        Activation { mark: &mark, overrides, has_copies: is_an_unproved_copy(world, cluster, 0) };
    let heir = mark.record.other_namespace.parse().ok().filter(|_| mark.active == Active::Elsewhere);
    let other = heir.or(world.sites[cluster][0].origin).unwrap_or(cluster);
    let theirs = world.mark(other, 0)?;
    let epochs = [theirs.epoch, mark.epoch];
    let sight = match world.sites[other][0].runs {
        true => Sight::Running(String::new()),
        false => {
            let is_for_this_side = theirs.record.other_namespace == cluster.to_string();
            Sight::Stopped { mark: theirs.into(), is_for_this_side, can_cede: true }
        }
    };
    let blind = Activation { overrides: Overrides { force, skip_source: true }, ..activation };
    let steps = if world.has(Guard::Look) { activation.steps(&sight) } else { blind.steps(&sight) };
    let task = Task::new(uid, Script::Activation(steps.ok()?, 0), [other, cluster]);
    world.tasks.push(Task { epochs: [epochs; 2], ..task });
    Some(())
}

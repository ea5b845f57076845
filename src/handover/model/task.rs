//! Carries out a task's steps, one request at a time.

use super::world::{Calls, Guard, Operation, Run, Script, Task, World};
use crate::api::{Active, Mark};
use crate::handover::{
    Cutover, Decision, Epochs, FORCED_FAILOVER, Refusal, Request, Side, Step, Usage, has_a_recorded_stop,
    may_switch, rollback_leaves_a_token,
};

const SOURCE: usize = Side::Source as usize;
const DESTINATION: usize = Side::Destination as usize;
const MOST_STOPS: u8 = 2;
const FENCE: &[Step] = &[
    Step::Ask(Side::Source, Request::Fence),
    Step::StopSource,
    Step::Ask(Side::Source, Request::FinishFence),
];

pub enum Setback {
    /// It is worth trying again.
    Passing,
    Final,
    /// It waits for somebody else.
    Blocked,
}

/// Takes one turn. `None` if the task must wait.
pub fn advance(mut world: World, index: usize) -> Option<World> {
    let mut task = world.tasks.remove(index);
    if task.pending.is_empty() {
        let Some(step) = next_step(&mut task) else { return Some(finish(world, &task)) };
        task.pending = operations(&world, &task, step);
    }
    let outcome = task.pending.pop().map_or(Ok(()), |operation| perform(&mut world, &mut task, operation));
    let successor = match outcome {
        Ok(()) => Some(task),
        Err(Setback::Blocked) => return None,
        Err(setback) => recover(&mut world, task, setback),
    };
    world.tasks.extend(successor);
    world.tasks.sort_by_key(|task| (task.uid, matches!(task.script, Script::Fence(_))));
    Some(world)
}

/// What takes the place of a task that has crashed or failed.
pub fn recover(world: &mut World, task: Task, setback: Setback) -> Option<Task> {
    let is_final = matches!(setback, Setback::Final);
    let script = match task.script {
        Script::Cutover(cutover) => {
            let marks =
                (0..world.sites[0].len()).map(|namespace| world.mark(task.clusters[SOURCE], namespace));
            let (marks, decision) =
                (marks.collect::<Option<Vec<Mark>>>(), world.runs[usize::from(task.uid)].decision);
            let recovered =
                marks.and_then(|marks| Cutover::recover(decision, &world.record(&task).author, &marks).ok());
            let is_stuck = is_final && cutover.decision() == Decision::Switched;
            recovered.filter(|_| !is_stuck).map(Script::Cutover)
        }
        Script::ForcedFailover(_) if !is_final => Some(Script::ForcedFailover(0)),
        Script::Fence(_) if !is_final => Some(Script::Fence(0)),
        Script::Fence(_) => return None,
        Script::Activation(..) | Script::ForcedFailover(_) => None,
    };
    if script.is_none() {
        world.is_a_persons = true;
        end_run(world, &task);
    }
    Some(Task { is_ending: task.is_ending || is_final, ..Task::new(task.uid, script?, task.clusters) })
}

/// A cutover that was only interrupted tries once more.
fn finish(mut world: World, task: &Task) -> World {
    let Script::Cutover(cutover) = task.script else { return world };
    let run = &world.runs[usize::from(task.uid)];
    if cutover.decision() == Decision::Returned
        && !task.is_ending
        && !run.is_deleted
        && run.stops < MOST_STOPS
    {
        world.tasks.push(Task::new(task.uid, Script::Cutover(Cutover::FRESH), task.clusters));
        world.tasks.sort_by_key(|task| (task.uid, matches!(task.script, Script::Fence(_))));
    } else {
        end_run(&mut world, task);
    }
    world
}

fn end_run(world: &mut World, task: &Task) {
    world.runs.get_mut(usize::from(task.uid)).into_iter().for_each(|run| run.has_ended = true);
}

fn next_step(task: &mut Task) -> Option<Step> {
    let (steps, begun) = match &mut task.script {
        Script::Cutover(cutover) => {
            let step = cutover.next()?;
            cutover.note(step);
            return Some(step);
        }
        Script::Activation(steps, begun) => (*steps, begun),
        Script::ForcedFailover(begun) => (FORCED_FAILOVER, begun),
        Script::Fence(begun) => (FENCE, begun),
    };
    *begun += 1;
    steps.get(*begun - 1).copied()
}

fn operations(world: &World, task: &Task, step: Step) -> Vec<Operation> {
    use Operation::{
        Ask, Build, CallBack, CallHome, Confirm, Copy, Forward, Hold, KeepParked, List, Park, Restart, Start,
    };
    let in_one = |one: usize| match (step, task.script) {
        (Step::Record(decision), _) => Vec::from_iter((one == 0).then_some(Operation::Record(decision))),
        (Step::Ask(_, Request::Fence), _) => vec![List(SOURCE, one), Ask(SOURCE, one, Request::Fence)],
        (Step::Ask(side, request), _) => vec![Ask(side as usize, one, request)],
        (Step::StopSource, Script::Fence(_)) => vec![Park(one)],
        (Step::StopSource, _) => vec![List(SOURCE, one), Park(one), Copy(one), Confirm(one)],
        (Step::ConfirmStopped, _) => vec![KeepParked(one)],
        (Step::StartDestination, _) => {
            vec![CallHome(one), List(DESTINATION, one), Ask(DESTINATION, one, Request::Start), Start(one)]
        }
        (Step::RestartSource, _) => {
            vec![CallBack(one), List(SOURCE, one), Ask(SOURCE, one, Request::Restart), Restart(one)]
        }
        (Step::HoldCalls, _) => vec![Build(one), Hold(one)],
        (Step::ForwardCalls, _) => vec![Forward(one)],
    };
    let namespaces = (0..world.sites[0].len()).filter(|_| world.has(Guard::Step(step)));
    let is_needed = |one: &Operation| {
        world.is_bridged || !matches!(one, Build(_) | Hold(_) | Forward(_) | CallHome(_) | CallBack(_))
    };
    namespaces.flat_map(in_one).filter(is_needed).rev().collect()
}

pub fn perform(world: &mut World, task: &mut Task, operation: Operation) -> Result<(), Setback> {
    let ([source, destination], uid) = (task.clusters, task.uid);
    let token = [uid, world.runs.get(usize::from(uid)).map_or(0, |run| run.stops)];
    let check_token = |world: &World, cluster: usize, namespace: usize| {
        let switched = may_switch(task.listed_tokens[namespace], world.sites[cluster][namespace].token);
        if switched.is_err() && world.has(Guard::FencingToken) { Err(Setback::Passing) } else { Ok(()) }
    };
    match operation {
        Operation::Record(decision) => return record(world, task, decision),
        Operation::Ask(side, namespace, request) => return ask(world, task, side, namespace, request),
        Operation::List(side, namespace) => {
            task.listed_tokens[namespace] = world.sites[task.clusters[side]][namespace].token
        }
        Operation::Park(namespace) => {
            if world.sites[source][namespace].token != Some(token) {
                check_token(world, source, namespace)?;
            }
            let is_a_cutover = matches!(task.script, Script::Cutover(_));
            if is_a_cutover && is_an_unproved_copy(world, source, namespace) {
                return Err(Setback::Final);
            }
            let site = &mut world.sites[source][namespace];
            site.marked_by = if site.runs { Some(uid) } else { site.marked_by };
            (site.runs, site.token) = (false, Some(token));
        }
        Operation::Copy(namespace) => return copy(world, task, namespace),
        Operation::Confirm(namespace) | Operation::KeepParked(namespace) => {
            let site = &mut world.sites[source][namespace];
            if site.runs {
                return Err(Setback::Final);
            }
            site.token = if operation == Operation::Confirm(namespace) {
                site.token
            } else {
                Some([uid, MOST_STOPS + 1])
            };
            task.is_blindsided = false;
        }
        Operation::Start(namespace) if !world.sites[destination][namespace].runs => {
            check_token(world, destination, namespace).map_err(|_| Setback::Final)?;
            world.sites[destination][namespace].token.iter_mut().for_each(|live| *live = token);
            let is_forced = matches!(task.script, Script::ForcedFailover(_));
            let has_looked = matches!(task.script, Script::Cutover(_) | Script::Activation([_, _, _, ..], _));
            if matches!(task.script, Script::Cutover(_)) && !task.is_blindsided {
                let [from, to] = task.clusters.map(|cluster| world.sites[cluster][namespace].writes);
                world.has_lost_a_write |= from & !to != 0;
            }
            start(
                world,
                destination,
                namespace,
                is_forced,
                (has_looked && !task.is_blindsided).then_some(source),
            );
        }
        Operation::Restart(namespace) if world.sites[source][namespace].marked_by == Some(uid) => {
            check_token(world, source, namespace)?;
            if !world.sites[source][namespace].runs {
                let was_forced = world.sites[source][namespace].was_started_blindly;
                start(world, source, namespace, was_forced, None);
            }
            let site = &mut world.sites[source][namespace];
            site.marked_by = None;
            site.token = rollback_leaves_a_token(&site.mark).then_some([uid, !token[1]]);
        }
        Operation::Build(namespace) | Operation::Hold(namespace) => {
            let calls = &mut world.sites[source][namespace].calls;
            *calls = match (operation, *calls) {
                (Operation::Build(_), Calls::ToItsOwnPods) => Calls::ReadiedBy(uid),
                (Operation::Build(_), known @ Calls::ReadiedBy(by)) if by == uid => known,
                (Operation::Hold(_), Calls::ReadiedBy(by) | Calls::HeldBy(by)) if by == uid => {
                    Calls::HeldBy(uid)
                }
                _ => return Err(Setback::Final),
            };
        }
        Operation::Forward(namespace)
            if world.sites[source][namespace].calls == Calls::HeldBy(uid) || !world.has(Guard::StillHeld) =>
        {
            world.sites[source][namespace].calls = Calls::SentTo(destination);
        }
        Operation::CallHome(namespace) if world.has(Guard::Homecoming) => {
            world.sites[destination][namespace].calls = Calls::ToItsOwnPods
        }
        Operation::CallBack(namespace)
            if [Calls::ReadiedBy(uid), Calls::HeldBy(uid)]
                .contains(&world.sites[source][namespace].calls) =>
        {
            world.sites[source][namespace].calls = Calls::ToItsOwnPods;
        }
        _ => {}
    }
    Ok(())
}

/// Whether it is parked, and nothing shows that what it was copied from has stopped.
pub fn is_an_unproved_copy(world: &World, cluster: usize, namespace: usize) -> bool {
    let site = &world.sites[cluster][namespace];
    let marked_by = site.marked_by.map(|run| world.uid(run));
    let mark = world.mark(cluster, namespace).unwrap_or_default();
    !site.runs && site.origin.is_some() && !has_a_recorded_stop(&mark, marked_by.as_deref())
}

/// A side that was started blindly is a person's doing, unless it is the one that the starter has `seen` stopped.
fn start(world: &mut World, cluster: usize, namespace: usize, is_forced: bool, seen: Option<usize>) {
    let is_a_writer = |other: usize| {
        let site = &world.sites[other][namespace];
        site.runs && (!site.was_started_blindly || seen == Some(other))
    };
    world.has_had_a_second_writer |= !is_forced && (0..world.sites.len()).any(is_a_writer);
    world.tasks.iter_mut().for_each(|task| task.is_blindsided |= is_forced);
    let site = &mut world.sites[cluster][namespace];
    (site.runs, site.has_run, site.was_started_blindly) = (true, true, is_forced);
}

fn record(world: &mut World, task: &mut Task, proposed: Decision) -> Result<(), Setback> {
    let (Script::Cutover(cutover), run) = (&mut task.script, &mut world.runs[usize::from(task.uid)]) else {
        return Ok(());
    };
    if !run.is_deleted && proposed.may_follow(run.decision) {
        run.stops += u8::from(proposed == Decision::Stopping && run.decision != proposed);
        run.decision = proposed;
    }
    cutover.learn(proposed, (!run.is_deleted).then_some(run.decision)).map_err(|_| Setback::Passing)
}

fn ask(
    world: &mut World,
    task: &mut Task,
    side: usize,
    namespace: usize,
    request: Request,
) -> Result<(), Setback> {
    let cluster = task.clusters[side];
    // The status says that the mark cannot be read, until somebody mends it.
    let mark = world.mark(cluster, namespace).ok_or(Setback::Final)?;
    if request == Request::Fence && !world.sites[task.clusters[DESTINATION]][namespace].mark.is_forced {
        let is_to_come = world.tasks.iter().any(|other| matches!(other.script, Script::ForcedFailover(_)));
        return Err(if is_to_come { Setback::Blocked } else { Setback::Final });
    }
    let seen = Epochs::facing([Side::Source, Side::Destination][side], task.epochs[namespace]);
    let asker = world.record(task);
    let answer = match request.answer(&mark, &asker, seen) {
        Err(_) if !world.has(Guard::Refusal(request)) => request.grant(mark, &asker, seen),
        Err(Refusal::Held(holder)) if request == Request::Hold => {
            let has_ended = |run: &Run| run.has_ended || run.is_deleted;
            if !holder.uid.parse().is_ok_and(|run: usize| has_ended(&world.runs[run])) {
                return Err(Setback::Blocked);
            }
            task.pending.push(Operation::Ask(side, namespace, request));
            Mark { holder: None, ..mark }
        }
        Err(_) if request == Request::Restart => {
            // Its status says so. Where somebody else has taken over, that one must start a side.
            let is_replaced = mark.active == Active::Elsewhere && mark.record.author != asker.author;
            world.is_a_persons |= !is_replaced && world.sites[cluster][namespace].marked_by == Some(task.uid);
            task.pending.pop();
            return Ok(());
        }
        answer => answer.map_err(|_| Setback::Final)?,
    };
    task.epochs[namespace][side] = answer.epoch;
    world.sites[cluster][namespace].mark = answer;
    Ok(())
}

fn copy(world: &mut World, task: &Task, namespace: usize) -> Result<(), Setback> {
    let [source, destination] = task.clusters;
    let (writes, target) = (world.sites[source][namespace].writes, &world.sites[destination][namespace]);
    let usage = Usage {
        runs: target.runs,
        has_run: target.has_run,
        has_changed: target.writes != target.writes_as_copied,
        has_handed_over: target.mark.active == Active::Elsewhere,
    };
    if !usage.may_overwrite() && world.has(Guard::Overwrite) {
        return Err(Setback::Final);
    }
    world.has_lost_a_write |= target.writes & !writes != 0;
    world.sites[source][namespace].writes_as_copied = writes;
    let target = &mut world.sites[destination][namespace];
    (target.writes, target.writes_as_copied) = (writes, writes);
    (target.origin, target.marked_by) = (Some(source), Some(task.uid));
    Ok(())
}

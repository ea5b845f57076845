//! Every order in which crashes, rivals and people can meet a handover, explored by stateright.
//!
//! The decisions are the real ones. [`world`] stands in for the clusters, and [`task`] for the code that
//! carries out steps, one request at a time.

mod events;
mod task;
mod world;

use stateright::{Checker, HasDiscoveries, Model, Property};

use self::events::{Event, Hand};
use self::world::{A, B, C, Guard, World};
use super::{Request, Step};

const ONE_WRITER: &str = "Drover starts no second writer";
const NO_LOSS: &str = "no acknowledged write is overwritten or left behind";
const SETTLES: &str = "in the end one side runs, or a person has been told";
const CALLS: &str = "no call goes round, or past the writer";
const ANSWERED: &str = "in the end each bridge leads to the side that runs, or a person has been told";
const MOVES: &str = "the application can move";

#[derive(Clone, Copy)]
struct Scenario {
    namespaces: usize,
    /// Each cutover's source and destination. They all have one name.
    cutovers: &'static [[usize; 2]],
    /// What people may do, at any moment.
    hands: &'static [Hand],
    most_hands: u8,
    most_faults: u8,
    removed: Option<Guard>,
    is_bridged: bool,
}

const CUTOVER: Scenario = Scenario {
    namespaces: 1,
    cutovers: &[[A, B]],
    hands: &[],
    most_hands: 0,
    most_faults: 1,
    removed: None,
    is_bridged: false,
};

const CRASHES: Scenario = Scenario {
    namespaces: 2,
    hands: &[Hand::Write(A), Hand::DropDecision(0), Hand::DeleteRun(0)],
    most_hands: 2,
    most_faults: 2,
    ..CUTOVER
};
const RIVALS: Scenario = Scenario {
    cutovers: &[[A, B], [A, C]],
    hands: &[Hand::DropDecision(1), Hand::DeleteRun(0)],
    most_hands: 1,
    ..CUTOVER
};
const THERE_AND_BACK: Scenario = Scenario {
    cutovers: &[[A, B], [B, A]],
    hands: &[Hand::Write(A), Hand::Write(B)],
    most_hands: 2,
    ..CUTOVER
};
const MEDDLING: Scenario = Scenario {
    hands: &[
        Hand::ScaleUp(A),
        Hand::ScaleUp(B),
        Hand::Write(B),
        Hand::Deactivate(B),
        Hand::DeleteMark(A),
        Hand::DamageMark(A),
        Hand::Activate(A),
        Hand::Activate(B),
        Hand::GoBack(A),
        Hand::GoBackUnseen(A),
    ],
    most_hands: 2,
    ..CUTOVER
};
const ACTIVATIONS: Scenario = Scenario {
    cutovers: &[],
    hands: &[Hand::Deactivate(A), Hand::Activate(A), Hand::Activate(B), Hand::Activate(C), Hand::GoBack(A)],
    most_hands: 3,
    ..CUTOVER
};
const FORCED_FAILOVER: Scenario =
    Scenario { cutovers: &[[B, A]], hands: &[Hand::ForceFailover], most_hands: 1, ..CUTOVER };

const FAILOVER_AND_RESTART: Scenario =
    Scenario { cutovers: &[], hands: &[Hand::ForceFailover, Hand::Bounce(B)], most_hands: 2, ..CUTOVER };

const BRIDGED_BOTH_WAYS: Scenario = Scenario { is_bridged: true, most_hands: 0, ..THERE_AND_BACK };
const BRIDGED_MEDDLING: Scenario = Scenario {
    is_bridged: true,
    hands: &[Hand::Deactivate(B), Hand::GoBack(A), Hand::Activate(B), Hand::DropDecision(0)],
    ..MEDDLING
};

impl Model for Scenario {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        vec![World {
            is_bridged: self.is_bridged,
            ..World::new(self.namespaces, self.cutovers, self.removed)
        }]
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        events.extend(events::progress(world));
        events.extend(events::faults(world).filter(|_| world.faults < self.most_faults));
        events.extend(
            self.hands.iter().filter(|_| world.hands < self.most_hands).map(|hand| Event::Hand(*hand)),
        );
    }

    fn next_state(&self, world: &World, event: Event) -> Option<World> {
        events::after(world, event)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(ONE_WRITER, |_, world: &World| !world.has_had_a_second_writer),
            Property::always(NO_LOSS, |_, world: &World| !world.has_lost_a_write),
            Property::always(SETTLES, |_, world: &World| {
                events::progress(world).next().is_some() || world.is_settled()
            }),
            Property::always(CALLS, |_, world: &World| world.leads_calls_to_the_writer()),
            Property::always(ANSWERED, |_, world: &World| {
                events::progress(world).next().is_some() || world.is_a_persons || world.answers_calls()
            }),
            Property::sometimes(MOVES, |_, world: &World| world.sites[B][0].runs && !world.sites[A][0].runs),
        ]
    }
}

impl Scenario {
    /// The first promise that breaks, with how.
    fn counterexample(self) -> Option<String> {
        let checker = self.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
        let broken = |promise| Some(format!("{promise}: {:?}", checker.discovery(promise)?.into_actions()));
        let found = [ONE_WRITER, NO_LOSS, SETTLES, CALLS, ANSWERED].into_iter().find_map(broken);
        assert!(found.is_some() || checker.discovery(MOVES).is_some(), "nothing ever moves");
        found
    }
}

#[test]
fn two_namespaces_go_one_way_through_crashes_and_late_writes() {
    assert_eq!(CRASHES.counterexample(), None);
}

#[test]
fn rival_runs_of_one_name_exclude_each_other() {
    assert_eq!(RIVALS.counterexample(), None);
}

#[test]
fn a_way_back_that_begins_at_any_moment_loses_nothing() {
    assert_eq!(THERE_AND_BACK.counterexample(), None);
}

#[test]
fn people_may_scale_delete_and_activate_in_mid_cutover() {
    assert_eq!(MEDDLING.counterexample(), None);
}

#[test]
fn a_bridge_leads_to_the_writer_there_and_back_and_beside_rivals_and_people() {
    for scenario in
        [BRIDGED_BOTH_WAYS, BRIDGED_MEDDLING, Scenario { is_bridged: true, most_hands: 0, ..RIVALS }]
    {
        assert_eq!(scenario.counterexample(), None);
    }
}

#[test]
fn activations_exclude_each_other() {
    assert_eq!(ACTIVATIONS.counterexample(), None);
}

#[test]
fn a_forced_failover_ends_with_its_source_parked() {
    assert_eq!(FORCED_FAILOVER.counterexample(), None);
    assert_eq!(Scenario { cutovers: &[[A, B]], ..FORCED_FAILOVER }.counterexample(), None);
    assert_eq!(
        Scenario { cutovers: &[[A, B], [B, A]], most_faults: 0, ..FORCED_FAILOVER }.counterexample(),
        None
    );
    assert_eq!(FAILOVER_AND_RESTART.counterexample(), None);
}

#[test]
fn without_any_one_of_these_guards_a_promise_breaks() {
    let removals = [
        (RIVALS, Guard::Refusal(Request::Hold)),
        (RIVALS, Guard::RunUid),
        (RIVALS, Guard::Refusal(Request::Restart)),
        (MEDDLING, Guard::Refusal(Request::HandOver)),
        (MEDDLING, Guard::Refusal(Request::TakeOver)),
        (MEDDLING, Guard::Refusal(Request::Start)),
        (MEDDLING, Guard::Step(Step::ConfirmStopped)),
        (MEDDLING, Guard::FencingToken),
        (MEDDLING, Guard::FailClosed),
        (MEDDLING, Guard::Overwrite),
        (BRIDGED_BOTH_WAYS, Guard::Homecoming),
        (BRIDGED_BOTH_WAYS, Guard::StillHeld),
        (BRIDGED_BOTH_WAYS, Guard::Step(Step::ForwardCalls)),
        (ACTIVATIONS, Guard::Look),
        (ACTIVATIONS, Guard::Refusal(Request::Cede)),
        (ACTIVATIONS, Guard::Refusal(Request::Reclaim)),
        (FORCED_FAILOVER, Guard::Refusal(Request::Seize)),
        (FORCED_FAILOVER, Guard::Step(Step::StopSource)),
    ];
    let is_missed = |(scenario, guard): &(Scenario, Guard)| {
        Scenario { removed: Some(*guard), ..*scenario }.counterexample().is_none()
    };
    assert_eq!(Vec::from_iter(removals.into_iter().filter(is_missed).map(|(_, guard)| guard)), []);
}

//! Plays random users, drivers and crashes against the state machine.

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::machine::{self, Step};
use crate::api::{ATTRIBUTES_CLASS, CURRENT_CLASS, Modification, Object};
use crate::csi::{CallError, Code};

const CLASSES: [&str; 5] = ["", "a", "b", "c", "missing"];

#[derive(Clone, Debug)]
enum Event {
    Ask(&'static str),
    /// The next step, with the driver's answer, and a crash after so many of its effects.
    Step(Code, usize),
}

#[derive(Default)]
struct World {
    claim: Object,
    volumes_class: String,
    is_uncertain: bool,
    /// What the driver may be working on, and what it last finished.
    in_flight: Option<String>,
    applied: String,
}

impl World {
    fn step(&mut self, code: Code, lifetime: usize) -> Option<()> {
        let now = Timestamp::UNIX_EPOCH;
        let mut effects = 0..lifetime;
        let Step::Apply { class, .. } = machine::next(&self.claim, self.is_uncertain)? else {
            machine::cancel(&mut self.claim);
            return Some(());
        };
        if class == "missing" {
            assert!(!machine::is_pinned(&self.claim, self.is_uncertain));
            machine::postpone(&mut self.claim);
            return Some(());
        }
        machine::begin(&mut self.claim, &class, now);
        let mut carry_on = || {
            effects.next()?;
            let earlier = self.in_flight.replace(class.clone());
            assert!(earlier.as_ref().is_none_or(|earlier| *earlier == class), "{class} overtook {earlier:?}");
            let error = CallError::new(code, "no");
            self.is_uncertain = code == Code::Ok || !error.is_final();
            self.in_flight.take_if(|_| error.is_final());
            if code != Code::Ok {
                effects.next()?;
                machine::fail(&mut self.claim, &class, &error, now);
                return Some(());
            }
            self.applied.clone_from(&class);
            effects.next()?;
            self.volumes_class.clone_from(&class);
            effects.next()?;
            machine::finish(&mut self.claim, &class);
            self.is_uncertain = false;
            Some(())
        };
        if carry_on().is_none() {
            self.is_uncertain = machine::is_in_progress(&self.claim);
        }
        Some(())
    }

    fn check(&self) {
        assert_eq!(self.claim.condition("Theirs"), &json!({"type": "Theirs"}));
        if Modification::of(&self.claim).is_none() {
            assert_eq!([self.claim.text(CURRENT_CLASS), &self.volumes_class], [&self.applied; 2]);
            assert_eq!((self.claim.items("/status/conditions").len(), &self.in_flight), (1, &None));
        }
    }
}

fn event() -> impl Strategy<Value = Event> {
    let code = prop_oneof![Just(Code::Ok), (1..=16).prop_map(Code::from_i32), Just(Code::InvalidArgument)];
    prop_oneof![
        1 => prop::sample::select(&CLASSES[..]).prop_map(Event::Ask),
        2 => (code, 0..8_usize).prop_map(|(code, lifetime)| Event::Step(code, lifetime)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn no_target_is_overtaken_and_the_last_wish_is_granted(events in prop::collection::vec(event(), 0..30)) {
        let claim = json!({"status": {"conditions": [{"type": "Theirs"}]}}).into();
        let mut world = World { claim, ..World::default() };
        for event in events {
            match event {
                // The API server refuses this.
                Event::Ask("") if !world.claim.text(CURRENT_CLASS).is_empty() => {}
                Event::Ask(class) => world.claim.set(ATTRIBUTES_CLASS, class),
                Event::Step(code, lifetime) => drop(world.step(code, lifetime)),
            }
            world.check();
        }
        // At most: the pinned class, and then the wanted one.
        let steps = (0..3).map_while(|_| world.step(Code::Ok, usize::MAX)).count();
        world.check();
        match (world.claim.text(ATTRIBUTES_CLASS), Modification::of(&world.claim)) {
            ("missing", state) => prop_assert!(matches!(state, Some(Modification::Pending(_)))),
            ("", state) => {
                prop_assert!(steps < 3 && world.claim.condition("ModifyingVolume").is_null());
                prop_assert!(!matches!(state, Some(Modification::InProgress(_) | Modification::Pending(""))));
            }
            (wish, state) => prop_assert_eq!((steps < 3, state, world.applied.as_str()), (true, None, wish)),
        }
    }
}

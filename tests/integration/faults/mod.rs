//! Seeded faults at random moments in migrations, cutovers, failovers and failbacks, beside rivals and people.
//!
//! `LAB_FAULT_SEEDS=0..200 tests/run faults:: --nocapture` runs those seeds. A seed fixes the
//! scenario and its blows; the timing of real clusters, and of the seeds beside it, varies.

mod hands;
mod ledger;
mod scenario;
mod storm;

use std::panic::catch_unwind;

use parking_lot::Mutex;

use crate::lab::*;

/// Each plot once, and a cutover with a bridge.
const USUAL_SEEDS: &str = "0..7,1002";
const AT_ONCE: usize = 10;

#[test]
fn exclusive_the_promises_hold_through_each_schedule_of_faults() {
    let _lab = Scene::alone("faults");
    let seeds = std::env::var("LAB_FAULT_SEEDS").unwrap_or(USUAL_SEEDS.to_owned());
    let range = |part: &str| {
        let (first, end) = part.split_once("..").map_or((part, None), |(first, end)| (first, Some(end)));
        let first: u64 = first.parse().unwrap();
        first..end.map_or(first + 1, |end| end.parse().unwrap())
    };
    let (waiting, broken) = (Mutex::new(seeds.split(',').flat_map(range)), Mutex::new(Vec::new()));
    let work = || {
        while let Some(seed) = { waiting.lock().next() } {
            match catch_unwind(|| scenario::play(seed)) {
                Ok(account) => println!("seed {seed} held: {account}"),
                Err(_) => {
                    println!("seed {seed} BROKE");
                    broken.lock().push(seed);
                }
            }
        }
    };
    std::thread::scope(|threads| (0..AT_ONCE).for_each(|_| drop(threads.spawn(work))));
    assert_eq!(broken.into_inner(), [0; 0]);
}

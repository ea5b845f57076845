//! Guesses from the sender's hints what has been renamed, and lifts that out of its old place.
//!
//! The planner puts each in its new place when the walk gets there, and then compares all of it. So a
//! wrong guess costs time, and nothing else.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::clearing::Clearing;
use super::view::{Ours, View};
use crate::mover::Result;
use crate::mover::volume::{Kind, Likeness, Stat, VolumePath};
use crate::mover::wire::{Hint, Inbox, Offer, Outbox, Request};

/// Any more are sent again.
const MOST_PATHS: usize = 100_000;

#[derive(Default)]
pub struct Hints {
    arrived: BTreeMap<VolumePath, Likeness>,
    left: BTreeSet<VolumePath>,
}

impl Hints {
    pub fn hear(
        &mut self,
        hint: Hint,
        view: &mut View<'_>,
        offers: &mut Inbox<'_, Offer>,
        requests: &mut Outbox<'_, Request>,
    ) -> Result<()> {
        match hint {
            Hint::Arrived(path, likeness) if self.arrived.len() < MOST_PATHS && !path.is_root() => {
                self.arrived.insert(path, likeness);
            }
            Hint::Left(path) if self.left.len() < MOST_PATHS && !path.is_root() => {
                self.left.insert(path);
            }
            Hint::Arrived(..) | Hint::Left(_) => {}
            Hint::Keeps(directory) => {
                let listing = match view.find(&directory)? {
                    Some(ours @ (Ours::Directory | Ours::OnDisk(Stat { kind: Kind::Directory, .. }))) => {
                        view.list(&directory, &ours)?
                    }
                    _ => Default::default(),
                };
                let left = offers.receive_all_but(&listing, requests)?.0;
                self.left.extend(left.map(|name| directory.join(name)).take(MOST_PATHS - self.left.len()));
            }
        }
        Ok(())
    }

    /// Gives the slot that waits for each new path.
    pub fn lift(
        self,
        view: &mut View<'_>,
        check: impl Fn() -> Result<()>,
    ) -> Result<HashMap<VolumePath, VolumePath>> {
        let mut left = BTreeMap::new();
        for path in self.left.into_iter().filter(|_| !self.arrived.is_empty()) {
            check()?;
            left.extend(view.likeness(&path).map(|likeness| (path, likeness)));
        }
        let (renames, mut slots) = (pair_up(left, self.arrived), HashMap::new());
        let Some(layer) = (!renames.is_empty()).then(|| view.slots()).flatten() else { return Ok(slots) };
        // An entry goes before the directory that holds it.
        for (number, (path, to)) in renames.into_iter().rev().enumerate() {
            view.clear(Clearing::Lift { path, slot: layer.slot(number) })?;
            slots.insert(to, layer.slot(number));
        }
        Ok(slots)
    }
}

/// Gives the new path for each old. The unchanged are matched first, and then the similar. In each round, an
/// entry that matches what has its own path stays where it is.
fn pair_up(
    mut left: BTreeMap<VolumePath, Likeness>,
    mut arrived: BTreeMap<VolumePath, Likeness>,
) -> BTreeMap<VolumePath, VolumePath> {
    let mut renames = BTreeMap::new();
    for is_exact in [true, false] {
        let matches =
            |one: &Likeness, other: &Likeness| if is_exact { one == other } else { one.resembles(other) };
        arrived.retain(|path, theirs| {
            let stays = left.get(path).is_some_and(|ours| matches(ours, theirs));
            !(stays && left.remove(path).is_some())
        });
        let mut by_key = HashMap::<_, Vec<_>>::new();
        let keys = |likeness: &Likeness| -> Vec<_> {
            if is_exact {
                vec![(0, Some(likeness.clone()))]
            } else {
                likeness.keys().map(|key| (key, None)).collect()
            }
        };
        for (path, ours) in left.iter().rev() {
            keys(ours).into_iter().for_each(|key| by_key.entry(key).or_default().push(path.clone()));
        }
        arrived.retain(|to, theirs| {
            let mut take = |key| {
                let candidates = by_key.get_mut(&key)?;
                std::iter::from_fn(|| candidates.pop()).find(|from| left.remove(from).is_some())
            };
            let from = keys(theirs).into_iter().find_map(&mut take);
            from.map(|from| renames.insert(from, to.clone())).is_none()
        });
    }
    renames
}

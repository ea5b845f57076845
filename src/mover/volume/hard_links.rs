//! Tells the first name of an inode, in a walk, from its further ones.

use std::collections::{HashMap, hash_map};

use super::{FileId, Stat, VolumePath};

/// The first name of each inode whose other names are still to come, and how many those are.
#[derive(Default)]
pub struct HardLinks(HashMap<FileId, (VolumePath, u32)>);

impl HardLinks {
    /// The name under which this inode was already met, if it was.
    pub fn first_name(&mut self, path: &VolumePath, stat: &Stat) -> Option<VolumePath> {
        if stat.links < 2 {
            return None;
        }
        match self.0.entry(stat.id) {
            hash_map::Entry::Vacant(group) => {
                group.insert((path.clone(), stat.links - 1));
                None
            }
            hash_map::Entry::Occupied(group) if group.get().1 == 1 => Some(group.remove().0),
            hash_map::Entry::Occupied(mut group) => {
                let (first, to_come) = group.get_mut();
                *to_come -= 1;
                Some(first.clone())
            }
        }
    }
}

//! Sums up the contents of a tree's files, reading them on every core.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Chunks, Digest, IfPresent, Volume, VolumePath, content_digest, short_hash};
use crate::mover::Result;
use crate::mover::error::Context;

/// So many files wait to be read together.
const BATCH: usize = 4096;

/// Of some files' paths and contents, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDigests(Digest);

impl FileDigests {
    pub fn add(&mut self, path: &VolumePath, contents: Digest) {
        *self = self.and(Self(short_hash(&[&contents[..], path.as_bytes()].concat())));
    }

    fn and(self, others: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] ^ others.0[index]))
    }
}

pub(super) struct ContentReader<'a, C> {
    volume: &'a Volume,
    check: &'a C,
    /// With their sizes.
    waiting: Vec<(VolumePath, u64)>,
    digests: FileDigests,
}

impl<'a, C: Fn() -> Result<()> + Sync> ContentReader<'a, C> {
    pub fn new(volume: &'a Volume, check: &'a C) -> Self {
        Self { volume, check, waiting: Vec::new(), digests: FileDigests::default() }
    }

    pub fn add(&mut self, path: &VolumePath, size: u64) -> Result<()> {
        self.waiting.push((path.clone(), size));
        if self.waiting.len() < BATCH { Ok(()) } else { self.read() }
    }

    pub fn finish(mut self) -> Result<FileDigests> {
        self.read().map(|()| self.digests)
    }

    fn read(&mut self) -> Result<()> {
        let (volume, check) = (self.volume, self.check);
        let each = self.waiting.par_drain(..).map_init(
            || (volume.cursor(), Vec::new()),
            |(cursor, buffer), (path, size)| {
                let mut one = FileDigests::default();
                check()?;
                if let Some(file) = cursor.open_to_read(&path).if_present().doing("read", &path)? {
                    volume.bypass_cache(&file);
                    one.add(&path, content_digest(Chunks::new(&file, size, buffer), &path, check)?);
                }
                Ok(one)
            },
        );
        let all: Result<_> = each.try_reduce(FileDigests::default, |one, other| Ok(one.and(other)));
        self.digests = self.digests.and(all?);
        Ok(())
    }
}

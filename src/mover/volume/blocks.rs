//! File contents as holes and data, and the hashes by which two sides compare them.
//!
//! Blocks lie on a fixed grid, which suits databases that rewrite pages in place, and transfers that
//! resume part-way.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{self, Advice, FallocateFlags, OFlags, SeekFrom};
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use serde::{Deserialize, Serialize};

use super::digest::truncate;
use super::{Digest, short_hash};
use crate::mover::Result;
use crate::mover::error::Context;

/// The unit of comparison: one PostgreSQL page.
const BLOCK: u64 = 8 * 1024;

/// The unit of reading.
pub const CHUNK: u64 = 32 * BLOCK;

pub enum Chunk<'a> {
    Hole(Range<u64>),
    Data { offset: u64, bytes: &'a [u8] },
}

/// Reads the first `size` bytes of a file, front to back. If it shrinks, the rest is a hole.
pub struct Chunks<'a> {
    file: &'a File,
    size: u64,
    position: u64,
    /// The extent of data that holds `position`, or else the next one.
    extent: Range<u64>,
    buffer: &'a mut Vec<u8>,
    was_all_cached: bool,
}

impl<'a> Chunks<'a> {
    /// `buffer` is scratch space, worth keeping from one file to the next.
    pub fn new(file: &'a File, size: u64, buffer: &'a mut Vec<u8>) -> Self {
        buffer.resize(CHUNK as usize, 0);
        Self { file, size, position: 0, extent: 0..0, buffer, was_all_cached: true }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn read(&mut self) -> io::Result<Option<Chunk<'_>>> {
        self.read_before(self.size)
    }

    /// The next chunk, cut short at `limit`.
    pub fn read_before(&mut self, limit: u64) -> io::Result<Option<Chunk<'_>>> {
        let (offset, limit) = (self.position, limit.min(self.size));
        if offset >= limit {
            return Ok(None);
        }
        if offset >= self.extent.end {
            self.extent = next_data(self.file, self.position, self.size)?;
        }
        if offset >= self.extent.start {
            let end = limit.min(self.extent.end).min(offset - offset % CHUNK + CHUNK);
            let read = self.read_at(offset, (end - offset) as usize)?;
            if read > 0 {
                self.position += read as u64;
                return Ok(Some(Chunk::Data { offset, bytes: &self.buffer[..read] }));
            }
            self.extent = self.size..self.size;
        }
        (self.position, self.was_all_cached) = (limit.min(self.extent.start), false);
        Ok(Some(Chunk::Hole(offset..self.position)))
    }

    /// Of what has been read so far.
    pub fn was_all_cached(&self) -> bool {
        self.was_all_cached
    }

    fn read_at(&mut self, offset: u64, length: usize) -> io::Result<usize> {
        let (file, buffer) = (self.file, &mut self.buffer[..length]);
        if self.was_all_cached {
            match preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) {
                Ok(read @ 1..) => return Ok(read),
                _ => self.was_all_cached = false,
            }
        }
        match file.read_at(buffer, offset) {
            // File servers take direct reads at any alignment, and local filesystems do not.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                fs::fcntl_setfl(file, fs::fcntl_getfl(file)? - OFlags::DIRECT)?;
                file.read_at(buffer, offset)
            }
            read => read,
        }
    }
}

/// The extent of data that holds `position`, or else the next one. It is empty if there is none.
pub fn next_data(file: &File, position: u64, size: u64) -> io::Result<Range<u64>> {
    let extent = fs::seek(file, SeekFrom::Data(position))
        .and_then(|start| Ok(start..fs::seek(file, SeekFrom::Hole(start))?));
    match extent {
        Ok(extent) if extent.start >= position && !extent.is_empty() => Ok(extent),
        Err(Errno::NXIO) => Ok(size..size),
        // Devices and some filesystems cannot say. Reading everything is always right.
        Ok(_) | Err(Errno::INVAL | Errno::NOTSUP) => Ok(position..size),
        Err(errno) => Err(errno.into()),
    }
}

/// Cuts data that starts at `offset` along the grid, giving ranges of `bytes`.
fn blocks(offset: u64, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let first_end = bytes.len().min((BLOCK - offset % BLOCK) as usize);
    std::iter::successors(Some(0..first_end), |last| {
        (last.end < bytes.len()).then(|| last.end..bytes.len().min(last.end + BLOCK as usize))
    })
}

/// The hash of each block in one stretch of the destination's data.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sums {
    pub range: Range<u64>,
    hashes: Vec<Digest>,
}

impl Sums {
    pub fn of(offset: u64, bytes: &[u8]) -> Self {
        let hashes = blocks(offset, bytes).map(|block| short_hash(&bytes[block])).collect();
        Self { range: offset..offset + bytes.len() as u64, hashes }
    }

    /// The runs of `bytes` that the destination lacks. They must lie within this stretch.
    pub fn differences(&self, offset: u64, bytes: &[u8]) -> Vec<Range<usize>> {
        let first = (offset / BLOCK).saturating_sub(self.range.start / BLOCK);
        let mut hashes = self.hashes.iter().skip(first as usize);
        let mut runs: Vec<Range<usize>> = Vec::new();
        for block in blocks(offset, bytes) {
            if hashes.next() != Some(&short_hash(&bytes[block.clone()])) {
                match runs.last_mut() {
                    Some(run) if run.end == block.start => run.end = block.end,
                    _ => runs.push(block),
                }
            }
        }
        runs
    }
}

/// Hashes what a reader would see, wherever the holes are and however the data is cut up.
pub struct ContentHasher {
    hasher: blake3::Hasher,
    /// Sectors that are not all zeros, each after its offset. Hashing in bulk is faster.
    pending: Vec<u8>,
    /// The start of a sector that the next data may continue.
    partial: (u64, Vec<u8>),
}

impl ContentHasher {
    /// Every hole starts and ends on a multiple of this.
    const SECTOR: usize = 512;

    pub fn new(size: u64) -> Self {
        Self { hasher: blake3::Hasher::new(), pending: size.to_le_bytes().into(), partial: (0, Vec::new()) }
    }

    /// Takes the file's data, front to back.
    pub fn update(&mut self, mut offset: u64, mut bytes: &[u8]) {
        let (start, partial) = &mut self.partial;
        if !partial.is_empty() && offset == *start + partial.len() as u64 {
            let (head, rest) = bytes.split_at(bytes.len().min(Self::SECTOR - partial.len()));
            partial.extend_from_slice(head);
            (offset, bytes) = (offset + head.len() as u64, rest);
            if partial.len() < Self::SECTOR {
                return;
            }
        }
        self.end_partial();
        let (sectors, rest) = bytes.as_chunks::<{ Self::SECTOR }>();
        for sector in sectors {
            self.add_sector(offset, sector);
            offset += Self::SECTOR as u64;
        }
        self.partial = (offset, rest.to_vec());
        self.hasher.update(&self.pending);
        self.pending.clear();
    }

    pub fn finish(mut self) -> Digest {
        self.end_partial();
        truncate(self.hasher.update(&self.pending).finalize())
    }

    fn end_partial(&mut self) {
        let (offset, sector) = std::mem::take(&mut self.partial);
        self.add_sector(offset, &sector);
    }

    fn add_sector(&mut self, offset: u64, sector: &[u8]) {
        if sector != &[0; Self::SECTOR][..sector.len()] {
            self.pending.extend_from_slice(&offset.to_le_bytes());
            self.pending.extend_from_slice(sector);
        }
    }
}

/// `check` is called between chunks, and stops the work by failing.
pub fn content_digest(
    mut chunks: Chunks<'_>,
    subject: impl std::fmt::Display,
    check: impl Fn() -> Result<()>,
) -> Result<Digest> {
    let mut hasher = ContentHasher::new(chunks.size);
    while let Some(chunk) = chunks.read().doing("read", &subject)? {
        check()?;
        if let Chunk::Data { offset, bytes } = chunk {
            hasher.update(offset, bytes);
        }
    }
    Ok(hasher.finish())
}

/// Makes a range of at most one chunk read as zeros, freeing its space where the filesystem can.
pub fn punch_hole(file: &File, range: Range<u64>) -> io::Result<()> {
    let len = range.end.checked_sub(range.start).filter(|len| *len <= CHUNK).ok_or(Errno::INVAL)?;
    match fs::fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range.start, len) {
        Err(Errno::NOTSUP) => file.write_all_at(&vec![0; len as usize], range.start),
        punched => Ok(punched?),
    }
}

/// Asks that the next read come from the storage rather than from memory.
pub fn forget_cached(file: &File) {
    // It is only advice, and some filesystems have no cache to drop.
    let _ = fs::fadvise(file, 0, None, Advice::DontNeed);
}

/// Does not wait. Linux writes out the dirty pages that it is told are not needed, and keeps them cached.
pub fn start_flush(file: &File, range: &Range<u64>) {
    // Any failure shows again when the volume is flushed.
    let _ = fs::fadvise(file, range.start, (range.end - range.start).try_into().ok(), Advice::DontNeed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_changed_blocks_make_one_run() {
        let old = vec![1; 40_000];
        let mut new = old.clone();
        for changed in [0, 4096, 30_000] {
            new[changed] = 2;
        }
        assert_eq!(Sums::of(4096, &old).differences(4096, &new), [0..12_288, 28_672..36_864]);
    }

    #[test]
    fn half_a_block_never_matches_the_whole() {
        let half = [7; 4096];
        let differences = Sums::of(0, &[7; 8192]).differences(4096, &half);
        assert_eq!(differences.first(), Some(&(0..4096)));
    }

    #[test]
    fn the_digest_is_the_same_however_the_data_is_cut() {
        let mut random = fastrand::Rng::with_seed(5);
        let bytes: Vec<u8> =
            (0..5001).map(|index| if index / 700 == 2 { 0 } else { random.u8(..) }).collect();
        let digest = |step: usize| {
            let mut hasher = ContentHasher::new(5001);
            bytes
                .chunks(step)
                .zip((0..).step_by(step))
                .for_each(|(piece, offset)| hasher.update(offset, piece));
            hasher.finish()
        };
        assert_eq!([1, 100, 511, 512, 513, 2000].map(digest), [digest(5001); 6]);
    }

    #[test]
    fn the_digest_follows_contents_and_not_holes() {
        let digest = |writes: &[(u64, &[u8])]| {
            let file = tempfile::tempfile().unwrap();
            writes.iter().for_each(|(offset, bytes)| file.write_all_at(bytes, *offset).unwrap());
            file.set_len(1 << 20).unwrap();
            content_digest(Chunks::new(&file, 1 << 20, &mut Vec::new()), "file", || Ok(())).unwrap()
        };
        let sparse = digest(&[(300_000, b"data")]);
        assert_eq!(sparse, digest(&[(0, &vec![0; 1 << 20]), (300_000, b"data")]));
        assert_ne!(sparse, digest(&[(300_512, b"data")]));
    }
}

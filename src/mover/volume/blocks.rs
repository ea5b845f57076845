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

pub struct Chunk<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// A hole of any length, or data within one chunk.
pub struct Span {
    pub range: Range<u64>,
    pub is_data: bool,
}

/// Cuts up the first `size` bytes of a file, front to back, without reading them.
pub struct Spans<'a> {
    file: &'a File,
    size: u64,
    position: u64,
    /// The extent of data that holds `position`, or else the next one.
    extent: Range<u64>,
}

impl<'a> Spans<'a> {
    pub fn new(file: &'a File, size: u64) -> Self {
        Self { file, size, position: 0, extent: 0..0 }
    }

    /// The next, cut short at `limit`.
    pub fn before(&mut self, limit: u64) -> io::Result<Option<Span>> {
        let (offset, limit) = (self.position, limit.min(self.size));
        if offset >= limit {
            return Ok(None);
        }
        if offset >= self.extent.end {
            self.extent = next_data(self.file, offset, self.size)?;
        }
        let is_data = offset >= self.extent.start;
        let end =
            if is_data { self.extent.end.min(offset - offset % CHUNK + CHUNK) } else { self.extent.start };
        self.position = end.min(limit);
        Ok(Some(Span { range: offset..self.position, is_data }))
    }
}

/// Fills `buffer` unless the file has shrunk, and says how far. `is_cached` is cleared if it had to ask the storage.
pub fn read_span(file: &File, offset: u64, buffer: &mut [u8], is_cached: &mut bool) -> io::Result<usize> {
    let mut filled = 0;
    if *is_cached {
        filled = preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT).unwrap_or(0);
        *is_cached = filled == buffer.len();
    }
    while filled < buffer.len() {
        let (rest, offset) = (&mut buffer[filled..], offset + filled as u64);
        let read = match file.read_at(rest, offset) {
            // File servers take direct reads at any alignment, and local filesystems do not.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                fs::fcntl_setfl(file, fs::fcntl_getfl(file)? - OFlags::DIRECT)?;
                file.read_at(rest, offset)
            }
            read => read,
        };
        match read? {
            0 => break,
            read => filled += read,
        }
    }
    Ok(filled)
}

/// Reads the data among the first `size` bytes of a file, front to back. If it shrinks, the rest is a hole.
pub struct Chunks<'a> {
    spans: Spans<'a>,
    buffer: &'a mut Vec<u8>,
}

impl<'a> Chunks<'a> {
    /// `buffer` is scratch space, worth keeping from one file to the next.
    pub fn new(file: &'a File, size: u64, buffer: &'a mut Vec<u8>) -> Self {
        buffer.resize(CHUNK as usize, 0);
        Self { spans: Spans::new(file, size), buffer }
    }

    pub fn read(&mut self) -> io::Result<Option<Chunk<'_>>> {
        while let Some(Span { range, is_data }) = self.spans.before(u64::MAX)? {
            if is_data {
                let buffer = &mut self.buffer[..(range.end - range.start) as usize];
                let read = read_span(self.spans.file, range.start, buffer, &mut false)?;
                return Ok((read > 0).then_some(Chunk { offset: range.start, bytes: &buffer[..read] }));
            }
        }
        Ok(None)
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

/// Cuts a stretch along the grid, giving ranges from its start.
fn blocks(stretch: &Range<u64>) -> impl Iterator<Item = Range<usize>> {
    let len = (stretch.end - stretch.start) as usize;
    let first_end = len.min((BLOCK - stretch.start % BLOCK) as usize);
    std::iter::successors(Some(0..first_end), move |last| {
        (last.end < len).then(|| last.end..len.min(last.end + BLOCK as usize))
    })
}

/// The hash of each block in one stretch of a file's data.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sums {
    pub range: Range<u64>,
    hashes: Vec<Digest>,
}

impl Sums {
    pub fn of(offset: u64, bytes: &[u8]) -> Self {
        let range = offset..offset + bytes.len() as u64;
        let mut hashes = Vec::with_capacity(blocks(&range).count());
        hashes.extend(blocks(&range).map(|block| short_hash(&bytes[block])));
        Self { range, hashes }
    }

    /// The memory that it takes.
    pub fn room(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.hashes)
    }

    /// The runs of `newer`, counted from its start, that this lacks. It must lie within this stretch.
    pub fn differences(&self, newer: &Self) -> Vec<Range<usize>> {
        let first = (newer.range.start / BLOCK).saturating_sub(self.range.start / BLOCK);
        let mut hashes = self.hashes.iter().skip(first as usize);
        let mut runs: Vec<Range<usize>> = Vec::new();
        for (block, hash) in blocks(&newer.range).zip(&newer.hashes) {
            if hashes.next() != Some(hash) {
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
    let mut hasher = ContentHasher::new(chunks.spans.size);
    while let Some(Chunk { offset, bytes }) = chunks.read().doing("read", &subject)? {
        check()?;
        hasher.update(offset, bytes);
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
        assert_eq!(Sums::of(4096, &old).differences(&Sums::of(4096, &new)), [0..12_288, 28_672..36_864]);
    }

    #[test]
    fn half_a_block_never_matches_the_whole() {
        let half = [7; 4096];
        let differences = Sums::of(0, &[7; 8192]).differences(&Sums::of(4096, &half));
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

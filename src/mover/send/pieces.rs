//! Reads a file in order, and hashes it on every core.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use crate::mover::volume::{Span, Spans, Sums, read_span};

/// The cores are idle for a moment between batches.
const PIECES_PER_CORE: usize = 48;
const MOST_PIECES: usize = 96;

/// A span of the source, and what the destination has there.
#[derive(Default)]
pub struct Piece {
    pub range: Range<u64>,
    /// `None` for a hole.
    pub theirs: Option<Arc<Sums>>,
    pub ours: Option<Sums>,
    pub was_cached: bool,
    is_data: bool,
    buffer: Vec<u8>,
    filled: usize,
}

impl Piece {
    /// The rest of its range is a hole.
    pub fn data(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    fn read(&mut self, file: &File, is_summed: bool) -> io::Result<()> {
        (self.filled, self.ours) = (0, None);
        if self.is_data {
            let len = (self.range.end - self.range.start) as usize;
            self.buffer.resize(self.buffer.len().max(len), 0);
            self.filled = read_span(file, self.range.start, &mut self.buffer[..len], &mut self.was_cached)?;
            let is_summed = self.filled > 0 && (is_summed || self.theirs.is_some());
            self.ours = is_summed.then(|| Sums::of(self.range.start, self.data()));
        }
        Ok(())
    }
}

/// The pieces that are read together. Their buffers are worth keeping from one file to the next.
#[derive(Default)]
pub struct Batch {
    pieces: Vec<Piece>,
    len: usize,
}

impl Batch {
    /// Takes spans up to `end` until it is full, and says whether it is. Without hashing, one core is enough.
    pub fn fill(
        &mut self,
        spans: &mut Spans<'_>,
        end: u64,
        theirs: Option<&Arc<Sums>>,
        is_summed: bool,
    ) -> io::Result<bool> {
        let is_hashed = is_summed || theirs.is_some();
        let most =
            if is_hashed { MOST_PIECES.min(PIECES_PER_CORE * rayon::current_num_threads()) } else { 1 };
        while let Some(Span { range, is_data }) = spans.before(end)? {
            self.pieces.resize_with(self.pieces.len().max(self.len + 1), Piece::default);
            let piece = &mut self.pieces[self.len];
            (piece.range, piece.is_data, piece.theirs) = (range, is_data, theirs.cloned());
            self.len += 1;
            if self.len >= most {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Leaves it empty. Once any of a file has missed the cache, there is no need to ask of the rest.
    pub fn read(&mut self, file: &File, is_summed: bool, was_cached: bool) -> io::Result<&mut [Piece]> {
        let pieces = &mut self.pieces[..std::mem::take(&mut self.len)];
        pieces.iter_mut().for_each(|piece| piece.was_cached = was_cached && piece.is_data);
        match &mut *pieces {
            [] => {}
            [only] => only.read(file, is_summed)?,
            several => several.par_iter_mut().try_for_each(|piece| piece.read(file, is_summed))?,
        }
        Ok(pieces)
    }
}

//! Compression that stands aside for data that does not compress.

use bytes::Bytes;
use zstd::bulk;

use super::frame::MAX_PAYLOAD;
use crate::mover::{MoverError, Result};

const LEVEL: i32 = 1;
const SMALLEST_WORTH_TRYING: usize = 512;
const LONGEST_REST: u32 = 64;

/// After each batch that fails to shrink, lets twice as many pass before trying again.
#[derive(Default)]
pub struct Compressor {
    context: Option<bulk::Compressor<'static>>,
    last_rest: u32,
    resting: u32,
}

impl Compressor {
    /// `None` means that the batch is best sent as it is.
    pub fn compress(&mut self, batch: &[u8]) -> Option<Vec<u8>> {
        if batch.len() < SMALLEST_WORTH_TRYING {
            return None;
        }
        if self.resting > 0 {
            self.resting -= 1;
            return None;
        }
        if self.context.is_none() {
            self.context = bulk::Compressor::new(LEVEL).ok();
        }
        let packed = self.context.as_mut()?.compress(batch).ok();
        let mut packed = packed.filter(|packed| packed.len() < batch.len() / 10 * 9);
        match &mut packed {
            Some(packed) => {
                // Windows count bytes sent, so a queued batch must hold no more memory than that.
                packed.shrink_to_fit();
                self.last_rest = 0;
            }
            None => self.last_rest = (self.last_rest * 2).clamp(1, LONGEST_REST),
        }
        self.resting = self.last_rest;
        packed
    }
}

#[derive(Default)]
pub struct Decompressor(bulk::Decompressor<'static>);

impl Decompressor {
    pub fn decompress(&mut self, packed: &[u8]) -> Result<Bytes> {
        let batch = self.0.decompress(packed, MAX_PAYLOAD);
        batch.map(Bytes::from).map_err(|error| MoverError::protocol(format_args!("a bad batch ({error})")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compression_rests_on_noise_and_returns_for_text() {
        let mut noise = vec![0; 8192];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let text = b"all work and no play ".repeat(400);
        let mut compressor = Compressor::default();

        assert!((0..100).all(|_| compressor.compress(&noise).is_none()));
        assert_eq!(compressor.compress(&text), None);
        let packed = (0..LONGEST_REST).find_map(|_| compressor.compress(&text)).unwrap();
        assert_eq!(Decompressor::default().decompress(&packed).unwrap(), text);
        assert!(compressor.compress(&text).is_some());
    }

    #[test]
    fn a_batch_cannot_expand_past_the_frame_limit() {
        let bomb = bulk::compress(&vec![0; MAX_PAYLOAD + 1], LEVEL).unwrap();
        assert!(matches!(Decompressor::default().decompress(&bomb), Err(MoverError::Protocol(_))));
    }
}

//! Feeds arbitrary bytes to every decoder, for `tests/fuzz` and for the tests here.

use bytes::{Buf, BytesMut};

use super::compression::Decompressor;
use super::frame::MAX_PAYLOAD;
use super::{Change, Check, Frame, Hint, Offer, Request, decode};
use crate::mover::MoverError;
use crate::mover::checkpoint::Checkpoint;
use crate::mover::control::{Command, Reply};
use crate::mover::volume::{Sums, VolumePath};

/// Panics if a decoder does, or lets through what it should not. Returns how many paths it checked.
pub fn decode_stream(bytes: &[u8]) -> usize {
    let (mut buffer, mut paths) = (BytesMut::from(bytes), 0);
    while let Ok(Some(frame)) = Frame::decode(&mut buffer) {
        let mut encoded = frame.clone().encode().expect("what was decoded fits a frame");
        let mut encoded = BytesMut::from(encoded.copy_to_bytes(encoded.remaining()));
        assert_eq!(Frame::decode(&mut encoded), Ok(Some(frame.clone())));
        paths += match frame {
            Frame::Batch { compressed: true, payload, .. } => {
                Decompressor::default().decompress(&payload).map_or(0, |batch| decode_message(&batch))
            }
            Frame::Batch { payload, .. } | Frame::Control(payload) | Frame::Failure(payload) => {
                decode_message(&payload)
            }
            Frame::Heartbeat | Frame::Credit { .. } => 0,
        };
    }
    assert!(buffer.capacity() <= bytes.len() + 3 * MAX_PAYLOAD);
    paths
}

fn decode_message(bytes: &[u8]) -> usize {
    assert!(bytes.len() <= MAX_PAYLOAD);
    let _ = (decode::<Command>(bytes), decode::<Reply>(bytes), decode::<Checkpoint>(bytes));
    let _ = (Checkpoint::decode(&String::from_utf8_lossy(bytes)), decode::<MoverError>(bytes));
    let mut paths: Vec<VolumePath> = Vec::new();
    match decode(bytes) {
        Ok(Offer::Hint(Hint::Arrived(path, _) | Hint::Left(path) | Hint::Keeps(path))) => paths.push(path),
        Ok(
            Offer::Enter(path) | Offer::Revisit(path) | Offer::Gone(path) | Offer::Check(Check { path, .. }),
        ) => paths.push(path),
        Ok(Offer::Leaf(entry) | Offer::Summed(entry) | Offer::Leave(entry)) => paths.push(entry.path),
        _ => {}
    }
    match decode(bytes) {
        Ok(Request::Sums(sums)) => drop(sums.differences(&Sums::of(sums.range.start.min(1 << 62), bytes))),
        Ok(Request::Fetch(entry) | Request::Patch(entry)) => paths.push(entry.path),
        _ => {}
    }
    match decode(bytes) {
        Ok(Change::Create(path) | Change::Patch(path) | Change::Gone(path) | Change::Node { path, .. }) => {
            paths.push(path)
        }
        Ok(Change::Link { path, first }) => paths.extend([path, first]),
        _ => {}
    }
    for path in &paths {
        assert!(path.names().all(|name| !matches!(name, b"" | b"." | b"..") && !name.contains(&0)), "{path}");
    }
    paths.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_frames_decode_to_safe_paths_or_not_at_all() {
        let (mut random, mut paths) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..30_000 {
            let header = [random.u8(..7), random.u8(..4), 0, 0, 0, 16];
            let payload = (0..16).map(|_| random.choice(*b"\0\x01\x02\x03\x05\x09../a\xff").unwrap());
            paths += decode_stream(&header.into_iter().chain(payload).collect::<Vec<_>>());
        }
        assert!(paths > 500, "{paths}");
    }
}

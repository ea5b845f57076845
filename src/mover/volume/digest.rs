//! Short hashes.

/// BLAKE3, cut to 128 bits.
pub type Digest = [u8; 16];

/// The first `N` bytes of a BLAKE3 hash.
pub fn short_hash<const N: usize>(bytes: &[u8]) -> [u8; N] {
    truncate(blake3::hash(bytes))
}

pub(super) fn truncate<const N: usize>(hash: blake3::Hash) -> [u8; N] {
    const { assert!(N <= blake3::OUT_LEN) };
    std::array::from_fn(|index| hash.as_bytes()[index])
}

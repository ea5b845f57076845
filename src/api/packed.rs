//! Objects at rest. A run holds all of its own, and their trees would take twenty times the memory.

use std::cell::RefCell;
use std::sync::Arc;

use zstd::bulk::{Compressor, Decompressor};

use super::Object;

/// Below this, compression saves less than it costs.
const SMALL: usize = 512;

thread_local! {
    /// Making these takes far longer than using them.
    static ZSTD: RefCell<(Compressor<'static>, Decompressor<'static>)> = RefCell::default();
}

#[derive(Clone, PartialEq)]
pub struct Packed {
    /// Its JSON, compressed unless that is small.
    bytes: Arc<[u8]>,
    length: usize,
}

impl Object {
    pub fn pack(&self) -> Packed {
        let json = serde_json::to_vec(self).expect("JSON values always serialize");
        let length = json.len();
        let compress = || {
            ZSTD.with_borrow_mut(|(zstd, _)| zstd.compress(&json)).expect("compressing in memory cannot fail")
        };
        // Copied to a new allocation, since shrinking the old one would leave a hole beside each object.
        Packed { bytes: if length < SMALL { json[..].into() } else { compress()[..].into() }, length }
    }
}

impl Packed {
    pub fn unpack(&self) -> Object {
        let expand = || {
            ZSTD.with_borrow_mut(|(_, zstd)| zstd.decompress(&self.bytes, self.length))
                .expect("compressed by pack")
        };
        let json = if self.length < SMALL { &self.bytes } else { &expand()[..] };
        serde_json::from_slice(json).expect("packed from JSON that was parsed under the same depth limit")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_of_any_size_come_back() {
        for length in (SMALL - 20..SMALL).chain([0, 1 << 20]) {
            let object = Object::from(json!({"data": "x".repeat(length)}));
            assert!(object.pack().unpack() == object && object.pack().bytes.len() < SMALL);
        }
    }
}

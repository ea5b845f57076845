//! All that one pass hands to the next, small enough for an annotation.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::volume::{Baseline, Digest, Evidence, Record};
use super::{Result, wire};

const VERSION: &str = "v2";
const CHECKSUM_LEN: usize = 4;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub source: Record,
    /// Without whatever is staged.
    pub destination: Record,
    /// How many layers of the stage lie between the two.
    pub layers: u32,
}

#[derive(Deserialize)]
struct Version1 {
    _source: Baseline,
    destination: Baseline,
    writes: Digest,
}

impl Checkpoint {
    pub fn encode(&self) -> Result<String> {
        let mut bytes = wire::encode(self)?;
        bytes.extend(checksum(&bytes));
        Ok(format!("{VERSION}.{}", URL_SAFE_NO_PAD.encode(bytes)))
    }

    /// A damaged checkpoint, or a later version's, is as good as none: nothing is taken on trust.
    pub fn decode(text: &str) -> Option<Self> {
        let (version, text) = text.split_once('.')?;
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| **sum == checksum(body))?;
        match version {
            VERSION => wire::decode(body).ok(),
            "v1" => wire::decode::<Version1>(body).ok().map(Self::from),
            _ => None,
        }
    }
}

/// It does not say what the source's times were worth, so every file is compared once.
impl From<Version1> for Checkpoint {
    fn from(Version1 { destination, writes, .. }: Version1) -> Self {
        // That of a staged pass has none.
        let whole = (writes != Digest::default()).then_some(writes);
        Self {
            source: Record { whole, ..Record::default() },
            destination: Record {
                newest_ctime: destination.settled,
                baseline: destination,
                whole,
                ..Record::default()
            },
            layers: 0,
        }
    }
}

/// The checkpoint for a pass back, from a copy to its original.
pub fn reversed(checkpoint: &str) -> Option<String> {
    let Checkpoint { source: mut original, destination: copy, .. } = Checkpoint::decode(checkpoint)?;
    if original.evidence == Evidence::None {
        original.baseline = Baseline::default();
    }
    Checkpoint { source: copy, destination: original, layers: 0 }.encode().ok()
}

fn checksum(body: &[u8]) -> [u8; CHECKSUM_LEN] {
    super::volume::short_hash(body)
}

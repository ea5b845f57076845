//! All that one pass hands to the next, small enough for an annotation.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use super::{
    Result,
    volume::{Baseline, Digest},
    wire,
};

const PREFIX: &str = "v1.";
const CHECKSUM_LEN: usize = 4;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub source: Baseline,
    pub destination: Baseline,
    /// The destination as the pass left it, for telling whether it has been written to since.
    pub contents: Digest,
}

impl Checkpoint {
    pub fn encode(&self) -> Result<String> {
        let mut bytes = wire::encode(self)?;
        bytes.extend(checksum(&bytes));
        Ok(format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes)))
    }

    /// A damaged checkpoint, or another version's, is as good as none: nothing is taken on trust.
    pub fn decode(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?;
        let (body, sum) = bytes.split_last_chunk()?;
        (*sum == checksum(body)).then(|| wire::decode(body).ok())?
    }
}

/// The checkpoint for a pass back, from a copy to its original. A copy keeps all that `contents` covers.
pub fn reversed(checkpoint: &str) -> Option<String> {
    let Checkpoint { source, destination, contents } = Checkpoint::decode(checkpoint)?;
    Checkpoint { source: destination, destination: source, contents }.encode().ok()
}

fn checksum(body: &[u8]) -> [u8; CHECKSUM_LEN] {
    super::volume::short_hash(body)
}

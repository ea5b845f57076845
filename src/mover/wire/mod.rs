//! The protocol, from bytes up: a greeting, then frames, which carry lanes of messages.
//!
//! Nothing that a peer sends is trusted for its size or its order.

mod compression;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lane;
mod link;
mod message;
mod names;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{MoverError, Result};

#[cfg(test)]
pub use self::frame::Lane;
pub use self::{
    frame::{Frame, FrameReader, FrameWriter, Protocol, SILENCE_LIMIT, answer, greet},
    lane::{Inbox, Outbox},
    link::{Link, Side},
    message::{Change, Check, Entry, Hint, Offer, Receipt, Remembrance, Request},
};

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(message).map_err(MoverError::protocol)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(malformed)
}

fn malformed(error: postcard::Error) -> MoverError {
    MoverError::protocol(format_args!("a malformed message ({error})"))
}

//! The two ends of a lane, as a blocking stage uses them.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};

use super::compression::{Compressor, Decompressor};
use super::frame::Lane;
use super::message::Message;
use super::{Link, malformed};
use crate::mover::{MoverError, Result};

/// Gathers messages into batches. A stage must flush before it waits on the peer.
pub struct Outbox<'l, T> {
    link: &'l Link,
    batch: Vec<u8>,
    compressor: Compressor,
    messages: PhantomData<fn(T)>,
}

impl<'l, T: Message> Outbox<'l, T> {
    /// Offers and requests go in small batches, to keep the next stage busy.
    const BATCH: usize = match T::LANE {
        Lane::Offers | Lane::Requests => 16 * 1024,
        Lane::Changes => 128 * 1024,
    };

    pub fn new(link: &'l Link) -> Self {
        Self { link, batch: Vec::new(), compressor: Compressor::default(), messages: PhantomData }
    }

    pub fn send(&mut self, message: &T) -> Result<()> {
        self.send_with(message, &[])
    }

    /// Sends a message followed by raw bytes, which [`Inbox::attachment`] takes without a copy.
    pub fn send_with(&mut self, message: &T, attachment: &[u8]) -> Result<()> {
        postcard::to_io(message, &mut self.batch).map_err(MoverError::protocol)?;
        self.batch.extend_from_slice(attachment);
        if self.batch.len() >= Self::BATCH { self.flush() } else { Ok(()) }
    }

    pub fn send_now(&mut self, message: &T) -> Result<()> {
        self.send(message)?;
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let (compressed, payload) = match self.compressor.compress(&self.batch) {
            Some(packed) => (true, packed.into()),
            // Windows count bytes sent, so a queued batch must hold little more memory than that.
            None if self.batch.len() < self.batch.capacity() / 2 => {
                (false, Bytes::copy_from_slice(&self.batch))
            }
            None => {
                let next = Vec::with_capacity(self.batch.len() + 64);
                (false, std::mem::replace(&mut self.batch, next).into())
            }
        };
        self.batch.clear();
        self.link.send_batch(T::LANE, compressed, payload)
    }
}

pub struct Inbox<'l, T> {
    link: &'l Link,
    batch: Bytes,
    decompressor: Decompressor,
    messages: PhantomData<fn() -> T>,
}

impl<'l, T: Message> Inbox<'l, T> {
    pub fn new(link: &'l Link) -> Self {
        Self { link, batch: Bytes::new(), decompressor: Decompressor::default(), messages: PhantomData }
    }

    pub fn receive(&mut self) -> Result<T> {
        self.link.check()?;
        if self.batch.is_empty() {
            let (compressed, payload) = self.link.receive_batch(T::LANE)?;
            self.batch = if compressed { self.decompressor.decompress(&payload)? } else { payload };
        }
        let (message, rest) = postcard::take_from_bytes(&self.batch).map_err(malformed)?;
        self.batch.advance(self.batch.len() - rest.len());
        Ok(message)
    }

    /// Receives for a stage in mid-pipeline, which must not sit on its output while it waits.
    pub fn receive_flushing(&mut self, outbox: &mut Outbox<'_, impl Message>) -> Result<T> {
        if self.batch.is_empty() && !self.link.has_batch(T::LANE) {
            outbox.flush()?;
        }
        self.receive()
    }

    /// The raw bytes that follow the last message.
    pub fn attachment(&mut self, len: usize) -> Result<Bytes> {
        if len > self.batch.len() {
            return Err(MoverError::protocol("data runs past the end of its frame"));
        }
        Ok(self.batch.split_to(len))
    }
}

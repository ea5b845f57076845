//! A protobuf message with no schema, so that tests go by the numbers in CSI's specification and
//! share no declaration with Drover.

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

#[derive(Clone, Debug, Default)]
pub struct Fields(Vec<(u32, Field)>);

#[derive(Clone, Debug)]
pub enum Field {
    Number(u64),
    Bytes(Vec<u8>),
}

impl Fields {
    pub fn of(tag: u32, value: impl Into<Field>) -> Self {
        Self::default().and(tag, value)
    }

    pub fn and(mut self, tag: u32, value: impl Into<Field>) -> Self {
        self.0.push((tag, value.into()));
        self
    }

    pub fn get(&self, tag: u32) -> impl Iterator<Item = &Field> {
        self.0.iter().filter(move |(found, _)| *found == tag).map(|(_, field)| field)
    }

    pub fn text(&self, tag: u32) -> String {
        match self.get(tag).next() {
            Some(Field::Bytes(bytes)) => String::from_utf8(bytes.clone()).unwrap(),
            _ => String::new(),
        }
    }
}

impl From<u64> for Field {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Field {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<Fields> for Field {
    fn from(message: Fields) -> Self {
        Self::Bytes(message.encode_to_vec())
    }
}

impl Message for Fields {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        for (tag, field) in &self.0 {
            match field {
                Field::Number(number) => encoding::uint64::encode(*tag, number, buffer),
                Field::Bytes(bytes) => encoding::bytes::encode(*tag, bytes, buffer),
            }
        }
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut field = if wire == WireType::Varint { Field::Number(0) } else { Field::Bytes(Vec::new()) };
        match &mut field {
            Field::Number(number) => encoding::uint64::merge(wire, number, buffer, context)?,
            Field::Bytes(bytes) => encoding::bytes::merge(wire, bytes, buffer, context)?,
        }
        self.0.push((tag, field));
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        let mut bytes = Vec::new();
        self.encode_raw(&mut bytes);
        bytes.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

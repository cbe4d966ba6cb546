//! Values as bytes. CBOR describes itself, which untagged enums, flattened fields and skipped ones need.

use std::any::type_name;
use std::io;

use ciborium::{de, ser};
use nemra_base::limits;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::nested_none;
use crate::growing::too_long;
use crate::{Error, Result};

/// The most bytes that one value may take.
#[derive(Clone, Copy)]
pub(crate) struct Limit(pub(crate) usize);

/// The encodings of several values, one after the other.
#[derive(Default)]
pub(crate) struct Parts {
    pub(super) bytes: Vec<u8>,
    pub(super) lengths: Vec<usize>,
}

/// Stops an encoding as soon as it is too long.
struct Bounded<'a> {
    bytes: &'a mut Vec<u8>,
    end: usize,
    limit: Limit,
}

impl io::Write for Bounded<'_> {
    #[inline]
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        if more.len() > self.end - self.bytes.len() {
            return Err(io::Error::other(Error(too_long("the value takes more bytes", self.limit.0))));
        }
        if more.len() > self.bytes.capacity() - self.bytes.len() {
            let growth = more.len().max(self.bytes.len()).max(64);
            limits::reserve(self.bytes, growth, "for a value").map_err(|cause| io::Error::other(Error(cause)))?;
        }
        self.bytes.extend_from_slice(more);
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Limit {
    pub(crate) fn encode<T: Serialize + ?Sized>(self, value: &T) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.append(&mut bytes, value).map(|_| bytes)
    }

    /// It is empty at the other members.
    pub(crate) fn encode_at_root<T: Serialize>(self, is_root: bool, value: Option<&T>) -> Result<Vec<u8>> {
        match value {
            _ if !is_root => Ok(Vec::new()),
            Some(value) => self.encode(value),
            None => Err(Error::invalid("the root of a broadcast must give a value")),
        }
    }

    /// It is empty at the other members.
    pub(crate) fn encode_each<T: Serialize>(
        self,
        is_root: bool,
        members: usize,
        values: Option<&[T]>,
    ) -> Result<Parts> {
        let (values, mut bytes) = (values.unwrap_or_default(), Vec::new());
        if !is_root {
            return Ok(Parts::default());
        }
        if values.len() != members {
            return Err(Error::invalid(format!(
                "there are {} values for {members} ranks; give one for each",
                values.len()
            )));
        }
        let lengths = values.iter().map(|value| self.append(&mut bytes, value)).collect::<Result<_>>()?;
        Ok(Parts { bytes, lengths })
    }

    /// Returns how many bytes it has added.
    fn append<T: Serialize + ?Sized>(self, bytes: &mut Vec<u8>, value: &T) -> Result<usize> {
        let refusal = |why| Error::invalid(format!("cannot send this `{}`: {why}", type_name::<T>()));
        let start = bytes.len();
        match ciborium::into_writer(value, Bounded { end: start.saturating_add(self.0), bytes, limit: self }) {
            Ok(()) => nested_none::check(value).map(|()| bytes.len() - start).map_err(refusal),
            Err(ser::Error::Io(cause)) => Err(cause.downcast().expect("the writer has no other errors")),
            Err(ser::Error::Value(why)) => Err(refusal(why)),
        }
    }
}

/// The value that the member `sender` has encoded.
pub(crate) fn decode<T: DeserializeOwned>(mut bytes: &[u8], sender: usize) -> Result<T> {
    let why = match ciborium::from_reader(&mut bytes) {
        Ok(value) if bytes.is_empty() => return Ok(value),
        Err(de::Error::Semantic(_, why)) => why,
        Err(de::Error::RecursionLimitExceeded) => "it is nested too deeply".to_owned(),
        Ok(_) | Err(de::Error::Io(_) | de::Error::Syntax(_)) => "it was not sent as a value of that type".to_owned(),
    };
    Err(Error::invalid(format!("what rank {sender} has sent is no `{}`: {why}", type_name::<T>())))
}

/// Each member's value.
pub(crate) fn decode_all<T: DeserializeOwned>(Parts { bytes, lengths }: Parts) -> Result<Vec<T>> {
    let mut rest = &bytes[..];
    let next = |(sender, len): (usize, usize)| decode(rest.split_off(..len).expect("the lengths add up"), sender);
    lengths.into_iter().enumerate().map(next).collect()
}

//! Messages and collectives of `serde` values.

mod collectives;
mod format;
mod nested_none;

pub(crate) use format::{Limit, decode, decode_all};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Group, Request, Result, Status};

/// # Values
///
/// With the feature `serde`, these carry any value that can be serialised, as CBOR. The encoding of each may take up to
/// the parameter `value_bytes`, and be nested 256 deep. A value that CBOR would change, such as `Some(None)`, is refused.
/// If one member of a collective cannot encode its value, all that would have got it fail too.
///
/// ```
/// # let job = nemra::init()?;
/// # let world = job.world();
/// let names = (world.rank() == 0).then(|| vec![String::from("alpha"); world.size()]);
/// let name: String = world.scatter_values(0, names.as_deref())?;
/// let lengths = world.allgather_values(&(name.len(), name))?;
/// assert_eq!(lengths[0], (5, "alpha".to_owned()));
/// # Ok::<(), nemra::Error>(())
/// ```
impl<'job> Group<'job> {
    /// [`send`](Self::send) of a value.
    pub fn send_value<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> Result<()> {
        self.send(to, tag, &self.value_limit().encode(value)?)
    }

    /// [`isend`](Self::isend) of a value. The request owns its encoding.
    pub fn isend_value<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> Result<Request<'job, Vec<u8>>> {
        Ok(self.isend(to, tag, self.value_limit().encode(value)?)?)
    }

    /// [`recv`](Self::recv) of a value. A message that is too long or no `T` is used up, and is an error.
    pub fn recv_value<T: DeserializeOwned>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(T, Status)> {
        let (bytes, status) = self.job.block_on(self.receive_growing(from.into(), tag.into(), self.value_limit().0))?;
        Ok((decode(&bytes, status.source())?, status))
    }

    /// Gives every member the root's value. The others pass `None`.
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(&self, root: usize, value: Option<&T>) -> Result<T> {
        let bytes = self.value_limit().encode_at_root(self.rank() == root, value);
        decode(&self.job.block_on(self.broadcast_bytes(root, bytes))?, root)
    }

    /// Gives the root each member's value, in the order of their ranks. The others get an empty list.
    pub fn gather_values<T: Serialize + DeserializeOwned>(&self, root: usize, value: &T) -> Result<Vec<T>> {
        decode_all(self.job.block_on(self.gather_bytes(Some(root), self.value_limit().encode(value)))?)
    }

    /// Gives every member each member's value, in the order of their ranks.
    pub fn allgather_values<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        decode_all(self.job.block_on(self.gather_bytes(None, self.value_limit().encode(value)))?)
    }

    /// Gives each member its one of the root's `values`. The others pass `None`.
    pub fn scatter_values<T: Serialize + DeserializeOwned>(&self, root: usize, values: Option<&[T]>) -> Result<T> {
        let parts = self.value_limit().encode_each(self.rank() == root, self.size(), values);
        decode(&self.job.block_on(self.scatter_bytes(root, parts))?, root)
    }

    pub(crate) fn value_limit(&self) -> Limit {
        Limit(self.job.endpoint().longest_value)
    }
}

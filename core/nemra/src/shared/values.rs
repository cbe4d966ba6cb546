//! Messages and collectives of `serde` values. They are encoded and decoded outside the gate.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Group, Request, Task};
use crate::values::{decode, decode_all};
use crate::{Result, Status};

/// # Values
///
/// See [those of the plain group](crate::Group#values). A collective's future takes its turn in the group when it is made.
/// It has two rounds, so the other members wait until it is awaited.
impl Group {
    /// As [`crate::Group::send_value`].
    pub fn send_value<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> Result<()> {
        self.send(to, tag, &self.value_limit.encode(value)?)
    }

    /// As [`crate::Group::isend_value`].
    pub fn isend_value<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> Result<Request<Vec<u8>>> {
        Ok(self.isend(to, tag, self.value_limit.encode(value)?)?)
    }

    /// As [`crate::Group::recv_value`].
    pub fn recv_value<T: DeserializeOwned>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(T, Status)> {
        let (from, tag, most) = (from.into(), tag.into(), self.value_limit.0);
        decode_message(self.bound.with(|group, _| group.job.block_on(group.receive_growing(from, tag, most)))?)
    }

    /// Starts [`recv_value`](Self::recv_value).
    pub fn irecv_value<T: DeserializeOwned + 'static>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Task<(T, Status)> {
        let (from, tag, most) = (from.into(), tag.into(), self.value_limit.0);
        self.bound.with(|group, inside| inside.drive_and(group.receive_growing(from, tag, most), decode_message))
    }

    /// As [`crate::Group::broadcast_value`].
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(&self, root: usize, value: Option<&T>) -> Result<T> {
        let bytes = self.value_limit.encode_at_root(self.rank() == root, value);
        decode(&self.bound.with(|group, _| group.job.block_on(group.broadcast_bytes(root, bytes)))?, root)
    }

    /// Starts [`broadcast_value`](Self::broadcast_value).
    pub fn ibroadcast_value<T: Serialize + DeserializeOwned + 'static>(
        &self,
        root: usize,
        value: Option<&T>,
    ) -> Task<T> {
        let bytes = self.value_limit.encode_at_root(self.rank() == root, value);
        self.bound
            .with(|group, inside| inside.drive_and(group.broadcast_bytes(root, bytes), move |it| decode(&it, root)))
    }

    /// As [`crate::Group::gather_values`].
    pub fn gather_values<T: Serialize + DeserializeOwned>(&self, root: usize, value: &T) -> Result<Vec<T>> {
        self.gather_now(Some(root), value)
    }

    /// Starts [`gather_values`](Self::gather_values).
    pub fn igather_values<T: Serialize + DeserializeOwned + 'static>(&self, root: usize, value: &T) -> Task<Vec<T>> {
        self.gather_later(Some(root), value)
    }

    /// As [`crate::Group::allgather_values`].
    pub fn allgather_values<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.gather_now(None, value)
    }

    /// Starts [`allgather_values`](Self::allgather_values).
    pub fn iallgather_values<T: Serialize + DeserializeOwned + 'static>(&self, value: &T) -> Task<Vec<T>> {
        self.gather_later(None, value)
    }

    /// As [`crate::Group::scatter_values`].
    pub fn scatter_values<T: Serialize + DeserializeOwned>(&self, root: usize, values: Option<&[T]>) -> Result<T> {
        let parts = self.value_limit.encode_each(self.rank() == root, self.size(), values);
        decode(&self.bound.with(|group, _| group.job.block_on(group.scatter_bytes(root, parts)))?, root)
    }

    /// Starts [`scatter_values`](Self::scatter_values).
    pub fn iscatter_values<T: Serialize + DeserializeOwned + 'static>(
        &self,
        root: usize,
        values: Option<&[T]>,
    ) -> Task<T> {
        let parts = self.value_limit.encode_each(self.rank() == root, self.size(), values);
        self.bound.with(|group, inside| inside.drive_and(group.scatter_bytes(root, parts), move |it| decode(&it, root)))
    }

    fn gather_now<T: Serialize + DeserializeOwned>(&self, root: Option<usize>, value: &T) -> Result<Vec<T>> {
        let bytes = self.value_limit.encode(value);
        decode_all(self.bound.with(|group, _| group.job.block_on(group.gather_bytes(root, bytes)))?)
    }

    fn gather_later<T: Serialize + DeserializeOwned + 'static>(&self, root: Option<usize>, value: &T) -> Task<Vec<T>> {
        let bytes = self.value_limit.encode(value);
        self.bound.with(|group, inside| inside.drive_and(group.gather_bytes(root, bytes), decode_all))
    }
}

fn decode_message<T: DeserializeOwned>((bytes, status): (Vec<u8>, Status)) -> Result<(T, Status)> {
    Ok((decode(&bytes, status.source())?, status))
}

//! Receives that make their own buffer, once a message has matched.

use std::ptr::NonNull;

use bytemuck::Pod;
use nemra_base::{Error as Cause, ErrorKind, RawBuf, limits};
use nemra_channel::Room;

use crate::background::Started;
use crate::buffer::{Anchored, raw_mut};
use crate::raw::Origin;
use crate::{Group, Request, Result, Status, raw};

struct Growing<T> {
    elements: Vec<T>,
    /// The parameter `value_bytes`, if that applies.
    most_bytes: usize,
}

impl<T: Pod + Send> Room for Growing<T> {
    fn make(&mut self, len: usize) -> nemra_base::Result<RawBuf> {
        if len > self.most_bytes {
            return Err(too_long(format_args!("a value of {len} bytes has come"), self.most_bytes));
        }
        self.elements = limits::zeroed(whole_elements::<T>(len)?, "for a message")?;
        Ok(raw_mut(&mut self.elements))
    }
}

/// How many elements a message of `len` bytes holds.
pub(crate) fn whole_elements<T>(len: usize) -> nemra_base::Result<usize> {
    let count = len.checked_div(size_of::<T>()).unwrap_or(0);
    if count * size_of::<T>() == len {
        return Ok(count);
    }
    let text =
        format!("the next message has {len} bytes, which is no whole number of `{}`", std::any::type_name::<T>());
    Err(Cause::new(ErrorKind::InvalidArgument, text))
}

pub(crate) fn too_long(what: impl std::fmt::Display, most_bytes: usize) -> Cause {
    Cause::new(ErrorKind::Exhausted, format!("{what}, but the limit is {most_bytes}; raise NEMRA_VALUE_BYTES"))
}

impl<'job> Group<'job> {
    /// Starts a receive of up to `most_bytes`. Unlike a probe and a receive, it is one step, which no thread can split.
    pub(crate) fn receive_growing<T: Pod + Send>(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        most_bytes: usize,
    ) -> impl Future<Output = Result<(Vec<T>, Status)>> + use<'job, T> {
        let mut room = Anchored::new(Box::new(Growing { elements: Vec::<T>::new(), most_bytes }));
        let started = self.receive_key(from, tag).map(|key| {
            let mut endpoint = self.job.endpoint();
            // SAFETY: the request keeps the box until the operation has finished.
            let op = unsafe { endpoint.channel.receive_growing(key, NonNull::from(&mut **room as &mut dyn Room)) };
            raw::Request::with_origin(self.job, endpoint.started(op, Started::Other), Origin::of(self, from))
        });
        let request = Request::own(started, room);
        async move { request?.outcome().await.map(|(room, status)| (room.elements, status)) }
    }
}

//! Collectives of bytes whose lengths only their senders know: one round for the lengths, and one for the bytes.
//!
//! Each takes its turn in the group when it is called. A member that has nothing to give says so in the first round.

use nemra_base::limits;
use nemra_collective::{Collective, Layout};

use super::format::Parts;
use crate::buffer::Anchored;
use crate::call::{OpenCall, Purpose};
use crate::growing::too_long;
use crate::{Error, ErrorKind, Group, Request, Result};

/// In place of a length.
const FAILED: usize = usize::MAX;
const LENGTH: usize = size_of::<usize>();

/// An input and an output.
type Buffers<T> = (Vec<T>, Vec<T>);

impl<'job> OpenCall<'job> {
    /// Starts the collective that `describe` makes of the input's and the output's addresses.
    fn exchange<'a, T: 'static>(
        &self,
        round: u8,
        (input, mut output): Buffers<T>,
        describe: impl FnOnce(*const u8, *mut u8) -> Collective<'a>,
    ) -> Result<Request<'job, Buffers<T>>> {
        let collective = describe(input.as_ptr().cast(), output.as_mut_ptr().cast());
        // SAFETY: each caller's collective stays within the buffers, which the request keeps.
        Ok(Request::own(unsafe { self.start(round, &collective) }, Anchored::new((input, output)))?)
    }

    /// Room for the values of those lengths. Each comes with its sender.
    fn room(&self, lengths: impl IntoIterator<Item = (usize, usize)>) -> Result<Vec<u8>> {
        let (most, mut sum) = (self.group.value_limit().0, 0usize);
        for (sender, len) in lengths {
            if len > most {
                return Err(Error(too_long(format_args!("rank {sender} has a value of {len} bytes"), most)));
            }
            sum = sum.saturating_add(len);
        }
        limits::zeroed(sum, "for values").map_err(Error)
    }

    /// The second round of a broadcast or a scatter, at a member that is not the root.
    async fn receive(
        &self,
        root: usize,
        len: usize,
        describe: impl FnOnce(*mut u8) -> Collective<'static>,
    ) -> Result<Vec<u8>> {
        if len == FAILED {
            return Err(has_failed(root));
        }
        let room = self.room([(root, len)])?;
        output(self.exchange(1, (Vec::new(), room), |_, into| describe(into))).await
    }
}

async fn output<T>(started: Result<Request<'_, Buffers<T>>>) -> Result<Vec<T>> {
    started?.outcome().await.map(|((_, output), _)| output)
}

fn has_failed(rank: usize) -> Error {
    Error::new(ErrorKind::PeerFailed, format!("rank {rank} of the group could not encode its value"))
}

fn length(bytes: &Result<Vec<u8>>) -> usize {
    bytes.as_ref().map_or(FAILED, Vec::len)
}

impl<'job> Group<'job> {
    pub(crate) fn broadcast_bytes(
        &self,
        root: usize,
        bytes: Result<Vec<u8>>,
    ) -> impl Future<Output = Result<Vec<u8>>> + use<'job> {
        let begun = OpenCall::begin(self, Purpose::Values).map(|call| {
            let lengths = (Vec::new(), vec![length(&bytes)]);
            (call.exchange(0, lengths, |_, len| Collective::broadcast(root, len, LENGTH)), call)
        });
        async move {
            let (lengths, call) = begun?;
            let len = output(lengths).await?[0];
            let describe = |bytes| Collective::broadcast(root, bytes, len);
            if call.group.rank() != root {
                return call.receive(root, len, describe).await;
            }
            output(call.exchange(1, (Vec::new(), bytes?), |_, bytes| describe(bytes))).await
        }
    }

    /// Without a root, all get the parts.
    pub(crate) fn gather_bytes(
        &self,
        root: Option<usize>,
        bytes: Result<Vec<u8>>,
    ) -> impl Future<Output = Result<Parts>> + use<'job> {
        fn gather(
            root: Option<usize>,
            from: *const u8,
            len: usize,
            into: *mut u8,
            layout: Layout<'_>,
        ) -> Collective<'_> {
            match root {
                Some(root) => Collective::gather(root, Some(from), len, into, layout),
                None => Collective::allgather(Some(from), len, into, layout),
            }
        }

        let receives = root.is_none_or(|root| root == self.rank());
        let begun = OpenCall::begin(self, Purpose::Values).map(|call| {
            let lengths = (vec![length(&bytes)], vec![0; if receives { self.size() } else { 0 }]);
            (call.exchange(0, lengths, |own, all| gather(root, own, LENGTH, all, Layout::Even(LENGTH))), call)
        });
        async move {
            let (lengths, call) = begun?;
            let mut lengths = output(lengths).await?;
            // The others cannot know of a failure, so the second round takes place without that member's value.
            let culprit = lengths.iter().position(|&len| len == FAILED);
            lengths.iter_mut().filter(|len| **len == FAILED).for_each(|len| *len = 0);
            let (own, failure) = bytes.map_or_else(|error| (Vec::new(), Some(error)), |own| (own, None));
            let (len, room) = (own.len(), call.room(lengths.iter().copied().enumerate())?);
            let layout = if receives { Layout::Counts { counts: &lengths, size: 1 } } else { Layout::Blocks(&[]) };
            let bytes = output(call.exchange(1, (own, room), |own, all| gather(root, own, len, all, layout))).await?;
            failure.or(culprit.map(has_failed)).map_or(Ok(Parts { bytes, lengths }), Err)
        }
    }

    pub(crate) fn scatter_bytes(
        &self,
        root: usize,
        parts: Result<Parts>,
    ) -> impl Future<Output = Result<Vec<u8>>> + use<'job> {
        let begun = OpenCall::begin(self, Purpose::Values).map(|call| {
            let all = parts.as_ref().map_or_else(|_| vec![FAILED; self.size()], |parts| parts.lengths.clone());
            let describe = |all, own| Collective::scatter(root, all, Layout::Even(LENGTH), Some(own), LENGTH);
            (call.exchange(0, (all, vec![0]), describe), call)
        });
        async move {
            let (lengths, call) = begun?;
            let len = output(lengths).await?[0];
            if call.group.rank() != root {
                let describe = |own| Collective::scatter(root, std::ptr::null(), Layout::Blocks(&[]), Some(own), len);
                return call.receive(root, len, describe).await;
            }
            let Parts { bytes, lengths } = parts?;
            let (layout, room) = (Layout::Counts { counts: &lengths, size: 1 }, call.room([(root, len)])?);
            output(call.exchange(1, (bytes, room), |all, own| Collective::scatter(root, all, layout, Some(own), len)))
                .await
        }
    }
}

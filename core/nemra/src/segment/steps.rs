//! The calls of a segment that wait for peers, as requests and steps, for futures.

use std::rc::Rc;
use std::time::Instant;

use nemra_base::{OpId, RawBuf};
use nemra_channel::{Action, Update};
use nemra_reduce::{Op, Scalar};

use super::atomic::{check_aligned, check_room};
use super::control::{Word, check_members, pause_after};
use super::lock::{is_granted, weight};
use super::{Accumulation, Parts, Segment};
use crate::background::Started;
use crate::buffer::{Anchored, raw, raw_mut};
use crate::endpoint::Endpoint;
use crate::group::Roster;
use crate::job::Inner;
use crate::steps::Blocked;
use crate::{Buffer, BufferError, BufferMut, Request, Result};

impl<'job> Segment<'job> {
    /// Starts an update of one word, and ends with its former value.
    pub(crate) fn update_word_steps(
        &self,
        rank: usize,
        offset: usize,
        action: Action,
        operand: u64,
    ) -> impl Future<Output = Result<u64>> + use<'job> {
        let mut words = vec![operand, 0];
        let update = word_update(action, &mut words);
        // SAFETY: the request keeps the words.
        let request = Request::own(unsafe { self.request_update(rank, offset, update) }, Anchored::new(words));
        async move { Ok(request?.outcome().await?.0[1]) }
    }

    pub(crate) fn start_accumulate<B: Buffer, A: Accumulation<B::Item>>(
        &self,
        rank: usize,
        offset: usize,
        data: B,
    ) -> Result<Request<'job, B>, BufferError<B>> {
        let data = Anchored::new(data);
        let update = Update { action: A::ACTION, scalar: A::SCALAR, operand: raw(&data), previous: RawBuf::EMPTY };
        // SAFETY: the request keeps `data`, whose elements do not move, until the operation has finished.
        Request::own(unsafe { self.request_update(rank, offset, update) }, data)
    }

    #[expect(clippy::type_complexity, reason = "a pair of buffers needs no name")]
    pub(crate) fn start_fetch_accumulate<I: Buffer, O: BufferMut<Item = I::Item>, A: Accumulation<I::Item>>(
        &self,
        rank: usize,
        offset: usize,
        buffers: (I, O),
    ) -> Result<Request<'job, (I, O)>, BufferError<(I, O)>> {
        let mut buffers = Anchored::new(buffers);
        let fits = check_room(buffers.1.len(), buffers.0.len());
        let (operand, previous) = (raw(&buffers.0), raw_mut(&mut buffers.1));
        let update = Update { action: A::ACTION, scalar: A::SCALAR, operand, previous };
        // SAFETY: as in `start_accumulate`.
        Request::own(fits.and_then(|()| unsafe { self.request_update(rank, offset, update) }), buffers)
    }

    /// # Safety
    /// The update's buffers must stay valid until the operation has finished.
    unsafe fn request_update(&self, rank: usize, offset: usize, update: Update) -> Result<crate::raw::Request<'job>> {
        check_aligned(offset, update.scalar)?;
        // SAFETY: the caller vouches for the buffers.
        unsafe { self.start_update(&self.parts().data, rank, offset, update) }.map(|op| self.left_running(op))
    }

    /// Starts to flush one member's part, or all.
    pub(crate) fn flush_steps(&self, rank: Option<usize>) -> impl Future<Output = Result<()>> + use<'job> {
        let mut endpoint = self.job().endpoint();
        let ops = match rank {
            Some(rank) => self.group.member(rank).map(|peer| vec![endpoint.channel.flush_remote(peer)]),
            None => Ok(self.start_flushes(&mut endpoint)),
        };
        drop(endpoint);
        let own = |op| Request::own(Ok(self.left_running(op)), Anchored::new(()));
        let requests = ops.map(|ops| Vec::from_iter(ops.into_iter().map(own)));
        async move {
            let mut result = Ok(());
            for request in requests? {
                result = result.and(request?.outcome().await.map(drop));
            }
            result
        }
    }

    pub(crate) fn fence_steps(&self) -> impl Future<Output = Result<()>> + use<'job> {
        let (flush, group) = (self.flush_steps(None), self.group.clone());
        // The barrier is entered even after a failure, since the others would wait for it.
        async move { flush.await.and(group.ibarrier()?.outcome().await.map(drop)) }
    }

    /// Asks for a member's lock. The caller must `release` it after success.
    pub(crate) fn lock_steps(&self, rank: usize, exclusive: bool) -> impl Future<Output = Result<()>> + use<'job> {
        let (parts, roster) = (self.parts.clone().expect("it has not been freed"), self.group.roster.clone());
        let mut ticket = Ticket { parts, roster, rank, exclusive, words: vec![0; 2], op: None, before: None };
        let job = self.job();
        let asked = ticket.add(&mut job.endpoint(), Word::LockRequests, weight(exclusive));
        let queued = asked.map(|()| Queued { job, ticket: Some(ticket) });
        async move {
            let (mut queued, mut looks) = (queued?, 0u32);
            let outcome = loop {
                let ticket = queued.ticket.as_mut().expect("only the end takes it");
                let standing = ticket.advance(&mut job.endpoint());
                match standing {
                    Ok(Standing::Looking(op)) => job.until(Blocked::Op(op)).await,
                    Ok(Standing::Behind) => {
                        looks = looks.saturating_add(1);
                        job.until(Blocked::Until(Instant::now() + pause_after(looks))).await;
                    }
                    Ok(Standing::Granted) => {
                        ticket.parts.locks[rank].update(|held| held.wrapping_add(weight(exclusive)));
                        break Ok(());
                    }
                    Err(error) => break Err(error),
                }
            };
            queued.ticket = None;
            outcome
        }
    }
}

/// `words` holds the operand, and room for the former value.
fn word_update(action: Action, words: &mut Vec<u64>) -> Update {
    let both = RawBuf::new(words.as_mut_ptr().cast(), size_of::<[u64; 2]>());
    let (operand, previous) = (both.first(size_of::<u64>()), both.skip(size_of::<u64>()));
    Update { action, scalar: Scalar::U64, operand, previous }
}

/// A place in the line for a lock.
struct Ticket {
    parts: Rc<Parts>,
    roster: Rc<Roster>,
    rank: usize,
    exclusive: bool,
    /// They must stay until `op` has finished.
    words: Vec<u64>,
    op: Option<OpId>,
    /// The requests before it, once they are known.
    before: Option<u64>,
}

enum Standing {
    Looking(OpId),
    Behind,
    Granted,
}

impl Ticket {
    fn add(&mut self, endpoint: &mut Endpoint, word: Word, amount: u64) -> Result<()> {
        self.words[0] = amount;
        let update = word_update(Action::Accumulate(Op::Sum), &mut self.words);
        // SAFETY: whoever has the ticket keeps it until `advance` has collected the operation, or the job is gone.
        let op = unsafe { endpoint.channel.update(&self.parts.control, self.rank, word as usize, update) };
        let op = op.map_err(|cause| endpoint.error(cause))?;
        self.op = Some(endpoint.started(op, Started::Other));
        Ok(())
    }

    /// No operation is under way after an error.
    fn advance(&mut self, endpoint: &mut Endpoint) -> Result<Standing> {
        loop {
            let Some(op) = self.op else {
                check_members(endpoint, &self.roster)?;
                self.add(endpoint, Word::LockReleases, 0)?;
                continue;
            };
            if !endpoint.channel.is_finished(op) {
                return Ok(Standing::Looking(op));
            }
            self.op = None;
            endpoint.channel.collect(op).result.map_err(|cause| endpoint.error(cause))?;
            match self.before {
                None => self.before = Some(self.words[1]),
                Some(before) if is_granted(before, self.words[1], self.exclusive) => return Ok(Standing::Granted),
                Some(_) => return Ok(Standing::Behind),
            }
        }
    }
}

/// A ticket cannot be given back. So if its future is dropped, it stays in line, and passes the lock on at once.
struct Queued<'job> {
    job: &'job Inner,
    ticket: Option<Ticket>,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let Some(mut ticket) = self.ticket.take() else { return };
        self.job.release(|endpoint| endpoint.alarm.add_service());
        self.job.release_when_ready(move |endpoint| {
            match ticket.advance(endpoint) {
                Ok(Standing::Looking(_) | Standing::Behind) => return false,
                Ok(Standing::Granted) => _ = ticket.add(endpoint, Word::LockReleases, weight(ticket.exclusive)),
                Err(_) => {}
            }
            ticket.op.take().inspect(|&op| endpoint.channel.detach(op, std::mem::take(&mut ticket.words)));
            endpoint.alarm.remove_service();
            true
        });
    }
}

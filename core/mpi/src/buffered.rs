//! Buffered sends, and a buffer that is attached for them.

use std::cell::RefCell;
use std::rc::Rc;

use nemra::{Group, Job, raw};

use crate::argument::Buffer;
use crate::constants::BSEND_OVERHEAD;
use crate::constants::ErrorClass::MPI_ERR_BUFFER;
use crate::data::Data;
use crate::error::{Error, Result};

/// A send, and the copy that it reads.
pub(crate) struct BufferedSend {
    pub(crate) request: raw::Request<'static>,
    copy: Data,
}

/// The program's buffer only sets a budget: the copies are the library's own.
struct Attached {
    buffer: Buffer,
    /// An automatic one doubles when it is reached, once the finished copies have been freed.
    size: usize,
    used: usize,
    sends: Vec<Rc<BufferedSend>>,
}

impl Attached {
    /// Ends the sends that have finished, unless a flush still looks at them.
    fn reclaim(&mut self) -> Result<()> {
        let mut result = Ok(());
        let ended = self.sends.extract_if(.., |send| Rc::strong_count(send) == 1 && send.request.is_finished());
        for send in ended.filter_map(Rc::into_inner) {
            result = result.and(send.request.wait().1);
            self.used -= send.copy.len + BSEND_OVERHEAD;
        }
        Ok(result?)
    }

    fn is_short_of(&self, needed: usize) -> bool {
        self.used + needed > self.size
    }
}

/// The buffer of a process, a session or a communicator.
pub(crate) struct BufferedSends(RefCell<Option<Attached>>);

impl BufferedSends {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(None))
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub(crate) fn attach(&self, buffer: Buffer, size: usize) {
        self.0.replace(Some(Attached { buffer, size, used: 0, sends: Vec::new() }));
    }

    /// Waits for all its sends, and gives the buffer and its size.
    pub(crate) fn detach(&self) -> Result<(Buffer, usize)> {
        let Some(mut attached) = self.0.take() else { return Ok((Buffer(std::ptr::null_mut()), 0)) };
        attached.sends.iter().for_each(|send| send.request.watch().wait());
        attached
            .reclaim()
            .map(|()| (attached.buffer, if attached.buffer == Buffer::AUTOMATIC { 0 } else { attached.size }))
    }

    /// The sends that a flush must wait for.
    pub(crate) fn under_way(&self) -> Vec<Rc<BufferedSend>> {
        self.0.borrow().as_ref().map(|attached| attached.sends.clone()).unwrap_or_default()
    }

    /// Frees the room of the sends that have finished, and returns the first of their errors.
    pub(crate) fn reclaim(&self) -> Result<()> {
        self.0.borrow_mut().as_mut().map_or(Ok(()), Attached::reclaim)
    }

    /// # Safety
    /// `data` must be readable.
    pub(crate) unsafe fn send(
        &self,
        job: &Job,
        group: &Group<'static>,
        to: usize,
        tag: u32,
        data: &raw::Data,
    ) -> Result<()> {
        let needed = data.len() + BSEND_OVERHEAD;
        if self.0.borrow().as_ref().is_some_and(|attached| attached.is_short_of(needed)) {
            job.progress();
            self.reclaim()?;
            if let Some(attached) = self.0.borrow_mut().as_mut().filter(|it| it.buffer == Buffer::AUTOMATIC) {
                attached.size = 2 * (attached.used + needed);
            }
        }
        if self.0.borrow().as_ref().is_none_or(|attached| attached.is_short_of(needed)) {
            let text = format!("the buffer from MPI_Buffer_attach lacks {needed} free bytes");
            return Err(Error::new(MPI_ERR_BUFFER, text));
        }
        // SAFETY: the caller vouches for it.
        let copy = unsafe { Data::copy_of(data) }?;
        // SAFETY: the copy is kept until the send has finished.
        let request = unsafe { raw::isend(group, to, tag, copy.start, copy.len) }?;
        if let Some(attached) = self.0.borrow_mut().as_mut().filter(|_| !request.succeeded_at_once()) {
            attached.used += needed;
            attached.sends.push(Rc::new(BufferedSend { request, copy }));
        }
        job.flush();
        Ok(())
    }
}

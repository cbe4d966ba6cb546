//! Buffered sends, and the buffer that is attached for them.

use std::cell::RefCell;
use std::rc::Rc;

use nemra::{Job, raw};

use crate::comm::Comm;
use crate::constants::BSEND_OVERHEAD;
use crate::constants::ErrorClass::MPI_ERR_BUFFER;
use crate::data::Data;
use crate::error::{Error, Result};

/// The buffer of `MPI_Buffer_attach`. It only sets a budget: the copies are the library's own.
struct Attached {
    address: *mut u8,
    size: usize,
    used: usize,
    sends: Vec<(raw::Request<'static>, Data, Rc<Comm>)>,
}

impl Attached {
    /// Ends those sends that have finished, or waits for `all`.
    fn reclaim(&mut self, all: bool) -> Result<()> {
        let mut result = Ok(());
        for (send, data, _comm) in self.sends.extract_if(.., |(send, ..)| all || send.is_finished()) {
            result = result.and(send.wait().1);
            self.used -= data.len + BSEND_OVERHEAD;
        }
        Ok(result?)
    }
}

pub(crate) struct BufferedSends(RefCell<Option<Attached>>);

impl BufferedSends {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(None))
    }

    /// Returns false if a buffer is attached already.
    pub(crate) fn attach(&self, address: *mut u8, size: usize) -> bool {
        let is_free = self.0.borrow().is_none();
        if is_free {
            self.0.replace(Some(Attached { address, size, used: 0, sends: Vec::new() }));
        }
        is_free
    }

    /// Waits for all buffered sends, and gives the buffer's address and size.
    pub(crate) fn detach(&self) -> Result<(*mut u8, usize)> {
        let Some(mut attached) = self.0.take() else { return Ok((std::ptr::null_mut(), 0)) };
        attached.reclaim(true).map(|()| (attached.address, attached.size))
    }

    /// # Safety
    /// `data` must be readable.
    pub(crate) unsafe fn send(&self, job: &Job, comm: &Comm, to: usize, tag: u32, data: &raw::Data) -> Result<()> {
        let needed = data.len() + BSEND_OVERHEAD;
        let has_room = |attached: &Attached| attached.used + needed <= attached.size;
        if !self.0.borrow().as_ref().is_none_or(has_room) {
            job.progress();
            self.0.borrow_mut().as_mut().map_or(Ok(()), |attached| attached.reclaim(false))?;
        }
        if !self.0.borrow().as_ref().is_some_and(has_room) {
            let text = format!("the buffer from MPI_Buffer_attach lacks {needed} free bytes");
            return Err(Error::new(MPI_ERR_BUFFER, text));
        }
        // SAFETY: the caller vouches for it.
        let data = unsafe { Data::copy_of(data) }?;
        // SAFETY: the copy is kept until the send has finished.
        let send = unsafe { raw::isend(&comm.group, to, tag, data.start, data.len) }?;
        if let Some(attached) = self.0.borrow_mut().as_mut().filter(|_| !send.succeeded_at_once()) {
            attached.used += needed;
            attached.sends.push((send, data, comm.keep()));
        }
        job.flush();
        Ok(())
    }
}

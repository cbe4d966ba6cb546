//! Buffered sends, and the buffer that is attached for them.

use std::cell::RefCell;

use nemra::raw;

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::data::{Data, Elements};
use crate::environment::job;
use crate::error::{Error, Result};
use crate::request;
use crate::table::Serial;

/// The buffer of `MPI_Buffer_attach`. It only sets a budget: the copies are the library's own.
struct Attached {
    address: *mut void,
    size: usize,
    used: usize,
    sends: Vec<(raw::Request<'static>, Data, std::rc::Rc<Comm>)>,
}

impl Attached {
    /// Ends those sends that have finished, or waits for `all`.
    fn reclaim(&mut self, all: bool) -> Result<()> {
        let mut result = Ok(());
        for (send, data, _comm) in self.sends.extract_if(.., |(send, ..)| all || send.is_finished()) {
            result = result.and(send.wait().1);
            self.used -= data.len + MPI_BSEND_OVERHEAD as usize;
        }
        Ok(result?)
    }
}

static ATTACHED: Serial<RefCell<Option<Attached>>> = Serial(RefCell::new(None));

pub(crate) fn send_buffered(comm: &Comm, to: usize, tag: u32, elements: Elements) -> Result<()> {
    let (mut attached, needed) = (ATTACHED.borrow_mut(), elements.len() + MPI_BSEND_OVERHEAD as usize);
    let full = || Error::new(MPI_ERR_BUFFER, format!("the buffer from MPI_Buffer_attach lacks {needed} free bytes"));
    let attached = attached.as_mut().ok_or_else(full)?;
    if attached.used + needed > attached.size {
        job()?.progress();
        attached.reclaim(false)?;
    }
    if attached.used + needed > attached.size {
        return Err(full());
    }
    let data = Data::staged(vec![elements])?.packed();
    // SAFETY: the copy is kept until the send has finished.
    let send = unsafe { raw::isend(&comm.group, to, tag, data.start, data.len) }?;
    if !send.succeeded_at_once() {
        attached.used += needed;
        attached.sends.push((send, data, comm.keep()));
    }
    request::wait::flush()
}

/// Waits for all buffered sends, and gives the buffer's address and size.
pub(crate) fn detach_buffer() -> Result<(*mut void, usize)> {
    let Some(mut attached) = ATTACHED.take() else { return Ok((std::ptr::null_mut(), 0)) };
    attached.reclaim(true).map(|()| (attached.address, attached.size))
}

functions! {
    fn MPI_Buffer_attach(buffer: *mut void, size: int) {
        let (size, mut attached) = (size.natural(MPI_ERR_ARG)?, ATTACHED.borrow_mut());
        if attached.is_some() {
            return Err(buffer.error(MPI_ERR_BUFFER, "cannot be attached before the last one is detached"));
        }
        *attached = Some(Attached { address: buffer.raw(), size, used: 0, sends: Vec::new() });
        Ok(())
    }

    fn MPI_Buffer_detach(buffer_addr: *mut void, size: *mut int) {
        let (address, len) = detach_buffer()?;
        buffer_addr.cast().set(address).and(size.set_size(len))
    }
}

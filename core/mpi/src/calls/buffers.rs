//! The buffers of buffered sends. The process, each session and each communicator may have one.

use std::ops::Deref;

use crate::argument::{Arg, Buffer, Int, Out};
use crate::buffered::BufferedSends;
use crate::comm::Comm;
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_BUFFER};
use crate::error::Result;
use crate::handle::{CommHandle, RequestHandle, SessionHandle};
use crate::library::Library;
use crate::request::{Operation, Then};

/// The closure gives a pointer to whatever has the field `buffered`.
macro_rules! procedures {
    ($($attach:ident $detach:ident $flush:ident $iflush:ident($($object:ident: $type:ty)?) |$this:ident| $owner:expr;)*) => {
        impl Library {$(
            pub fn $attach(&'static self, $($object: Arg<$type>,)? buffer: Arg<Buffer>, size: Int) -> Result<()> {
                let $this = self;
                attach(&$owner.buffered, buffer, size)
            }

            pub fn $detach(&'static self, $($object: Arg<$type>,)? buffer_addr: Out<Buffer>, size: Out<usize>) -> Result<()> {
                let $this = self;
                let (buffer, len) = $owner.buffered.detach()?;
                buffer_addr.set(buffer).and(size.set(len))
            }

            pub fn $flush(&'static self, $($object: Arg<$type>)?) -> Result<()> {
                let $this = self;
                let flush = flush($owner, |owner| &owner.buffered);
                flush.wait();
                flush.outcome().1
            }

            pub fn $iflush(&'static self, $($object: Arg<$type>,)? request: Out<RequestHandle>) -> Result<()> {
                let $this = self;
                request.set_with(|| Ok(self.requests.insert_compound(None, flush($owner, |owner| &owner.buffered))))
            }
        )*}
    };
}

procedures! {
    buffer_attach buffer_detach buffer_flush buffer_iflush() |library| library;
    comm_attach_buffer comm_detach_buffer comm_flush_buffer comm_iflush_buffer(comm: CommHandle)
        |library| library.comms.get(comm)?;
    session_attach_buffer session_detach_buffer session_flush_buffer session_iflush_buffer(session: SessionHandle)
        |library| library.sessions.get(session)?;
}

fn attach(sends: &BufferedSends, buffer: Arg<Buffer>, size: Int) -> Result<()> {
    if sends.is_attached() {
        return Err(buffer.error(MPI_ERR_BUFFER, "cannot be attached before the last one is detached"));
    }
    sends.attach(buffer.value(), if buffer.value() == Buffer::AUTOMATIC { 0 } else { size.natural(MPI_ERR_ARG)? });
    Ok(())
}

fn flush<P: Deref + 'static>(owner: P, sends: fn(&P::Target) -> &BufferedSends) -> Then {
    Then::flush(sends(&owner).under_way(), move || sends(&owner).reclaim())
}

impl Library {
    /// The nearest that is attached.
    pub(super) fn buffer_for<'a>(&'a self, comm: &'a Comm) -> &'a BufferedSends {
        let mut own = [&comm.buffered].into_iter().chain(comm.session.as_deref().map(|session| &session.buffered));
        own.find(|sends| sends.is_attached()).unwrap_or(&self.buffered)
    }
}

//! Running a collective in the form in which it was called.

use std::ptr::from_ref;

use nemra::raw::{self, Collective, Sequence};

use crate::argument::{Arg, Out};
use crate::comm::Comm;
use crate::constants::ErrorClass::MPI_ERR_BUFFER;
use crate::data::Buffers;
use crate::datatype::Datatypes;
use crate::error::{Error, Result};
use crate::handle::{CommHandle, RequestHandle};
use crate::library::Library;
use crate::request::{Request, Work};

#[derive(Clone, Copy)]
pub(super) enum Form {
    Blocking,
    Nonblocking(Out<RequestHandle>),
    Persistent(Out<RequestHandle>),
}

/// What the description of a collective works with.
#[derive(Clone, Copy)]
pub(super) struct Call<'call> {
    pub(super) library: &'static Library,
    pub(super) comm: &'call Comm,
    form: Form,
}

impl Call<'_> {
    /// Takes the communicator's turn, whether or not `describe` accepts the arguments.
    #[inline(always)]
    pub(super) fn make(
        library: &'static Library,
        comm: Arg<CommHandle>,
        form: Form,
        describe: impl FnOnce(Call<'_>) -> Result<()>,
    ) -> Result<()> {
        library.taking_part(
            comm,
            match form {
                Form::Blocking => Sequence::Common,
                Form::Nonblocking(_) => Sequence::Apart,
                Form::Persistent(_) => Sequence::Persistent,
            },
            #[inline(always)]
            || describe(Call { library, comm: library.comm(&comm)?, form }),
        )
    }

    #[inline(always)]
    pub(super) fn types(self) -> &'static Datatypes {
        &self.library.types
    }

    /// # Safety
    /// `collective` must use no memory and no callback but those of `buffers`.
    #[inline(always)]
    pub(super) unsafe fn run(self, collective: &Collective<'_>, buffers: Buffers) -> Result<()> {
        let (input, output, collective) = (&buffers.input, &buffers.output, &collective.across(self.comm.cut as usize));
        if input.start == output.start && input.len > 0 && output.len > 0 {
            return Err(Error::new(MPI_ERR_BUFFER, "arguments `sendbuf` and `recvbuf` are the same; use MPI_IN_PLACE"));
        }
        // SAFETY: the caller makes the same promise.
        unsafe {
            if input.gaps().is_some() || output.gaps().is_some() {
                return self.run_with_gaps(*collective, buffers);
            }
            self.run_in_form(collective, buffers)
        }
    }

    /// # Safety
    /// As for `run`.
    #[inline(never)]
    unsafe fn run_with_gaps(self, collective: Collective<'_>, buffers: Buffers) -> Result<()> {
        // SAFETY: they stay where they are while the buffers live, which is as long as the collective uses them.
        let [input, output] = [&buffers.input, &buffers.output].map(|it| it.gaps().map(|it| unsafe { &*from_ref(it) }));
        let collective = input.map_or(collective, |input| collective.with_input(input));
        let collective = output.map_or(collective, |output| collective.with_output(output));
        // SAFETY: the caller makes the same promise.
        unsafe { self.run_in_form(&collective, buffers) }
    }

    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn run_in_form(self, collective: &Collective<'_>, buffers: Buffers) -> Result<()> {
        match self.form {
            // SAFETY: it uses only the buffers, which outlive the call. By the contract, they do not overlap.
            Form::Blocking => Ok(unsafe { raw::collective(&self.comm.all, collective) }?),
            // SAFETY: the caller vouches for `collective`.
            Form::Nonblocking(request) => request.set_with(|| unsafe { self.start(collective, buffers) }),
            // SAFETY: as above.
            Form::Persistent(request) => request.set_with(|| unsafe { self.prepare(collective, buffers) }),
        }
    }

    /// # Safety
    /// As for `run`.
    unsafe fn start(self, collective: &Collective<'_>, buffers: Buffers) -> Result<RequestHandle> {
        // SAFETY: the request keeps the library's buffers, and the contract covers the program's, and that they
        // do not overlap.
        let started = unsafe { raw::icollective_apart(&self.comm.all, collective) }?;
        if buffers.is_plain() {
            return Ok(self.library.requests.insert_silent(self.comm, started));
        }
        Ok(self.library.requests.insert(Request::task(self.comm, Work::Once(Some(started)), buffers, false)))
    }

    /// # Safety
    /// As for `run`.
    unsafe fn prepare(self, collective: &Collective<'_>, buffers: Buffers) -> Result<RequestHandle> {
        // SAFETY: as in `start`.
        let prepared = unsafe { raw::collective_init(&self.comm.all, collective) }?;
        Ok(self.library.requests.insert(Request::task(self.comm, Work::Persistent(prepared), buffers, false)))
    }
}

//! Collectives. Each is described once, and that description serves its three forms.

/// Exports the blocking, nonblocking and persistent form of each collective. The body gets the [`Form`].
macro_rules! collectives {
    ($($blocking:ident $nonblocking:ident $init:ident($($arg:ident: $type:ty),* $(,)?) |$form:ident| $body:block)*) => {
        functions! {$(
            fn $blocking($($arg: $type),*) {
                let $form = Form::Blocking;
                $crate::collective::taking_part(owner!($($arg $arg)*), false, #[inline(always)] || $body)
            }
            fn $nonblocking($($arg: $type,)* newrequest: *mut MPI_Request) {
                let $form = Form::Nonblocking(newrequest);
                $crate::collective::taking_part(owner!($($arg $arg)*), false, #[inline(always)] || $body)
            }
            fn $init($($arg: $type,)* info: MPI_Info, newrequest: *mut MPI_Request) {
                let $form = Form::Persistent(newrequest);
                $crate::collective::taking_part(owner!($($arg $arg)*), true, || info.hints().and_then(|()| $body))
            }
        )*}
    };
}

pub(crate) mod movement;
pub(crate) mod reductions;

use nemra::raw::{self, Collective};

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::data::Data;
use crate::error::{Error, Result, Source};
use crate::export::Arg;
use crate::request::{self, Buffers, Request, Work};

/// Runs `body`, which checks a collective's arguments and then hands it to nemra. If it finds a mistake, the call still
/// takes its turn on the communicator, so that the members stay in step.
#[inline(always)]
pub(crate) fn taking_part<T>(comm: Arg<MPI_Comm>, persistent: bool, body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().inspect_err(|error| refuse(comm, persistent, error))
}

#[cold]
#[inline(never)]
fn refuse(comm: Arg<MPI_Comm>, persistent: bool, error: &Error) {
    if let (Ok(comm), Source::Check) = (comm.comm(), error.0.source) {
        raw::refuse_collective(&comm.group, persistent);
    }
}

#[derive(Clone, Copy)]
enum Form {
    Blocking,
    Nonblocking(Arg<*mut MPI_Request>),
    Persistent(Arg<*mut MPI_Request>),
}

impl Form {
    /// # Safety
    /// `collective` must use no memory and no callback but those of `buffers`.
    #[inline(always)]
    unsafe fn run(self, comm: &Comm, collective: &Collective<'_>, mut buffers: Buffers) -> Result<()> {
        let (input, output) = (&buffers.input, &buffers.output);
        if input.start == output.start && input.len > 0 && output.len > 0 {
            return Err(Error::new(MPI_ERR_BUFFER, "arguments `sendbuf` and `recvbuf` are the same; use MPI_IN_PLACE"));
        }
        match self {
            Self::Blocking => {
                buffers.pack();
                // SAFETY: it uses only the buffers, which outlive the call. By the contract, they do not overlap.
                unsafe { raw::collective(&comm.group, collective) }?;
                buffers.output.unpack(buffers.result_len);
                Ok(())
            }
            // SAFETY: the caller vouches for `collective`.
            Self::Nonblocking(request) => request.set_with(|| unsafe { start(comm, collective, buffers) }),
            // SAFETY: as above.
            Self::Persistent(request) => request.set_with(|| unsafe { prepare(comm, collective, buffers) }),
        }
    }
}

/// # Safety
/// As for [`Form::run`].
unsafe fn start(comm: &Comm, collective: &Collective<'_>, mut buffers: Buffers) -> Result<MPI_Request> {
    buffers.pack();
    // SAFETY: the request keeps the library's buffers, and the contract covers the program's, and that they
    // do not overlap.
    let started = unsafe { raw::icollective(&comm.group, collective) }?;
    if buffers.is_plain() {
        return Ok(request::silent(comm, started));
    }
    Ok(Request::task(comm, Work::Once(Some(started)), buffers, false).register())
}

/// # Safety
/// As for [`Form::run`].
unsafe fn prepare(comm: &Comm, collective: &Collective<'_>, buffers: Buffers) -> Result<MPI_Request> {
    // SAFETY: as in `start`.
    let prepared = unsafe { raw::collective_init(&comm.group, collective) }?;
    Ok(Request::task(comm, Work::Persistent(prepared), buffers, false).register())
}

impl Buffers {
    /// With no `input`, the collective is in place.
    #[inline(always)]
    fn of(input: Option<Data>, output: Data) -> Self {
        Self { in_place: input.is_none(), ..Self::new(input.unwrap_or(Data::NONE), output) }
    }

    #[inline(always)]
    fn source(&self) -> Option<*const u8> {
        (!self.in_place).then_some(self.input.start)
    }
}

impl Arg<*const void> {
    #[inline(always)]
    fn unless_in_place(self) -> Option<Arg<*mut void>> {
        Some(self.cast_mut()).filter(|buffer| buffer.raw() != MPI_IN_PLACE)
    }
}

impl Comm {
    /// The root's rank, and whether it is this member.
    #[inline(always)]
    fn root(&self, root: Arg<int>) -> Result<(usize, bool)> {
        root.below(self.group.size(), MPI_ERR_ROOT).map(|root| (root, root == self.group.rank()))
    }
}

//! Error handlers, and which of them hears of an error.

use std::cell::{Cell, RefCell};

use crate::abi::*;
use crate::comm::COMMS;
use crate::environment;
use crate::error::{self, Error, Result, Source};
use crate::export::Arg;
use crate::table::{Serial, no_such_handle};
use crate::window::WINDOWS;

const FIRST_CREATED: MPI_Errhandler = MPI_ERRORS_ABORT + 1;

/// A handler is only its function, so each is listed once and never freed.
static CREATED: Serial<RefCell<Vec<MPI_Comm_errhandler_function>>> = Serial(RefCell::new(Vec::new()));

fn created(handler: MPI_Errhandler) -> Option<MPI_Comm_errhandler_function> {
    CREATED.borrow().get(handler.wrapping_sub(FIRST_CREATED) as usize).copied()
}

fn create(function: MPI_Comm_errhandler_function) -> MPI_Errhandler {
    let mut all = CREATED.borrow_mut();
    let index = all.iter().position(|known| std::ptr::fn_addr_eq(*known, function)).unwrap_or(all.len());
    if index == all.len() {
        all.push(function);
    }
    FIRST_CREATED + index as int
}

fn checked(handler: Arg<MPI_Errhandler>) -> Result<MPI_Errhandler> {
    match handler.raw() {
        known @ (MPI_ERRORS_ARE_FATAL | MPI_ERRORS_RETURN | MPI_ERRORS_ABORT) => Ok(known),
        known if created(known).is_some() => Ok(known),
        _ => Err(no_such_handle(handler, "an error handler", MPI_ERR_ARG)),
    }
}

/// An error with no object goes to `MPI_COMM_SELF` (as MPI 4 says) if that has been given a handler, and else to
/// `MPI_COMM_WORLD` (as MPI 3 says).
fn responsible(owner: int) -> (int, MPI_Errhandler) {
    let of_comm = |handle| COMMS.find(handle).map(|comm| (handle, comm.errhandler.get()));
    of_comm(owner)
        .or_else(|| WINDOWS.find(owner).map(|window| (owner, window.errhandler.get())))
        .or_else(|| of_comm(MPI_COMM_SELF).filter(|(_, handler)| *handler != MPI_ERRORS_ARE_FATAL))
        .or_else(|| of_comm(MPI_COMM_WORLD))
        .unwrap_or((MPI_COMM_NULL, MPI_ERRORS_ARE_FATAL))
}

fn invoke((mut owner, handler): (int, MPI_Errhandler), mut code: int, exit_code: int, message: &str) {
    match created(handler) {
        // SAFETY: the program gave this function for this purpose.
        Some(function) => unsafe { function(&raw mut owner, &raw mut code) },
        None if handler == MPI_ERRORS_RETURN => {}
        None => environment::abort(exit_code, message),
    }
}

/// Hands the error of `call` to a handler, and gives the code to return.
#[cold]
#[inline(never)]
pub(crate) fn raise(call: &str, owner: int, Error(error): Error) -> int {
    let message = format!("{call}: {}: {}", error::describe(error.class), error.message);
    let code = if error.source == Source::Callback { error.class } else { error::record(error.class, message.clone()) };
    invoke(error.owner.unwrap_or_else(|| responsible(owner)), code, error.class, &message);
    code
}

fn call(owner: Arg<int>, handler: &Cell<MPI_Errhandler>, code: Arg<int>) -> Result<()> {
    let code = code.raw();
    invoke((owner.raw(), handler.get()), code, code, &format!("the program raised the error code {code}"));
    Ok(())
}

functions! {
    fn MPI_Comm_create_errhandler(function: Option<MPI_Comm_errhandler_function>, errhandler: *mut MPI_Errhandler) {
        errhandler.set(create(function.function()?))
    }

    fn MPI_Comm_set_errhandler(comm: MPI_Comm, errhandler: MPI_Errhandler) {
        comm.comm()?.errhandler.set(checked(errhandler)?);
        Ok(())
    }

    fn MPI_Comm_get_errhandler(comm: MPI_Comm, errhandler: *mut MPI_Errhandler) {
        errhandler.set(comm.comm()?.errhandler.get())
    }

    fn MPI_Comm_call_errhandler(comm: MPI_Comm, errorcode: int) {
        call(comm, &comm.comm()?.errhandler, errorcode)
    }

    fn MPI_Win_create_errhandler(function: Option<MPI_Win_errhandler_function>, errhandler: *mut MPI_Errhandler) {
        errhandler.set(create(function.function()?))
    }

    fn MPI_Win_set_errhandler(win: MPI_Win, errhandler: MPI_Errhandler) {
        win.window()?.errhandler.set(checked(errhandler)?);
        Ok(())
    }

    fn MPI_Win_get_errhandler(win: MPI_Win, errhandler: *mut MPI_Errhandler) {
        errhandler.set(win.window()?.errhandler.get())
    }

    fn MPI_Win_call_errhandler(win: MPI_Win, errorcode: int) {
        call(win, &win.window()?.errhandler, errorcode)
    }

    fn MPI_Errhandler_free(errhandler: *mut MPI_Errhandler) {
        checked(errhandler.get()?)?;
        errhandler.set(MPI_ERRHANDLER_NULL)
    }
}

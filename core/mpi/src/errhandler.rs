//! The error handlers that the program has made.

use std::cell::RefCell;

use crate::argument::Arg;
use crate::callback::HandlerFunction;
use crate::constants::ErrorClass::MPI_ERR_ARG;
use crate::error::Result;
use crate::handle::{Handle, HandlerHandle};
use crate::table::no_such_handle;

/// A handler is only its function, so each is listed once and never freed.
pub(crate) struct Handlers(RefCell<Vec<HandlerFunction>>);

impl Handlers {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    pub(crate) fn create(&self, function: HandlerFunction) -> HandlerHandle {
        let mut all = self.0.borrow_mut();
        let place = all.iter().position(|known| known.is_same(&function)).unwrap_or(all.len());
        if place == all.len() {
            all.push(function);
        }
        Handle::at(place)
    }

    pub(crate) fn function(&self, handler: HandlerHandle) -> Option<HandlerFunction> {
        self.0.borrow().get(handler.place()?).copied()
    }

    pub(crate) fn checked(&self, handler: Arg<HandlerHandle>) -> Result<HandlerHandle> {
        match handler.value() {
            known @ Handle::Predefined(_) => Ok(known),
            known if self.function(known).is_some() => Ok(known),
            _ => Err(no_such_handle(handler, "an error handler", MPI_ERR_ARG)),
        }
    }
}

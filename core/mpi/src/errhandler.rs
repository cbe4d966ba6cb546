//! The error handlers that the program has made.

use std::cell::RefCell;

use crate::argument::Arg;
use crate::callback::HandlerFunction;
use crate::constants::ErrorClass::MPI_ERR_ARG;
use crate::error::Result;
use crate::handle::{Handle, HandlerHandle, Kind};
use crate::table::no_such_handle;

/// A handler is only its function and the kind of object that it is for, so each is listed once and never freed.
pub(crate) struct Handlers(RefCell<Vec<(Kind, HandlerFunction)>>);

impl Handlers {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    pub(crate) fn create(&self, kind: Kind, function: HandlerFunction) -> HandlerHandle {
        let mut all = self.0.borrow_mut();
        let place = all.iter().position(|known| known.0 == kind && known.1.is_same(&function)).unwrap_or(all.len());
        if place == all.len() {
            all.push((kind, function));
        }
        Handle::at(place)
    }

    pub(crate) fn function(&self, handler: HandlerHandle) -> Option<HandlerFunction> {
        self.0.borrow().get(handler.place()?).map(|known| known.1)
    }

    /// Like `checked`, if it is for objects of that kind.
    pub(crate) fn suited(&self, kind: Kind, handler: Arg<HandlerHandle>) -> Result<HandlerHandle> {
        match self.checked(handler)?.place() {
            Some(place) if self.0.borrow()[place].0 != kind => {
                Err(handler.error(MPI_ERR_ARG, "is for another kind of object"))
            }
            _ => Ok(handler.value()),
        }
    }

    pub(crate) fn checked(&self, handler: Arg<HandlerHandle>) -> Result<HandlerHandle> {
        match handler.value() {
            known @ Handle::Predefined(_) => Ok(known),
            known if self.function(known).is_some() => Ok(known),
            _ => Err(no_such_handle(handler, "an error handler", MPI_ERR_ARG)),
        }
    }
}

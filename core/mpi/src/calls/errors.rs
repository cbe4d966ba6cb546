//! Error codes and error handlers.

use crate::argument::{Arg, InOut, Out, Text};
use crate::callback::HandlerFunction;
use crate::constants::ErrorClass::MPI_ERR_OTHER;
use crate::constants::limits;
use crate::error::{Code, Error, Result, Source};
use crate::handle::{CommHandle, Handle, HandlerHandle, WindowHandle};
use crate::library::Library;

impl Library {
    pub fn error_class(&self, errorcode: Arg<Code>, errorclass: Out<Code>) -> Result<()> {
        errorclass.set(self.codes.class(errorcode)?)
    }

    pub fn error_string(&self, errorcode: Arg<Code>, string: Out<u8>, resultlen: Out<usize>) -> Result<()> {
        resultlen.set(string.set_text(self.codes.text(errorcode)?, limits::ERROR_STRING)?)
    }

    pub fn add_error_class(&self, errorclass: Out<Code>) -> Result<()> {
        errorclass.set(self.codes.add(None))
    }

    pub fn add_error_code(&self, errorclass: Arg<Code>, errorcode: Out<Code>) -> Result<()> {
        errorcode.set(self.codes.add(Some(self.codes.class(errorclass)?)))
    }

    pub fn add_error_string(&self, errorcode: Arg<Code>, string: Arg<Text>) -> Result<()> {
        self.codes.set_text(errorcode, string.bytes()?)
    }

    pub fn comm_create_errhandler(
        &self,
        function: Arg<Option<HandlerFunction>>,
        errhandler: Out<HandlerHandle>,
    ) -> Result<()> {
        errhandler.set(self.handlers.create(function.function()?))
    }

    pub fn comm_set_errhandler(&self, comm: Arg<CommHandle>, errhandler: Arg<HandlerHandle>) -> Result<()> {
        self.comm(&comm)?.errhandler.set(self.handlers.checked(errhandler)?);
        Ok(())
    }

    pub fn comm_get_errhandler(&self, comm: Arg<CommHandle>, errhandler: Out<HandlerHandle>) -> Result<()> {
        errhandler.set(self.comm(&comm)?.errhandler.get())
    }

    pub fn comm_call_errhandler(&self, comm: Arg<CommHandle>, errorcode: Arg<Code>) -> Result<()> {
        self.comm(&comm).and_then(|_| Err(self.raised_by_program(errorcode)))
    }

    pub fn win_create_errhandler(
        &self,
        function: Arg<Option<HandlerFunction>>,
        errhandler: Out<HandlerHandle>,
    ) -> Result<()> {
        self.comm_create_errhandler(function, errhandler)
    }

    pub fn win_set_errhandler(&self, win: Arg<WindowHandle>, errhandler: Arg<HandlerHandle>) -> Result<()> {
        self.window(&win)?.errhandler.set(self.handlers.checked(errhandler)?);
        Ok(())
    }

    pub fn win_get_errhandler(&self, win: Arg<WindowHandle>, errhandler: Out<HandlerHandle>) -> Result<()> {
        errhandler.set(self.window(&win)?.errhandler.get())
    }

    pub fn win_call_errhandler(&self, win: Arg<WindowHandle>, errorcode: Arg<Code>) -> Result<()> {
        self.window(&win).and_then(|_| Err(self.raised_by_program(errorcode)))
    }

    pub fn errhandler_free(&self, errhandler: InOut<HandlerHandle>) -> Result<()> {
        self.handlers.checked(errhandler.get()?)?;
        errhandler.set(Handle::Null)
    }

    fn raised_by_program(&self, code: Arg<Code>) -> Error {
        let text = self.codes.text(code).unwrap_or_else(|_| "it is unknown".into());
        let message = format!("the program raised {}: {}", code.value(), String::from_utf8_lossy(&text));
        Error::new(MPI_ERR_OTHER, message).coming_from(Source::Program(code.value()))
    }
}

//! Error codes and error handlers.

use crate::argument::{Arg, InOut, Out, Text};
use crate::callback::HandlerFunction;
use crate::constants::ErrorClass::MPI_ERR_OTHER;
use crate::constants::limits;
use crate::error::{Code, Error, Result, Source};
use crate::handle::{CommHandle, FileHandle, Handle, HandlerHandle, Kind, SessionHandle, WindowHandle};
use crate::library::Library;

/// The procedures of each kind of object that has a handler. The closure finds that.
macro_rules! procedures {
    ($($kind:ident($handle:ty): $create:ident $set:ident $get:ident $call:ident, |$this:ident, $object:ident| $handler:expr;)*) => {
        impl Library {$(
            pub fn $create(&self, function: Arg<Option<HandlerFunction>>, errhandler: Out<HandlerHandle>) -> Result<()> {
                errhandler.set(self.handlers.create(Kind::$kind, function.function()?))
            }

            pub fn $set(&self, $object: Arg<$handle>, errhandler: Arg<HandlerHandle>) -> Result<()> {
                let $this = self;
                $handler.set(self.handlers.suited(Kind::$kind, errhandler)?);
                Ok(())
            }

            pub fn $get(&self, $object: Arg<$handle>, errhandler: Out<HandlerHandle>) -> Result<()> {
                let $this = self;
                errhandler.set($handler.get())
            }

            pub fn $call(&self, $object: Arg<$handle>, errorcode: Arg<Code>) -> Result<()> {
                let $this = self;
                $handler.get();
                Err(self.raised_by_program(errorcode))
            }
        )*}
    };
}

procedures! {
    Comm(CommHandle): comm_create_errhandler comm_set_errhandler comm_get_errhandler comm_call_errhandler,
        |library, comm| library.comm(&comm)?.errhandler;
    Window(WindowHandle): win_create_errhandler win_set_errhandler win_get_errhandler win_call_errhandler,
        |library, win| library.window(&win)?.errhandler;
    Session(SessionHandle): session_create_errhandler session_set_errhandler session_get_errhandler session_call_errhandler,
        |library, session| library.sessions.borrow(&session)?.errhandler;
    File(FileHandle): file_create_errhandler file_set_errhandler file_get_errhandler file_call_errhandler,
        |library, file| if file.value() == Handle::Null { &library.file_handler } else { &library.files.borrow(&file)?.errhandler };
}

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

    pub fn remove_error_class(&self, errorclass: Arg<Code>) -> Result<()> {
        self.codes.remove(errorclass, true)
    }

    pub fn remove_error_code(&self, errorcode: Arg<Code>) -> Result<()> {
        self.codes.remove(errorcode, false)
    }

    pub fn remove_error_string(&self, errorcode: Arg<Code>) -> Result<()> {
        self.codes.set_text(errorcode, &[])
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

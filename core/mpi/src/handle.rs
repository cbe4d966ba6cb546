//! A program's names for objects. Each kind of object has its own type of handle.

use crate::constants::*;

/// A handle to an object of the kind whose predefined ones are `P`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handle<P> {
    /// The kind's null handle.
    Null,
    /// An object that always exists.
    Predefined(P),
    /// A place in the kind's table, counted from 0. It may be empty.
    Created(u32),
}

/// `MPI_Comm`
pub type CommHandle = Handle<PredefinedComm>;
/// `MPI_Datatype`
pub type TypeHandle = Handle<PredefinedType>;
/// `MPI_Errhandler`
pub type HandlerHandle = Handle<PredefinedHandler>;
/// `MPI_File`
pub type FileHandle = Handle<PredefinedFile>;
/// `MPI_Group`
pub type GroupHandle = Handle<PredefinedGroup>;
/// `MPI_Info`
pub type InfoHandle = Handle<PredefinedInfo>;
/// The key of an attribute. The null one is `MPI_KEYVAL_INVALID`.
pub type KeyHandle = Handle<PredefinedKey>;
/// `MPI_Message`
pub type MessageHandle = Handle<PredefinedMessage>;
/// `MPI_Op`
pub type OpHandle = Handle<PredefinedOp>;
/// `MPI_Request`
pub type RequestHandle = Handle<PredefinedRequest>;
/// `MPI_Session`
pub type SessionHandle = Handle<PredefinedSession>;
/// `MPI_T_cvar_handle`
pub type ControlHandle = Handle<PredefinedControl>;
/// `MPI_T_enum`
pub type EnumerationHandle = Handle<PredefinedEnumeration>;
/// `MPI_T_pvar_handle`
pub type CounterHandle = Handle<PredefinedCounter>;
/// `MPI_T_pvar_session`
pub type ExperimentHandle = Handle<PredefinedExperiment>;
/// `MPI_Win`
pub type WindowHandle = Handle<PredefinedWindow>;

impl CommHandle {
    /// `MPI_COMM_WORLD`
    pub const WORLD: Self = Self::Created(0);
    /// `MPI_COMM_SELF`
    pub const SELF: Self = Self::Created(1);
}

impl<P> Handle<P> {
    /// Its place in a table, if it names one.
    #[inline(always)]
    pub(crate) fn place(self) -> Option<usize> {
        if let Self::Created(place) = self { Some(place as usize) } else { None }
    }

    #[inline(always)]
    pub(crate) fn at(place: usize) -> Self {
        Self::Created(place as u32)
    }
}

/// An object that has attributes, an error handler, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is its kind of handle")]
pub enum Object {
    Comm(CommHandle),
    Datatype(TypeHandle),
    Window(WindowHandle),
    File(FileHandle),
    Session(SessionHandle),
}

/// The kind of object that a key or an error handler is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Comm,
    Datatype,
    Window,
    File,
    Session,
}

impl Object {
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Comm(_) => Kind::Comm,
            Self::Datatype(_) => Kind::Datatype,
            Self::Window(_) => Kind::Window,
            Self::File(_) => Kind::File,
            Self::Session(_) => Kind::Session,
        }
    }
}

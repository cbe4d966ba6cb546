//! Datatypes, and the handles that name them.

mod external;
mod predefined;
mod stored;
mod tree;
mod walk;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

pub(crate) use self::external::{Conversion, native_size, size_of as external_size};
pub(crate) use self::predefined::Class;
pub use self::tree::Integer;
pub(crate) use self::tree::{Datatype, Part, Recipe, scaled, too_large};
use crate::argument::Arg;
use crate::constants::ErrorClass::MPI_ERR_TYPE;
use crate::constants::PredefinedType::{self, MPI_BYTE};
use crate::error::Result;
use crate::handle::{Handle, TypeHandle};
use crate::table::Table;

pub(crate) struct Datatypes {
    pub(crate) derived: Table<Datatype, PredefinedType>,
    /// Each is made when it is first needed as a tree.
    predefined: [OnceCell<Rc<Datatype>>; PredefinedType::ALL.len()],
    /// Those that stand for Fortran's kinds of number.
    pub(crate) of_kinds: RefCell<Vec<(Rc<Datatype>, TypeHandle)>>,
}

impl Datatypes {
    pub(crate) const fn new() -> Self {
        let derived = Table::new("a datatype", MPI_ERR_TYPE);
        Self { derived, predefined: [const { OnceCell::new() }; _], of_kinds: RefCell::new(Vec::new()) }
    }

    /// A handle for the program, which is new unless the datatype is predefined.
    pub(crate) fn hand_out(&self, datatype: &Rc<Datatype>) -> TypeHandle {
        let of_kind = self.of_kinds.borrow().iter().find(|(known, _)| Rc::ptr_eq(known, datatype)).map(|it| it.1);
        datatype.name.map(Handle::Predefined).or(of_kind).unwrap_or_else(|| self.derived.insert(datatype.clone()))
    }

    pub(crate) fn find(&self, handle: TypeHandle) -> Option<Rc<Datatype>> {
        if let Handle::Predefined(name) = handle { Some(self.named(name)) } else { self.derived.find(handle) }
    }

    pub(crate) fn get(&self, handle: Arg<TypeHandle>) -> Result<Rc<Datatype>> {
        if let Handle::Predefined(name) = handle.value() { Ok(self.named(name)) } else { self.derived.get(handle) }
    }

    pub(crate) fn committed(&self, handle: Arg<TypeHandle>) -> Result<Rc<Datatype>> {
        let datatype = self.get(handle)?;
        let uncommitted = || handle.error(MPI_ERR_TYPE, "is not committed; call MPI_Type_commit first");
        if datatype.committed.get() { Ok(datatype) } else { Err(uncommitted()) }
    }

    pub(crate) fn named(&self, name: PredefinedType) -> Rc<Datatype> {
        let make = || match name.class() {
            Class::Pair(value, index) => Rc::new(Datatype::pair(name, self.named(value), self.named(index))),
            _ => Rc::new(Datatype::basic(name)),
        };
        self.predefined[name as usize].get_or_init(make).clone()
    }
}

impl Arg<TypeHandle> {
    /// The datatype of `count` elements. Programs leave it null if there are none.
    #[inline(always)]
    pub(crate) fn counted(self, count: usize) -> Self {
        if count == 0 && self.value() == Handle::Null { self.holding(Handle::Predefined(MPI_BYTE)) } else { self }
    }

    #[inline(always)]
    pub(crate) fn predefined(self) -> Option<PredefinedType> {
        if let Handle::Predefined(name) = self.value() { Some(name) } else { None }
    }

    /// The size of an element, if it is predefined and has no gaps.
    #[inline(always)]
    pub(crate) fn plain_size(self) -> Option<usize> {
        self.predefined()?.plain_size()
    }
}

//! Finding the datatype for a kind of number.

use std::rc::Rc;

use super::construct::{numbers, repeated};
use crate::argument::{Arg, Choice, Int, Out};
use crate::constants::Combiner::{self, *};
use crate::constants::ErrorClass::MPI_ERR_ARG;
use crate::constants::PredefinedType::{self, *};
use crate::constants::TypeClass;
use crate::datatype::{Class, Recipe};
use crate::error::{Error, Result};
use crate::handle::{Handle, TypeHandle};
use crate::library::Library;

/// Each with its decimal range.
const INTEGERS: [(PredefinedType, isize); 5] =
    [(MPI_INTEGER1, 2), (MPI_INTEGER2, 4), (MPI_INTEGER4, 9), (MPI_INTEGER8, 18), (MPI_INTEGER16, 38)];

/// Fortran's real and complex kinds, with their decimal precision and range. Only x86-64 has the third.
const REALS: [(PredefinedType, PredefinedType, isize, isize); 4] = [
    (MPI_REAL4, MPI_COMPLEX8, 6, 37),
    (MPI_REAL8, MPI_COMPLEX16, 15, 307),
    if cfg!(target_arch = "x86_64") { (MPI_LONG_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX, 18, 4931) } else { QUADRUPLE },
    QUADRUPLE,
];
const QUADRUPLE: (PredefinedType, PredefinedType, isize, isize) = (MPI_REAL16, MPI_COMPLEX32, 33, 4931);

/// `MPI_UNDEFINED` asks for nothing, since it is negative.
fn real_kind(p: Int, r: Int) -> Option<(PredefinedType, PredefinedType)> {
    let found = REALS.into_iter().find(|&(.., precision, range)| p.value() <= precision && r.value() <= range);
    found.map(|(real, complex, ..)| (real, complex))
}

impl Library {
    pub fn type_create_f90_integer(&self, r: Int, newtype: Out<TypeHandle>) -> Result<()> {
        let found = INTEGERS.into_iter().find(|&(_, range)| r.value() <= range);
        self.publish_kind(found.map(|found| found.0), MPI_COMBINER_F90_INTEGER, &[r.value()], newtype)
    }

    pub fn type_create_f90_real(&self, p: Int, r: Int, newtype: Out<TypeHandle>) -> Result<()> {
        self.publish_kind(real_kind(p, r).map(|found| found.0), MPI_COMBINER_F90_REAL, &[p.value(), r.value()], newtype)
    }

    pub fn type_create_f90_complex(&self, p: Int, r: Int, newtype: Out<TypeHandle>) -> Result<()> {
        self.publish_kind(
            real_kind(p, r).map(|found| found.1),
            MPI_COMBINER_F90_COMPLEX,
            &[p.value(), r.value()],
            newtype,
        )
    }

    /// The same arguments give the same handle.
    fn publish_kind(
        &self,
        basic: Option<PredefinedType>,
        combiner: Combiner,
        given: &[isize],
        newtype: Out<TypeHandle>,
    ) -> Result<()> {
        let basic = basic.ok_or_else(|| Error::new(MPI_ERR_ARG, "no kind of number has that precision and range"))?;
        let (mut recipe, mut known) = (Recipe::default(), self.types.of_kinds.borrow_mut());
        (recipe.combiner, recipe.integers) = (combiner, numbers(&[given]));
        let is_same = |other: &Recipe| other.combiner == combiner && other.integers == recipe.integers;
        if let Some((_, handle)) = known.iter().find(|(datatype, _)| is_same(&datatype.recipe)) {
            return newtype.set(*handle);
        }
        let datatype = Rc::new(repeated(1, &self.types.named(basic))?.made_by(recipe));
        datatype.committed.set(true);
        let handle = self.types.derived.insert(datatype.clone());
        known.push((datatype, handle));
        newtype.set(handle)
    }

    pub fn type_match_size(
        &self,
        typeclass: Arg<Choice<TypeClass>>,
        size: Int,
        datatype: Out<TypeHandle>,
    ) -> Result<()> {
        let candidates: &[_] = match typeclass.chosen(MPI_ERR_ARG, "a class of types")? {
            TypeClass::MPI_TYPECLASS_INTEGER => &INTEGERS.map(|(integer, _)| integer),
            TypeClass::MPI_TYPECLASS_REAL => &[MPI_REAL4, MPI_REAL8, MPI_REAL16],
            TypeClass::MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
        };
        let found = candidates.iter().find(|candidate| candidate.plain_size() == Some(size.value() as usize));
        let found = found.ok_or_else(|| size.is_not(MPI_ERR_ARG, "the size of a type of that class"))?;
        datatype.set(Handle::Predefined(*found))
    }

    /// Only the named pairs exist. For any other, the standard allows the null handle.
    pub fn type_get_value_index(
        &self,
        value_type: Arg<TypeHandle>,
        index_type: Arg<TypeHandle>,
        pair_type: Out<TypeHandle>,
    ) -> Result<()> {
        let wanted = self.types.get(value_type)?.name.zip(self.types.get(index_type)?.name);
        let is_wanted = |pair: &&PredefinedType| wanted.is_some_and(|it| pair.class() == Class::Pair(it.0, it.1));
        pair_type.set(PredefinedType::ALL.iter().find(is_wanted).copied().map_or(Handle::Null, Handle::Predefined))
    }
}

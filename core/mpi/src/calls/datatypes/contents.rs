//! Decoding a datatype: the arguments that it was made with.

use crate::argument::{Arg, Int, Out};
use crate::constants::Combiner::{self, *};
use crate::constants::ErrorClass::{MPI_ERR_ARG, MPI_ERR_TYPE};
use crate::datatype::{Integer, Recipe};
use crate::error::Result;
use crate::handle::TypeHandle;
use crate::library::Library;

/// A recipe's numbers, as the standard sorts them.
struct Numbers {
    integers: Vec<Integer>,
    addresses: Vec<isize>,
    large_counts: Vec<isize>,
}

impl Numbers {
    fn of(recipe: &Recipe) -> Self {
        let (mut integers, mut addresses) = (recipe.integers.clone(), recipe.addresses.clone());
        let counts = match recipe.combiner {
            _ if !recipe.is_large => return Self { integers, addresses, large_counts: Vec::new() },
            // The sizes, subsizes and starts lie between the number of dimensions and the order.
            MPI_COMBINER_SUBARRAY => 1..integers.len() - 1,
            // Of four arrays after three numbers, the first has the sizes.
            MPI_COMBINER_DARRAY => 3..3 + (integers.len() - 4) / 4,
            _ => 0..integers.len(),
        };
        let counts =
            integers.drain(counts).filter_map(|it| if let Integer::Number(count) = it { Some(count) } else { None });
        Self { large_counts: counts.chain(addresses.drain(..)).collect(), integers, addresses }
    }
}

fn fill<T: Copy>(array: Out<T>, room: Int, values: impl ExactSizeIterator<Item = T>) -> Result<()> {
    if room.natural(MPI_ERR_ARG)? < values.len() {
        return Err(room.is_not(MPI_ERR_ARG, &format!("{} or more", values.len())));
    }
    array.fill(values)
}

impl Library {
    pub fn type_get_envelope(
        &self,
        datatype: Arg<TypeHandle>,
        num_integers: Out<usize>,
        num_addresses: Out<usize>,
        num_datatypes: Out<usize>,
        combiner: Out<Combiner>,
    ) -> Result<()> {
        self.check_small(datatype)?;
        self.envelope(datatype, num_integers, num_addresses, num_datatypes, combiner).map(drop)
    }

    pub fn type_get_envelope_c(
        &self,
        datatype: Arg<TypeHandle>,
        num_integers: Out<usize>,
        num_addresses: Out<usize>,
        num_large_counts: Out<usize>,
        num_datatypes: Out<usize>,
        combiner: Out<Combiner>,
    ) -> Result<()> {
        num_large_counts.set(self.envelope(datatype, num_integers, num_addresses, num_datatypes, combiner)?)
    }

    pub fn type_get_contents(
        &self,
        datatype: Arg<TypeHandle>,
        max_integers: Int,
        max_addresses: Int,
        max_datatypes: Int,
        integers: Out<Integer>,
        addresses: Out<isize>,
        datatypes: Out<TypeHandle>,
    ) -> Result<()> {
        self.check_small(datatype)?;
        // There are no large counts, so nothing is written for them.
        let none = max_addresses.holding(0);
        self.type_get_contents_c(
            datatype,
            max_integers,
            max_addresses,
            none,
            max_datatypes,
            integers,
            addresses,
            addresses,
            datatypes,
        )
    }

    pub fn type_get_contents_c(
        &self,
        datatype: Arg<TypeHandle>,
        max_integers: Int,
        max_addresses: Int,
        max_large_counts: Int,
        max_datatypes: Int,
        integers: Out<Integer>,
        addresses: Out<isize>,
        large_counts: Out<isize>,
        datatypes: Out<TypeHandle>,
    ) -> Result<()> {
        let recipe = &self.types.get(datatype)?.recipe;
        if recipe.combiner == MPI_COMBINER_NAMED {
            return Err(datatype.error(MPI_ERR_TYPE, "is predefined, and has no contents"));
        }
        let numbers = Numbers::of(recipe);
        fill(integers, max_integers, numbers.integers.into_iter())?;
        fill(addresses, max_addresses, numbers.addresses.into_iter())?;
        fill(large_counts, max_large_counts, numbers.large_counts.into_iter())?;
        fill(datatypes, max_datatypes, recipe.datatypes.iter().map(|old| self.types.hand_out(old)))
    }

    /// Returns the number of large counts.
    fn envelope(
        &self,
        datatype: Arg<TypeHandle>,
        num_integers: Out<usize>,
        num_addresses: Out<usize>,
        num_datatypes: Out<usize>,
        combiner: Out<Combiner>,
    ) -> Result<usize> {
        let recipe = &self.types.get(datatype)?.recipe;
        let numbers = Numbers::of(recipe);
        num_integers.set(numbers.integers.len())?;
        num_addresses.set(numbers.addresses.len())?;
        num_datatypes.set(recipe.datatypes.len())?;
        combiner.set(recipe.combiner).map(|()| numbers.large_counts.len())
    }

    fn check_small(&self, datatype: Arg<TypeHandle>) -> Result<()> {
        let large = || datatype.error(MPI_ERR_TYPE, "was made with large counts; decode it with the `_c` form");
        if self.types.get(datatype)?.recipe.is_large { Err(large()) } else { Ok(()) }
    }
}

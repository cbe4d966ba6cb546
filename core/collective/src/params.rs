//! The parameters of collectives, and the algorithms that they can force.

use nemra_base::params::{Size, Value, one_of};

nemra_base::params! {
    /// All ranks must have the same values, or their schedules would not fit together.
    pub struct Params {
        coll_hierarchy: bool = "true",
            "Whether collectives work within nodes before they work between them.";
        coll_piece: Size = "512 KiB",
            "The most that a long reduction receives before it combines it, so that the data stays in the cache.";
        coll_barrier: Barrier = "auto",
            "The algorithm of barriers: `dissemination` or `binomial`.";
        coll_broadcast: Broadcast = "auto",
            "The algorithm of broadcasts: `binomial`, `scatter_allgather` or `shared`.";
        coll_reduce: Reduce = "auto",
            "The algorithm of reductions to a root: `binomial`, `halving` or `shared`.";
        coll_allreduce: Allreduce = "auto",
            "The algorithm of allreduce: `recursive_doubling`, `halving`, `ring`, `binomial` or `shared`.";
        coll_reduce_scatter: ReduceScatter = "auto",
            "The algorithm of reduce-scatter: `recursive_doubling` or `pairwise`.";
        coll_gather: Gather = "auto",
            "The algorithm of gathers and scatters with equal counts: `binomial` or `linear`.";
        coll_allgather: Allgather = "auto",
            "The algorithm of allgather: `bruck`, `ring` or `shared`.";
        coll_all_to_all: AllToAll = "auto",
            "The algorithm of all-to-all with equal counts: `bruck`, `pairwise` or `shared`.";
    }
}

macro_rules! choices {
    ($($name:ident: $($variant:ident $word:literal),*;)*) => {$(
        /// The choices for the collective of this name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            /// Chosen by size and rank count.
            Auto,
            $(#[doc = concat!("`", $word, "`")] $variant,)*
        }

        impl Value for $name {
            const KIND: &'static str = "choice";

            fn parse(text: &str) -> Result<Self, String> {
                Ok(match one_of(&text.replace('-', "_"), &["auto", $($word),*])? {
                    $($word => Self::$variant,)*
                    _ => Self::Auto,
                })
            }
        }
    )*};
}

choices! {
    Barrier: Dissemination "dissemination", Binomial "binomial";
    Broadcast: Binomial "binomial", ScatterAllgather "scatter_allgather", Shared "shared";
    Reduce: Binomial "binomial", Halving "halving", Shared "shared";
    Allreduce: RecursiveDoubling "recursive_doubling", Halving "halving", Ring "ring", Binomial "binomial", Shared "shared";
    ReduceScatter: RecursiveDoubling "recursive_doubling", Pairwise "pairwise";
    Gather: Binomial "binomial", Linear "linear";
    Allgather: Bruck "bruck", Ring "ring", Shared "shared";
    AllToAll: Bruck "bruck", Pairwise "pairwise", Shared "shared";
}

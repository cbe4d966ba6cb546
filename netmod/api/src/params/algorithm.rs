//! The algorithms that a parameter can force on each collective.

use super::value::{Value, one_of};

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
    Broadcast: Binomial "binomial", ScatterAllgather "scatter_allgather";
    Reduce: Binomial "binomial", Halving "halving";
    Allreduce: RecursiveDoubling "recursive_doubling", Halving "halving", Ring "ring", Binomial "binomial";
    ReduceScatter: RecursiveDoubling "recursive_doubling", Pairwise "pairwise";
    Gather: Binomial "binomial", Linear "linear";
    Allgather: Bruck "bruck", Ring "ring";
    AllToAll: Bruck "bruck", Pairwise "pairwise";
}

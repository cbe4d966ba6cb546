//! The standard's hints for a window.

use crate::abi::*;
use crate::error::Result;
use crate::export::Arg;
use crate::info;

/// Each hint with its default. Most are promises, which the library only reports.
const DEFAULTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
];
/// The hints before this one can be changed later.
const FIRST_FIXED: usize = 3;
const APART: usize = 5;

pub(super) struct Hints {
    values: [String; DEFAULTS.len()],
    pub(super) alignment: usize,
}

impl Hints {
    pub(super) fn new(info: Arg<MPI_Info>) -> Result<Self> {
        let mut hints = Self { values: DEFAULTS.map(|(_, value)| value.to_owned()), alignment: info.alignment()? };
        hints.read(info, DEFAULTS.len()).map(|()| hints)
    }

    pub(super) fn change(&mut self, info: Arg<MPI_Info>) -> Result<()> {
        self.read(info, FIRST_FIXED)
    }

    /// Whether the parts of a shared window are to lie on pages of their own.
    pub(super) fn keeps_parts_apart(&self) -> bool {
        self.values[APART] == "true"
    }

    pub(super) fn report(&self) -> MPI_Info {
        let alignment = (self.alignment > 1).then(|| (info::ALIGNMENT, self.alignment.to_string()));
        info::of(DEFAULTS.map(|(key, _)| key).into_iter().zip(self.values.clone()).chain(alignment))
    }

    /// Takes the first `count` hints from `info`, and ignores values that mean nothing.
    fn read(&mut self, info: Arg<MPI_Info>, count: usize) -> Result<()> {
        for ((key, _), value) in DEFAULTS.iter().zip(&mut self.values).take(count) {
            let is_valid = |text: &String| match *key {
                "accumulate_ordering" => {
                    text == "none" || text.split(',').all(|order| ["rar", "raw", "war", "waw"].contains(&order.trim()))
                }
                "accumulate_ops" => text == "same_op" || text == "same_op_no_op",
                _ => text == "true" || text == "false",
            };
            if let Some(given) = info.hint(key)?.filter(is_valid) {
                *value = given;
            }
        }
        Ok(())
    }
}

//! The standard's hints for a window.

use crate::info::{self, Info};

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

pub(crate) struct Hints {
    values: [String; DEFAULTS.len()],
    pub(crate) alignment: usize,
}

impl Hints {
    pub(crate) fn new(info: &Info) -> Self {
        let mut hints = Self { values: DEFAULTS.map(|(_, value)| value.to_owned()), alignment: info.alignment() };
        hints.read(info, DEFAULTS.len());
        hints
    }

    pub(crate) fn change(&mut self, info: &Info) {
        self.read(info, FIRST_FIXED);
    }

    /// Whether the parts of a shared window are to lie on pages of their own.
    pub(crate) fn keeps_parts_apart(&self) -> bool {
        self.values[APART] == "true"
    }

    pub(crate) fn report(&self) -> Info {
        let alignment = (self.alignment > 1).then(|| (info::ALIGNMENT, self.alignment.to_string()));
        let kinds = info::memory_kinds();
        Info::of(DEFAULTS.map(|(key, _)| key).into_iter().zip(self.values.clone()).chain(alignment).chain([kinds]))
    }

    /// Takes the first `count` hints from `info`, and ignores values that mean nothing.
    fn read(&mut self, info: &Info, count: usize) {
        for ((key, _), value) in DEFAULTS.iter().zip(&mut self.values).take(count) {
            let is_valid = |text: &String| match *key {
                "accumulate_ordering" => {
                    text == "none" || text.split(',').all(|order| ["rar", "raw", "war", "waw"].contains(&order.trim()))
                }
                "accumulate_ops" => text == "same_op" || text == "same_op_no_op",
                _ => text == "true" || text == "false",
            };
            if let Some(given) = info.hint(key).filter(is_valid) {
                *value = given;
            }
        }
    }
}

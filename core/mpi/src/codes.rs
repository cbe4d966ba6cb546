//! The texts and classes of error codes: those of recent errors, and those that the program has added.

use std::cell::RefCell;
use std::collections::VecDeque;

use slab::Slab;

use crate::argument::Arg;
use crate::constants::ErrorClass::{self, MPI_ERR_ARG, MPI_ERR_UNKNOWN};
use crate::error::{self, Code, Result};

const MESSAGES_KEPT: usize = 128;

struct Added {
    class: Code,
    text: Vec<u8>,
}

pub(crate) struct Codes {
    /// With their serial numbers.
    recent: RefCell<VecDeque<(u32, String)>>,
    added: RefCell<Slab<Added>>,
}

impl Codes {
    pub(crate) const fn new() -> Self {
        Self { recent: RefCell::new(VecDeque::new()), added: RefCell::new(Slab::new()) }
    }

    /// Makes a code of `class` whose text is `message`.
    pub(crate) fn record(&self, class: ErrorClass, message: String) -> Code {
        let mut recent = self.recent.borrow_mut();
        let serial = recent.back().map_or(0, |(last, _)| last % (Code::SERIALS - 1)) + 1;
        if recent.len() == MESSAGES_KEPT {
            recent.pop_front();
        }
        recent.push_back((serial, message));
        Code::Library(class, serial)
    }

    /// Adds a code of `class`, or else a class.
    pub(crate) fn add(&self, class: Option<Code>) -> Code {
        let code = Code::Added(self.added.borrow().vacant_key() as u32 + 1);
        self.added.borrow_mut().insert(Added { class: class.unwrap_or(code), text: Vec::new() });
        code
    }

    /// Removes what `add` has made: a class if `is_class`, and else a code. Nothing may be left that depends on it.
    pub(crate) fn remove(&self, code: Arg<Code>, is_class: bool) -> Result<()> {
        let (place, mut added) = (self.place(code)?, self.added.borrow_mut());
        let complaint = if (added[place].class == code.value()) != is_class {
            if is_class { "is a code, not a class" } else { "is a class, not a code" }
        } else if added.iter().any(|(other, it)| other != place && it.class == code.value()) {
            "still has codes"
        } else if !added[place].text.is_empty() {
            "still has a string"
        } else {
            added.remove(place);
            return Ok(());
        };
        Err(code.error(MPI_ERR_ARG, complaint))
    }

    /// The highest class.
    pub(crate) fn last_used(&self) -> Code {
        let added = self.added.borrow();
        let last = added.iter().rfind(|(place, it)| it.class == Code::Added(*place as u32 + 1));
        last.map_or(Code::Added(0), |(_, it)| it.class)
    }

    pub(crate) fn class(&self, code: Arg<Code>) -> Result<Code> {
        match code.value() {
            Code::Library(class, _) => Ok(Code::Library(class, 0)),
            Code::Foreign { class: class @ Some(number), .. } => Ok(Code::Foreign { number, class }),
            _ => self.place(code).map(|place| self.added.borrow()[place].class),
        }
    }

    pub(crate) fn text(&self, code: Arg<Code>) -> Result<Vec<u8>> {
        match code.value() {
            Code::Library(class, serial) => {
                let recent = self.recent.borrow();
                let kept = recent.iter().find(|(kept, _)| *kept == serial);
                Ok(kept.map_or(error::describe(class), |(_, message)| message).into())
            }
            Code::Foreign { class: Some(_), .. } => Ok(error::describe(MPI_ERR_UNKNOWN).into()),
            _ => self.place(code).map(|place| self.added.borrow()[place].text.clone()),
        }
    }

    pub(crate) fn set_text(&self, code: Arg<Code>, text: &[u8]) -> Result<()> {
        self.place(code).map(|place| self.added.borrow_mut()[place].text = text.to_vec())
    }

    /// Where a code that the program has added lies.
    fn place(&self, code: Arg<Code>) -> Result<usize> {
        match code.value() {
            Code::Added(number @ 1..) if self.added.borrow().contains(number as usize - 1) => Ok(number as usize - 1),
            _ => Err(code.error(MPI_ERR_ARG, "is not a known error code")),
        }
    }
}

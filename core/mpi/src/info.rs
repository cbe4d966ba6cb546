//! Info objects. The library stores them for the program, and reads the hints that it knows.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::str::FromStr;

use crate::constants::limits;

pub(crate) const ALIGNMENT: &str = "mpi_minimum_memory_alignment";

/// The hint that says which memory buffers may lie in. There is no support for a GPU's.
pub(crate) fn memory_kinds() -> (&'static str, String) {
    ("mpi_memory_alloc_kinds", "mpi,system".to_owned())
}

/// Keys and values, in the order in which they were first set.
#[derive(Clone, Default)]
pub(crate) struct Info(RefCell<Vec<(Vec<u8>, Vec<u8>)>>);

impl Info {
    pub(crate) fn of(hints: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        Self(RefCell::new(hints.into_iter().map(|(key, value)| (key.into(), value.into())).collect()))
    }

    /// How this process was started, as far as that is known without a job.
    pub(crate) fn of_process() -> Self {
        let text = |bytes: &OsStr| bytes.to_string_lossy().into_owned();
        let mut words = std::env::args_os().map(|word| text(&word));
        let facts = [
            ("command", words.next()),
            ("argv", Some(words.collect::<Vec<_>>().join(" "))),
            ("host", nix::unistd::gethostname().ok().map(|host| text(&host))),
            ("arch", Some(std::env::consts::ARCH.to_owned())),
            ("wdir", std::env::current_dir().ok().map(|folder| text(folder.as_os_str()))),
        ];
        let fits = |value: &String| (1..limits::INFO_VALUE).contains(&value.len());
        Self::of(facts.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?))))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub(crate) fn key_at(&self, index: usize) -> Vec<u8> {
        self.0.borrow()[index].0.clone()
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.position(key).map(|index| self.0.borrow()[index].1.clone())
    }

    pub(crate) fn set(&self, key: &[u8], value: &[u8]) {
        match self.position(key) {
            Some(index) => self.0.borrow_mut()[index].1 = value.to_vec(),
            None => self.0.borrow_mut().push((key.to_vec(), value.to_vec())),
        }
    }

    /// Returns whether the key was set.
    pub(crate) fn delete(&self, key: &[u8]) -> bool {
        self.position(key).map(|index| self.0.borrow_mut().remove(index)).is_some()
    }

    /// The value of a hint, if it is given.
    pub(crate) fn hint(&self, key: &str) -> Option<String> {
        self.get(key.as_bytes()).map(|value| String::from_utf8_lossy(&value).trim().to_owned())
    }

    /// The value of a hint, if it is given and makes sense.
    pub(crate) fn parsed<T: FromStr>(&self, key: &str) -> Option<T> {
        self.hint(key)?.parse().ok()
    }

    /// The alignment that is asked of new memory, or 1. As the standard says, it must be a power of two to count.
    pub(crate) fn alignment(&self) -> usize {
        self.parsed::<usize>(ALIGNMENT).filter(|asked| asked.is_power_of_two()).unwrap_or(1)
    }

    fn position(&self, key: &[u8]) -> Option<usize> {
        self.0.borrow().iter().position(|(known, _)| known == key)
    }
}

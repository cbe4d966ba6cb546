//! The state of the tool interface: nemra's parameters as control variables, and its counters as performance variables.

use std::cell::{Cell, RefCell};

use nemra::info::Parameter;
use nemra::{Builder, Job};

use crate::constants::ErrorClass::{MPI_T_ERR_INVALID_HANDLE, MPI_T_ERR_INVALID_SESSION};
use crate::constants::ThreadLevel::{self, MPI_THREAD_SINGLE};
use crate::constants::{PredefinedControl, PredefinedCounter, PredefinedExperiment};
use crate::error::Result;
use crate::handle::ExperimentHandle;
use crate::table::Table;

/// One session's reading of a counter.
pub(crate) struct Reading {
    pub(crate) experiment: ExperimentHandle,
    pub(crate) index: usize,
    /// What it had counted when it was last stopped or written.
    pub(crate) base: Cell<u64>,
    /// While it is started, the counter's value at that time.
    pub(crate) since: Cell<Option<u64>>,
}

pub(crate) struct Tools {
    /// How often it has been initialised and not finalised.
    pub(crate) users: Cell<usize>,
    level: Cell<ThreadLevel>,
    /// What has been written, for the job to start with.
    settings: RefCell<Vec<(&'static str, String)>>,
    /// The name and the last value of each counter that has been seen. They keep their places.
    counters: RefCell<Vec<(String, u64)>>,
    /// Each is a parameter's index.
    pub(crate) controls: Table<usize, PredefinedControl>,
    pub(crate) experiments: Table<(), PredefinedExperiment>,
    pub(crate) readings: Table<Reading, PredefinedCounter>,
}

impl Tools {
    pub(crate) const fn new() -> Self {
        Self {
            users: Cell::new(0),
            level: Cell::new(MPI_THREAD_SINGLE),
            settings: RefCell::new(Vec::new()),
            counters: RefCell::new(Vec::new()),
            controls: Table::new("a control variable's handle", MPI_T_ERR_INVALID_HANDLE),
            experiments: Table::new("a session", MPI_T_ERR_INVALID_SESSION),
            readings: Table::new("a performance variable's handle", MPI_T_ERR_INVALID_HANDLE),
        }
    }

    /// The level that tools have been promised, which the job must have too.
    pub(crate) fn level(&self) -> ThreadLevel {
        self.level.get()
    }

    pub(crate) fn promise(&self, level: ThreadLevel) {
        self.level.update(|promised| promised.max(level));
    }

    pub(crate) fn builder(&self) -> Builder {
        self.settings.borrow().iter().fold(Builder::new(), |builder, (name, value)| builder.set(name, value))
    }

    pub(crate) fn parameters(&self) -> Result<Vec<Parameter>> {
        Ok(self.builder().parameters()?)
    }

    /// Keeps a value, if it is valid.
    pub(crate) fn set(&self, name: &'static str, value: String) -> Result<()> {
        self.builder().set(name, &value).parameters()?;
        self.settings.borrow_mut().push((name, value));
        Ok(())
    }

    /// Without a job, they are as they were last seen.
    pub(crate) fn counters(&self, job: Option<&Job>) -> Vec<(String, u64)> {
        let mut known = self.counters.borrow_mut();
        for counter in job.into_iter().flat_map(Job::counters) {
            let name =
                format!("{}_{}", counter.rail().unwrap_or(counter.netmod()), counter.name()).replace([' ', ':'], "_");
            match known.iter_mut().find(|(known, _)| *known == name) {
                Some((_, value)) => *value = counter.value(),
                None => known.push((name, counter.value())),
            }
        }
        known.clone()
    }
}

impl Reading {
    pub(crate) fn value(&self, now: u64) -> u64 {
        self.base.get().wrapping_add(self.since.get().map_or(0, |since| now.wrapping_sub(since)))
    }

    pub(crate) fn set(&self, value: u64, now: u64, is_started: bool) {
        self.base.set(value);
        self.since.set(is_started.then_some(now));
    }

    pub(crate) fn is_started(&self) -> bool {
        self.since.get().is_some()
    }
}

//! Performance variables: the netmods' counters, which each session starts, stops and resets for itself.

use super::describe;
use crate::argument::{Arg, Buffer, Choice, InOut, Int, Out, Text, Unused};
use crate::constants::ErrorClass::*;
use crate::constants::PredefinedType::MPI_UNSIGNED_LONG_LONG;
use crate::constants::{Binding, VariableClass, Verbosity};
use crate::error::{Error, Result};
use crate::handle::{CounterHandle, EnumerationHandle, ExperimentHandle, Handle, TypeHandle};
use crate::library::Library;
use crate::tools::Reading;

type Session = Arg<ExperimentHandle>;

fn give(buf: Arg<Buffer>, value: u64) -> Result<()> {
    buf.bytes_mut(size_of::<u64>()).map(|room| room.copy_from_slice(&value.to_ne_bytes()))
}

impl Library {
    pub fn t_pvar_get_num(&self, num_pvar: Out<usize>) -> Result<()> {
        self.as_tool(|| num_pvar.set(self.counters().len()))
    }

    pub fn t_pvar_get_index(
        &self,
        name: Arg<Text>,
        var_class: Arg<Choice<VariableClass>>,
        pvar_index: Out<usize>,
    ) -> Result<()> {
        self.as_tool(|| {
            let name = name.bytes()?;
            let found =
                self.counters().iter().position(|counter| counter.0.as_bytes() == name && var_class.value().is_ok());
            pvar_index.set(found.ok_or_else(|| Error::new(MPI_T_ERR_INVALID_NAME, ""))?)
        })
    }

    pub fn t_pvar_get_info(
        &self,
        pvar_index: Int,
        name: Out<u8>,
        name_len: InOut<isize>,
        verbosity: Out<Verbosity>,
        var_class: Out<VariableClass>,
        datatype: Out<TypeHandle>,
        enumtype: Out<EnumerationHandle>,
        desc: Out<u8>,
        desc_len: InOut<isize>,
        bind: Out<Binding>,
        readonly: Out<bool>,
        continuous: Out<bool>,
        atomic: Out<bool>,
    ) -> Result<()> {
        self.as_tool(|| {
            let counters = self.counters();
            let (known, _) = &counters[pvar_index.below(counters.len(), MPI_T_ERR_INVALID_INDEX)?];
            let (netmod, what) = known.split_once('_').unwrap_or_default();
            describe(name, name_len, known);
            describe(desc, desc_len, &format!("The {netmod} netmod's count of {}", what.replace('_', " ")));
            verbosity.set_if_wanted(Verbosity::MPI_T_VERBOSITY_TUNER_BASIC);
            var_class.set_if_wanted(VariableClass::MPI_T_PVAR_CLASS_COUNTER);
            datatype.set_if_wanted(Handle::Predefined(MPI_UNSIGNED_LONG_LONG));
            enumtype.set_if_wanted(Handle::Null);
            bind.set_if_wanted(Binding::MPI_T_BIND_NO_OBJECT);
            [(readonly, false), (continuous, false), (atomic, true)]
                .into_iter()
                .for_each(|it| it.0.set_if_wanted(it.1));
            Ok(())
        })
    }

    pub fn t_pvar_session_create(&self, pe_session: Out<ExperimentHandle>) -> Result<()> {
        self.as_tool(|| pe_session.set_with(|| Ok(self.tools.experiments.insert(()))))
    }

    pub fn t_pvar_session_free(&self, pe_session: InOut<ExperimentHandle>) -> Result<()> {
        self.as_tool(|| {
            let session = pe_session.get()?.value();
            self.tools.experiments.free(pe_session).map(|_| self.tools.readings.retain(|it| it.experiment != session))
        })
    }

    pub fn t_pvar_handle_alloc(
        &self,
        pe_session: Session,
        pvar_index: Int,
        _obj_handle: Unused,
        handle: Out<CounterHandle>,
        count: Out<usize>,
    ) -> Result<()> {
        self.as_tool(|| {
            self.tools.experiments.get(pe_session)?;
            let index = pvar_index.below(self.counters().len(), MPI_T_ERR_INVALID_INDEX)?;
            let reading = Reading { experiment: pe_session.value(), index, base: 0.into(), since: None.into() };
            count.set(1).and_then(|()| handle.set_with(|| Ok(self.tools.readings.insert(reading))))
        })
    }

    pub fn t_pvar_handle_free(&self, pe_session: Session, handle: InOut<CounterHandle>) -> Result<()> {
        self.as_tool(|| self.with_reading(pe_session, handle.get()?, |_, _| self.tools.readings.free(handle).map(drop)))
    }

    pub fn t_pvar_start(&self, pe_session: Session, handle: Arg<CounterHandle>) -> Result<()> {
        self.with_readings(pe_session, handle, |reading, now| reading.set(reading.value(now), now, true))
    }

    pub fn t_pvar_stop(&self, pe_session: Session, handle: Arg<CounterHandle>) -> Result<()> {
        self.with_readings(pe_session, handle, |reading, now| reading.set(reading.value(now), now, false))
    }

    pub fn t_pvar_reset(&self, pe_session: Session, handle: Arg<CounterHandle>) -> Result<()> {
        self.with_readings(pe_session, handle, |reading, now| reading.set(0, now, reading.is_started()))
    }

    pub fn t_pvar_read(&self, pe_session: Session, handle: Arg<CounterHandle>, buf: Arg<Buffer>) -> Result<()> {
        self.with_reading(pe_session, handle, |reading, now| give(buf, reading.value(now)))
    }

    pub fn t_pvar_readreset(&self, pe_session: Session, handle: Arg<CounterHandle>, buf: Arg<Buffer>) -> Result<()> {
        self.with_reading(pe_session, handle, |it, now| {
            give(buf, it.value(now)).map(|()| it.set(0, now, it.is_started()))
        })
    }

    pub fn t_pvar_write(&self, pe_session: Session, handle: Arg<CounterHandle>, buf: Arg<Buffer>) -> Result<()> {
        self.with_reading(pe_session, handle, |reading, now| {
            let value = buf.bytes(size_of::<u64>()).map(nemra::bytemuck::pod_read_unaligned);
            value.map(|value| reading.set(value, now, reading.is_started()))
        })
    }

    pub(super) fn counters(&self) -> Vec<(String, u64)> {
        self.tools.counters(self.job().ok())
    }

    /// Gives `act` one of a session's readings, and its counter's value.
    fn with_reading(
        &self,
        session: Session,
        handle: Arg<CounterHandle>,
        act: impl FnOnce(&Reading, u64) -> Result<()>,
    ) -> Result<()> {
        self.as_tool(|| {
            let reading = self.tools.experiments.get(session).and_then(|_| self.tools.readings.get(handle))?;
            if reading.experiment != session.value() {
                return Err(Error::new(MPI_T_ERR_INVALID_HANDLE, ""));
            }
            act(&reading, self.counters()[reading.index].1)
        })
    }

    /// Like `with_reading`, where the handle may stand for all.
    fn with_readings(&self, session: Session, handle: Arg<CounterHandle>, act: impl Fn(&Reading, u64)) -> Result<()> {
        self.as_tool(|| {
            let (counters, is_all) = (self.counters(), matches!(handle.value(), Handle::Predefined(_)));
            let mut readings = if is_all { self.tools.readings.all() } else { vec![self.tools.readings.get(handle)?] };
            if is_all {
                self.tools.experiments.get(session).map(drop)
            } else {
                self.with_reading(session, handle, |_, _| Ok(()))
            }?;
            readings.retain(|reading| reading.experiment == session.value());
            readings.iter().for_each(|reading| act(reading, counters[reading.index].1));
            Ok(())
        })
    }
}

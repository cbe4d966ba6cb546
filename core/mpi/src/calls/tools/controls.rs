//! Control variables: the parameters, as text under the names of their environment variables.

use nemra::info::Parameter;

use super::describe;
use crate::argument::{Arg, Buffer, InOut, Int, Out, Text, Unused};
use crate::constants::ErrorClass::*;
use crate::constants::PredefinedType::MPI_CHAR;
use crate::constants::{Binding, Scope, Verbosity};
use crate::error::{Error, Result};
use crate::handle::{ControlHandle, EnumerationHandle, Handle, TypeHandle};
use crate::library::Library;

/// The room for a value, with its terminator.
const LONGEST_VALUE: usize = 512;

fn name_of(parameter: &Parameter) -> String {
    nemra_base::params::variable(parameter.name())
}

impl Library {
    pub fn t_cvar_get_num(&self, num_cvar: Out<usize>) -> Result<()> {
        self.as_tool(|| num_cvar.set(self.tools.parameters()?.len()))
    }

    pub fn t_cvar_get_index(&self, name: Arg<Text>, cvar_index: Out<usize>) -> Result<()> {
        self.as_tool(|| {
            let name = name.bytes()?;
            let found = self.tools.parameters()?.iter().position(|parameter| name_of(parameter).as_bytes() == name);
            cvar_index.set(found.ok_or_else(|| Error::new(MPI_T_ERR_INVALID_NAME, ""))?)
        })
    }

    pub fn t_cvar_get_info(
        &self,
        cvar_index: Int,
        name: Out<u8>,
        name_len: InOut<isize>,
        verbosity: Out<Verbosity>,
        datatype: Out<TypeHandle>,
        enumtype: Out<EnumerationHandle>,
        desc: Out<u8>,
        desc_len: InOut<isize>,
        bind: Out<Binding>,
        scope: Out<Scope>,
    ) -> Result<()> {
        self.as_tool(|| {
            let parameter = self.parameter(cvar_index)?;
            describe(name, name_len, &name_of(&parameter));
            describe(desc, desc_len, parameter.help());
            verbosity.set_if_wanted(Verbosity::MPI_T_VERBOSITY_USER_BASIC);
            datatype.set_if_wanted(Handle::Predefined(MPI_CHAR));
            enumtype.set_if_wanted(Handle::Null);
            bind.set_if_wanted(Binding::MPI_T_BIND_NO_OBJECT);
            let is_common = parameter.name().starts_with("coll_");
            scope.set_if_wanted(if is_common { Scope::MPI_T_SCOPE_ALL_EQ } else { Scope::MPI_T_SCOPE_LOCAL });
            Ok(())
        })
    }

    pub fn t_cvar_handle_alloc(
        &self,
        cvar_index: Int,
        _obj_handle: Unused,
        handle: Out<ControlHandle>,
        count: Out<usize>,
    ) -> Result<()> {
        self.as_tool(|| {
            self.parameter(cvar_index).and(count.set(LONGEST_VALUE))?;
            handle.set_with(|| Ok(self.tools.controls.insert(cvar_index.value() as usize)))
        })
    }

    pub fn t_cvar_handle_free(&self, handle: InOut<ControlHandle>) -> Result<()> {
        self.as_tool(|| self.tools.controls.free(handle).map(drop))
    }

    pub fn t_cvar_read(&self, handle: Arg<ControlHandle>, buf: Arg<Buffer>) -> Result<()> {
        self.as_tool(|| {
            let mut text = self.controlled(handle)?.value().as_bytes().to_vec();
            text.truncate(LONGEST_VALUE - 1);
            text.push(0);
            buf.bytes_mut(text.len()).map(|room| room.copy_from_slice(&text))
        })
    }

    /// The job reads its parameters as it starts.
    pub fn t_cvar_write(&self, handle: Arg<ControlHandle>, buf: Arg<Buffer>) -> Result<()> {
        self.as_tool(|| {
            let (name, value) = (self.controlled(handle)?.name(), buf.holding(Text(buf.start().cast())).bytes()?);
            if self.started.get().is_some() {
                return Err(Error::new(MPI_T_ERR_CVAR_SET_NEVER, ""));
            }
            self.tools.set(name, String::from_utf8_lossy(value).into_owned())
        })
    }

    fn parameter(&self, index: Int) -> Result<Parameter> {
        let mut all = self.tools.parameters()?;
        Ok(all.swap_remove(index.below(all.len(), MPI_T_ERR_INVALID_INDEX)?))
    }

    fn controlled(&self, handle: Arg<ControlHandle>) -> Result<Parameter> {
        self.parameter(handle.holding(*self.tools.controls.get(handle)? as isize))
    }
}

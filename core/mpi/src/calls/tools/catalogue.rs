//! The categories of variables. The library raises no events and has no enumerations, so no index or handle names one.

use super::describe;
use crate::argument::{Arg, InOut, Int, Out, Text, Unused};
use crate::constants::ErrorClass::*;
use crate::error::{Error, Result};
use crate::library::Library;

/// The first has the control variables, and the second the performance variables.
const CATEGORIES: [(&str, &str); 2] =
    [("parameters", "Settings, which can be written until MPI starts"), ("counters", "What the netmods have done")];

macro_rules! none_exist {
    ($($class:ident: $($method:ident($($argument:tt)*))*;)*) => {
        impl Library {$($(
            pub fn $method(&self, $($argument: Unused),*) -> Result<()> {
                self.as_tool(|| Err(Error::new($class, "")))
            }
        )*)*}
    };
}

none_exist! {
    MPI_T_ERR_INVALID_NAME: t_event_get_index(_ _);
    MPI_T_ERR_INVALID_INDEX: t_event_get_info(_ _ _ _ _ _ _ _ _ _ _ _) t_event_handle_alloc(_ _ _ _)
        t_source_get_info(_ _ _ _ _ _ _ _ _) t_source_get_timestamp(_ _);
    MPI_T_ERR_INVALID_HANDLE: t_enum_get_info(_ _ _ _) t_enum_get_item(_ _ _ _ _) t_event_callback_get_info(_ _ _)
        t_event_callback_set_info(_ _ _) t_event_copy(_ _) t_event_get_source(_ _) t_event_get_timestamp(_ _)
        t_event_handle_free(_ _ _) t_event_handle_get_info(_ _) t_event_handle_set_info(_ _) t_event_read(_ _ _)
        t_event_register_callback(_ _ _ _ _) t_event_set_dropped_handler(_ _);
}

impl Library {
    pub fn t_event_get_num(&self, num_events: Out<usize>) -> Result<()> {
        self.as_tool(|| num_events.set(0))
    }

    pub fn t_category_get_num(&self, num_cat: Out<usize>) -> Result<()> {
        self.as_tool(|| num_cat.set(CATEGORIES.len()))
    }

    /// Only counters are ever added, so their number serves as the update number.
    pub fn t_category_changed(&self, update_number: Out<usize>) -> Result<()> {
        self.t_pvar_get_num(update_number)
    }

    pub fn t_category_get_index(&self, name: Arg<Text>, cat_index: Out<usize>) -> Result<()> {
        self.as_tool(|| {
            let name = name.bytes()?;
            let found = CATEGORIES.iter().position(|category| category.0.as_bytes() == name);
            cat_index.set(found.ok_or_else(|| Error::new(MPI_T_ERR_INVALID_NAME, ""))?)
        })
    }

    pub fn t_category_get_info(
        &self,
        cat_index: Int,
        name: Out<u8>,
        name_len: InOut<isize>,
        desc: Out<u8>,
        desc_len: InOut<isize>,
        num_cvars: Out<usize>,
        num_pvars: Out<usize>,
        num_categories: Out<usize>,
    ) -> Result<()> {
        self.as_tool(|| {
            let (controls, counters) = self.category(cat_index)?;
            describe(name, name_len, CATEGORIES[cat_index.value() as usize].0);
            describe(desc, desc_len, CATEGORIES[cat_index.value() as usize].1);
            num_cvars.set_if_wanted(controls);
            num_pvars.set_if_wanted(counters);
            num_categories.set_if_wanted(0);
            Ok(())
        })
    }

    pub fn t_category_get_cvars(&self, cat_index: Int, len: Int, indices: Out<usize>) -> Result<()> {
        self.as_tool(|| indices.fill(0..self.category(cat_index)?.0.min(len.count()?)))
    }

    pub fn t_category_get_pvars(&self, cat_index: Int, len: Int, indices: Out<usize>) -> Result<()> {
        self.as_tool(|| indices.fill(0..self.category(cat_index)?.1.min(len.count()?)))
    }

    /// None has categories or events.
    pub fn t_category_get_categories(&self, cat_index: Int, _len: Unused, _indices: Unused) -> Result<()> {
        self.as_tool(|| self.category(cat_index).map(drop))
    }

    pub fn t_category_get_num_events(&self, cat_index: Int, num_events: Out<usize>) -> Result<()> {
        self.as_tool(|| self.category(cat_index).and_then(|_| num_events.set(0)))
    }

    /// How many control and performance variables it has.
    fn category(&self, index: Int) -> Result<(usize, usize)> {
        match index.below(CATEGORIES.len(), MPI_T_ERR_INVALID_INDEX)? {
            0 => Ok((self.tools.parameters()?.len(), 0)),
            _ => Ok((0, self.counters().len())),
        }
    }
}

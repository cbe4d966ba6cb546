//! What the user has set, and where.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::declare::{Common, Param};
use super::names::Names;
use super::{Value, file};
use crate::{Error, ErrorKind, Result};

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Nothing has set it.
    Default,
    /// The file of site defaults.
    #[non_exhaustive]
    File {
        /// Where it is.
        path: PathBuf,
        /// The line that sets the value, from 1.
        line: usize,
    },
    /// A `NEMRA_` variable.
    Environment,
    /// The program, or its command line.
    Program,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Environment => f.write_str("environment"),
            Self::Program => f.write_str("program"),
        }
    }
}

/// Values for the parameters of some tables, as checked text.
#[derive(Clone, Debug)]
pub struct Settings {
    params: Vec<&'static Param>,
    /// The values that are not defaults.
    values: BTreeMap<&'static str, (String, Source)>,
}

impl Settings {
    /// The defaults of [`Common`] and `tables`.
    pub fn new(tables: &[&'static [Param]]) -> Self {
        let params = [Common::TABLE].iter().chain(tables).copied().flatten().collect();
        Self { params, values: BTreeMap::new() }
    }

    /// The same values, and room for those of one more table.
    #[must_use]
    pub fn with(mut self, table: &'static [Param]) -> Self {
        self.params.extend(table);
        self
    }

    /// The defaults, overridden by the file of site defaults, that by the `NEMRA_` variables, and those by the
    /// program's own pairs of names and values, which may also name the file.
    pub fn load<'a>(
        tables: &[&'static [Param]],
        from_program: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let (mut given, mut settings) = (Self::new(tables), Self::new(tables));
        given.read_variables()?;
        from_program.into_iter().try_for_each(|(name, text)| given.set(name, text))?;
        let path = Common::read(&given).config;
        file::read(&mut settings, &path, path != Common::default().config)?;
        settings.values.append(&mut given.values);
        Ok(settings)
    }

    fn read_variables(&mut self) -> Result<()> {
        let names = self.names();
        for (variable, text) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            if let Some(name) = names.for_variable(&variable)? {
                self.assign(name, &text.to_string_lossy(), Source::Environment)
                    .map_err(|error| Error::new(ErrorKind::Config, format!("{variable}: {error}")))?;
            }
        }
        Ok(())
    }

    /// Every parameter, in the order of the tables.
    pub fn params(&self) -> &[&'static Param] {
        &self.params
    }

    fn names(&self) -> Names {
        Names(self.params.iter().map(|param| param.name).collect())
    }

    pub(super) fn find(&self, typed: &str) -> Result<&'static Param> {
        let name = self.names().find(typed)?;
        Ok(self.params.iter().find(|param| param.name == name).expect("the name is one of theirs"))
    }

    /// Sets one parameter from text. Empty text restores the default.
    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        self.assign(name, text, Source::Program)
    }

    pub(super) fn assign(&mut self, name: &str, text: &str, source: Source) -> Result<()> {
        let param = self.find(name)?;
        let text = Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or(param.default);
        (param.canonical)(text)
            .map_err(|why| Error::new(ErrorKind::Config, format!("cannot set `{}` to `{text}`: {why}", param.name)))?;
        self.values.insert(param.name, (text.to_owned(), source));
        Ok(())
    }

    /// A parameter's value as it was typed, and where.
    pub fn origin(&self, param: &Param) -> (&str, &Source) {
        self.values.get(param.name).map_or((param.default, &Source::Default), |(text, source)| (text, source))
    }

    /// A parameter's value in a form that is the same however it was typed.
    pub fn canonical(&self, param: &Param) -> String {
        (param.canonical)(self.origin(param).0).expect("values are checked as they are set")
    }

    /// The value of the parameter that is declared with this name, type and default.
    pub fn value<T: Value>(&self, name: &str, default: &str) -> T {
        T::parse(self.values.get(name).map_or(default, |(text, _)| text)).expect("values are checked as they are set")
    }
}

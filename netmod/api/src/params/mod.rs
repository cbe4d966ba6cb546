//! Run-time parameters: the table, and how it is set.

pub mod algorithm;
mod file;
mod level;
mod spelling;
mod table;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub use table::{Params, TABLE};
pub use value::{NETMODS, Selection, Size, Value};

use self::spelling::nearest;
use crate::{Error, ErrorKind, Result};

const PREFIX: &str = "NEMRA_";

/// The variable that holds the job key. It is no parameter, so that nothing prints it or takes it from a command line.
pub const KEY_VARIABLE: &str = "NEMRA_KEY";

/// One row of the table.
#[derive(Debug)]
pub struct Param {
    /// The name, in lower case.
    pub name: &'static str,
    /// What sort of value it takes.
    pub kind: &'static str,
    /// The default, as a user would type it. Empty means unset.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    show: fn(&Params) -> String,
    assign: fn(&mut Params, &str) -> Result<(), String>,
}

impl Param {
    /// The row called `name`, in either case and with dashes or underscores.
    pub fn find(name: &str) -> Result<&'static Self> {
        let wanted = name.trim().to_lowercase().replace('-', "_");
        TABLE.iter().find(|param| param.name == wanted).ok_or_else(|| {
            let guess = nearest(&wanted, TABLE.iter().map(|param| param.name));
            Error::new(ErrorKind::Config, format!("unknown parameter `{name}`; did you mean `{guess}`?"))
        })
    }

    /// The row that an environment variable sets, if any. Module files and build scripts have `NEMRA_` variables of
    /// their own, such as `NEMRA_HOME`, so an unknown one is an error only if it resembles a parameter.
    pub fn for_variable(variable: &str) -> Result<Option<&'static Self>> {
        let Some(name) = variable.strip_prefix(PREFIX).filter(|_| variable != KEY_VARIABLE) else { return Ok(None) };
        if let Ok(param) = Self::find(name) {
            return Ok(Some(param));
        }
        let names = Vec::from_iter(TABLE.iter().map(|param| param.name).chain(["key"]));
        let Some(guess) = spelling::meant(&name.to_lowercase().replace('-', "_"), &names) else { return Ok(None) };
        let message = format!("{variable}: unknown parameter `{name}`; did you mean `{guess}`?");
        Err(Error::new(ErrorKind::Config, message))
    }

    /// The environment variable that sets it.
    pub fn variable(&self) -> String {
        format!("{PREFIX}{}", self.name.to_uppercase())
    }
}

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

/// The text and source of the values that are not defaults.
type Overrides = BTreeMap<&'static str, (String, Source)>;

impl Params {
    /// The defaults, overridden by the file of site defaults, that by the `NEMRA_` variables, and those by the
    /// program's `settings`, which may also name the file.
    pub fn load<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut given = Self::from_variables()?;
        settings.into_iter().try_for_each(|(name, text)| given.set(name, text))?;
        let mut params = Self::default();
        let required = given.config != params.config;
        file::read(&mut params, &given.config, required)?;
        given.overrides.into_iter().try_for_each(|(name, (text, source))| params.assign(name, &text, source))?;
        Ok(params)
    }

    fn from_variables() -> Result<Self> {
        let mut params = Self::default();
        for (variable, text) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            if let Some(param) = Param::for_variable(&variable)? {
                params
                    .assign(param.name, &text.to_string_lossy(), Source::Environment)
                    .map_err(|error| Error::new(ErrorKind::Config, format!("{variable}: {error}")))?;
            }
        }
        Ok(params)
    }

    /// Sets one parameter from text. Empty text restores the default.
    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        self.assign(name, text, Source::Program)
    }

    /// A parameter's value as it was typed, and where.
    pub fn origin(&self, param: &Param) -> (&str, &Source) {
        self.overrides.get(param.name).map_or((param.default, &Source::Default), |(text, source)| (text, source))
    }

    /// A parameter's value in a form that is the same however it was typed.
    pub fn canonical(&self, param: &Param) -> String {
        (param.show)(self)
    }

    fn assign(&mut self, name: &str, text: &str, source: Source) -> Result<()> {
        let param = Param::find(name)?;
        let text = Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or(param.default);
        (param.assign)(self, text)
            .map_err(|why| Error::new(ErrorKind::Config, format!("cannot set `{}` to `{text}`: {why}", param.name)))?;
        self.overrides.insert(param.name, (text.to_owned(), source));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn refusal(name: &str, text: &str) -> String {
        Params::default().set(name, text).unwrap_err().to_string()
    }

    #[test]
    fn sizes_and_durations_are_read_as_people_type_them() {
        let mut params = Params::default();
        for text in ["65536", "64k", "64K", "64 KiB", " 64kb ", "0.0625M"] {
            params.set("shm-eager", text).unwrap();
            assert_eq!(params.shm_eager, Size(65536), "{text}");
        }
        for text in ["2s", "2 s", "2000ms", "2 seconds"] {
            params.set("PEER_TIMEOUT", text).unwrap();
            assert_eq!(params.peer_timeout, Duration::from_secs(2), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_reported_with_the_nearest_valid_word() {
        assert!(refusal("netmod", "tcp").contains("did you mean `netmods`?"));
        assert!(refusal("netmods", "shm,tpc").contains("did you mean `tcp`?"));
        assert!(refusal("tcp_uring", "ture").contains("did you mean `true`?"));
        assert!(refusal("peer_timeout", "10").contains("such as"));
    }

    #[test]
    fn variables_of_module_files_are_passed_over() {
        let names = "HOME ROOT VERSION VER DIR PREFIX LIB LIBS INC INCLUDE BIN PATH LIBDIR INCDIR BINDIR MAN MANPATH BASE \
                     SRC DOC CC CFLAGS LDFLAGS MODULE INSTALL_DIR ROOT_DIR LIBRARY_PATH PKG_CONFIG_PATH CONFIG_DIR KEY";
        for name in names.split(' ') {
            assert!(Param::for_variable(&format!("NEMRA_{name}")).unwrap().is_none(), "{name}");
            assert!(refusal(name, "1").contains("unknown parameter"), "{name}");
        }
        assert!(Param::for_variable("TCP_EAGER").unwrap().is_none());
        assert!(TABLE.iter().all(|param| Param::for_variable(&param.variable()).unwrap().unwrap().name == param.name));
    }

    #[test]
    fn a_variable_that_resembles_a_parameter_is_refused() {
        for (name, meant) in [
            ("NETMOD", "netmods"),
            ("TCP_EAGRE", "tcp_eager"),
            ("TPC_EAGER", "tcp_eager"),
            ("EAGER_TCP", "tcp_eager"),
            ("RNAK", "rank"),
            ("KYE", "key"),
            ("KEYFILE", "key_file"),
            ("LOG_LEVEL", "log"),
            ("INTERFACES", "tcp_interfaces"),
            ("TCP_NO_SUCH_THING", "tcp_"),
            ("VERBS_HCA", "verbs_"),
        ] {
            let error = Param::for_variable(&format!("NEMRA_{name}")).unwrap_err().to_string();
            assert!(error.contains(&format!("did you mean `{meant}")), "{error}");
        }
    }

    #[test]
    fn netmods_are_selected_in_order_or_excluded() {
        let chosen = |text| Selection::parse(text).unwrap().chosen().collect::<Vec<_>>();
        assert_eq!(chosen("auto"), NETMODS);
        assert_eq!(chosen("tcp, shm,tcp"), ["tcp", "shm"]);
        assert_eq!(chosen("^tcp,verbs"), ["shm", "tipc"]);
        assert_eq!(chosen("^tcp,^verbs"), ["shm", "tipc"]);
        assert!(refusal("netmods", "shm,^tcp").contains("either"));
    }
}

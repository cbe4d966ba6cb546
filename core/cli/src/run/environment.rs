//! The variables that a program's ranks get beside those that they inherit. Every parameter among either is checked.

use std::env;
use std::ffi::OsString;

use nemra::Builder;
use nemra_base::params::{self, KEY_VARIABLE, Names};

use super::{LaunchError, Program, RunOptions, redirect};

/// Of two with one name, the later counts.
pub(super) type Variables = Vec<(OsString, OsString)>;

/// Checks one parameter apart from the site's file, since another setting may name a different file.
fn without_file() -> Builder {
    Builder::new().set("config", "/dev/null")
}

pub(super) fn parameter_names() -> Result<Names, LaunchError> {
    Ok(Names(without_file().parameters().map_err(LaunchError::usage)?.iter().map(|it| it.name()).collect()))
}

pub(super) fn variables(options: &RunOptions, program: &Program) -> Result<Variables, LaunchError> {
    let (names, mut all) = (parameter_names()?, Builder::new());
    let mut variables = [&options.variables[..], &program.variables].concat();
    for (variable, value) in &variables {
        let (variable, value) = (variable.to_string_lossy(), value.to_string_lossy());
        if variable == KEY_VARIABLE {
            let text = "other users can read a command line; `nemra run` makes a key itself, so leave it out";
            return Err(LaunchError::usage(format!("{variable}: {text}")));
        }
        if let Some(name) = names.for_variable(&variable).map_err(LaunchError::usage)? {
            let checked = without_file().set(name, &value).parameters();
            checked.map_err(|error| LaunchError::usage(format!("{variable}: {error}")))?;
            all = all.set(name, &value);
        }
    }
    for (name, value) in &options.settings {
        variables.push((params::variable(names.find(name).map_err(LaunchError::usage)?).into(), value.into()));
        all = all.set(name, value);
    }
    all.parameters().map_err(LaunchError::usage)?;
    variables.extend(redirect::variables(|name| value(&variables, name))?);
    Ok(variables)
}

/// What the ranks will find in a variable.
pub(super) fn value(variables: &Variables, name: &str) -> Option<OsString> {
    let given = variables.iter().rev().find(|(variable, _)| variable == name);
    given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
}

//! The variables that a program's ranks get beside those that they inherit. Every parameter among either is checked.

use std::env;
use std::ffi::OsString;

use nemra::Builder;
use nemra_base::params::{self, KEY_VARIABLE, Names};

use super::{Program, Refusal, RunOptions, redirect};

/// Of two with one name, the later counts.
pub(super) type Variables = Vec<(OsString, OsString)>;

/// The site's file is read last, since a setting may name another.
fn without_file() -> Builder {
    Builder::new().set("config", "/dev/null")
}

pub(super) fn parameter_names() -> Result<Names, Refusal> {
    Ok(Names(without_file().parameters().map_err(Refusal::usage)?.iter().map(|it| it.name()).collect()))
}

pub(super) fn variables(options: &RunOptions, program: &Program) -> Result<Variables, Refusal> {
    let (names, mut all) = (parameter_names()?, Builder::new());
    let mut variables = [&options.variables[..], &program.variables].concat();
    for (variable, value) in &variables {
        let (variable, value) = (variable.to_string_lossy(), value.to_string_lossy());
        if variable == KEY_VARIABLE {
            let text = "other users can read a command line; `nemra run` makes a key itself, so leave it out";
            return Err(Refusal::usage(format!("{variable}: {text}")));
        }
        if let Some(name) = names.for_variable(&variable).map_err(Refusal::usage)? {
            let checked = without_file().set(name, &value).parameters();
            checked.map_err(|error| Refusal::usage(format!("{variable}: {error}")))?;
            all = all.set(name, &value);
        }
    }
    for (name, value) in &options.settings {
        variables.push((params::variable(names.find(name).map_err(Refusal::usage)?).into(), value.into()));
        all = all.set(name, value);
    }
    all.parameters().map_err(Refusal::usage)?;
    variables.extend(redirect::variables(|name| value(&variables, name))?);
    Ok(variables)
}

/// What the ranks will find in a variable.
pub(super) fn value(variables: &Variables, name: &str) -> Option<OsString> {
    let given = variables.iter().rev().find(|(variable, _)| variable == name);
    given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
}

//! Finding a parameter by a name that a user has typed, or telling which one was meant.

use strsim::damerau_levenshtein;

use crate::{Error, ErrorKind, Result};

const PREFIX: &str = "NEMRA_";

/// The variable that holds the job key. It is no parameter, so that nothing prints it or takes it from a command line.
pub const KEY_VARIABLE: &str = "NEMRA_KEY";

/// The environment variable that sets a parameter.
pub fn variable(name: &str) -> String {
    format!("{PREFIX}{}", name.to_uppercase())
}

/// The names of all parameters.
#[derive(Clone, Debug)]
pub struct Names(pub Vec<&'static str>);

impl Names {
    /// The one that is `typed`, in either case and with dashes or underscores.
    pub fn find(&self, typed: &str) -> Result<&'static str> {
        let wanted = normalise(typed);
        self.0.iter().copied().find(|name| *name == wanted).ok_or_else(|| {
            let guess = nearest(&wanted, self.0.iter().copied());
            Error::new(ErrorKind::Config, format!("unknown parameter `{typed}`; did you mean `{guess}`?"))
        })
    }

    /// The one that an environment variable sets, if any. Module files and build scripts have `NEMRA_` variables of
    /// their own, such as `NEMRA_HOME`, so an unknown one is an error only if it resembles a parameter.
    pub fn for_variable(&self, variable: &str) -> Result<Option<&'static str>> {
        let Some(typed) = variable.strip_prefix(PREFIX).filter(|_| variable != KEY_VARIABLE) else { return Ok(None) };
        if let Ok(name) = self.find(typed) {
            return Ok(Some(name));
        }
        let names = [&self.0[..], &["key"]].concat();
        let Some(guess) = meant(&normalise(typed), &names) else { return Ok(None) };
        Err(Error::new(ErrorKind::Config, format!("{variable}: unknown parameter `{typed}`; did you mean `{guess}`?")))
    }
}

fn normalise(typed: &str) -> String {
    typed.trim().to_lowercase().replace('-', "_")
}

/// The candidate that a user who typed `word` most likely meant.
pub(super) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> &'a str {
    let distance = |candidate: &&str| (damerau_levenshtein(word, candidate), candidate.len().abs_diff(word.len()));
    candidates.into_iter().min_by_key(distance).unwrap_or_default()
}

/// The name that `typed` was meant to be, or `None` if it resembles none of `names`. All are in lower case.
fn meant<'a>(typed: &str, names: &[&'a str]) -> Option<&'a str> {
    let similar: Vec<_> =
        names.iter().copied().filter(|name| is_typo(typed, name) || is_reworded(typed, name)).collect();
    if !similar.is_empty() {
        return Some(nearest(typed, similar));
    }
    // Only parameters live under a first word that several have, such as `tcp`.
    let prefix = format!("{}_", typed.split('_').next()?);
    let family: Vec<_> = names.iter().copied().filter(|name| name.starts_with(&prefix)).collect();
    (family.len() > 1).then(|| nearest(typed, family))
}

/// A short name allows one slip only: two would turn `home` into `node`, and `lib` into `log`.
fn is_typo(typed: &str, name: &str) -> bool {
    let slips = match name.len() {
        ..=5 => 1,
        6..=11 => 2,
        _ => 3,
    };
    damerau_levenshtein(typed, name) <= slips
}

/// Whether `typed` is `name` with words added at the end, left out or swapped: `log_level`, `eager` or `eager_tcp`.
fn is_reworded(typed: &str, name: &str) -> bool {
    let (typed_words, words) = (Vec::from_iter(typed.split('_')), Vec::from_iter(name.split('_')));
    // No parameter names a directory, but a site's `config_dir` may.
    let extended = typed_words.starts_with(&words) && !typed.ends_with("dir");
    // Words as short as `file` and `port` have too many other uses.
    let shortened_or_swapped = typed.len() > 4 && typed_words.iter().all(|word| words.contains(word));
    extended || shortened_or_swapped
}

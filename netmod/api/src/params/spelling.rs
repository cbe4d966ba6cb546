//! Telling a mistyped name from one that has nothing to do with parameters.

use strsim::damerau_levenshtein;

/// The first words under which only parameters live.
const FAMILIES: [&str; 5] = ["coll", "shm", "tcp", "tipc", "verbs"];

/// The candidate that a user who typed `word` most likely meant.
pub(super) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> &'a str {
    let distance = |candidate: &&str| (damerau_levenshtein(word, candidate), candidate.len().abs_diff(word.len()));
    candidates.into_iter().min_by_key(distance).unwrap_or_default()
}

/// The name that `typed` was meant to be, or `None` if it resembles none of `names`. All are in lower case.
pub(super) fn meant<'a>(typed: &str, names: &[&'a str]) -> Option<&'a str> {
    let similar: Vec<_> =
        names.iter().copied().filter(|name| is_typo(typed, name) || is_reworded(typed, name)).collect();
    if !similar.is_empty() {
        return Some(nearest(typed, similar));
    }
    let family = typed.split('_').next().filter(|word| FAMILIES.contains(word))?;
    Some(nearest(typed, names.iter().copied().filter(|name| name.starts_with(family))))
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

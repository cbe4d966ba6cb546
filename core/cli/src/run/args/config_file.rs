//! The file of `-configfile`: a command line whose line breaks separate programs. Quotes and comments are a shell's.

use std::path::Path;

use super::sections::Word;
use crate::run::{LaunchError, text_file};

pub(super) fn read(path: &Path) -> Result<Vec<Word>, LaunchError> {
    let (text, mut words) = (text_file::read(path)?, Vec::new());
    let mut lines = text.lines().zip(1..);
    while let Some((first, number)) = lines.next() {
        let origin = text_file::origin(path, number);
        let mut line = first.trim_end().to_owned();
        // A comment may end in a backslash too, but then the line is complete.
        while line.ends_with('\\') && shlex::split(&line).is_none() {
            line.pop();
            line.push_str(lines.next().map_or("", |(next, _)| next.trim_end()));
        }
        let refuse = |why| LaunchError::usage(format!("{origin}{why}"));
        for text in shlex::split(&line).ok_or_else(|| refuse("a quote is not closed"))? {
            // A shell would take these for part of a word, which nobody who sees the file expects.
            if text.contains([char::REPLACEMENT_CHARACTER, '\u{a0}', '\u{200b}', '\u{feff}']) {
                return Err(refuse("it has an invisible character, or text that is not UTF-8"));
            }
            if text.starts_with(['“', '‘', '„']) {
                return Err(refuse("it has typographic quotes; use \" or '"));
            }
            words.push(Word::Text(text.into(), origin.clone()));
        }
        words.push(Word::LineEnd);
    }
    if !words.iter().any(|word| matches!(word, Word::Text(..))) {
        return Err(LaunchError::usage(format!("`{}` holds no options and no program", path.display())));
    }
    Ok(words)
}

//! Divides a command line into its programs, each with the options before it.
//!
//! clap cannot do that: options have one dash or two, and a program's arguments end at a lone `:`.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Arg, Command};

use super::config_file;
use super::foreign::{self, Meaning};
use crate::run::LaunchError;

/// How the launcher was called, which decides what a lone `:` means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Invocation {
    /// It always separates programs.
    Mpiexec,
    /// It is an argument, as in `cut -d : -f 1`, unless a launcher's options follow. After `--` it always is.
    Run,
}

pub(super) enum Word {
    /// The word, and its file and line as the start of an error message. That is empty on the command line.
    Text(OsString, String),
    LineEnd,
}

/// An option and its values.
#[derive(Clone)]
pub(crate) struct Given {
    /// Its long name in the definitions.
    pub(crate) name: String,
    pub(crate) values: Vec<OsString>,
    /// How the user wrote it and where, for messages.
    pub(crate) typed: String,
}

#[derive(Clone, Default)]
pub(crate) struct Section {
    pub(crate) options: Vec<Given>,
    pub(crate) command: Vec<OsString>,
}

pub(super) struct Splitter<'a> {
    definitions: &'a Command,
    words: VecDeque<Word>,
    is_first_program: bool,
    pub(super) passed_over: Vec<String>,
}

impl<'a> Splitter<'a> {
    pub(super) fn new(definitions: &'a Command, words: impl Iterator<Item = OsString>) -> Self {
        let words = words.map(|text| Word::Text(text, String::new())).collect();
        Self { definitions, words, is_first_program: true, passed_over: Vec::new() }
    }

    /// Only the last section can lack a program.
    pub(super) fn split(&mut self, invocation: Invocation) -> Result<Vec<Section>, LaunchError> {
        let mut sections = Vec::new();
        loop {
            let mut section = Section::default();
            let is_verbatim = self.read_options(&mut section.options)?;
            let mut needs_another_program = false;
            while let Some(Word::Text(word, origin)) = self.words.pop_front() {
                if word == ":" && section.command.is_empty() {
                    return Err(LaunchError::usage(format!("{origin}there is no program before the `:`")));
                }
                let is_strict = invocation == Invocation::Mpiexec || !origin.is_empty();
                if word == ":" && (is_strict || (!is_verbatim && self.options_follow())) {
                    needs_another_program = origin.is_empty();
                    break;
                }
                section.command.push(word);
            }
            sections.push(section);
            self.is_first_program = false;
            while let Some(Word::LineEnd) = self.words.front() {
                self.words.pop_front();
            }
            if self.words.is_empty() && needs_another_program {
                return Err(LaunchError::usage("there is no program after the `:`"));
            } else if self.words.is_empty() {
                return Ok(sections);
            }
        }
    }

    /// Reads up to the program, and says whether `--` came before it.
    fn read_options(&mut self, options: &mut Vec<Given>) -> Result<bool, LaunchError> {
        loop {
            match self.words.pop_front() {
                None => return Ok(false),
                // A line of options alone goes on in the next.
                Some(Word::LineEnd) => {}
                Some(Word::Text(word, _)) if word == "--" => return Ok(true),
                Some(Word::Text(word, origin)) if word.to_string_lossy().starts_with(['-', '–', '—', '−']) => {
                    match self.read_option(&word, &origin)? {
                        Some(file) if file.name == "configfile" && !origin.is_empty() => {
                            return Err(LaunchError::usage(format!("{}: one file cannot name another", file.typed)));
                        }
                        Some(file) if file.name == "configfile" => {
                            // Options that follow it on the command line come before its programs.
                            let lines = config_file::read(Path::new(&file.values[0]))?;
                            let is_verbatim = self.read_options(options)?;
                            lines.into_iter().rev().for_each(|word| self.words.push_front(word));
                            return Ok(self.read_options(options)? || is_verbatim);
                        }
                        given => options.extend(given),
                    }
                }
                Some(program) => {
                    self.words.push_front(program);
                    return Ok(false);
                }
            }
        }
    }

    fn read_option(&mut self, word: &OsStr, origin: &str) -> Result<Option<Given>, LaunchError> {
        let (name, attached) = self.name_and_value(word);
        let (mut typed, mut values) = (word.display().to_string(), Vec::from_iter(attached));
        let (count, meaning) = match self.definition(&name) {
            Some(option) => (option.get_num_args().map_or(0, |range| range.min_values()), None),
            None => foreign::option(&name).map(|(count, meaning)| (count, Some(meaning))).ok_or_else(|| {
                LaunchError::usage(format!("{origin}unknown option `{typed}`; {}", self.advice(&name)))
            })?,
        };
        while values.len() < count {
            // As in `-genv NAME=VALUE`.
            if let Some((variable, Some(value))) = values.first().map(|first| split_at_equals(first)) {
                values = vec![variable, value];
                continue;
            }
            let Some(Word::Text(value, _)) = self.words.pop_front() else {
                return Err(LaunchError::usage(format!("{origin}`{typed}` lacks a value")));
            };
            typed += &format!(" {}", value.display());
            values.push(value);
        }
        if values.len() > count {
            return Err(LaunchError::usage(format!("{origin}`{typed}`: this option takes no value")));
        }
        let mut name = match meaning {
            None => self.definition(&name).and_then(Arg::get_long).expect("every option has a long name"),
            Some(Meaning::Becomes("keep-going", _)) if values[0] == "no" => return Ok(None),
            Some(Meaning::Becomes(name, pattern)) => {
                let value = values.pop().unwrap_or_default();
                values.extend(pattern.map(|pattern| pattern.replace("{}", &value.to_string_lossy()).into()));
                name
            }
            Some(Meaning::Granted) => return Ok(None),
            Some(Meaning::PassedOver) => {
                self.passed_over.push(format!("`{typed}`"));
                return Ok(None);
            }
        };
        // `-x NAME=VALUE` sets a variable. A bare `-x NAME` stays as it is, and only lets the ranks inherit it.
        if let ("export", Some((variable, Some(value)))) = (name, values.first().map(|first| split_at_equals(first))) {
            (name, values) = (if self.is_first_program { "genv" } else { "env" }, vec![variable, value]);
        }
        Ok(Some(Given { name: name.to_owned(), values, typed: format!("{origin}`{typed}`") }))
    }

    /// Takes apart `-np`, `--np=4`, `-n4` and `-xNAME=1`.
    fn name_and_value(&self, word: &OsStr) -> (String, Option<OsString>) {
        let (name, value) = split_at_equals(word);
        let name = name.to_string_lossy().trim_start_matches('-').to_owned();
        let is_attached = match word.as_bytes() {
            [b'-', b'n' | b'N', digit, ..] => digit.is_ascii_digit(),
            [b'-', b'x', first, ..] => *first != b'=' && (value.is_some() || first.is_ascii_uppercase()),
            _ => false,
        };
        match is_attached {
            true => (name[..1].to_owned(), Some(OsStr::from_bytes(&word.as_bytes()[2..]).into())),
            false => (name, value),
        }
    }

    fn definition(&self, name: &str) -> Option<&'a Arg> {
        self.definitions.get_arguments().find(|option| spellings(option).any(|spelling| spelling == name))
    }

    fn advice(&self, name: &str) -> String {
        if name.starts_with(|first: char| !first.is_ascii()) {
            return "its dash is a typographic one, so type it anew".to_owned();
        }
        let known = self.definitions.get_arguments().flat_map(spellings);
        match known.map(|known| (strsim::damerau_levenshtein(name, &known), known)).min() {
            Some((slips, known)) if slips <= name.len() / 3 => format!("did you mean `--{known}`?"),
            _ => "`--help` lists the options".to_owned(),
        }
    }

    /// Whether the next words read as the options of a further program.
    fn options_follow(&self) -> bool {
        const PER_PROGRAM: [&str; 10] =
            ["env", "genv", "envall", "envlist", "envnone", "host", "hosts", "wdir", "path", "mca"];
        let text = |index: usize| match self.words.get(index) {
            Some(Word::Text(word, _)) => word.to_str().filter(|word| *word != ":"),
            _ => None,
        };
        let is_option = |word: &str, names: &[&str]| {
            let name = word.strip_prefix('-').and_then(|name| name.trim_start_matches('-').split('=').next());
            name.is_some_and(|name| names.contains(&name))
        };
        let words = Vec::from_iter((0..).map_while(text));
        let value = |pair: &[&str]| pair[0].split_once('=').map_or(pair[1], |(_, value)| value).parse::<u32>();
        let has_count = words.windows(2).any(|pair| is_option(pair[0], &["n", "np"]) && value(pair).is_ok());
        words.first().is_some_and(|first| is_option(first, &PER_PROGRAM) || (first.starts_with('-') && has_count))
    }
}

fn spellings(option: &Arg) -> impl Iterator<Item = String> {
    let longs = option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default());
    let shorts = option.get_short().into_iter().chain(option.get_all_short_aliases().unwrap_or_default());
    longs.map(str::to_owned).chain(shorts.map(String::from))
}

fn split_at_equals(word: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts = word.as_bytes().splitn(2, |byte| *byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    (parts.next().unwrap_or_default(), parts.next())
}

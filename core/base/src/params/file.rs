//! Site defaults, from a TOML file.
//!
//! A table stands for a prefix, so `eager` under `[tcp]` is `tcp_eager`. A value means what its text would mean in a
//! variable, and a list what its items would mean with commas between them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::{Settings, Source};
use crate::{Error, ErrorKind, Result, limits};

const LONGEST: u64 = 1 << 20;

/// Reads the file into `settings`. Unless it is `required`, it need not exist.
pub(super) fn read(settings: &mut Settings, path: &Path, required: bool) -> Result<()> {
    let mut text = String::new();
    let why =
        match limits::retrying(|| File::open(path)).and_then(|file| file.take(LONGEST + 1).read_to_string(&mut text)) {
            Ok(len) if len as u64 <= LONGEST => return Reader { settings, path, text: &text }.document(),
            Ok(_) => "it is longer than 1 MiB".to_owned(),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !required => return Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => "it is not UTF-8; save it as that".to_owned(),
            Err(cause) => limits::explain(&cause),
        };
    Err(Error::new(ErrorKind::Config, format!("cannot read the parameter file {}: {why}", path.display())))
}

struct Reader<'a> {
    settings: &'a mut Settings,
    path: &'a Path,
    text: &'a str,
}

impl Reader<'_> {
    fn document(mut self) -> Result<()> {
        let table = DeTable::parse(self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(self.line(offset) - 1).unwrap_or_default().trim();
            // Such as the no-break space that a line copied from a web page may have.
            let is_invisible = |it: char| it.is_control() || (it.is_whitespace() && it != ' ');
            let show = |it: char| if is_invisible(it) { it.escape_default().to_string() } else { it.to_string() };
            let shown: String = line.chars().take(80).map(show).collect();
            self.mistake(offset, format_args!("`{shown}`: {}; write each setting as name = \"value\"", error.message()))
        })?;
        self.table("", table.get_ref())
    }

    fn table(&mut self, prefix: &str, table: &DeTable<'_>) -> Result<()> {
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries {
            let (name, offset) = (format!("{prefix}{}", key.get_ref()), key.span().start);
            match value.get_ref() {
                DeValue::Table(inner) => self.table(&format!("{name}_"), inner)?,
                value => self.set(&name, value, offset).map_err(|why| self.mistake(offset, why))?,
            }
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &DeValue<'_>, offset: usize) -> Result<(), String> {
        let param = self.settings.find(name).map_err(|error| {
            // Lines that are added at the end of a file fall under its last table.
            match name.match_indices('_').find_map(|(at, _)| self.settings.find(&name[at + 1..]).ok()) {
                Some(meant) => format!("unknown parameter `{name}`; put `{}` above the first [table]", meant.name),
                None => error.to_string(),
            }
        })?;
        if param.name == "config" {
            return Err("one parameter file cannot name another; use NEMRA_CONFIG".to_owned());
        }
        if let (_, Source::File { line, .. }) = self.settings.origin(param) {
            return Err(format!("`{}` is also set on line {line}; remove one", param.name));
        }
        let text = plain(value).ok_or_else(|| format!("`{name}` takes a {}; put it in quotes", param.kind))?;
        let source = Source::File { path: self.path.to_owned(), line: self.line(offset) };
        self.settings.assign(name, &text, source).map_err(|error| error.to_string())
    }

    fn line(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn mistake(&self, offset: usize, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Config, format!("{}:{}: {why}", self.path.display(), self.line(offset)))
    }
}

/// The value as a variable would hold it.
fn plain(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok().map(|it| it.to_string()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Array(items) => {
            items.iter().map(|item| plain(item.get_ref())).collect::<Option<Vec<_>>>().map(|items| items.join(","))
        }
        DeValue::Float(_) | DeValue::Datetime(_) | DeValue::Table(_) => None,
    }
}

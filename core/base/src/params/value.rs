//! The types that parameters have, and how each is read from text.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::names::nearest;
use crate::CpuTuning;

/// A type that a parameter can have.
pub trait Value: Sized {
    /// What the docs call it.
    const KIND: &'static str;

    /// Reads a value, or says what was expected.
    fn parse(text: &str) -> Result<Self, String>;
}

/// A number of bytes. `k`, `M` and `G` are powers of 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

impl Value for Size {
    const KIND: &'static str = "size";

    fn parse(text: &str) -> Result<Self, String> {
        let bytes =
            parse_size::Config::new().with_binary().parse_size(text.replace(char::is_whitespace, " ").trim()).ok();
        let bytes = bytes.and_then(|bytes| isize::try_from(bytes).ok());
        bytes.map(|bytes| Self(bytes as usize)).ok_or_else(|| "expected a size such as 4096, 64k or 2 MiB".to_owned())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= *shift) {
            Some((shift, unit)) => write!(f, "{} {unit}", self.0 >> shift),
            None => write!(f, "{} B", self.0),
        }
    }
}

impl Value for Duration {
    const KIND: &'static str = "duration";

    fn parse(text: &str) -> Result<Self, String> {
        // The bound keeps every deadline within what an `Instant` can hold.
        const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= LONGEST => Ok(duration),
            _ => Err("expected a duration of at most a year, such as 50us, 500ms or 2s".to_owned()),
        }
    }
}

impl Value for bool {
    const KIND: &'static str = "switch";

    fn parse(text: &str) -> Result<Self, String> {
        const ON: [&str; 4] = ["1", "yes", "on", "true"];
        const OFF: [&str; 4] = ["0", "no", "off", "false"];
        one_of(text, &[ON, OFF].concat()).map(|word| ON.contains(&word))
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            const KIND: &'static str = "number";

            fn parse(text: &str) -> Result<Self, String> {
                let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| Self::from_str_radix(hex, 16));
                number.map_err(|_| format!("expected a whole number from 0 to {}", Self::MAX))
            }
        }
    )*};
}
numbers!(u8, u16, u32);

impl Value for String {
    const KIND: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for PathBuf {
    const KIND: &'static str = "path";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Value for LevelFilter {
    const KIND: &'static str = "choice";

    fn parse(text: &str) -> Result<Self, String> {
        one_of(text, &["off", "error", "warn", "info", "debug", "trace"])?.parse().map_err(|why| format!("{why}"))
    }
}

impl Value for CpuTuning {
    const KIND: &'static str = "choice";

    fn parse(text: &str) -> Result<Self, String> {
        let name = one_of(text, &["auto", Self::INTEL.name, Self::AMD.name])?;
        Ok([Self::INTEL, Self::AMD].into_iter().find(|tuning| tuning.name == name).unwrap_or_else(Self::detect))
    }
}

impl<T: Value> Value for Option<T> {
    const KIND: &'static str = T::KIND;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }
}

/// The word among `valid` that `text` spells, in either case.
pub fn one_of(text: &str, valid: &[&'static str]) -> Result<&'static str, String> {
    let word = text.trim().to_lowercase();
    valid.iter().copied().find(|valid| *valid == word).ok_or_else(|| {
        let guess = nearest(&word, valid.iter().copied());
        format!("`{}` is not one of {}; did you mean `{guess}`?", text.trim(), valid.join(", "))
    })
}

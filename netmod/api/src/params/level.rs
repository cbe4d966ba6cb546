//! The `log` parameter's type.

use tracing::level_filters::LevelFilter;

use super::value::{Value, one_of};

impl Value for LevelFilter {
    const KIND: &'static str = "choice";

    fn parse(text: &str) -> Result<Self, String> {
        one_of(text, &["off", "error", "warn", "info", "debug", "trace"])?.parse().map_err(|why| format!("{why}"))
    }
}

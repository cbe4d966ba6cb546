//! A PMI line yields only text that it contains.
#![no_main]

use nemra_bootstrap::pmi::Line;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(line) = Line::parse(bytes) else { return };
    line.succeeded();
    for found in ["key", "value", "rc"].into_iter().filter_map(|name| line.field(name)).chain([line.command]) {
        assert!(String::from_utf8_lossy(bytes).contains(found));
    }
});

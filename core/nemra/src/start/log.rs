//! The `log` parameter: a `tracing` subscriber for programs that have none, such as those written in C.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::time::Instant;

use nemra_base::Rank;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// Prints nemra's events down to `level`, unless the program has a subscriber.
pub(super) fn install(level: LevelFilter, rank: Rank) {
    if level != LevelFilter::OFF && !tracing::dispatcher::has_been_set() {
        // Notices are warnings once there is a subscriber, and asking for a log must not hide them.
        let log = Log { level: level.max(LevelFilter::WARN), rank, began: Instant::now() };
        // It fails only if another thread has just set one, which then has precedence too.
        let _ = tracing::subscriber::set_global_default(log);
    }
}

struct Log {
    level: LevelFilter,
    rank: Rank,
    began: Instant,
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.level && metadata.target().starts_with("nemra")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        let (seconds, level) = (self.began.elapsed().as_secs_f64(), event.metadata().level());
        let mut line = format!("nemra: {}: {seconds:.6} {level}", self.rank);
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "rank" => Ok(()),
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        // One write, so that the lines of several ranks do not mix.
        let _ = io::stderr().write_all((line + "\n").as_bytes());
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

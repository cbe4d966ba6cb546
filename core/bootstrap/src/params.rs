//! The parameters of a start without a launcher.

use std::path::PathBuf;
use std::time::Duration;

nemra_base::params! {
    /// How this rank finds its job, if no launcher tells it.
    pub struct Params {
        rank: Option<u32> = "",
            "Without a launcher: this process's rank.";
        size: Option<u32> = "",
            "Without a launcher: the number of ranks.";
        meet: Option<String> = "",
            "Without a launcher: the `host:port` at which rank 0 listens and the others meet it.";
        meet_timeout: Duration = "60s",
            "Without a launcher: how long ranks wait for each other at the meeting address.";
        key_file: Option<PathBuf> = "",
            "Without a launcher: a file that holds the job's secret, unless `NEMRA_KEY` does.";
    }
}

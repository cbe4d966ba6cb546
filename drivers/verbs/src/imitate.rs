//! Gives a real device the limits of other adapters, for tests. Without the `imitate` feature there are none.
//!
//! `TEST_ADAPTER` holds a list such as `inline=96,queue_pairs=16`.

use std::sync::LazyLock;

#[derive(Default)]
pub(crate) struct Imitation {
    /// A queue pair with more inline data is refused, and `errno` is not set, as by bnxt_re.
    pub(crate) inline: Option<u32>,
    /// The device says that it has this many queue pairs.
    pub(crate) queue_pairs: Option<u32>,
    /// It refuses more than this many, whatever it says, as when other jobs hold the rest.
    pub(crate) free_queue_pairs: Option<u32>,
    /// It says that a completion queue holds this many entries.
    pub(crate) completions: Option<u32>,
    /// It has at least this many ports, and the last one fails every query.
    pub(crate) failing_port: Option<u32>,
}

pub(crate) static IMITATION: LazyLock<Imitation> = LazyLock::new(|| {
    let mut it = Imitation::default();
    let list = if cfg!(feature = "imitate") { std::env::var("TEST_ADAPTER").ok() } else { None };
    for entry in list.iter().flat_map(|list| list.split(',')) {
        let (name, number) = entry.split_once('=').expect("TEST_ADAPTER holds NAME=NUMBER");
        *match name {
            "inline" => &mut it.inline,
            "queue_pairs" => &mut it.queue_pairs,
            "free_queue_pairs" => &mut it.free_queue_pairs,
            "completions" => &mut it.completions,
            "failing_port" => &mut it.failing_port,
            _ => panic!("TEST_ADAPTER has no `{name}`"),
        } = Some(number.parse().expect("TEST_ADAPTER holds NAME=NUMBER"));
    }
    it
});

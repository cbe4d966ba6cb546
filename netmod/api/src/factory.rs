//! How a netmod is found and opened.

use std::time::Duration;

use nemra_base::params::{Common, Param};
use nemra_base::{JobKey, Rank, Result, Settings};

use crate::Rail;

/// One for each adapter port or interface: at least one, and the best first.
pub type Rails = Vec<Box<dyn Rail>>;

/// All that the layers above know of a kind of netmod. One between nodes opens as [`Rails`].
#[derive(Debug)]
pub struct Factory<Opened = Rails> {
    /// The name that users select it by.
    pub name: &'static str,
    /// Its parameters. Their names begin with its own and an underscore.
    pub params: &'static [Param],
    /// Opens one. Each is independent of the others, also of those that the same rank has open.
    pub open: fn(&Setup) -> Result<Opened>,
    /// Whether the node has hardware for it. If so, the user is told when a job does without.
    pub has_hardware: fn() -> bool,
}

/// What a netmod is opened with.
#[derive(Clone, Debug)]
pub struct Setup {
    /// This process's rank.
    pub rank: Rank,
    /// The number of ranks in the job.
    pub size: u32,
    /// Its place among the ranks that share the node's adapters.
    pub on_node: OnNode,
    /// What a peer must prove before any of its bytes is acted on.
    pub key: JobKey,
    /// The netmod reads its parameters from these.
    pub settings: Settings,
    /// Whether calls may come from different threads, one at a time, of which some may exit.
    pub serialized: bool,
}

/// A rank's place on its node.
#[derive(Clone, Copy, Debug)]
pub struct OnNode {
    /// How many of the node's ranks come before it.
    pub index: u32,
    /// How many the node has.
    pub ranks: u32,
}

impl Setup {
    /// For one thread that has a node to itself, with default settings.
    pub fn new(rank: Rank, size: u32, key: JobKey) -> Self {
        Self {
            rank,
            size,
            on_node: OnNode { index: 0, ranks: 1 },
            key,
            settings: Settings::new(&[]),
            serialized: false,
        }
    }

    /// How long a peer's kernel or adapter must stay silent, on every rail, before the peer is given up.
    pub fn peer_timeout(&self) -> Duration {
        Common::read(&self.settings).peer_timeout
    }

    /// How long they may stay silent before a rail gives a connection up, so that another can take over.
    pub fn rail_timeout(&self) -> Duration {
        self.peer_timeout().min(Duration::from_secs(4))
    }
}

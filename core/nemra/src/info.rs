//! What this node can use, and how nemra is set up. `nemra info` prints it.
//!
//! ```
//! for netmod in nemra::Builder::new().netmods()? {
//!     match netmod.problem() {
//!         None => println!("{}: {}", netmod.name(), netmod.details().join(", ")),
//!         Some(problem) => println!("{} is unusable: {problem}", netmod.name()),
//!     }
//! }
//! # Ok::<(), nemra::Error>(())
//! ```

pub use nemra_base::params::Source;
use nemra_base::params::{Param, Size};
use nemra_base::{JobKey, Rank};
use nemra_netmod::{Factory, Limits, Setup};

use crate::group::no_such_rank;
use crate::start::{NETMODS, Params};
use crate::{Builder, Error, Job, Result};

/// A netmod, as this node has it. From [`Builder::netmods`].
#[derive(Clone, Debug)]
pub struct Netmod {
    name: &'static str,
    selected: bool,
    opened: Result<(Vec<String>, Limits)>,
}

impl Netmod {
    /// The name that selects it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether the `netmods` parameter allows it.
    pub fn is_selected(&self) -> bool {
        self.selected
    }

    /// Why it is unusable, and the remedy.
    pub fn problem(&self) -> Option<&Error> {
        self.opened.as_ref().err()
    }

    /// Its devices, addresses and modes, a line each. They are for people: the wording may change.
    pub fn details(&self) -> &[String] {
        self.opened.as_ref().map_or(&[], |(details, _)| details)
    }

    /// The longest message that it sends without waiting for the receive, if it is usable.
    pub fn eager_limit(&self) -> Option<usize> {
        self.opened.as_ref().ok().map(|(_, limits)| limits.eager)
    }
}

/// A parameter and its value. From [`Builder::parameters`].
#[derive(Clone, Debug)]
pub struct Parameter {
    row: &'static Param,
    value: String,
    source: Source,
}

impl Parameter {
    /// The name, in lower case.
    pub fn name(&self) -> &'static str {
        self.row.name
    }

    /// The value, as it was typed. Empty means unset.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Where the value came from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The value that it has unless it is set.
    pub fn default_value(&self) -> &'static str {
        self.row.default
    }

    /// What sort of value it takes, such as `size` or `duration`.
    pub fn kind(&self) -> &'static str {
        self.row.kind
    }

    /// What it does.
    pub fn help(&self) -> &'static str {
        self.row.help
    }
}

/// A count of something that a netmod has done. From [`Job::counters`].
#[derive(Clone, Debug)]
pub struct Counter {
    netmod: &'static str,
    name: &'static str,
    value: u64,
}

impl Counter {
    /// The netmod's name.
    pub fn netmod(&self) -> &'static str {
        self.netmod
    }

    /// What it counts.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The count.
    pub fn value(&self) -> u64 {
        self.value
    }
}

impl Builder {
    /// Every parameter, with the value that [`init`](Self::init) would use.
    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        let settings = self.load().map_err(Error)?;
        let describe = |&row| {
            let (value, source) = settings.origin(row);
            Parameter { row, value: value.to_owned(), source: source.clone() }
        };
        Ok(settings.params().iter().map(describe).collect())
    }

    /// Every netmod, the best first. Each is opened with these settings and closed again, and connects to nothing.
    pub fn netmods(&self) -> Result<Vec<Netmod>> {
        let settings = self.load().map_err(Error)?;
        let selection = Params::read(&settings).netmods;
        let setup =
            Setup { settings, serialized: self.callers.may_roam(), ..Setup::new(Rank(0), 1, JobKey::generate()) };
        let probe = |factory: &&Factory| Netmod {
            name: factory.name,
            selected: selection.allows(factory),
            opened: (factory.open)(&setup).map(|netmod| describe(&*netmod)).map_err(Error),
        };
        Ok(NETMODS.iter().map(probe).collect())
    }
}

fn describe(netmod: &dyn nemra_netmod::Netmod) -> (Vec<String>, Limits) {
    let (mut details, limits) = (netmod.describe(), netmod.limits());
    details.push(format!("frames of up to {}", Size(limits.frame)));
    (details, limits)
}

impl Job {
    /// How the ranks found each other: `pmi`, `pmix` or `meeting`. It is `None` for a process that runs alone.
    pub fn bootstrap(&self) -> Option<&'static str> {
        self.inner.with_cards(|cards| Some(cards.bootstrap().ok()?.name())).filter(|name| *name != "none")
    }

    /// The name of the netmod that carries this rank's messages to `peer`, or `self`. It connects if need be.
    pub fn route(&self, peer: usize) -> Result<&'static str> {
        let rank = *self.world.ranks.get(peer).ok_or_else(|| no_such_rank(peer, self.size()))?;
        if peer == self.rank() {
            return Ok("self");
        }
        let route = self
            .inner
            .wait(None, |endpoint, _| endpoint.channel.route(rank).map_err(|cause| endpoint.error(cause)).transpose());
        route.expect("the wait has no time-out")
    }

    /// What each netmod has done so far, for diagnosis. The counters depend on the netmod, and their names may change.
    pub fn counters(&self) -> Vec<Counter> {
        let mut endpoint = self.inner.endpoint();
        let each = endpoint.channel.transports().all().map(|netmod| (netmod.name(), netmod.counters()));
        each.flat_map(|(netmod, all)| all.into_iter().map(move |(name, value)| Counter { netmod, name, value }))
            .collect()
    }
}

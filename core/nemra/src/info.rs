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

use std::any::Any;

pub use nemra_base::params::Source;
use nemra_base::params::{Param, Size};
use nemra_base::{JobKey, Rank};
use nemra_netmod::{Limits, Netmod as _, Rails, Setup};
use nemra_netmod_bond::{Bond, LinkReport, LinkState};

use crate::endpoint::Endpoint;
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
pub struct Counter(nemra_netmod_bond::Counter);

impl Counter {
    /// The netmod's name.
    pub fn netmod(&self) -> &'static str {
        self.0.netmod
    }

    /// The [label](Rail::label) of the rail that it is for, unless it is for the whole netmod.
    pub fn rail(&self) -> Option<&str> {
        self.0.rail.as_deref()
    }

    /// What it counts.
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// The count.
    pub fn value(&self) -> u64 {
        self.0.value
    }
}

/// An adapter port or an interface that leads to a peer. From [`Job::rails`].
#[derive(Clone, Debug)]
pub struct Rail(LinkReport);

impl Rail {
    /// Its netmod's name.
    pub fn netmod(&self) -> &'static str {
        self.0.netmod
    }

    /// What nemra's messages call it, such as `tcp eth0` or `verbs mlx5_0:1`.
    pub fn label(&self) -> &str {
        &self.0.label
    }

    /// Whether it has a connection to the peer. One that is neither up nor down is a spare, which has not been needed.
    pub fn is_up(&self) -> bool {
        self.0.state == LinkState::Up
    }

    /// Whether it has failed, and has not come back.
    pub fn is_down(&self) -> bool {
        self.0.state == LinkState::Down
    }

    /// The bytes a second that it has shown in this rank's long receives, puts and gets of the last few seconds.
    pub fn speed(&self) -> Option<f64> {
        self.0.speed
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
        let shm = &nemra_shm::FACTORY;
        let local = (shm.name, (shm.open)(&setup).map(|shm| (shm.describe(), shm.limits())));
        let others = NETMODS.iter().map(|factory| (factory.name, (factory.open)(&setup).map(describe)));
        let report = |(name, opened): (_, nemra_base::Result<(Vec<String>, Limits)>)| {
            let mut opened = opened.map_err(Error);
            if let Ok((details, limits)) = &mut opened {
                details.push(format!("frames of up to {}", Size(limits.frame)));
            }
            Netmod { name, selected: selection.allows(name), opened }
        };
        Ok([local].into_iter().chain(others).map(report).collect())
    }
}

fn describe(rails: Rails) -> (Vec<String>, Limits) {
    let details = match &rails[..] {
        [only] => only.describe(),
        _ => rails.iter().map(|rail| format!("rail {}: {}", rail.label(), rail.describe().join("; "))).collect(),
    };
    (details, rails[0].limits())
}

impl Endpoint {
    fn bond(&mut self) -> Option<&mut Bond> {
        (self.channel.transports().network()? as &mut dyn Any).downcast_mut()
    }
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
        let transport = route.expect("the wait has no time-out")?;
        let mut endpoint = self.inner.endpoint();
        Ok(endpoint.bond().filter(|bond| bond.name() == transport).map_or(transport, |bond| bond.route(rank)))
    }

    /// The rails that lead to `peer`, the best first. There are none to a peer that shares memory with this rank. It
    /// connects if need be.
    pub fn rails(&self, peer: usize) -> Result<Vec<Rail>> {
        if ["self", nemra_shm::FACTORY.name].contains(&self.route(peer)?) {
            return Ok(Vec::new());
        }
        let links = self.inner.endpoint().bond().expect("its route is a rail").links(self.world.ranks[peer]);
        Ok(links.map_err(Error)?.into_iter().map(Rail).collect())
    }

    /// What each netmod and rail has done so far, for diagnosis. The counters depend on the netmod, and their names may
    /// change.
    pub fn counters(&self) -> Vec<Counter> {
        let mut endpoint = self.inner.endpoint();
        let each = endpoint.channel.transports().all().map(|netmod| (netmod.name(), netmod.counters()));
        let whole = |netmod| move |(name, value)| nemra_netmod_bond::Counter { netmod, rail: None, name, value };
        let transports = Vec::from_iter(each.flat_map(|(netmod, all)| all.into_iter().map(whole(netmod))));
        let rails = endpoint.bond().map(|bond| bond.rail_counters()).unwrap_or_default();
        transports.into_iter().chain(rails).map(Counter).collect()
    }
}

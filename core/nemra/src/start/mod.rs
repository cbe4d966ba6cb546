//! Joining a job.

mod cards;
mod claim;
mod log;
mod netmods;
mod node_map;
mod params;

use std::cell::RefCell;
use std::rc::Rc;

pub(crate) use cards::Cards;
use nemra_base::{Error as Cause, ErrorKind, Rank, Settings};
use nemra_bootstrap::Bootstrap;
use nemra_channel::Transports;
use nemra_collective::Placement;
use nemra_netmod::{Netmod, OnNode, Setup};
use nemra_netmod_bond::{Bond, Tuning};
use nemra_shm::{Meeting, Node, Shm};
pub(crate) use netmods::NETMODS;
pub(crate) use params::Params;

use crate::background::Duty;
use crate::endpoint::{Channel, Endpoint};
use crate::raw::ThreadLevel;
use crate::threads::Threads;
use crate::{Error, Job, Result, hang, leave};

/// Joins the job that this process is a rank of, with the parameters in its environment.
///
/// It returns once all ranks have called it. A process that no launcher started is a job of one rank.
pub fn init() -> Result<Job> {
    Builder::new().init()
}

/// Joins a job with settings of the program's own.
///
/// ```
/// let job = nemra::Builder::new().set("spin", "1ms").init()?;
/// # Ok::<(), nemra::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    settings: Vec<(String, String)>,
    pub(crate) callers: Callers,
}

/// Who is going to call the job.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Callers {
    /// One thread at a time, through [`Job`].
    Job { may_roam: bool },
    /// A binding to another language.
    Binding(ThreadLevel),
    /// Any threads and futures, through [`shared::Job`](crate::shared::Job).
    Shared,
}

impl Default for Callers {
    fn default() -> Self {
        Self::Job { may_roam: false }
    }
}

impl Callers {
    /// Whether more than one thread may call, sooner or later.
    pub(crate) fn may_roam(self) -> bool {
        !matches!(self, Self::Job { may_roam: false } | Self::Binding(ThreadLevel::Single))
    }

    fn threads(self) -> Option<Threads> {
        match self {
            Self::Job { .. } | Self::Binding(ThreadLevel::Single | ThreadLevel::Serialized) => None,
            Self::Binding(ThreadLevel::Multiple) => Some(Threads::new(false)),
            Self::Shared => Some(Threads::new(true)),
        }
    }

    fn duty(self, background_progress: Option<bool>) -> Duty {
        match (self, background_progress) {
            (_, Some(false)) => Duty::Nothing,
            (Self::Job { .. }, None) => Duty::Sends,
            _ => Duty::Everything,
        }
    }
}

impl Builder {
    /// No settings yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a parameter, over its `NEMRA_` variable. `init` checks the name and the value.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Joins the job, as [`init`] does.
    pub fn init(self) -> Result<Job> {
        self.join().map_err(Error)
    }

    /// The values of all parameters.
    pub(crate) fn load(&self) -> Result<Settings, Cause> {
        params::load(&self.settings)
    }

    fn join(self) -> Result<Job, Cause> {
        leave::finish_postponed();
        let settings = self.load()?;
        let params = Params::read(&settings);
        let mut bootstrap = Bootstrap::start(&settings)?;
        let (rank, size) = (bootstrap.rank(), bootstrap.size());
        log::install(params.log, rank);
        tracing::info!("joined a job of {size} ({})", bootstrap.name());
        let mut setup =
            Setup { settings, serialized: self.callers.may_roam(), ..Setup::new(rank, size, bootstrap.key().clone()) };
        hang::listen_for_requests(&mut bootstrap)?;

        let _claim = claim::Claim::new(&setup)?;
        let meeting = Meeting::begin(&setup, params.netmods.allows(nemra_shm::FACTORY.name))?;
        agree(&mut bootstrap, &setup.settings)?;
        let node = meeting.finish()?;
        let index = node.ranks().filter(|&other| other < rank).count() as u32;
        setup.on_node = OnNode { index, ranks: node.ranks().count() as u32 };

        // Every rank comes to the same answer, so all or none take part in the further barrier.
        let networked = node.ranks().count() < size as usize || (size > 1 && !node.is_all_shm());
        let rails = netmods::open(&setup, &params.netmods, networked)?;
        let cards = Rc::new(RefCell::new(Cards::new(bootstrap, node.ranks().collect())));
        let lookup = || Box::new(cards::Lookup(cards.clone()));
        let mut network: Option<Box<dyn Netmod>> = None;
        if networked {
            let bond = network.insert(Box::new(Bond::new(size, rails, Tuning::new(setup.peer_timeout()), lookup())?));
            cards.borrow_mut().publish(bond.card())?;
        }
        let (settings, placement) = (&setup.settings, (placement(&node), node.has_memory_to_spare()));
        let shm = Shm::open(node, &nemra_shm::Params::read(settings));
        let transports = Transports::new(shm, network, lookup());
        let channel = Channel::new(rank, size, &nemra_channel::Params::read(settings), transports);
        let duty = self.callers.duty(params.background_progress);
        let is_attended = duty == Duty::Everything || matches!(self.callers, Callers::Binding(_));
        Ok(Job::new(Endpoint::new(channel, cards, placement, settings, duty, is_attended), self.callers.threads()))
    }
}

fn placement(node: &Node) -> Placement {
    match (node.surplus(), node.is_all_shm()) {
        (1.., _) => Placement::Crowded,
        (0, true) => Placement::Shared,
        (0, false) => Placement::Spread,
    }
}

/// Checks this rank's version and shared settings against rank 0's. It is also a barrier.
fn agree(bootstrap: &mut Bootstrap, settings: &Settings) -> Result<(), Cause> {
    let shared = nemra_collective::Params::TABLE.iter();
    let values = shared.map(|param| format!("{}={}", param.name, settings.canonical(param)));
    let mine: Vec<_> = [format!("nemra {}", env!("CARGO_PKG_VERSION"))].into_iter().chain(values).collect();
    let first = bootstrap.broadcast(Rank(0), mine.join("\n").as_bytes())?;
    match String::from_utf8_lossy(&first).lines().zip(&mine).find(|(theirs, mine)| theirs != mine) {
        None => Ok(()),
        Some((theirs, mine)) => {
            let text = format!("{} has {mine}, but rank 0 has {theirs}; all ranks need the same", bootstrap.rank());
            Err(Cause::new(ErrorKind::Config, text))
        }
    }
}

//! Joining a job.

mod cards;
mod claim;
mod log;
mod netmods;

use std::cell::RefCell;
use std::rc::Rc;

pub(crate) use cards::Cards;
use nemra_bootstrap::Bootstrap;
use nemra_channel::{Channel, Transports};
use nemra_netmod::params::TABLE;
use nemra_netmod::{Error as Cause, ErrorKind, Params, Rank, Setup};
use nemra_shm::{Meeting, Shm};
pub(crate) use netmods::open_alone;

use crate::endpoint::Endpoint;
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
    pub(crate) roaming: bool,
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

    pub(crate) fn params(&self) -> Result<Params, Cause> {
        Params::load(self.settings.iter().map(|(name, value)| (&**name, &**value)))
    }

    fn join(self) -> Result<Job, Cause> {
        leave::finish_postponed();
        let params = self.params()?;
        let mut bootstrap = Bootstrap::start(&params)?;
        let (rank, size) = (bootstrap.rank(), bootstrap.size());
        log::install(params.log, rank);
        tracing::info!("joined a job of {size} ({})", bootstrap.name());
        let setup = Setup { rank, size, key: bootstrap.key().clone(), params, roaming: self.roaming };
        hang::listen_for_requests(&mut bootstrap)?;

        let _claim = claim::Claim::new(&setup)?;
        let meeting = Meeting::begin(&setup)?;
        agree(&mut bootstrap, &setup.params)?;
        let node = meeting.finish()?;

        // Every rank comes to the same answer, so all or none take part in the further barrier.
        let networked = node.ranks().count() < size as usize || (size > 1 && !node.is_all_shm());
        let netmods = netmods::open(&setup, networked)?;
        let mut cards = Cards::new(bootstrap, node.ranks().collect());
        if networked {
            cards.publish(&netmods)?;
        }
        let cards = Rc::new(RefCell::new(cards));
        let shm = Some(Shm::open(node, &setup.params));
        let transports = Transports { shm, netmods, directory: Box::new(cards::Shared(cards.clone())) };
        let channel = Channel::new(rank, size, &setup.params, transports);
        Ok(Job::new(Endpoint::new(channel, cards, &setup.params)))
    }
}

/// Checks this rank's version and shared settings against rank 0's. It is also a barrier.
fn agree(bootstrap: &mut Bootstrap, params: &Params) -> Result<(), Cause> {
    let shared = TABLE.iter().filter(|param| param.name.starts_with("coll_"));
    let settings = shared.map(|param| format!("{}={}", param.name, params.canonical(param)));
    let mine: Vec<_> = [format!("nemra {}", env!("CARGO_PKG_VERSION"))].into_iter().chain(settings).collect();
    let first = bootstrap.broadcast(Rank(0), mine.join("\n").as_bytes())?;
    match String::from_utf8_lossy(&first).lines().zip(&mine).find(|(theirs, mine)| theirs != mine) {
        None => Ok(()),
        Some((theirs, mine)) => {
            let text = format!("{} has {mine}, but rank 0 has {theirs}; all ranks need the same", bootstrap.rank());
            Err(Cause::new(ErrorKind::Config, text))
        }
    }
}

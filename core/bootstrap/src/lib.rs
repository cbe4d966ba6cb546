//! How the ranks of a job find each other: a small, slow store of named values, and a barrier.
//!
//! The store is the launcher's (PMI-1 or PMIx), or the ranks keep it themselves (a meeting address).
//! It is used at start-up and for a peer's card. It knows nothing of netmods or messages.
//!
//! This crate is internal to nemra: use the `nemra` crate.

#![deny(unsafe_code)]

mod choose;
mod meeting;
mod params;
pub mod pmi;
#[allow(unsafe_code)]
mod pmix;

use std::collections::HashMap;
use std::io::{self, Write};
use std::{fmt, process};

use nemra_base::params::Common;
use nemra_base::{Error, ErrorKind, JobKey, Rank, Result, Settings, limits, nonce};

pub use crate::params::Params;

/// The longest name of a value.
const MAX_NAME: usize = 32;

/// The longest value.
pub const MAX_VALUE: usize = 1 << 20;

/// A rank that publishes a value of this name prints what it waits for when it gets SIGUSR1.
pub const EXPLAINS: &str = "explains";

/// The number of the program that a rank runs. `nemra run` sets it when it hands a job to another launcher, which sees
/// only one program.
pub const PROGRAM_VARIABLE: &str = "NEMRA_APPNUM";

/// Where published values are kept.
trait Store: Send {
    fn name(&self) -> &'static str;
    fn put(&mut self, name: &str, value: &[u8]) -> Result<()>;
    fn barrier(&mut self) -> Result<()>;
    fn get(&mut self, rank: Rank, name: &str) -> Result<Option<Vec<u8>>>;

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Asks for the end of all ranks. The caller exits whatever comes of it.
    fn abort(&mut self, _code: i32, _message: &str) {}

    /// Tells the launcher that `peer` has failed, if it takes such news.
    fn blame(&mut self, _peer: Rank) {}

    /// The number of this rank's program, if the launcher tells it.
    fn program(&mut self) -> Option<u32> {
        None
    }
}

/// This process's place in a job.
struct Membership {
    rank: Rank,
    size: u32,
    store: Box<dyn Store>,
}

/// A rank's link to the rest of its job.
///
/// Dropping it without [`finish`](Self::finish) tells the launcher that the rank failed.
pub struct Bootstrap {
    job: Membership,
    key: JobKey,
    published: HashMap<String, Vec<u8>>,
    /// The number of collective calls so far, which gives each its own names.
    rounds: u64,
}

impl Bootstrap {
    /// Joins the job: at the meeting address if `meet` is set, else through the launcher, else alone.
    ///
    /// It returns once all ranks have called it. Under a launcher, a process can join only once.
    pub fn start(settings: &Settings) -> Result<Self> {
        let params = &Params::read(settings);
        // Descriptors for the key file, the resolver or the launcher's library.
        limits::expect_files(8);
        let (job, key) = match &params.meet {
            Some(address) => {
                let key = meeting::read_key(params)?;
                (meeting::join(address, &key, params, Common::read(settings).peer_timeout)?, key)
            }
            None => (choose::launcher(params)?, JobKey::from_secret(&[])),
        };
        let mut bootstrap = Self { job, key, published: HashMap::new(), rounds: 0 };
        // Jobs may share a user's secret, and a meeting's traffic is in the clear: the key needs both parts.
        let random = bootstrap.broadcast(Rank(0), &[nonce(), nonce()].concat())?;
        bootstrap.key = JobKey::from_secret(&bootstrap.key.prove("job key", &[&random]));
        Ok(bootstrap)
    }

    /// This process's rank.
    pub fn rank(&self) -> Rank {
        self.job.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.job.size
    }

    /// How the ranks found each other: `pmi`, `pmix`, `meeting` or `none`.
    pub fn name(&self) -> &'static str {
        self.job.store.name()
    }

    /// Which of the launcher's programs this rank runs, from 0, if the launcher says.
    pub fn program(&mut self) -> Option<u32> {
        choose::number(PROGRAM_VARIABLE).or_else(|| self.job.store.program())
    }

    /// The secret that the job's ranks share.
    pub fn key(&self) -> &JobKey {
        &self.key
    }

    /// Publishes `value`, for other ranks to look up after the next barrier.
    ///
    /// A rank may use a name once. Names consist of letters, digits, `-`, `_` and `.`.
    pub fn publish(&mut self, name: &str, value: &[u8]) -> Result<()> {
        check_name(name)?;
        self.put(name, value)
    }

    /// Waits for all ranks, and makes what they have published visible.
    pub fn barrier(&mut self) -> Result<()> {
        self.job.store.barrier()
    }

    /// What `rank` published as `name` before the last barrier. That rank need not be responsive.
    pub fn lookup(&mut self, rank: Rank, name: &str) -> Result<Vec<u8>> {
        check_name(name)?;
        self.get(rank, name)
    }

    /// Gives every rank's `value` to all, in rank order. All ranks call it.
    pub fn exchange(&mut self, value: &[u8]) -> Result<Vec<Vec<u8>>> {
        let name = self.next_round();
        self.put(&name, value)?;
        self.gather(&name)
    }

    /// Gives `root`'s `value` to all; that of the others is ignored. All ranks call it.
    pub fn broadcast(&mut self, root: Rank, value: &[u8]) -> Result<Vec<u8>> {
        self.check_rank(root)?;
        let name = self.next_round();
        if self.rank() == root {
            self.put(&name, value)?;
        }
        self.barrier()?;
        self.get(root, &name)
    }

    /// Gives `values[n]` to rank `n`, and returns what each rank had for this one. All ranks call it.
    pub fn all_to_all(&mut self, values: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>> {
        if values.len() != self.size() as usize {
            return Err(invalid(format!("an all-to-all of {} ranks was given {} values", self.size(), values.len())));
        }
        let round = self.next_round();
        for (receiver, value) in values.iter().enumerate() {
            self.put(&format!("{round}+{receiver}"), value.as_ref())?;
        }
        self.gather(&format!("{round}+{}", self.rank().0))
    }

    /// Tells `nemra run` that `peer` has failed. Should this rank now fail too, the peer is named as the cause.
    pub fn blame(&mut self, peer: Rank) {
        self.job.store.blame(peer);
    }

    /// Tells the launcher that this rank has shut down cleanly. It waits for no other rank.
    pub fn finish(mut self) -> Result<()> {
        self.job.store.finish()
    }

    /// Prints `message`, asks the launcher to end the job, and exits with `code`, or 1 if that would mean success.
    pub fn abort(&mut self, code: i32, message: &str) -> ! {
        let code = if code as u8 == 0 { 1 } else { code };
        // One write, so that the lines of several ranks do not mix.
        let _ = io::stderr().write_all(format!("nemra: {} aborts: {message}\n", self.rank()).as_bytes());
        let _ = io::stdout().flush();
        self.job.store.abort(code, message);
        process::exit(code)
    }

    /// A name that `check_name` refuses, so that no caller's can equal it.
    fn next_round(&mut self) -> String {
        self.rounds += 1;
        format!("+{}", self.rounds)
    }

    fn gather(&mut self, name: &str) -> Result<Vec<Vec<u8>>> {
        self.barrier()?;
        (0..self.size()).map(|rank| self.get(Rank(rank), name)).collect()
    }

    fn put(&mut self, name: &str, value: &[u8]) -> Result<()> {
        if value.len() > MAX_VALUE {
            return Err(invalid(format!("cannot publish {} bytes: the limit is {MAX_VALUE}", value.len())));
        }
        // Launchers differ in which of two values they would keep.
        if self.published.contains_key(name) {
            return Err(invalid(format!("`{name}` is already published; use a new name")));
        }
        self.job.store.put(name, value)?;
        self.published.insert(name.to_owned(), value.to_vec());
        Ok(())
    }

    fn get(&mut self, rank: Rank, name: &str) -> Result<Vec<u8>> {
        self.check_rank(rank)?;
        let value =
            if rank == self.rank() { self.published.get(name).cloned() } else { self.job.store.get(rank, name)? };
        value.ok_or_else(|| failure(format!("{rank} has not published `{name}`; do all ranks run the same program?")))
    }

    fn check_rank(&self, rank: Rank) -> Result<()> {
        if rank.0 < self.size() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::InvalidRank, format!("there is no {rank} in a job of {}", self.size())))
    }
}

impl fmt::Debug for Bootstrap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bootstrap({} of {}, {})", self.rank(), self.size(), self.name())
    }
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    Err(invalid(format!("`{name}` cannot name a value: use 1 to {MAX_NAME} letters, digits, `-`, `_` or `.`")))
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Bootstrap, message)
}

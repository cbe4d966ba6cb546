//! Start-up without a launcher: rank 0 listens at an address that all were given, and the others connect to it.
//!
//! A barrier gathers the new values at rank 0 and hands all of them to every rank. So a look-up is local, and
//! rank 0 needs no thread to serve it.

mod dial;
mod host;
mod wire;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use nemra_base::params::KEY_VARIABLE;
use nemra_base::{Error, ErrorKind, JobKey, Rank, Result, limits};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{setsockopt, sockopt};

use self::wire::{Message, PURPOSE};
use crate::params::Params;
use crate::{Membership, Store, failure};

const MAX_KEY_FILE: u64 = 1 << 16;

/// What a rank was told about the meeting.
struct Invitation<'a> {
    address: &'a str,
    key: &'a JobKey,
    rank: Rank,
    size: u32,
    timeout: Duration,
    deadline: Instant,
}

impl Invitation<'_> {
    fn time_left(&self) -> Option<Duration> {
        self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }

    /// Looks the address up. The outer error is a mistake in it; the inner one is worth another try.
    fn resolve(&self) -> Result<io::Result<Vec<SocketAddr>>> {
        let addresses = self.address.to_socket_addrs().map(Vec::from_iter);
        let is_malformed = match &addresses {
            Ok(addresses) => addresses.iter().any(|address| address.port() == 0),
            Err(cause) => cause.kind() == io::ErrorKind::InvalidInput,
        };
        if is_malformed {
            return Err(config(format!("`meet` is `{}`; expected `host:port` or `[IPv6]:port`", self.address)));
        }
        Ok(addresses)
    }
}

/// The job key, from `NEMRA_KEY` or else `key_file`. White space around the secret does not count.
pub(crate) fn read_key(params: &Params) -> Result<JobKey> {
    let secret = match (env::var_os(KEY_VARIABLE).filter(|secret| !secret.is_empty()), &params.key_file) {
        (Some(secret), _) => secret.into_vec(),
        (None, Some(path)) => {
            let mut secret = Vec::new();
            fs::File::open(path)
                .and_then(|file| io::copy(&mut io::Read::take(file, MAX_KEY_FILE + 1), &mut secret))
                .map_err(|cause| {
                    config(format!("cannot read the key file {}: {}", path.display(), limits::explain(&cause)))
                })?;
            if secret.len() as u64 > MAX_KEY_FILE {
                return Err(config(format!("the key file {} is longer than {MAX_KEY_FILE} bytes", path.display())));
            }
            secret
        }
        (None, None) => Vec::new(),
    };
    match secret.trim_ascii() {
        [] => Err(config(format!(
            "a meeting needs a job key; give all ranks the same secret in {KEY_VARIABLE}, or in a file that \
             NEMRA_KEY_FILE names (`openssl rand -hex 16` makes one)"
        ))),
        secret => Ok(JobKey::from_secret(secret)),
    }
}

pub(crate) fn join(address: &str, key: &JobKey, params: &Params, peer_timeout: Duration) -> Result<Membership> {
    let (Some(rank), Some(size)) = (params.rank.map(Rank), params.size) else {
        return Err(config(
            "`meet` needs this process's rank and the job's size; set NEMRA_RANK and NEMRA_SIZE".into(),
        ));
    };
    if rank.0 >= size {
        return Err(config(format!("there is no {rank} in a job of {size}; ranks count from 0")));
    }
    let timeout = params.meet_timeout;
    let invitation = Invitation { address, key, rank, size, timeout, deadline: Instant::now() + timeout };
    let links = if rank == Rank(0) { host::admit_all(&invitation)? } else { vec![(Rank(0), dial::meet(&invitation)?)] };
    for (_, link) in &links {
        keep_alive(link, peer_timeout).map_err(|cause| Error::system("set up the meeting's connection", cause))?;
    }
    let meeting = Meeting { rank, links, unsent: Vec::new(), values: HashMap::new(), failure: None };
    Ok(Membership { rank, size, store: Box::new(meeting) })
}

/// Sets a connection up for barriers. They wait as long as it takes, unless the peer's kernel answers no keep-alive
/// probe for about `peer_timeout`.
fn keep_alive(link: &TcpStream, peer_timeout: Duration) -> io::Result<()> {
    const PROBES: u32 = 4;
    let interval = (peer_timeout / (PROBES + 1)).as_secs().clamp(1, i16::MAX as u64) as u32;
    link.set_nonblocking(false)?;
    link.set_read_timeout(None)?;
    link.set_nodelay(true)?;
    setsockopt(link, sockopt::TcpKeepIdle, &interval)?;
    setsockopt(link, sockopt::TcpKeepInterval, &interval)?;
    setsockopt(link, sockopt::TcpKeepCount, &PROBES)?;
    Ok(setsockopt(link, sockopt::KeepAlive, &true)?)
}

/// Waits until some of `fds` can be read, and says which. After a signal or the time-out, none can.
fn readable<'a>(fds: impl Iterator<Item = BorrowedFd<'a>>, timeout: Option<Duration>) -> Result<Vec<bool>> {
    let mut polled: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let timeout = timeout.map_or(PollTimeout::NONE, |timeout| timeout.try_into().unwrap_or(PollTimeout::MAX));
    match poll(&mut polled, timeout) {
        Ok(_) | Err(Errno::EINTR) => Ok(polled.iter().map(|fd| fd.any() == Some(true)).collect()),
        Err(cause) => Err(Error::system("wait for the other ranks", cause)),
    }
}

/// Whether a call has failed for a limit of this process or node, which no other caller or address would mend.
fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
        || cause.get_ref().and_then(|inner| inner.downcast_ref()).map(Error::kind) == Some(ErrorKind::Exhausted)
}

fn config(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}

struct Meeting {
    rank: Rank,
    /// Rank 0's connections to all others, or another rank's to rank 0.
    links: Vec<(Rank, TcpStream)>,
    /// The entries published since the last barrier.
    unsent: Vec<u8>,
    values: HashMap<(Rank, String), Vec<u8>>,
    /// Why a barrier failed. The links are then out of step, so later ones fail too.
    failure: Option<Error>,
}

impl Meeting {
    /// Swaps this rank's new entries for those of all ranks.
    fn swap(&self, entries: Vec<u8>) -> Result<Vec<u8>> {
        if self.rank != Rank(0) {
            let (host, link) = &self.links[0];
            // If this fails, rank 0 may still have left its reason to be read.
            let _ = Message::Entries(entries).send(link);
            return receive_entries(*host, link);
        }
        let gathered = self.gather(entries);
        let cause = gathered.as_ref().err().cloned();
        let message = gathered.map_or_else(|error| Message::Failure(error.to_string()), Message::Entries);
        for (_, link) in &self.links {
            // A rank that has died since it entered the barrier does not fail it.
            let _ = message.send(link);
        }
        match message {
            Message::Entries(entries) => Ok(entries),
            Message::Failure(reason) => Err(cause.unwrap_or_else(|| failure(reason))),
        }
    }

    /// Reads from whichever rank is ready, so that a death is not hidden behind a rank that is late.
    fn gather(&self, mut entries: Vec<u8>) -> Result<Vec<u8>> {
        let mut awaited: Vec<_> = self.links.iter().collect();
        while !awaited.is_empty() {
            let ready = readable(awaited.iter().map(|(_, link)| link.as_fd()), None)?;
            for index in (0..awaited.len()).rev().filter(|index| ready[*index]) {
                let (rank, link) = awaited.swap_remove(index);
                let more = receive_entries(*rank, link)?;
                if entries.capacity() - entries.len() < more.len() {
                    // Doubling keeps the copying linear in the number of ranks.
                    let room = more.len().max(entries.len());
                    limits::reserve(&mut entries, room, PURPOSE)?;
                }
                entries.extend(more);
            }
        }
        Ok(entries)
    }
}

fn receive_entries(peer: Rank, link: &TcpStream) -> Result<Vec<u8>> {
    match Message::receive(link) {
        Ok(Message::Entries(entries)) => Ok(entries),
        Ok(Message::Failure(reason)) => Err(failure(reason)),
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(failure(format!("{peer} has left the job"))),
        Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => Err(Error::system(format!("hear {peer}"), cause)),
        Err(cause) => Err(failure(format!("{peer} has left the job: {cause}"))),
    }
}

impl Store for Meeting {
    fn name(&self) -> &'static str {
        "meeting"
    }

    fn put(&mut self, name: &str, value: &[u8]) -> Result<()> {
        wire::push_entry(&mut self.unsent, self.rank, name, value);
        Ok(())
    }

    fn barrier(&mut self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let unsent = std::mem::take(&mut self.unsent);
        let entries = self.swap(unsent).inspect_err(|error| self.failure = Some(error.clone()))?;
        let mut rest = &entries[..];
        while !rest.is_empty() {
            let (rank, name, value) =
                wire::pop_entry(&mut rest).ok_or_else(|| failure("a rank sent a damaged value"))?;
            let mut copy = Vec::new();
            limits::reserve(&mut copy, value.len(), PURPOSE)?;
            copy.extend(value);
            self.values.insert((rank, name.to_owned()), copy);
        }
        Ok(())
    }

    fn get(&mut self, rank: Rank, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.values.get(&(rank, name.to_owned())).cloned())
    }

    fn abort(&mut self, _code: i32, message: &str) {
        let message = Message::Failure(format!("{} aborted the job: {message}", self.rank));
        for (_, link) in &self.links {
            let _ = link.set_nonblocking(true).and_then(|()| message.send(link));
        }
    }
}

//! How rank 0 admits the others.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::iter;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;

use nemra_base::{Error, Nonce, Rank, Result, limits, nonce, ports};

use super::wire::{GREETING, Hello, Message, REFUSAL};
use super::{Invitation, is_shortage, readable};
use crate::failure;

/// The most connections that have not proved the key yet. The oldest makes room; if it was a rank, it dials again.
const MAX_CALLERS: usize = 128;

/// The most missing ranks that an error lists.
const MAX_LISTED: usize = 16;

/// A connection that has been challenged.
struct Caller {
    link: TcpStream,
    challenge: Nonce,
    answer: Vec<u8>,
}

struct Host<'a> {
    invitation: &'a Invitation<'a>,
    listener: TcpListener,
    callers: VecDeque<Caller>,
    members: BTreeMap<Rank, TcpStream>,
    last_refused: Option<IpAddr>,
}

/// Listens until every rank has come, and tells them all how the meeting went.
pub(super) fn admit_all(invitation: &Invitation<'_>) -> Result<Vec<(Rank, TcpStream)>> {
    let listener = listen(invitation)?;
    let mut host =
        Host { invitation, listener, callers: VecDeque::new(), members: BTreeMap::new(), last_refused: None };
    let outcome = host.run();
    let message = match &outcome {
        Ok(()) => Message::Entries(Vec::new()),
        Err(error) => Message::Failure(error.to_string()),
    };
    for link in host.members.values() {
        let _ = message.send(link);
    }
    outcome.map(|()| host.members.into_iter().collect())
}

fn listen(invitation: &Invitation<'_>) -> Result<TcpListener> {
    let address = invitation.address;
    let listener = invitation.resolve()?.and_then(|mut addresses| {
        // Debian maps a node's own name to this address, while other nodes know it by its real one.
        let own_name = IpAddr::from([127, 0, 1, 1]);
        if address.parse::<SocketAddr>().is_err() {
            for address in addresses.iter_mut().filter(|address| address.ip() == own_name) {
                address.set_ip(Ipv4Addr::UNSPECIFIED.into());
            }
        }
        let listener = TcpListener::bind(&addresses[..])?;
        ports::release_on_close(&listener);
        listener.set_nonblocking(true).map(|()| listener)
    });
    listener.map_err(|cause| {
        let remedy = match cause.kind() {
            _ if is_shortage(&cause) => return Error::system(format_args!("listen at {address}"), cause),
            io::ErrorKind::AddrInUse => "start only one rank 0, and give each job its own port",
            io::ErrorKind::PermissionDenied => "use a port above 1023",
            _ => "NEMRA_MEET must name rank 0's own node",
        };
        failure(format!("rank 0 cannot listen at {address}: {cause}; {remedy}"))
    })
}

impl Host<'_> {
    fn run(&mut self) -> Result<()> {
        while self.members.len() + 1 < self.invitation.size as usize {
            let Some(left) = self.invitation.time_left() else {
                return Err(self.incomplete(format!("{:?} have passed", self.invitation.timeout)));
            };
            let links = self.members.values().chain(self.callers.iter().map(|caller| &caller.link));
            let ready = readable(iter::once(self.listener.as_fd()).chain(links.map(AsFd::as_fd)), Some(left))?;
            let (members_ready, callers_ready) = ready[1..].split_at(self.members.len());

            // A member says nothing until all have come, so this is the end of its stream.
            if let Some((rank, _)) = self.members.keys().zip(members_ready).find(|(_, ready)| **ready) {
                return Err(self.incomplete(format!("{rank} has stopped waiting")));
            }
            for (caller, ready) in std::mem::take(&mut self.callers).into_iter().zip(callers_ready) {
                if *ready { self.hear(caller)? } else { self.callers.push_back(caller) }
            }
            if ready[0] {
                self.accept()?;
            }
        }
        Ok(())
    }

    fn accept(&mut self) -> Result<()> {
        let mut link = match limits::open_file(|| self.listener.accept().map(|(link, _)| link)) {
            Ok(link) => link,
            Err(cause) if is_shortage(&cause) => {
                return self.callers.pop_front().map(drop).ok_or_else(|| Error::system("admit another rank", cause));
            }
            // The others are failures of that one connection.
            Err(_) => return Ok(()),
        };
        let challenge = nonce();
        if link.set_nonblocking(true).and_then(|()| link.write_all(&[&GREETING[..], &challenge].concat())).is_ok() {
            if self.callers.len() == MAX_CALLERS {
                self.callers.pop_front();
            }
            self.callers.push_back(Caller { link, challenge, answer: Vec::new() });
        }
        Ok(())
    }

    /// Reads more of a caller's answer, and admits or drops it once that is whole.
    fn hear(&mut self, mut caller: Caller) -> Result<()> {
        let wanted = Hello::LEN - caller.answer.len();
        let read = (&caller.link).take(wanted as u64).read_to_end(&mut caller.answer);
        if caller.answer.len() < Hello::LEN {
            if read.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock) {
                self.callers.push_back(caller);
            }
            return Ok(());
        }
        let Caller { mut link, challenge, answer } = caller;
        let Some(hello) = Hello::open(&answer, self.invitation.key, &challenge) else {
            self.last_refused = link.peer_addr().ok().map(|address| address.ip());
            let _ = link.write_all(&REFUSAL);
            return Ok(());
        };
        if link.write_all(&hello.welcome(self.invitation.key, &challenge)).is_err() {
            return Ok(());
        }
        if let Some(conflict) = self.conflict(&hello) {
            let _ = Message::Failure(conflict.clone()).send(&link);
            return Err(failure(conflict));
        }
        self.members.insert(hello.rank, link);
        Ok(())
    }

    /// Why a holder of the key cannot be a member. That is a mistake in how the job was started, so it fails.
    fn conflict(&self, &Hello { rank, size, .. }: &Hello) -> Option<String> {
        let own_size = self.invitation.size;
        if size != own_size {
            Some(format!("{rank} expects {size} ranks, but rank 0 expects {own_size}; give all the same NEMRA_SIZE"))
        } else if !(1..size).contains(&rank.0) || self.members.contains_key(&rank) {
            Some(format!("two processes claim to be {rank}; give each its own NEMRA_RANK, below {size}"))
        } else {
            None
        }
    }

    fn incomplete(&self, why_now: String) -> Error {
        let Invitation { address, size, .. } = *self.invitation;
        let missing = (1..size).filter(|rank| !self.members.contains_key(&Rank(*rank)));
        let listed: Vec<_> = missing.take(MAX_LISTED).map(|rank| rank.to_string()).collect();
        let who = match size as usize - 1 - self.members.len() {
            1 => format!("rank {} has", listed[0]),
            count if count <= MAX_LISTED => format!("ranks {} have", listed.join(", ")),
            count => format!("ranks {} and {} more have", listed.join(", "), count - MAX_LISTED),
        };
        let refused = self.last_refused.map(|from| format!(" (a caller from {from} had the wrong job key)"));
        failure(format!(
            "{who} not come to {address}{}, and {why_now}; start all {size} ranks, or raise NEMRA_MEET_TIMEOUT",
            refused.unwrap_or_default()
        ))
    }
}

//! How the ranks other than 0 reach the meeting.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use nemra_base::{Error, Rank, Result, nonce, ports};
use nix::sys::socket::{setsockopt, sockopt};

use super::wire::{GREETING, Hello, REFUSAL};
use super::{Invitation, is_shortage, readable, receive_entries};
use crate::failure;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// How long one of a name's addresses may hold up the others, and rank 0 may take to say who is missing.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Joins the meeting, and waits until all ranks have.
pub(super) fn meet(invitation: &Invitation<'_>) -> Result<TcpStream> {
    let link = reach_host(invitation)?;
    let mut has_news = false;
    while let Some(left) = invitation.time_left().filter(|_| !has_news) {
        has_news = readable([link.as_fd()].into_iter(), Some(left))?[0];
    }
    if !has_news {
        // Only rank 0 knows who is missing. It says so when a rank gives up.
        let _ = link.shutdown(Shutdown::Write);
    }
    let _ = link.set_read_timeout(Some(TIMEOUT));
    receive_entries(Rank(0), &link).map(|_| link)
}

/// Tries until the deadline, since rank 0 and even its host name may come up later.
fn reach_host(invitation: &Invitation<'_>) -> Result<TcpStream> {
    let (mut pause, mut cause) = (FIRST_PAUSE, io::Error::from(io::ErrorKind::TimedOut));
    while let Some(left) = invitation.time_left() {
        let addresses = invitation.resolve()?.unwrap_or_else(|error| {
            cause = error;
            Vec::new()
        });
        for address in addresses {
            match connect(address, left).and_then(|link| introduce(link, invitation)) {
                Ok(verdict) => return verdict,
                Err(error) if is_shortage(&error) => return Err(Error::system("reach rank 0", error)),
                Err(error) => cause = error,
            }
        }
        thread::sleep(pause.min(left));
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    let Invitation { rank, address, timeout, .. } = invitation;
    Err(failure(format!(
        "{rank} did not reach rank 0 at {address} within {timeout:?}: {cause}; check that rank 0 runs there, that no \
         firewall is in the way and that no other process has joined as {rank}, or raise NEMRA_MEET_TIMEOUT"
    )))
}

fn connect(address: SocketAddr, left: Duration) -> io::Result<TcpStream> {
    let link = TcpStream::connect_timeout(&address, left.min(TIMEOUT))
        .map_err(|cause| ports::explain_connect(cause, address))?;
    ports::release_on_close(&link);
    // While nobody listens on a local port, the kernel may pick that very port to connect from.
    if link.local_addr()? == link.peer_addr()? {
        // A reset frees the port at once, for rank 0.
        setsockopt(&link, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 })?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    link.set_read_timeout(Some(left))?;
    Ok(link)
}

/// Runs the handshake. The outer error is worth another try; the inner one is final.
fn introduce(mut link: TcpStream, invitation: &Invitation<'_>) -> io::Result<Result<TcpStream>> {
    let Invitation { address, key, rank, size, .. } = *invitation;
    let (mut greeting, mut challenge, mut proof) = (GREETING, nonce(), REFUSAL);
    read(&link, &mut greeting)?;
    if greeting != GREETING {
        return Ok(Err(failure(format!(
            "what listens at {address} is not rank 0 of this version of nemra; check NEMRA_MEET, or use another port"
        ))));
    }
    read(&link, &mut challenge)?;
    let hello = Hello::new(rank, size);
    link.write_all(&hello.seal(key, &challenge))?;
    read(&link, &mut proof)?;
    if !hello.is_welcomed(key, &challenge, &proof) {
        return Ok(Err(failure(format!(
            "{rank} and the rank 0 at {address} have different job keys; give all ranks the same NEMRA_KEY or key \
             file, and each job its own port"
        ))));
    }
    Ok(Ok(link))
}

fn read(mut link: &TcpStream, bytes: &mut [u8]) -> io::Result<()> {
    link.read_exact(bytes).map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("the connection was accepted, but nothing answered"),
        io::ErrorKind::UnexpectedEof => io::Error::other("the connection was closed"),
        _ => cause,
    })
}

//! A rank's side of the protocol.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nemra_base::{Error, Rank, Result};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, send};

use super::{Line, MAX_LINE, TAKES_BLAME, key};
use crate::choose::number;
use crate::{MAX_VALUE, Membership, Store, failure};

/// Slurm reads a request in one read of 1,024 bytes. This leaves room for the longest store name and key.
const MAX_PIECE: usize = 640;

/// A piece is hex digits, and then one of these.
const MORE: char = '+';
const LAST: char = '.';

struct Client {
    socket: BufReader<UnixStream>,
    reply: Vec<u8>,
    rank: Rank,
    store_name: String,
    piece_bytes: usize,
    takes_blame: bool,
}

pub(crate) fn join(socket: UnixStream) -> Result<Membership> {
    let (rank, size) = match (number("PMI_RANK"), number("PMI_SIZE")) {
        (Some(rank), Some(size)) if rank < size => (Rank(rank), size),
        _ => return Err(failure("the launcher set PMI_FD, but no PMI_RANK below a PMI_SIZE")),
    };
    socket.set_nonblocking(false).map_err(|cause| Error::system("use the launcher's socket", cause))?;
    let socket = BufReader::new(socket);
    let mut client =
        Client { socket, reply: Vec::new(), rank, store_name: String::new(), piece_bytes: 0, takes_blame: false };

    let reply = client.require("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
    client.takes_blame = reply.field(TAKES_BLAME).is_some();
    let longest = client.require("cmd=get_maxes", "maxes")?.field("vallen_max").and_then(|text| text.parse().ok());
    // The launcher's limit counts a terminating zero, and the mark takes another character.
    client.piece_bytes = match longest {
        Some(longest @ 4..) => MAX_PIECE.min(longest - 2) / 2,
        _ => return Err(failure("the launcher's PMI has no room for values")),
    };
    let name = client.require("cmd=get_my_kvsname", "my_kvsname")?.field("kvsname");
    client.store_name = name.ok_or_else(|| failure("the launcher's PMI did not name its store"))?.to_owned();
    Ok(Membership { rank, size, store: Box::new(client) })
}

impl Client {
    fn send(&self, request: &str) -> Result<()> {
        let line = format!("{request}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            // A C program does not ignore SIGPIPE.
            match send(self.socket.get_ref().as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::EINTR) => {}
                Err(_) => return Err(launcher_gone()),
            }
        }
        Ok(())
    }

    /// Sends a request and reads its reply. No error quotes either, since they may hold the job key.
    fn ask(&mut self, request: &str, expected: &str) -> Result<Line<'_>> {
        self.send(request)?;
        self.reply.clear();
        let mut bounded = (&mut self.socket).take(MAX_LINE as u64 + 1);
        if bounded.read_until(b'\n', &mut self.reply).unwrap_or(0) == 0 {
            return Err(launcher_gone());
        }
        let reply = Line::parse(&self.reply).map_err(|what| failure(format!("the launcher's PMI sent {what}")))?;
        if reply.command != expected {
            return Err(failure(format!("the launcher's PMI sent `{}` in place of `{expected}`", reply.command)));
        }
        Ok(reply)
    }

    fn require(&mut self, request: &str, expected: &str) -> Result<Line<'_>> {
        let reply = self.ask(request, expected)?;
        if reply.succeeded() {
            return Ok(reply);
        }
        let action = Line::parse(request.as_bytes()).map_or("", |line| line.command);
        let reason = reply.field("msg").unwrap_or("it gave no reason").replace('_', " ");
        Err(failure(format!("the launcher refused `{action}`: {reason}")))
    }
}

impl Store for Client {
    fn name(&self) -> &'static str {
        "pmi"
    }

    fn put(&mut self, name: &str, value: &[u8]) -> Result<()> {
        let count = value.len().div_ceil(self.piece_bytes).max(1);
        let mut pieces = value.chunks(self.piece_bytes);
        for index in 0..count {
            let (key, digits) = (key(self.rank, name, index), hex::encode(pieces.next().unwrap_or_default()));
            let mark = if index + 1 < count { MORE } else { LAST };
            self.require(&format!("cmd=put kvsname={} key={key} value={digits}{mark}", self.store_name), "put_result")?;
        }
        Ok(())
    }

    fn barrier(&mut self) -> Result<()> {
        self.require("cmd=barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, rank: Rank, name: &str) -> Result<Option<Vec<u8>>> {
        let damaged = || failure(format!("the launcher's copy of {rank}'s `{name}` is damaged"));
        let mut value = Vec::new();
        for index in 0..MAX_VALUE {
            let request = format!("cmd=get kvsname={} key={}", self.store_name, key(rank, name, index));
            let reply = self.ask(&request, "get_result")?;
            let Some(piece) = reply.field("value").filter(|_| reply.succeeded()) else { return Ok(None) };
            let digits = piece.strip_suffix([MORE, LAST]).ok_or_else(damaged)?;
            value.extend(hex::decode(digits).map_err(|_| damaged())?);
            if piece.ends_with(LAST) {
                return Ok(Some(value));
            }
        }
        Err(damaged())
    }

    fn finish(&mut self) -> Result<()> {
        self.require("cmd=finalize", "finalize_ack").map(drop)
    }

    fn abort(&mut self, code: i32, _message: &str) {
        let _ = self.send(&format!("cmd=abort exitcode={code}"));
    }

    fn program(&mut self) -> Option<u32> {
        self.require("cmd=get_appnum", "appnum").ok()?.field("appnum")?.parse().ok()
    }

    fn blame(&mut self, peer: Rank) {
        if self.takes_blame {
            let _ = self.send(&format!("cmd=blame rank={}", peer.0));
        }
    }
}

fn launcher_gone() -> Error {
    failure("the launcher closed its PMI connection; it has ended, or is ending the job")
}

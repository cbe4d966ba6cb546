//! The PMI-1 server: a store of values, a barrier, and what each rank has said of itself.

use std::collections::HashMap;
use std::io::{self, IoSliceMut, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nemra_base::Rank;
use nemra_bootstrap::EXPLAINS;
use nemra_bootstrap::pmi::{Line, MAX_LINE, TAKES_BLAME, key};
use nix::cmsg_space;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg};
use nix::unistd::Pid;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Silent,
    Started,
    InBarrier,
    Finished,
    Aborted(i32),
    /// It broke the protocol by sending this.
    Broken(&'static str),
}

/// One rank's connection.
pub(super) struct Client {
    socket: Option<UnixStream>,
    unread: Vec<u8>,
    /// The number of its program in the job.
    program: usize,
    pub(super) stage: Stage,
    /// The process that speaks PMI. Behind a wrapper script, it is not the one that the launcher started.
    pub(super) speaker: Option<Pid>,
    /// The rank that this one has last blamed for an error, and when.
    pub(super) blames: Option<(usize, Instant)>,
    /// When the connection ended.
    pub(super) left: Option<Instant>,
}

impl Client {
    /// Whether the rank has started up and not shut down.
    pub(super) fn is_active(&self) -> bool {
        matches!(self.stage, Stage::Started | Stage::InBarrier)
    }

    /// Reads what has arrived, and says whether anything had.
    fn receive(&mut self) -> bool {
        let Some(socket) = &self.socket else { return false };
        let (mut bytes, mut control) = ([0; MAX_LINE], cmsg_space!(UnixCredentials));
        let mut parts = [IoSliceMut::new(&mut bytes)];
        match recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty()) {
            Err(Errno::EAGAIN) => false,
            Ok(message) if message.bytes > 0 => {
                if let Ok(Some(ControlMessageOwned::ScmCredentials(sender))) = message.cmsgs().map(|mut all| all.next())
                {
                    self.speaker = Some(Pid::from_raw(sender.pid()));
                }
                let len = message.bytes;
                self.unread.extend(&bytes[..len]);
                true
            }
            _ => {
                self.socket = None;
                self.leave();
                false
            }
        }
    }

    fn next_line(&mut self) -> Option<Vec<u8>> {
        let end = self.unread.iter().position(|byte| *byte == b'\n').map(|newline| newline + 1);
        let end = end.or((self.unread.len() > MAX_LINE).then_some(self.unread.len()))?;
        Some(self.unread.drain(..end).collect())
    }

    fn reply(&mut self, reply: &str) {
        let Some(mut socket) = self.socket.as_ref() else { return };
        // A rank reads each reply before it asks again, so there is room. Other errors show in the next read.
        if socket.write_all(format!("{reply}\n").as_bytes()).is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock) {
            self.end(Stage::Broken("requests without reading the replies"));
        }
    }

    /// Stops listening. The socket stays open, so that a rank which waits on it is ended by a signal, in silence.
    fn end(&mut self, stage: Stage) {
        self.stage = stage;
        self.leave();
    }

    pub(super) fn leave(&mut self) {
        self.left.get_or_insert_with(Instant::now);
    }
}

pub(super) struct Server {
    pub(super) clients: Vec<Client>,
    size: u32,
    store: HashMap<String, String>,
}

impl Server {
    pub(super) fn new(size: u32) -> Self {
        // MPICH reads this key to learn that all ranks share a node.
        let store = HashMap::from([("PMI_process_mapping".to_owned(), format!("(vector,(0,1,{size}))"))]);
        Self { clients: Vec::new(), size, store }
    }

    pub(super) fn add(&mut self, socket: UnixStream, program: usize) {
        let (socket, stage) = (Some(socket), Stage::Silent);
        self.clients.push(Client {
            socket,
            unread: Vec::new(),
            program,
            stage,
            speaker: None,
            blames: None,
            left: None,
        });
    }

    /// Answers all that `rank` has asked.
    pub(super) fn serve(&mut self, rank: usize) {
        while self.clients[rank].receive() {
            while let Some(line) = self.clients[rank].next_line() {
                if !matches!(self.clients[rank].stage, Stage::Aborted(_) | Stage::Broken(_))
                    && let Err(what) = Line::parse(&line).and_then(|line| self.answer(rank, line))
                {
                    self.clients[rank].end(Stage::Broken(what));
                }
            }
        }
    }

    fn answer(&mut self, rank: usize, request: Line<'_>) -> Result<(), &'static str> {
        let field = |name| request.field(name).ok_or("a request that lacks a field");
        let client = &mut self.clients[rank];
        let reply = match request.command {
            "init" if client.is_active() => return Err("a second `init`, without having shut down"),
            "init" => {
                // A script may run one program after another.
                (client.stage, client.blames) = (Stage::Started, None);
                self.store.remove(&explains_key(rank));
                let code = if field("pmi_version")? == "1" { 0 } else { -1 };
                format!("cmd=response_to_init rc={code} pmi_version=1 pmi_subversion=1 {TAKES_BLAME}=1")
            }
            "get_maxes" => "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".to_owned(),
            "get_my_kvsname" => format!("cmd=my_kvsname rc=0 kvsname=nemra_{}", Pid::this()),
            "get_appnum" => format!("cmd=appnum rc=0 appnum={}", client.program),
            "get_universe_size" => format!("cmd=universe_size rc=0 size={}", self.size),
            "put" => {
                self.store.insert(field("key")?.to_owned(), field("value")?.to_owned());
                "cmd=put_result rc=0".to_owned()
            }
            "get" => match self.store.get(field("key")?) {
                Some(value) => format!("cmd=get_result rc=0 value={value}"),
                None => "cmd=get_result rc=-1 msg=no_such_key".to_owned(),
            },
            "finalize" => {
                client.stage = Stage::Finished;
                "cmd=finalize_ack rc=0".to_owned()
            }
            "barrier_in" => {
                client.stage = Stage::InBarrier;
                if self.clients.iter().all(|client| client.stage == Stage::InBarrier) {
                    self.release_barrier("rc=0");
                }
                return Ok(());
            }
            "abort" => {
                client.end(Stage::Aborted(request.field("exitcode").and_then(|code| code.parse().ok()).unwrap_or(1)));
                return Ok(());
            }
            "blame" => {
                let peer = field("rank")?.parse().ok().filter(|peer| *peer < self.size as usize);
                client.blames = peer.map(|peer| (peer, Instant::now()));
                return Ok(());
            }
            _ => return Err("a request that `nemra run` does not support"),
        };
        client.reply(&reply);
        Ok(())
    }

    /// Whether a rank that is still there waits in the barrier.
    pub(super) fn has_waiters(&self) -> bool {
        self.clients.iter().any(|client| client.stage == Stage::InBarrier && client.left.is_none())
    }

    /// Fails the barrier, which `absent` will never enter.
    pub(super) fn fail_barrier(&mut self, absent: usize) {
        self.release_barrier(&format!("rc=-1 msg=rank_{absent}_has_left_the_job"));
    }

    fn release_barrier(&mut self, outcome: &str) {
        for client in self.clients.iter_mut().filter(|client| client.stage == Stage::InBarrier) {
            client.stage = Stage::Started;
            client.reply(&format!("cmd=barrier_out {outcome}"));
        }
    }

    /// Whether `rank` answers SIGUSR1 by printing what it waits for. Any other would die of it.
    pub(super) fn explains(&self, rank: usize) -> bool {
        self.clients[rank].is_active() && self.store.contains_key(&explains_key(rank))
    }
}

fn explains_key(rank: usize) -> String {
    key(Rank(rank as u32), EXPLAINS, 0)
}

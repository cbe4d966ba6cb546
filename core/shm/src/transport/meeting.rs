//! How the ranks of a node find each other at start-up.
//!
//! Each tries to listen on an abstract Unix socket whose name only the job can derive. The one that succeeds is
//! the host, and the rest connect to it. After a barrier it hands them the memory. So ranks are local exactly when
//! they share a kernel and a network namespace, whatever their host names say, and nothing is left on disk.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use bytemuck::{Pod, Zeroable};
use nemra_base::limits::{raise, retrying};
use nemra_base::{Error, ErrorKind, Nonce, Proof, Result, nonce};
use nemra_netmod::Setup;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, UnixAddr};
use nix::unistd::Pid;

use super::directory;
use super::file::MemoryFile;
use super::layout::{Layout, MOST_FILES};
use super::node::{Member, Node, socket_name};
use super::params::Params;
use crate::sync::enable_light_fences;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    member: Member,
    nonce: Nonce,
    proof: Proof,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Welcome {
    members: u32,
    proof: Proof,
}

enum Role {
    Alone,
    Host(UnixListener),
    Guest(UnixStream, Nonce),
}

/// A meeting that has begun. Every rank of the job must begin before any finishes.
pub struct Meeting {
    setup: Setup,
    me: Member,
    role: Role,
}

impl Meeting {
    /// Announces this rank to its node. If another of its ranks is in this process, the end of either makes both look
    /// dead, so the caller must refuse that. Unless it `uses_shm`, it will reach only itself through shared memory.
    pub fn begin(setup: &Setup, uses_shm: bool) -> Result<Self> {
        let me = introduce(setup, uses_shm);
        let role = if setup.size == 1 { Role::Alone } else { take_role(setup, me)? };
        Ok(Self { setup: setup.clone(), me, role })
    }

    /// Completes the hand-over.
    pub fn finish(self) -> Result<Node> {
        match &self.role {
            Role::Alone => self.host(Vec::new()),
            Role::Host(listener) => self.host(self.admit(listener).map_err(failure)?),
            Role::Guest(host, nonce) => self.visit(host, nonce),
        }
    }

    /// The job's members wrote their greetings before the barrier, so whoever has not is a stranger.
    fn admit(&self, listener: &UnixListener) -> io::Result<Vec<(Hello, UnixStream)>> {
        let mut guests: Vec<(Hello, UnixStream)> = Vec::new();
        listener.set_nonblocking(true)?;
        loop {
            let stream = match retrying(|| listener.accept()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(guests),
                other => other?.0,
            };
            let mut hello = Hello::zeroed();
            let read = socket::recv(stream.as_raw_fd(), bytemuck::bytes_of_mut(&mut hello), MsgFlags::MSG_DONTWAIT);
            let signed = [bytemuck::bytes_of(&hello.member), &hello.nonce];
            if read == Ok(size_of::<Hello>()) && self.setup.key.verify("node hello", &signed, &hello.proof) {
                guests.push((hello, stream));
            }
        }
    }

    fn host(&self, guests: Vec<(Hello, UnixStream)>) -> Result<Node> {
        let mut members: Vec<_> = guests.iter().map(|(hello, _)| hello.member).chain([self.me]).collect();
        members.sort_by_key(|member| member.rank);
        let layout = Layout::new(&members);
        let create = || -> io::Result<_> {
            let files = (0..=layout.files).map(|_| MemoryFile::create()).collect::<io::Result<Vec<_>>>()?;
            // If the directory cannot be had, it is the host that says so, and once.
            files[0].grow(directory::bytes(layout)).map(|()| files)
        };
        let files = create().map_err(|cause| Error::system("create the node's shared memory", cause))?;

        let joined = self.welcome(&guests, &members, &files).map_err(failure)?;
        let node = Node::join(&self.setup, files, members)?;
        // Nobody goes on before all have joined: a member that has not would look dead.
        guests[joined..].iter().try_for_each(|(_, guest)| (&*guest).read_exact(&mut [0])).map_err(failure)?;
        guests.iter().try_for_each(|(_, guest)| (&*guest).write_all(&[0])).map_err(failure)?;
        Ok(node)
    }

    /// Sends each guest the members and the files. Returns how many of them it has seen join.
    fn welcome(&self, guests: &[(Hello, UnixStream)], members: &[Member], files: &[MemoryFile]) -> io::Result<usize> {
        let mut joined = 0;
        for (index, (hello, guest)) in guests.iter().enumerate() {
            let proof = self.setup.key.prove("node welcome", &[&hello.nonce]);
            (&*guest).write_all(bytemuck::bytes_of(&Welcome { members: members.len() as u32, proof }))?;
            (&*guest).write_all(bytemuck::cast_slice(members))?;
            while let Err(cause) = send_files(guest, files) {
                match cause {
                    Errno::EINTR => {}
                    // Descriptors on their way count against the limit on open files.
                    Errno::ETOOMANYREFS if joined < index => {
                        (&guests[joined].1).read_exact(&mut [0])?;
                        joined += 1;
                    }
                    Errno::ETOOMANYREFS if raise(Resource::RLIMIT_NOFILE) => {}
                    Errno::ETOOMANYREFS => return Err(Errno::EMFILE.into()),
                    _ => return Err(cause.into()),
                }
            }
        }
        Ok(joined)
    }

    fn visit(&self, mut host: &UnixStream, nonce: &Nonce) -> Result<Node> {
        let mut welcome = Welcome::zeroed();
        host.read_exact(bytemuck::bytes_of_mut(&mut welcome)).map_err(failure)?;
        if !self.setup.key.verify("node welcome", &[nonce], &welcome.proof) || welcome.members > self.setup.size {
            return Err(Error::new(ErrorKind::Bootstrap, "the node's socket belongs to a process outside the job"));
        }
        let mut members = vec![Member::zeroed(); welcome.members as usize];
        host.read_exact(bytemuck::cast_slice_mut(&mut members)).map_err(failure)?;
        let files = receive_files(host, 1 + Layout::new(&members).files).map_err(failure)?;
        let node = Node::join(&self.setup, files, members)?;
        host.write_all(&[0]).and_then(|()| host.read_exact(&mut [0])).map_err(failure)?;
        Ok(node)
    }
}

fn introduce(setup: &Setup, uses_shm: bool) -> Member {
    let mut cpus = [u8::MAX; _];
    if let Ok(allowed) = sched_getaffinity(Pid::this()) {
        for cpu in (0..CpuSet::count().min(cpus.len() * 8)).filter(|&cpu| allowed.is_set(cpu) != Ok(true)) {
            cpus[cpu / 8] &= !(1 << (cpu % 8));
        }
    }
    let hard_limit = |resource| getrlimit(resource).map_or(u64::MAX, |(_, hard)| hard);
    Member {
        rank: setup.rank.0,
        uses_shm: uses_shm.into(),
        light_fences: enable_light_fences().into(),
        most_file_bytes: hard_limit(Resource::RLIMIT_FSIZE),
        most_descriptors: hard_limit(Resource::RLIMIT_NOFILE),
        most_address_bytes: hard_limit(Resource::RLIMIT_AS),
        cpus,
    }
}

fn take_role(setup: &Setup, me: Member) -> Result<Role> {
    let name = socket_name(&setup.key, "node", Params::read(&setup.settings).node.unwrap_or_default().as_bytes());
    loop {
        match SocketAddr::from_abstract_name(&name).and_then(|address| retrying(|| UnixListener::bind_addr(&address))) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            other => return other.map(Role::Host).map_err(failure),
        }
        match retrying(|| connect_without_waiting(&name)) {
            // The host has bound the name, and is about to listen.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => std::thread::yield_now(),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let message = "this node has more ranks than a socket may queue; raise the `net.core.somaxconn` sysctl";
                return Err(Error::new(ErrorKind::Exhausted, message));
            }
            other => {
                let (mut host, nonce) = (other.map_err(failure)?, nonce());
                let proof = setup.key.prove("node hello", &[bytemuck::bytes_of(&me), &nonce]);
                host.set_nonblocking(false).map_err(failure)?;
                host.write_all(bytemuck::bytes_of(&Hello { member: me, nonce, proof })).map_err(failure)?;
                return Ok(Role::Guest(host, nonce));
            }
        }
    }
}

/// The host accepts only after the barrier, so waiting for room in its queue would deadlock.
fn connect_without_waiting(name: &str) -> nix::Result<UnixStream> {
    let flags = socket::SockFlag::SOCK_NONBLOCK | socket::SockFlag::SOCK_CLOEXEC;
    let stream = socket::socket(socket::AddressFamily::Unix, socket::SockType::Stream, flags, None)?;
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    Ok(stream.into())
}

fn send_files(stream: &UnixStream, files: &[MemoryFile]) -> nix::Result<usize> {
    let descriptors = Vec::from_iter(files.iter().map(|file| file.as_fd().as_raw_fd()));
    let rights = [ControlMessage::ScmRights(&descriptors)];
    socket::sendmsg::<()>(stream.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)
}

fn receive_files(stream: &UnixStream, count: usize) -> io::Result<Vec<MemoryFile>> {
    // The kernel drops descriptors that find no room, so there is no second try. Copies of the socket test for room.
    retrying(|| (0..count).map(|_| stream.try_clone()).collect::<io::Result<Vec<_>>>())?;
    let mut byte = [0];
    let (mut parts, mut space) = ([IoSliceMut::new(&mut byte)], nix::cmsg_space!([i32; MOST_FILES + 1]));
    let message = loop {
        match socket::recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC) {
            Err(Errno::EINTR) => {}
            other => break other?,
        }
    };
    // The kernel cuts the control data short when the descriptor table is full.
    match message.cmsgs().map_err(|_| Errno::EMFILE)?.next() {
        Some(ControlMessageOwned::ScmRights(fds)) if fds.len() == count => {
            // SAFETY: the kernel has just made these descriptors for us.
            Ok(fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }.into()).collect())
        }
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn failure(cause: impl Into<io::Error>) -> Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match cause.into() {
        cause if matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => {
            Error::new(ErrorKind::Bootstrap, "another rank of this node ended during start-up")
        }
        cause => Error::system("meet the other ranks of this node", cause),
    }
}

#[cfg(test)]
mod tests {
    use nemra_base::{JobKey, Rank};

    use super::*;

    #[test]
    fn strangers_on_the_nodes_socket_get_nothing_and_the_job_starts() {
        let key = JobKey::generate();
        let setup = |rank| Setup::new(Rank(rank), 3, key.clone());
        let hello = |key: &JobKey| {
            let (member, nonce) = (introduce(&setup(2), true), nonce());
            Hello { member, nonce, proof: key.prove("node hello", &[bytemuck::bytes_of(&member), &nonce]) }
        };
        let knock = |words: &[u8]| {
            let mut stream = connect_without_waiting(&socket_name(&key, "node", b"")).unwrap();
            stream.set_nonblocking(false).and_then(|()| stream.write_all(words)).unwrap();
            stream
        };
        let host = Meeting::begin(&setup(0), true).unwrap();
        let (genuine, foreign, mut altered) = (hello(&key), hello(&JobKey::generate()), hello(&key));
        altered.member.rank = 1;
        let [genuine, foreign, altered] = [&genuine, &foreign, &altered].map(bytemuck::bytes_of);
        let words =
            [b"", &b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 4096], &genuine[..genuine.len() - 1], foreign, altered];

        // They come before the member and after it, and one has hung up already.
        let early = words.map(knock);
        drop(knock(b""));
        let guest = Meeting::begin(&setup(1), true).unwrap();
        let late = words.map(knock);
        let ranks = |meeting: Meeting| Vec::from_iter(meeting.finish().unwrap().ranks());
        let guest = std::thread::spawn(move || ranks(guest));
        // An admitted stranger would be waited for, so the host has a thread of its own.
        let host = std::thread::spawn(move || ranks(host));
        for mut stranger in early.into_iter().chain(late) {
            let answer = stranger.read(&mut [0]).map_err(|error| error.kind());
            assert!(matches!(answer, Ok(0) | Err(io::ErrorKind::ConnectionReset)), "{answer:?}");
        }
        assert_eq!([host, guest].map(|rank| rank.join().unwrap()), [[Rank(0), Rank(1)]; 2]);
        assert_eq!(connect_without_waiting(&socket_name(&key, "node", b"")).unwrap_err(), Errno::ECONNREFUSED);
    }
}

//! Starts a rank's process, tied to the launcher's life. This is the command's only `unsafe` code.
//!
//! Each rank leads a process group, so that a signal reaches a wrapper script and the program behind it alike.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, killpg, signal};
use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::{Pid, getpgid, getpgrp, getppid};

use super::binding::Binding;
use super::limits::Limits;

/// From `fcntl.h`; the `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Blocks the signals that the launcher reads and lifts its soft limits, until dropped.
pub(super) struct Spawner {
    signals: SigSet,
    /// What the launcher was started with, and the ranks get.
    mask: SigSet,
    limits: Limits,
    terminal: Option<File>,
}

impl Spawner {
    pub(super) fn new() -> io::Result<Self> {
        use Signal::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
        // SAFETY: no handler is installed. If SIGCHLD were ignored, the kernel would discard the ranks' statuses.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        let mut signals = SigSet::from_iter([SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2]);
        if !is_under_nohup() {
            signals.add(SIGHUP);
        }
        let limits = Limits::lift()?;
        let mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { signals, mask, limits, terminal: File::open("/dev/tty").ok() })
    }

    pub(super) fn signals(&self) -> &SigSet {
        &self.signals
    }

    /// Starts a rank, and gives the launcher's end of its PMI socket.
    pub(super) fn spawn(&self, mut command: Command, binding: &Binding) -> io::Result<(Process, UnixStream)> {
        let (socket, rank_socket) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        setsockopt(&socket, sockopt::PassCred, &true)?;
        let (rank_lifeline, lifeline) = io::pipe()?;
        let setup = Setup {
            launcher: Pid::this(),
            socket: rank_socket.as_raw_fd(),
            lifeline: rank_lifeline.as_raw_fd(),
            terminal: self.terminal.as_ref().map(|terminal| terminal.as_raw_fd()),
            affinity: binding.mask()?,
            mask: self.mask,
            limits: self.limits,
        };
        command.env("PMI_FD", setup.socket.to_string()).process_group(0);
        // SAFETY: `apply` only makes system calls: it neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setup.apply()?)) };
        Ok((
            Process { child: command.spawn()?, status: None, inner_group: None, rank_lifeline, _lifeline: lifeline },
            socket,
        ))
    }
}

impl Drop for Spawner {
    fn drop(&mut self) {
        let _ = self.limits.restore();
        let _ = self.mask.thread_set_mask();
    }
}

/// Whether SIGHUP is ignored. Blocking it would deliver it all the same.
fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|ignored| ignored & 1 << (libc::SIGHUP - 1) != 0)
}

/// What a rank does between `fork` and `exec`.
struct Setup {
    launcher: Pid,
    socket: RawFd,
    lifeline: RawFd,
    terminal: Option<RawFd>,
    affinity: Option<CpuSet>,
    mask: SigSet,
    limits: Limits,
}

impl Setup {
    fn apply(&self) -> nix::Result<()> {
        // The kernel signals a pipe's owner when the last writer closes. With these settings, the launcher's death by
        // any cause kills the rank's whole group. The death signal covers a rank that closes the pipe.
        for (fd, command, argument) in [
            (self.lifeline, libc::F_SETOWN, -Pid::this().as_raw()),
            (self.lifeline, F_SETSIG, libc::SIGKILL),
            (self.lifeline, libc::F_SETFL, libc::O_ASYNC),
            (self.lifeline, libc::F_SETFD, 0),
            (self.socket, libc::F_SETFD, 0),
        ] {
            // SAFETY: these commands take an integer, and `spawn` keeps both descriptors open.
            Errno::result(unsafe { libc::fcntl(fd, command, argument) })?;
        }
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != self.launcher {
            return Err(Errno::ESRCH);
        }
        if let Some(terminal) = self.terminal {
            // A background group is stopped when it reads its controlling terminal, so the rank gives that up. A new
            // session would do the same, but the scheduler's autogroups would then defeat yielding between ranks.
            // SAFETY: the request takes no argument, and the spawner keeps the descriptor open.
            unsafe { libc::ioctl(terminal, libc::TIOCNOTTY) };
        }
        if let Some(affinity) = &self.affinity {
            sched_setaffinity(Pid::from_raw(0), affinity)?;
        }
        self.limits.restore()?;
        self.mask.thread_set_mask()
    }
}

/// A rank's process group. Dropping it kills whatever is left of the group.
pub(super) struct Process {
    child: Child,
    status: Option<ExitStatus>,
    /// The group of the program, if a wrapper has given it one of its own.
    inner_group: Option<Pid>,
    rank_lifeline: PipeReader,
    _lifeline: PipeWriter,
}

impl Process {
    /// How the process ended, as of the last `reap`.
    pub(super) fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub(super) fn reap(&mut self) {
        // Waiting fails only for a child that is gone.
        self.status = self.child.try_wait().unwrap_or(Some(ExitStatus::from_raw(libc::SIGKILL)));
    }

    /// Extends signals and the lifeline to the group of the rank's program. Wrappers such as `timeout` start a new one.
    pub(super) fn follow(&mut self, program: Pid) {
        if let (None, Some(leader), Ok(group)) = (self.inner_group, self.leader(), getpgid(Some(program)))
            && group != leader
            && group != getpgrp()
        {
            self.inner_group = Some(group);
            // SAFETY: the command takes an integer, and the descriptor is open.
            unsafe { libc::fcntl(self.rank_lifeline.as_raw_fd(), libc::F_SETOWN, -group.as_raw()) };
        }
    }

    /// Whether any process is left in the rank's groups.
    pub(super) fn lingers(&self) -> bool {
        self.inner_group
            .into_iter()
            .chain([Pid::from_raw(self.child.id() as i32)])
            .any(|group| killpg(group, None).is_ok())
    }

    /// The leader, until it is reaped and its number may be reused.
    fn leader(&self) -> Option<Pid> {
        self.status.is_none().then(|| Pid::from_raw(self.child.id() as i32))
    }

    pub(super) fn signal_group(&self, signal: Signal) {
        if let Some(leader) = self.leader() {
            // The leader may have moved to another group.
            let _ = killpg(leader, signal).or_else(|_| kill(leader, signal));
            let _ = self.inner_group.map(|group| killpg(group, signal));
        }
    }

    /// Signals one process: `member` if it is still in the group, else the leader.
    pub(super) fn signal_one(&self, member: Option<Pid>, signal: Signal) {
        if let Some(leader) = self.leader() {
            let is_member = |member: &Pid| getpgid(Some(*member)) == Ok(self.inner_group.unwrap_or(leader));
            let _ = kill(member.filter(is_member).unwrap_or(leader), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal_group(Signal::SIGKILL);
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

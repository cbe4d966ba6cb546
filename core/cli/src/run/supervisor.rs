//! The event loop: serves PMI, passes signals on, and ends the job.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::RunOptions;
use super::fault::{Evidence, Fault, Verdict};
use super::output::{Console, News};
use super::pmi::{Server, Stage};
use super::process::Process;

/// How long ranks have to say what they wait for, after the time-out.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(1);
/// How long they have between the launcher's own SIGTERM and SIGKILL.
const TIME_TO_EXIT: Duration = Duration::from_secs(1);
/// How long they have to act on a signal that the launcher was sent.
const TIME_TO_HANDLE: Duration = Duration::from_secs(5);

/// Processes that are not the launcher's children end without an event.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

const TIMED_OUT: u8 = 124;

/// Event tokens. A rank's is its number.
const SIGNALS: u64 = u64::MAX;
const CONSOLE: u64 = u64::MAX - 1;

/// How far the job is from its end. Each phase gives way to the next at the deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Explaining,
    Ending,
    Killed,
}

pub(super) struct Supervisor<'a> {
    options: &'a RunOptions,
    /// epoll, unlike poll, keeps the order in which connections ended.
    epoll: Epoll,
    signals: SignalFd,
    console: Console,
    server: Server,
    processes: Vec<Process>,
    reported: Vec<bool>,
    phase: Phase,
    deadline: Option<Instant>,
    status: Option<u8>,
    /// Whether a signal or the time-out ends the job. Output that nobody reads is then given up.
    interrupted: bool,
    output_done: bool,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(options: &'a RunOptions, signals: &SigSet, console: Console) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let signals = SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        epoll.add(&signals, EpollEvent::new(EpollFlags::EPOLLIN, SIGNALS))?;
        epoll.add(&console, EpollEvent::new(EpollFlags::EPOLLIN, CONSOLE))?;
        Ok(Self {
            options,
            epoll,
            signals,
            console,
            server: Server::new(options.ranks()),
            processes: Vec::new(),
            reported: vec![false; options.ranks() as usize],
            phase: Phase::Running,
            deadline: options.timeout.map(|timeout| Instant::now() + timeout),
            status: None,
            interrupted: false,
            output_done: false,
        })
    }

    pub(super) fn add(&mut self, process: Process, socket: UnixStream, program: usize) -> io::Result<()> {
        self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, self.processes.len() as u64))?;
        self.server.add(socket, program);
        self.processes.push(process);
        Ok(())
    }

    /// Runs until the ranks have ended and their output is out, and gives the job's status.
    pub(super) fn run(mut self) -> io::Result<u8> {
        let mut events = vec![EpollEvent::empty(); self.processes.len() + 2];
        let mut judge_again = None;
        loop {
            self.dispatch(&mut events, self.deadline.into_iter().chain(judge_again).min())?;
            judge_again = self.judge();
            let is_due = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
            let all_exited = self.processes.iter().all(|process| process.status().is_some());
            if all_exited && self.phase == Phase::Ending && self.processes.iter().any(Process::lingers) {
                // A signal ends a wrapper script at once, but the program behind it has its time to act.
                judge_again = Some(Instant::now() + LOOK_AGAIN);
            } else if all_exited {
                self.console.finish();
                if self.output_done || (is_due && self.phase == Phase::Killed) {
                    return Ok(self.status.unwrap_or(0));
                }
            }
            if is_due {
                self.escalate();
            }
        }
    }

    fn dispatch(&mut self, events: &mut [EpollEvent], until: Option<Instant>) -> io::Result<()> {
        let timeout = until.map_or(EpollTimeout::NONE, super::output::timeout_until);
        let count = match self.epoll.wait(events, timeout) {
            Err(Errno::EINTR) => 0,
            count => count?,
        };
        let mut child_ended = false;
        for event in &events[..count] {
            match event.data() {
                SIGNALS => child_ended = self.read_signals()?,
                CONSOLE => self.read_console()?,
                rank => {
                    let silent = self.server.clients[rank as usize].speaker.is_none();
                    self.server.serve(rank as usize);
                    if let Some(program) = self.server.clients[rank as usize].speaker.filter(|_| silent) {
                        self.processes[rank as usize].follow(program);
                    }
                }
            }
        }
        if child_ended {
            self.processes.iter_mut().for_each(Process::reap);
            // What a rank said or did before its exit must be known before the exit is judged.
            let count = self.epoll.wait(events, EpollTimeout::ZERO).unwrap_or(0);
            for event in events[..count].iter().filter(|event| event.data() < CONSOLE) {
                self.server.serve(event.data() as usize);
            }
            let ranks = self.server.clients.iter_mut().zip(&self.processes);
            ranks.filter(|(_, process)| process.status().is_some()).for_each(|(client, _)| client.leave());
        }
        Ok(())
    }

    /// Acts on the launcher's signals, and says whether SIGCHLD was among them.
    fn read_signals(&mut self) -> io::Result<bool> {
        let mut child_ended = false;
        while let Some(info) = self.signals.read_signal()? {
            match Signal::try_from(info.ssi_signo as i32)? {
                Signal::SIGCHLD => child_ended = true,
                Signal::SIGCONT => self.signal_all(Signal::SIGCONT),
                Signal::SIGTSTP => {
                    self.signal_all(Signal::SIGTSTP);
                    raise(Signal::SIGSTOP)?;
                }
                signal @ (Signal::SIGUSR1 | Signal::SIGUSR2) => {
                    (0..self.processes.len()).for_each(|rank| self.signal_program(rank, signal));
                }
                // Only Ctrl-C means haste the second time: `timeout` and job schedulers repeat their signals.
                Signal::SIGINT if self.interrupted && info.ssi_code == libc::SI_KERNEL => {
                    self.deadline = Some(Instant::now());
                }
                _ if self.interrupted => {}
                signal => {
                    self.interrupted = true;
                    self.fail(128 + signal as u8, &format!("ending the job on {signal}"));
                    self.end(signal, TIME_TO_HANDLE);
                }
            }
        }
        Ok(child_ended)
    }

    fn read_console(&mut self) -> io::Result<()> {
        let status = match self.console.news() {
            News::Done => {
                self.output_done = true;
                return Ok(self.epoll.delete(&self.console)?);
            }
            // Quietly, as any program in a pipeline does.
            News::PipeClosed => 128 + Signal::SIGPIPE as u8,
            News::WriteFailed => 1,
        };
        self.status.get_or_insert(status);
        if self.phase == Phase::Running {
            self.end(Signal::SIGTERM, TIME_TO_EXIT);
        }
        Ok(())
    }

    /// Reports the ranks that have failed. If that has to wait, it says for how long.
    fn judge(&mut self) -> Option<Instant> {
        while self.phase == Phase::Running {
            let (processes, server, reported) = (&self.processes[..], &self.server, &self.reported[..]);
            match (Evidence { processes, server, reported, now: Instant::now() }).verdict() {
                Verdict::Fault(fault) => self.report(fault),
                Verdict::Undecided(until) => return Some(until),
                Verdict::Clear => {
                    self.fail_hopeless_barrier();
                    break;
                }
            }
        }
        None
    }

    fn report(&mut self, Fault { rank, status, cause }: Fault) {
        self.reported[rank] = true;
        self.fail(status, &format!("rank {rank} {cause}"));
        if !self.options.keep_going || matches!(self.server.clients[rank].stage, Stage::Aborted(_) | Stage::Broken(_)) {
            self.end(Signal::SIGTERM, TIME_TO_EXIT);
        }
    }

    fn fail_hopeless_barrier(&mut self) {
        let is_gone = |rank: &usize| self.reported[*rank] || self.processes[*rank].status().is_some();
        let is_absent = |rank: &usize| self.server.clients[*rank].stage != Stage::InBarrier;
        // A rank that failed is the likelier cause than one that has shut down since.
        let absent = (0..self.processes.len()).filter(is_gone).filter(is_absent);
        if let Some(absent) = absent.min_by_key(|rank| !self.reported[*rank]) {
            self.server.fail_barrier(absent);
        }
    }

    fn escalate(&mut self) {
        match self.phase {
            Phase::Running => self.time_out(),
            Phase::Explaining => self.end(Signal::SIGTERM, TIME_TO_EXIT),
            Phase::Ending | Phase::Killed => {
                self.signal_all(Signal::SIGKILL);
                self.phase = Phase::Killed;
                self.deadline = self.interrupted.then(|| Instant::now() + TIME_TO_EXIT);
            }
        }
    }

    fn time_out(&mut self) {
        self.interrupted = true;
        self.fail(TIMED_OUT, &format!("the job timed out after {:?}", self.options.timeout.unwrap_or_default()));
        let explaining: Vec<_> = (0..self.processes.len()).filter(|rank| self.server.explains(*rank)).collect();
        explaining.iter().for_each(|rank| self.signal_program(*rank, Signal::SIGUSR1));
        self.phase = Phase::Explaining;
        self.deadline = Some(Instant::now() + if explaining.is_empty() { Duration::ZERO } else { TIME_TO_EXPLAIN });
    }

    fn fail(&mut self, status: u8, message: &str) {
        self.status.get_or_insert(status);
        self.console.say(message);
    }

    fn end(&mut self, signal: Signal, grace: Duration) {
        self.signal_all(signal);
        // A stopped rank acts on no signal but SIGKILL.
        self.signal_all(Signal::SIGCONT);
        self.phase = Phase::Ending;
        self.deadline = Some(Instant::now() + grace);
    }

    fn signal_all(&self, signal: Signal) {
        self.processes.iter().for_each(|process| process.signal_group(signal));
    }

    /// Signals the rank's program alone, since a wrapper script around it would die.
    fn signal_program(&self, rank: usize, signal: Signal) {
        self.processes[rank].signal_one(self.server.clients[rank].speaker, signal);
    }
}

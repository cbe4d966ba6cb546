//! Runs a test's body on the ranks of a real job: copies of the test's own process that meet on loopback.
//!
//! With `TEST_PLACE` set to `NETMOD HOST ADDRESS`, the same test runs on hosts 0 and 1 at once. Each starts its half
//! of the ranks, which meet at host 0's `ADDRESS` and use `NETMOD` in place of tcp.
#![allow(dead_code, reason = "each test file uses a part")]

pub(crate) mod wiring;

use std::cell::Cell;
use std::io::{Read, Seek};
use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use nemra::Job;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, raise};

use self::wiring::Wiring;

/// Where the ranks are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// On one node.
    Shm,
    /// Each on a node of its own.
    Network,
    /// On two nodes: the lower half of the ranks, and the upper.
    Mixed,
}

/// The netmod between nodes.
pub(crate) fn network() -> String {
    Place::get().map_or("tcp".to_owned(), |place| place.netmod)
}

/// `full`, or `small` where hosts may be emulated and slow.
pub(crate) fn scaled(full: usize, small: usize) -> usize {
    if Place::get().is_some() { small } else { full }
}

struct Place {
    netmod: String,
    host: usize,
    address: String,
}

impl Place {
    fn get() -> Option<Self> {
        let text = env::var("TEST_PLACE").ok()?;
        let [netmod, host, address] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("bad TEST_PLACE") };
        Some(Self { netmod: netmod.to_owned(), host: host.parse().unwrap(), address: address.to_owned() })
    }
}

/// A job that is yet to be started.
pub(crate) struct Ranks {
    size: usize,
    layouts: Vec<Layout>,
    settings: Vec<(Option<usize>, String, String)>,
    prepare: fn(usize),
    doomed: Vec<usize>,
    links: Option<usize>,
    timeout: Duration,
}

/// A job of `size` ranks, to be run in each layout that makes sense for that size.
pub(crate) fn ranks(size: usize) -> Ranks {
    let layouts = [Layout::Shm, Layout::Network, Layout::Mixed][..size.min(3)].to_vec();
    let timeout = Duration::from_secs(100);
    Ranks { size, layouts, settings: Vec::new(), prepare: |_| (), doomed: Vec::new(), links: None, timeout }
}

impl Ranks {
    pub(crate) fn only(self, layout: Layout) -> Self {
        Self { layouts: vec![layout], ..self }
    }

    /// Puts each rank into a network namespace with so many links: see `wiring`.
    pub(crate) fn wired(self, links: usize) -> Self {
        Self { links: Some(links), ..self.only(Layout::Network) }
    }

    /// Allows the job this much more time.
    pub(crate) fn longer_by(self, time: Duration) -> Self {
        Self { timeout: self.timeout + time, ..self }
    }

    pub(crate) fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((None, name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn set_for(mut self, rank: usize, name: &str, value: &str) -> Self {
        self.settings.push((Some(rank), name.to_owned(), value.to_owned()));
        self
    }

    /// Runs `prepare` in each rank before it joins the job.
    pub(crate) fn prepare(self, prepare: fn(usize)) -> Self {
        Self { prepare, ..self }
    }

    /// Expects `rank` to fail. All others must succeed.
    pub(crate) fn doomed(mut self, rank: usize) -> Self {
        self.doomed.push(rank);
        self
    }

    /// Runs `body` on every rank and then shuts down. Returns what the ranks on this host printed.
    pub(crate) fn run(self, body: impl FnOnce(&Job)) -> String {
        self.run_from_start(|| {
            let job = nemra::init().unwrap();
            body(&job);
            job.shutdown().unwrap();
        })
    }

    /// Like `run`, with the handle for threads.
    pub(crate) fn run_shared(self, body: impl FnOnce(&nemra::shared::Job)) -> String {
        self.run_from_start(|| {
            let job = nemra::shared::init().unwrap();
            body(&job);
            job.shutdown().unwrap();
        })
    }

    /// Like `run`, for a body that joins the job itself.
    pub(crate) fn run_from_start(self, body: impl FnOnce()) -> String {
        thread_local!(static JOBS: Cell<usize> = const { Cell::new(0) });
        // A rank runs its test from the top, and skips the jobs before its own.
        let number = JOBS.replace(JOBS.get() + 1);
        let Ok(own) = env::var("TEST_JOB") else {
            // Between hosts, a job on one node would test nothing new.
            let layouts = self
                .layouts
                .iter()
                .filter(|&&layout| Place::get().is_none() || self.layouts.len() == 1 || layout != Layout::Shm);
            return layouts.map(|&layout| self.supervise(number, layout)).collect();
        };
        if own != number.to_string() {
            return String::new();
        }
        set_pdeathsig(Signal::SIGKILL).unwrap();
        (self.prepare)(env::var("NEMRA_RANK").unwrap().parse().unwrap());
        body();
        process::exit(0)
    }

    fn supervise(&self, number: usize, layout: Layout) -> String {
        let test = thread::current().name().unwrap().to_owned();
        let place = Place::get().filter(|_| layout != Layout::Shm);
        let half = |rank: usize| rank * 2 / self.size;
        let (meet, key) = match &place {
            Some(place) => {
                (format!("{}:{}", place.address, 20_000 + number * 3 + layout as usize), format!("{test} on two hosts"))
            }
            None => {
                let meet = self.links.map_or_else(free_address, |_| wiring::MEET.to_owned());
                (meet, format!("{test} {} {number} {layout:?}", process::id()))
            }
        };
        let wiring = self.links.map(|links| Wiring::new(self.size, links));
        let mut output = tempfile::NamedTempFile::new().unwrap();
        let log = std::fs::File::options().append(true).open(output.path()).unwrap();
        let start = |rank: usize| {
            let node = [0, rank, half(rank)][layout as usize];
            let netmods = if layout == Layout::Shm { "shm".to_owned() } else { format!("shm,{}", network()) };
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["--exact", &test, "--nocapture", "--include-ignored"]).env("TEST_JOB", number.to_string());
            command.env("NEMRA_RANK", rank.to_string()).env("NEMRA_SIZE", self.size.to_string());
            command.env("NEMRA_MEET", &meet).env("NEMRA_KEY", &key);
            command.env("NEMRA_NODE", node.to_string()).env("NEMRA_NETMODS", netmods);
            wiring.iter().for_each(|wiring| wiring.place(rank, &mut command));
            for (_, name, value) in self.settings.iter().filter(|(only, ..)| only.is_none_or(|only| only == rank)) {
                command.env(format!("NEMRA_{}", name.to_uppercase()), value);
            }
            (rank, command.stdout(Stdio::null()).stderr(log.try_clone().unwrap()).spawn().unwrap())
        };
        let here = (0..self.size).filter(|&rank| place.as_ref().is_none_or(|place| place.host == half(rank)));
        let verdict = self.judge(here.map(start).collect());
        let mut printed = String::new();
        output.rewind().and_then(|()| output.read_to_string(&mut printed)).unwrap();
        verdict.unwrap_or_else(|problem| panic!("in the {layout:?} layout, {problem}:\n{printed}"));
        printed
    }

    fn judge(&self, mut running: Vec<(usize, Child)>) -> Result<(), String> {
        let (deadline, mut problem) = (Instant::now() + self.timeout, None);
        let is_wrong = |rank, status: ExitStatus| status.success() == self.doomed.contains(&rank);
        while !running.is_empty() && problem.is_none() {
            thread::sleep(Duration::from_millis(2));
            running.retain_mut(|(rank, child)| {
                let Some(status) = child.try_wait().unwrap() else { return true };
                problem =
                    problem.take().or(is_wrong(*rank, status).then(|| format!("rank {rank} ended with {status}")));
                false
            });
            problem = problem.or((Instant::now() > deadline).then(|| "the job timed out".to_owned()));
        }
        for (_, mut child) in running {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
        problem.map_or(Ok(()), Err)
    }
}

/// A free port on a loopback address that no other running test uses.
pub(crate) fn free_address() -> String {
    let [_, a, b, c] = process::id().to_be_bytes();
    TcpListener::bind(format!("127.{}.{b}.{c}:0", a + 64)).unwrap().local_addr().unwrap().to_string()
}

/// Ends this rank as a crash would.
pub(crate) fn die() -> ! {
    raise(Signal::SIGKILL).unwrap();
    unreachable!()
}

/// Bytes that differ from those of any other seed or offset.
pub(crate) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// The value of one of a netmod's counters.
pub(crate) fn counter(job: &Job, netmod: &str, name: &str) -> u64 {
    let counters = job.counters();
    let found = counters.iter().find(|counter| (counter.netmod(), counter.name()) == (netmod, name));
    found.unwrap_or_else(|| panic!("{counters:?}")).value()
}

/// The value of one of a rail's counters.
pub(crate) fn rail_counter(job: &Job, rail: &str, name: &str) -> u64 {
    let counters = job.counters();
    let found = counters.iter().find(|counter| (counter.rail(), counter.name()) == (Some(rail), name));
    found.unwrap_or_else(|| panic!("{counters:?}")).value()
}

/// Swaps `len` bytes with the other of two ranks, and checks them.
pub(crate) fn exchange(job: &Job, len: usize) {
    let (peer, mut heard) = (1 - job.rank(), vec![0u8; len]);
    job.world().send_recv(peer, 0, &pattern(len + job.rank(), len), peer, 0, &mut heard).unwrap();
    assert!(heard == pattern(len + peer, len), "{len} bytes arrived corrupt");
}

/// Swaps messages of `len` bytes until both ranks are `done`.
pub(crate) fn exchange_until(job: &Job, len: usize, mut done: impl FnMut() -> bool) {
    loop {
        exchange(job, len);
        let mut count = [usize::from(done())];
        job.world().allreduce(&mut count, nemra::Sum).unwrap();
        if count == [2] {
            return;
        }
    }
}

/// Swaps messages of `len` bytes until `rail` brings some to both ranks.
pub(crate) fn exchange_until_on(job: &Job, len: usize, rail: &str) {
    let before = rail_counter(job, rail, "rail_bytes_received");
    exchange_until(job, len, || rail_counter(job, rail, "rail_bytes_received") > before + 4 * len as u64);
}

/// Stays outside nemra until `done`, for a minute at most.
pub(crate) fn compute_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !done() {
        assert!(Instant::now() < deadline, "nothing has happened while this rank computed");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A file by which one rank on a host tells another to stop computing.
pub(crate) fn signal_file() -> std::path::PathBuf {
    env::temp_dir().join(env::var("NEMRA_KEY").unwrap())
}

pub(crate) fn let_peer_return() {
    std::fs::write(signal_file(), "").unwrap();
}

/// Stays outside nemra until the peer has called `let_peer_return`.
pub(crate) fn compute() {
    compute_until(|| std::fs::remove_file(signal_file()).is_ok());
}

/// The CPU time that all threads of this process have taken.
pub(crate) fn cpu_time() -> Duration {
    nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap().into()
}

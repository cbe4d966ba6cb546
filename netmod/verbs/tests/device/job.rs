//! Ranks that one thread drives, and child processes.

use std::collections::{HashMap, VecDeque};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nemra_base::{Error, JobKey, OpId, Rank, RawBuf, Result, abort_on_panic};
use nemra_netmod::{Frame, Header, Outcome, Portion, Rail, Region, Remote, Rma, Setup, Sink};

pub(crate) const HEADER: Header = Header { handler: 7, word: 9 };
const CHILD: &str = "VERBS_TEST_CHILD";

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) connected: Vec<Rank>,
    pub(crate) unreachable: Vec<Error>,
    pub(crate) lost: Vec<Error>,
    pub(crate) broken: Vec<Error>,
    pub(crate) frames: VecDeque<Vec<u8>>,
    pub(crate) results: HashMap<OpId, Result<()>>,
}

impl Sink for Log {
    fn connected(&mut self, peer: Rank) {
        self.connected.push(peer);
    }
    fn unreachable(&mut self, _: Rank, cause: Error) {
        self.unreachable.push(cause);
    }
    fn frame(&mut self, _: Rank, _: Header, body: &[u8]) {
        self.frames.push_back(body.to_vec());
    }
    fn completed(&mut self, op: OpId, result: Result<()>) {
        assert!(self.results.insert(op, result).is_none(), "{op:?} completed twice");
    }
    fn lost(&mut self, _: Rank, cause: Error) {
        self.lost.push(cause);
    }
    fn broken(&mut self, _: Rank, cause: Error) {
        self.broken.push(cause);
    }
}

pub(crate) struct Member {
    pub(crate) netmod: Box<dyn Rail>,
    pub(crate) log: Log,
    /// Whether it makes no call, like a rank that computes.
    pub(crate) busy: bool,
}

impl Member {
    pub(crate) fn open(setup: &Setup) -> Self {
        Self { netmod: (nemra_netmod_verbs::FACTORY.open)(setup).unwrap().remove(0), log: Log::default(), busy: false }
    }

    pub(crate) fn count(&self, name: &str) -> u64 {
        self.netmod.counters().into_iter().find(|counter| counter.0 == name).expect("the counter exists").1
    }

    pub(crate) fn rma(&mut self) -> &mut dyn Rma {
        self.netmod.rma().unwrap()
    }

    pub(crate) fn pages_on_demand(&self) -> bool {
        self.netmod.describe().concat().contains("paged on demand")
    }
}

pub(crate) fn setup(rank: u32, size: u32, settings: &[(&str, &str)]) -> Setup {
    // The environment may name the device.
    let settings = nemra_base::Settings::load(&[nemra_netmod_verbs::FACTORY.params], settings.iter().copied()).unwrap();
    Setup { settings, ..Setup::new(Rank(rank), size, JobKey::from_secret(b"test")) }
}

/// Tests declare the memory that they lend before their job, or wait for every operation.
pub(crate) struct Job(pub(crate) Vec<Member>);

impl Job {
    pub(crate) fn new(size: u32, settings: &[(&str, &str)]) -> Self {
        Self((0..size).map(|rank| Member::open(&setup(rank, size, settings))).collect())
    }

    /// A job in which rank 0 is connected to all others.
    pub(crate) fn star(size: u32, settings: &[(&str, &str)]) -> Self {
        let mut job = Self::new(size, settings);
        (1..size as usize).for_each(|rank| job.dial(0, rank));
        job.wait("the connections", |job| job.0[1..].iter().all(|member| member.log.connected == [Rank(0)]));
        job
    }

    pub(crate) fn dial(&mut self, from: usize, to: usize) {
        let card = self.0[to].netmod.card();
        self.0[from].netmod.connect(Rank(to as u32), &card).unwrap();
    }

    pub(crate) fn wait(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !done(self) {
            let now = Instant::now();
            assert!(now < deadline, "timed out waiting for {what}; rank 0 lost {:?}", self.0[0].log.lost);
            for member in self.0.iter_mut().filter(|member| !member.busy) {
                member.netmod.poll(&mut member.log);
                member.netmod.tick(now);
            }
            std::thread::yield_now();
        }
    }

    pub(crate) fn idle(&mut self, time: Duration) {
        let end = Instant::now() + time;
        self.wait("time to pass", |_| Instant::now() > end);
    }

    pub(crate) fn try_send(&mut self, to: u32, body: &[u8]) -> bool {
        self.0[0].netmod.try_send(Rank(to), Frame::new(HEADER, body), None) != Outcome::Refused
    }

    /// Sends frames of `len` bytes until they have been refused for a while. Returns how many were taken.
    pub(crate) fn fill(&mut self, from: usize, to: u32, len: usize) -> usize {
        let (mut sent, mut last) = (0, Instant::now());
        self.wait("refusals", |job| {
            while job.0[from].netmod.try_send(Rank(to), Frame::new(HEADER, &vec![0; len]), None) != Outcome::Refused {
                (sent, last) = (sent + 1, Instant::now());
            }
            sent > 0 && last.elapsed() > Duration::from_millis(100)
        });
        sent
    }

    /// Sends a frame from rank 0, and sees it arrive.
    pub(crate) fn deliver(&mut self, to: u32, body: &[u8]) {
        self.wait("room", |job| job.try_send(to, body));
        self.wait("the frame", |job| !job.0[to as usize].log.frames.is_empty());
        assert!(self.0[to as usize].log.frames.pop_front().unwrap() == body);
    }

    pub(crate) fn result(&mut self, rank: usize, op: OpId) -> Result<()> {
        self.wait("an operation", |job| job.0[rank].log.results.contains_key(&op));
        self.0[rank].log.results.remove(&op).unwrap()
    }

    /// Has rank 1 fetch `from` of rank 0, and checks the bytes.
    pub(crate) fn transfer(&mut self, from: &[u8], into: &mut [u8]) {
        // SAFETY: both operations complete before the borrows end, or the process aborts.
        unsafe {
            let ticket = self.0[0].netmod.offer(Rank(1), RawBuf::of(from), OpId(0));
            self.0[1].netmod.fetch(Rank(0), ticket, Portion::LAST, RawBuf::of_mut(into), OpId(0));
        }
        abort_on_panic(|| self.result(1, OpId(0)).and(self.result(0, OpId(0)))).unwrap();
        assert!(from == into, "the transfer is corrupt");
    }

    /// Has rank 0 write to a peer.
    pub(crate) fn put(&mut self, peer: u32, from: &[u8], to: Remote) -> Result<()> {
        // SAFETY: the operation completes before the borrow ends, or the process aborts.
        unsafe { self.0[0].rma().put(Rank(peer), RawBuf::of(from), to, OpId(0)) };
        abort_on_panic(|| self.result(0, OpId(0)))
    }

    pub(crate) fn register(&mut self, rank: usize, memory: RawBuf, exposed: bool) -> (Region, Remote) {
        // SAFETY: the tests' memory outlives their job.
        let region = unsafe { self.0[rank].rma().register(memory, exposed) }.unwrap();
        (region, Remote { address: memory.address(), key: region.key })
    }

    /// How much the sums of these counters over all ranks grow during `work`.
    pub(crate) fn cost<const N: usize>(&mut self, names: [&str; N], work: impl FnOnce(&mut Self)) -> [u64; N] {
        let sums = |job: &Self| names.map(|name| job.0.iter().map(|member| member.count(name)).sum::<u64>());
        let before = sums(self);
        work(self);
        let after = sums(self);
        std::array::from_fn(|index| after[index] - before[index])
    }
}

pub(crate) fn pattern(seed: u8, len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251 + index / 4096) as u8 ^ seed).collect()
}

/// A command that runs the calling test again in a child, or `None` in that child.
pub(crate) fn child() -> Option<Command> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    assert!(test.contains("::"), "the thread is not named after its test, so the child would run none");
    command.args(["--ignored", "--exact", &test, "--nocapture"]);
    command.env(CHILD, "1").stdout(Stdio::null());
    std::env::var_os(CHILD).is_none().then_some(command)
}

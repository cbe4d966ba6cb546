//! Several ranks on one thread, for the tests of the netmods on sockets. The test crate supplies `FACTORY`.

#![allow(dead_code, reason = "each test crate uses a part")]

use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use nemra_base::{Error, JobKey, OpId, Rank, RawBuf, Result, abort_on_panic};
use nemra_netmod::{Frame, Header, Outcome, Portion, Rail, Setup, Sink, sleep_on};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The set-up of rank 0 of a new job.
pub(crate) fn job(size: u32, settings: &[(&str, &str)]) -> Setup {
    let mut setup = Setup::new(Rank(0), size, JobKey::generate());
    setup.settings = setup.settings.with(crate::FACTORY.params);
    settings.iter().for_each(|(name, text)| setup.settings.set(name, text).unwrap());
    setup
}

/// How many descriptors the process has open.
pub(crate) fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Lowers both limits of open files, and holds all that are left. Only a privileged process gets the limits back.
pub(crate) struct Hoard {
    files: Vec<File>,
    limits: (u64, u64),
}

impl Hoard {
    pub(crate) fn below(limit: u64) -> Self {
        let limits = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, limit, limit).unwrap();
        Self { files: std::iter::from_fn(|| File::open("/dev/null").ok()).collect(), limits }
    }

    pub(crate) fn release(&mut self, count: usize) {
        self.files.truncate(self.files.len() - count);
    }
}

impl Drop for Hoard {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, self.limits.0, self.limits.1);
    }
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) connected: Vec<Rank>,
    pub(crate) unreachable: Vec<Error>,
    /// With the connections that have broken.
    pub(crate) lost: Vec<Error>,
    /// The word of each frame.
    pub(crate) words: Vec<u64>,
    pub(crate) completed: Vec<Result<()>>,
}

impl Sink for Log {
    fn connected(&mut self, peer: Rank) {
        assert!(!self.connected.contains(&peer), "connected twice");
        self.connected.push(peer);
    }

    fn unreachable(&mut self, _: Rank, cause: Error) {
        self.unreachable.push(cause);
    }

    fn frame(&mut self, peer: Rank, header: Header, body: &[u8]) {
        assert!(self.connected.contains(&peer) && self.lost.iter().all(|cause| cause.peer() != Some(peer)));
        assert!(body.iter().all(|byte| *byte == header.word as u8), "a frame is corrupt");
        self.words.push(header.word);
    }

    fn completed(&mut self, _: OpId, result: Result<()>) {
        self.completed.push(result);
    }

    fn lost(&mut self, _: Rank, cause: Error) {
        self.lost.push(cause);
    }

    fn broken(&mut self, peer: Rank, cause: Error) {
        if self.connected.contains(&peer) { &mut self.lost } else { &mut self.unreachable }.push(cause);
    }
}

pub(crate) struct Member {
    pub(crate) rank: Rank,
    pub(crate) netmod: Box<dyn Rail>,
    log: Log,
}

impl Deref for Member {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}

impl DerefMut for Member {
    fn deref_mut(&mut self) -> &mut Log {
        &mut self.log
    }
}

impl Member {
    /// The last rail, which takes any route.
    pub(crate) fn new(job: &Setup, rank: u32) -> Self {
        let netmod = (crate::FACTORY.open)(&Setup { rank: Rank(rank), ..job.clone() }).unwrap().pop().unwrap();
        Self { rank: Rank(rank), netmod, log: Log::default() }
    }

    pub(crate) fn poll(&mut self) -> bool {
        self.netmod.poll(&mut self.log)
    }

    pub(crate) fn dial(&mut self, peer: &Self) {
        self.netmod.connect(peer.rank, &peer.netmod.card()).unwrap();
    }

    /// Sends `len` copies of the word's low byte.
    pub(crate) fn send(&mut self, peer: Rank, word: u64, len: usize) -> Outcome {
        let body = &mut [0; 64 << 10][..len];
        body.fill(word as u8);
        self.netmod.try_send(peer, Frame::new(Header { handler: 0, word }, body), None)
    }

    /// Sends numbered frames until one is refused, and returns how many were taken.
    pub(crate) fn flood(&mut self, peer: Rank) -> u64 {
        (0..).find(|word| self.send(peer, *word, 50_000) == Outcome::Refused).unwrap()
    }

    pub(crate) fn counter(&self, name: &str) -> u64 {
        self.netmod.counters().into_iter().find(|(other, _)| *other == name).unwrap().1
    }
}

/// Polls until `done`, and sleeps whenever nothing moves, so that a missed wake-up fails the test.
#[track_caller]
pub(crate) fn until<const N: usize>(members: [&mut Member; N], done: impl FnMut(&[&mut Member; N]) -> bool) {
    assert!(run(members, Duration::from_secs(60), done), "timed out");
}

/// Polls for as long as `time`.
pub(crate) fn pass<const N: usize>(members: [&mut Member; N], time: Duration) {
    run(members, time, |_| false);
}

fn run<const N: usize>(
    mut members: [&mut Member; N],
    time: Duration,
    mut done: impl FnMut(&[&mut Member; N]) -> bool,
) -> bool {
    let deadline = Instant::now() + time;
    while Instant::now() < deadline {
        let moved = members.iter_mut().fold(false, |moved, member| member.poll() | moved);
        let now = Instant::now();
        let wake = members.iter_mut().filter_map(|member| member.netmod.tick(now)).fold(deadline, Instant::min);
        if done(&members) {
            return true;
        }
        if !moved && let Some(all) = members.iter_mut().map(|it| it.netmod.arm()).collect::<Option<Vec<_>>>() {
            sleep_on(all, wake.saturating_duration_since(now));
        }
    }
    false
}

/// Has `a` dial `b`, and checks that frames pass both ways.
pub(crate) fn connect(a: &mut Member, b: &mut Member) {
    a.dial(b);
    expect_connection(a, b);
}

pub(crate) fn expect_connection(a: &mut Member, b: &mut Member) {
    until([a, b], |[a, b]| {
        assert!(a.unreachable.is_empty(), "{}", a.unreachable[0]);
        a.connected.contains(&b.rank) && b.connected.contains(&a.rank)
    });
    expect_traffic(a, b);
}

pub(crate) fn expect_traffic(a: &mut Member, b: &mut Member) {
    assert!(a.send(b.rank, 1, 8) != Outcome::Refused && b.send(a.rank, 2, 8) != Outcome::Refused);
    until([a, b], |[a, b]| a.words == [2] && b.words == [1]);
    a.words.clear();
    b.words.clear();
}

/// Ranks 0 and 1, connected.
pub(crate) fn pair(job: &Setup) -> (Member, Member) {
    let (mut a, mut b) = (Member::new(job, 0), Member::new(job, 1));
    connect(&mut a, &mut b);
    (a, b)
}

/// Has `b` fetch `from` of `a`.
pub(crate) fn transfer(a: &mut Member, from: &[u8], b: &mut Member, into: &mut [u8]) {
    // SAFETY: both operations complete below, or the process aborts.
    unsafe {
        let ticket = a.netmod.offer(b.rank, RawBuf::of(from), OpId(0));
        b.netmod.fetch(a.rank, ticket, Portion::LAST, RawBuf::of_mut(into), OpId(0));
    }
    abort_on_panic(|| until([a, b], |both| both.iter().all(|member| !member.completed.is_empty())));
    [a, b].iter_mut().for_each(|member| member.completed.pop().unwrap().unwrap());
}

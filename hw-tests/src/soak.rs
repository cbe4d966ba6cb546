//! Mixed traffic in rounds, in which every byte is checked, and perhaps the death of a rank at any moment.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nemra::{ANY_SOURCE, ANY_TAG, Error, ErrorKind, Job, Pending, Segment, Sum};
use nix::sys::signal::{Signal, raise};

/// The tagged messages of a round, between each pair of ranks.
const BURST: u32 = 4;
const DATA: u8 = 0;
const FAREWELL: u8 = 1;
/// What buffers that are touched late, and the allocator's moods, may add.
const MEMORY_SLACK: usize = 8 << 20;

/// What a soak does. All ranks give the same.
#[derive(Clone, Copy, Debug)]
pub struct Soak {
    /// How long it runs, or by when the victim is killed.
    pub time: Duration,
    /// The longest message.
    pub longest: usize,
    /// Decides the lengths, the bytes and the moment of the kill.
    pub seed: u64,
    /// The rank that gets SIGKILL.
    pub victim: Option<usize>,
    /// What more a rank may hold at the end than after the first quarter, where connections come and go.
    pub slack: Usage,
}

/// Why a round was left: an error, or news of the death while it waited for a survivor, who may have left already.
struct Interrupted(Option<Error>);

impl From<Error> for Interrupted {
    fn from(error: Error) -> Self {
        Self(Some(error))
    }
}

type Step<T = ()> = Result<T, Interrupted>;

/// The kinds of traffic, so that each has bytes of its own.
#[derive(Clone, Copy)]
enum Stream {
    Tagged,
    Active,
    Remote,
    Broadcast,
}

impl Soak {
    /// Runs this rank's part, and returns the number of rounds. It panics at anything wrong.
    pub fn run(self, job: &Job) -> u64 {
        let farewells = Rc::new(Cell::new(0));
        let counter = farewells.clone();
        job.add_handler(FAREWELL, move |_| counter.set(counter.get() + 1)).unwrap();
        let mut rounds = Rounds::new(self, job);
        match (rounds.run(), self.victim) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => unreachable!("only the death ends these rounds"),
            (Err(Interrupted(error)), None) => panic!("round {} failed: {error:?}", rounds.round),
            (Err(Interrupted(error)), Some(victim)) => {
                if let Some(error) = error {
                    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(victim)), "{error}");
                }
                for peer in rounds.peers().filter(|&peer| peer != victim) {
                    job.send_active::<u8>(peer, FAREWELL, &[]).unwrap();
                }
                // The death ends one wait.
                let wait = || job.wait_until(None, || farewells.get() == job.size() - 2);
                wait().or_else(|_| wait()).unwrap();
                assert_eq!(job.failed_ranks(), [victim]);
            }
        }
        rounds.round
    }

    /// A message, which its receiver can work out too. Each power of two is as likely a length as any other.
    fn bytes(&self, stream: Stream, from: usize, to: usize, number: u64) -> Vec<u8> {
        let parts = [stream as u64, from as u64, to as u64, number];
        let seed = parts.into_iter().fold(self.seed, |seed, part| fastrand::Rng::with_seed(seed ^ part).u64(..));
        let mut random = fastrand::Rng::with_seed(seed);
        let limit = self.longest >> random.u32(..=self.longest.ilog2());
        let mut bytes = vec![0; random.usize(..=limit)];
        random.fill(&mut bytes);
        bytes
    }
}

struct Rounds<'a> {
    soak: Soak,
    job: &'a Job,
    /// A counter, and room for the previous rank's bytes. It outlives the rounds, for peers that are still in theirs.
    segment: Segment<'a>,
    round: u64,
    /// How many of each rank's active messages have been handled.
    handled: Rc<RefCell<Vec<u64>>>,
}

impl<'a> Rounds<'a> {
    fn new(soak: Soak, job: &'a Job) -> Self {
        let handled = Rc::new(RefCell::new(vec![0; job.size()]));
        let (counts, rank) = (handled.clone(), job.rank());
        let check = move |message: &mut nemra::ActiveMessage<'_>| {
            let (from, mut counts) = (message.source(), counts.borrow_mut());
            let expected = soak.bytes(Stream::Active, from, rank, counts[from]);
            assert!(message.payload() == expected, "active message {} of rank {from} is wrong", counts[from]);
            counts[from] += 1;
        };
        job.add_handler(DATA, check).unwrap();
        Self { soak, job, segment: job.world().segment(8 + soak.longest).unwrap(), round: 0, handled }
    }

    fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.job.rank();
        (0..self.job.size()).filter(move |&peer| peer != rank)
    }

    fn run(&mut self) -> Step {
        let Soak { time, seed, victim, .. } = self.soak;
        let (start, mut warm) = (Instant::now(), None);
        loop {
            self.tagged()?;
            self.active()?;
            self.remote()?;
            let over = self.agree(victim.is_none() && warm.is_some() && start.elapsed() > time)?;
            self.round += 1;
            if over {
                break;
            }
            if self.round == 1 && victim == Some(self.job.rank()) {
                thread::spawn(move || {
                    thread::sleep(time.mul_f64(fastrand::Rng::with_seed(seed).f64()));
                    raise(Signal::SIGKILL)
                });
            }
            if warm.is_none() && self.round > 1 && start.elapsed() > time / 4 {
                warm = Some(Usage::now());
            }
        }
        Usage::now().assert_flat_since(&warm.expect("all ranks were warm"), self.soak.slack);
        Ok(())
    }

    /// Waits for a request that needs `peer`. One that needs the victim must end by itself.
    fn settle(&self, request: &impl Pending, peer: Option<usize>) -> Step {
        while !self.job.wait_all(std::slice::from_ref(request), Some(Duration::from_millis(50))) {
            if self.job.failed_ranks().iter().any(|&failed| Some(failed) != peer) {
                return Err(Interrupted(None));
            }
        }
        Ok(())
    }

    /// Even rounds receive by source and tag, in reverse, and odd ones by wildcards.
    fn tagged(&self) -> Step {
        let (world, rank) = (self.job.world(), self.job.rank());
        let message = |from, to, tag| self.soak.bytes(Stream::Tagged, from, to, self.round * BURST as u64 + tag as u64);
        let pairs: Vec<_> = self.peers().flat_map(|peer| (0..BURST).map(move |tag| (peer, tag))).collect();
        let mut sends = Vec::new();
        for &(peer, tag) in &pairs {
            sends.push((peer, world.isend(peer, tag, message(rank, peer, tag)).map_err(Error::from)?));
        }
        let (mut buffer, mut next_tags) = (vec![0u8; self.soak.longest], vec![0; self.job.size()]);
        for &(peer, tag) in pairs.iter().rev() {
            let named = self.round.is_multiple_of(2);
            let (from, tag) = if named { (Some(peer), Some(tag)) } else { (ANY_SOURCE, ANY_TAG) };
            let receive = world.irecv(from, tag, buffer).map_err(Error::from)?;
            self.settle(&receive, from)?;
            let status;
            (buffer, status) = receive.wait().map_err(Error::from)?;
            let source = status.source();
            assert_eq!((source, status.tag()), (from.unwrap_or(source), tag.unwrap_or(next_tags[source])));
            next_tags[source] += 1;
            assert!(buffer[..status.bytes()] == message(source, rank, status.tag()), "{status:?} is wrong");
        }
        for (peer, send) in sends {
            self.settle(&send, Some(peer))?;
            send.wait().map_err(Error::from)?;
        }
        Ok(())
    }

    fn active(&self) -> Step {
        for peer in self.peers() {
            self.job.send_active(peer, DATA, &self.soak.bytes(Stream::Active, self.job.rank(), peer, self.round))?;
        }
        let peers: Vec<_> = self.peers().collect();
        self.job.wait_until(None, || peers.iter().all(|&peer| self.handled.borrow()[peer] > self.round))?;
        Ok(())
    }

    fn remote(&self) -> Step {
        let (rank, size) = (self.job.rank(), self.job.size());
        let next = (rank + 1) % size;
        let written = self.soak.bytes(Stream::Remote, rank, next, self.round);
        let mut read = vec![0; written.len()];
        self.segment.put(next, 8, &written)?;
        self.segment.flush(next)?;
        self.segment.get(next, 8, &mut read)?;
        assert!(read == written, "the segment of rank {next} is wrong in round {}", self.round);
        let count = self.segment.fetch_add(0, 0, 1)?;
        assert_eq!(count / size as u64, self.round, "an addition was lost or repeated");
        Ok(())
    }

    /// Ends the round, and returns whether all ranks are ready to stop.
    fn agree(&self, ready: bool) -> Step<bool> {
        let (world, size) = (self.job.world(), self.job.size());
        let root = self.round as usize % size;
        let expected = self.soak.bytes(Stream::Broadcast, root, root, self.round);
        let mut data = if root == self.job.rank() { expected.clone() } else { vec![0; expected.len()] };
        world.broadcast(root, &mut data)?;
        assert!(data == expected, "the broadcast of round {} is wrong", self.round);

        let share = |rank: usize, index: usize| self.round * rank as u64 + index as u64;
        let mut sums: Vec<_> = (0..expected.len() / 8).map(|index| share(self.job.rank(), index)).collect();
        sums.push(ready.into());
        world.allreduce(&mut sums, Sum)?;
        let ready = sums.pop();
        let right = sums.iter().enumerate().all(|(index, &sum)| sum == (0..size).map(|rank| share(rank, index)).sum());
        assert!(right, "the allreduce of round {} is wrong", self.round);
        Ok(ready == Some(size as u64))
    }
}

/// What a process holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// In bytes.
    pub memory: usize,
    /// Open files.
    pub descriptors: usize,
}

impl Usage {
    fn now() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")).unwrap();
        let memory = kibibytes.trim().parse::<usize>().unwrap() * 1024;
        Self { memory, descriptors: fs::read_dir("/proc/self/fd").unwrap().count() }
    }

    fn assert_flat_since(&self, warm: &Self, slack: Self) {
        // In one write, since all ranks report at once.
        let report = format!("from {warm:?} to {self:?}\n");
        eprint!("{report}");
        let flat = self.descriptors <= warm.descriptors + slack.descriptors
            && self.memory <= warm.memory + MEMORY_SLACK + slack.memory;
        assert!(flat, "the rank has grown");
    }
}

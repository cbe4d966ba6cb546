//! Workloads of tagged and active messages between two ranks.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use nemra::{Group, Job};

use super::memory::{Memory, allocate, fill, has_ends, is_filled, mark_ends, require};
use super::timing::Workload;
use crate::error::Result;

const DATA: u32 = 1;
const ACKNOWLEDGE: u32 = 2;
const MARKED: u8 = 0;
const PATTERNED: u8 = 1;

const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 16 << 20;

/// How many messages of `bytes` are in flight at once.
pub(super) fn window(bytes: usize) -> usize {
    (WINDOW_BYTES / bytes.max(1)).clamp(1, WINDOW)
}

/// This rank's end of a pair.
#[derive(Clone)]
pub(super) struct Link<'job> {
    pub(super) job: &'job Job,
    pub(super) world: Group<'job>,
    pub(super) peer: usize,
    /// The lower rank sends first.
    pub(super) leads: bool,
    pub(super) registered: bool,
}

impl<'job> Link<'job> {
    pub(super) fn new(job: &'job Job, peer: usize, registered: bool) -> Self {
        Self { job, world: job.world(), peer, leads: job.rank() < peer, registered }
    }

    pub(super) fn allocate(&self, len: usize) -> Result<Memory> {
        allocate(self.job, len, self.registered)
    }
}

pub(super) struct PingPong<'job> {
    link: Link<'job>,
    outgoing: Memory,
    incoming: Memory,
}

impl<'job> PingPong<'job> {
    pub(super) fn new(link: Link<'job>, bytes: usize) -> Result<Self> {
        Ok(Self { outgoing: link.allocate(bytes)?, incoming: link.allocate(bytes)?, link })
    }
}

impl Workload for PingPong<'_> {
    fn operations(&self) -> usize {
        2
    }

    fn run(&mut self, rounds: Range<u64>) -> Result<()> {
        let Link { ref world, peer, leads, .. } = self.link;
        let (outgoing, incoming) = (&mut **self.outgoing, &mut **self.incoming);
        for round in rounds {
            mark_ends(outgoing, round as u8);
            if leads {
                world.send(peer, DATA, outgoing)?;
            }
            world.recv(peer, DATA, incoming)?;
            if !leads {
                world.send(peer, DATA, outgoing)?;
            }
            require(has_ends(incoming, round as u8))?;
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        fill(&mut self.outgoing, 0);
        self.incoming.fill(0);
        self.run(1..2)?;
        require(**self.incoming == **self.outgoing)
    }
}

/// A window of messages, each with a buffer of its own, and then an empty acknowledgement.
pub(super) struct Stream<'job> {
    link: Link<'job>,
    bytes: usize,
    both_ways: bool,
    /// `None` in a direction that this rank does not serve.
    outgoing: Option<Memory>,
    incoming: Option<Memory>,
}

impl<'job> Stream<'job> {
    pub(super) fn new(link: Link<'job>, bytes: usize, both_ways: bool) -> Result<Self> {
        let room = |needed: bool| needed.then(|| link.allocate(window(bytes) * bytes.max(1))).transpose();
        let (outgoing, incoming) = (room(both_ways || link.leads)?, room(both_ways || !link.leads)?);
        Ok(Self { link, bytes, both_ways, outgoing, incoming })
    }
}

/// The buffers of a window. Empty messages have a byte each too, which is not sent.
#[inline(always)]
fn slots(memory: &mut [u8], bytes: usize, round: u64) -> impl Iterator<Item = (&mut [u8], u8)> {
    let slots = memory.chunks_exact_mut(bytes.max(1)).map(move |slot| &mut slot[..bytes]);
    slots.zip((round..).map(|mark| mark as u8))
}

#[inline(always)]
fn mark_last(slot: &mut [u8], mark: u8) {
    if let Some(last) = slot.last_mut() {
        *last = mark;
    }
}

impl Workload for Stream<'_> {
    fn operations(&self) -> usize {
        window(self.bytes) << u8::from(self.both_ways)
    }

    fn run(&mut self, rounds: Range<u64>) -> Result<()> {
        let (Link { job, world, peer, leads, .. }, bytes) = (&self.link, self.bytes);
        let [outgoing, incoming] = [&mut self.outgoing, &mut self.incoming]
            .map(|memory| memory.as_mut().map_or(&mut [][..], |memory| &mut ***memory));
        for round in rounds {
            job.scope(|scope| {
                for (slot, _) in slots(incoming, bytes, round) {
                    scope.irecv(world, *peer, DATA, slot)?;
                }
                for (slot, mark) in slots(outgoing, bytes, round) {
                    mark_last(slot, mark);
                    scope.isend(world, *peer, DATA, slot)?;
                }
                Ok::<_, nemra::Error>(())
            })?;
            require(slots(incoming, bytes, round).all(|(slot, mark)| slot.last().is_none_or(|last| *last == mark)))?;
            if *leads {
                world.recv::<u8>(*peer, ACKNOWLEDGE, &mut [])?;
            } else {
                world.send::<u8>(*peer, ACKNOWLEDGE, &[])?;
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        self.outgoing.iter_mut().for_each(|memory| fill(memory, 0));
        self.incoming.iter_mut().for_each(|memory| memory.fill(0));
        self.run(1..2)?;
        let (Some(incoming), bytes @ 1..) = (&self.incoming, self.bytes) else { return Ok(()) };
        // The round has checked each last byte.
        let mut slots = incoming.chunks_exact(bytes).enumerate();
        require(slots.all(|(index, slot)| is_filled(&slot[..bytes - 1], index * bytes)))
    }
}

/// What the handlers have seen. A job registers them once.
#[derive(Default)]
pub(super) struct Arrivals {
    count: Cell<u64>,
    /// How many this rank has sent. A message's number is its mark.
    sent: Cell<u64>,
    wrong: Cell<bool>,
}

impl Arrivals {
    pub(super) fn register(job: &Job) -> Result<Rc<Self>> {
        let arrivals = Rc::new(Self::default());
        for tag in [MARKED, PATTERNED] {
            let seen = arrivals.clone();
            job.add_handler(tag, move |message| {
                let (data, count) = (message.payload(), seen.count.get() + 1);
                seen.count.set(count);
                if !(if tag == MARKED { has_ends(data, count as u8) } else { is_filled(data, 0) }) {
                    seen.wrong.set(true);
                }
            })?;
        }
        Ok(arrivals)
    }
}

pub(super) struct ActivePingPong<'job> {
    link: Link<'job>,
    arrivals: Rc<Arrivals>,
    outgoing: Memory,
}

impl<'job> ActivePingPong<'job> {
    pub(super) fn new(link: Link<'job>, bytes: usize, arrivals: Rc<Arrivals>) -> Result<Self> {
        Ok(Self { outgoing: link.allocate(bytes)?, link, arrivals })
    }

    #[inline(always)]
    fn exchange(link: &Link<'_>, arrivals: &Arrivals, tag: u8, data: &[u8]) -> Result<()> {
        let number = arrivals.sent.get() + 1;
        arrivals.sent.set(number);
        if link.leads {
            link.job.send_active(link.peer, tag, data)?;
        }
        link.job.wait_until(None, || arrivals.count.get() >= number)?;
        if !link.leads {
            link.job.send_active(link.peer, tag, data)?;
        }
        require(!arrivals.wrong.get())
    }
}

impl Workload for ActivePingPong<'_> {
    fn operations(&self) -> usize {
        2
    }

    fn run(&mut self, rounds: Range<u64>) -> Result<()> {
        let outgoing = &mut **self.outgoing;
        for _ in rounds {
            mark_ends(outgoing, (self.arrivals.sent.get() + 1) as u8);
            Self::exchange(&self.link, &self.arrivals, MARKED, outgoing)?;
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        fill(&mut self.outgoing, 0);
        Self::exchange(&self.link, &self.arrivals, PATTERNED, &self.outgoing)
    }
}

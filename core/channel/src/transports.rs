//! Every way in which a rank can reach others.
//!
//! A *transport* is the local one, which is called directly, or one of the netmods behind the trait.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use nemra_base::{Rank, Result, abort_on_panic};
use nemra_netmod::{Local, MOST_TRANSPORTS, Netmod, Rma, Sink};

/// For how many polls the netmods count as busy after something moved in one.
const BUSY_POLLS: u32 = 256;

/// Where the channel gets its peers' cards.
pub trait Directory {
    /// `peer`'s card for the netmod called `netmod`, if it has that netmod.
    fn card(&mut self, peer: Rank, netmod: &str) -> Result<Option<Vec<u8>>>;
}

/// One of the transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Local,
    Netmod(u8),
}

/// What came of starting a dial.
pub(crate) enum Dial {
    Started,
    PeerLacksNetmod,
}

/// A rank's transports.
pub struct Transports<L> {
    local: L,
    netmods: Vec<Box<dyn Netmod>>,
    directory: Box<dyn Directory>,
    /// A netmod has taken frames since it was last flushed or polled.
    is_unflushed: bool,
    busy_polls: u32,
}

impl<L: Local> Transports<L> {
    /// The preferred of `netmods` comes first. `directory` is asked when a peer is first dialled through one.
    ///
    /// # Panics
    /// If there are more than a rank can sleep on.
    pub fn new(local: L, netmods: Vec<Box<dyn Netmod>>, directory: Box<dyn Directory>) -> Self {
        assert!(netmods.len() < MOST_TRANSPORTS, "a rank has at most {MOST_TRANSPORTS} transports");
        Self { local, netmods, directory, is_unflushed: false, busy_polls: 0 }
    }

    /// The one that reaches this rank and its node.
    #[inline(always)]
    pub fn local(&mut self) -> &mut L {
        &mut self.local
    }

    /// All of them, the local one first.
    pub fn all(&mut self) -> impl Iterator<Item = &mut (dyn Netmod + 'static)> {
        let netmods = self.netmods.iter_mut().map(|netmod| &mut **netmod);
        [&mut self.local as &mut dyn Netmod].into_iter().chain(netmods)
    }

    /// Whether there is any beside the local one.
    #[inline(always)]
    pub fn has_netmods(&self) -> bool {
        !self.netmods.is_empty()
    }

    pub(crate) fn netmod_count(&self) -> u8 {
        self.netmods.len() as u8
    }

    #[inline]
    pub(crate) fn get(&mut self, via: Via) -> &mut dyn Netmod {
        match via {
            Via::Local => &mut self.local,
            Via::Netmod(index) => &mut *self.netmods[usize::from(index)],
        }
    }

    /// The first netmod with remote memory in hardware, and its index.
    pub(crate) fn adapter(&mut self) -> Option<(u8, &mut dyn Rma)> {
        (0..).zip(&mut self.netmods).find_map(|(index, netmod)| Some((index, netmod.rma()?)))
    }

    /// The same, for a caller that knows that there is one.
    pub(crate) fn rma(&mut self) -> &mut dyn Rma {
        self.adapter().expect("only a rank with an adapter uses one").1
    }

    pub(crate) fn dial(&mut self, index: u8, peer: Rank) -> Result<Dial> {
        let netmod = &mut self.netmods[usize::from(index)];
        let Some(card) = self.directory.card(peer, netmod.name())? else { return Ok(Dial::PeerLacksNetmod) };
        netmod.connect(peer, &card).map(|()| Dial::Started)
    }

    /// Polls each netmod into the sink that `prepare` has told which one it is.
    #[inline(always)]
    pub(crate) fn poll_netmods<S: Sink>(&mut self, sink: &mut S, prepare: impl Fn(&mut S, Via)) -> bool {
        let mut moved = false;
        for (index, netmod) in self.netmods.iter_mut().enumerate() {
            prepare(sink, Via::Netmod(index as u8));
            moved |= netmod.poll(sink);
        }
        self.is_unflushed = false;
        self.busy_polls = if moved { BUSY_POLLS } else { self.busy_polls.saturating_sub(1) };
        moved
    }

    /// Whether the netmods have had nothing to do for a while.
    #[inline(always)]
    pub(crate) fn are_netmods_quiet(&self) -> bool {
        self.busy_polls == 0 && !self.is_unflushed
    }

    /// Notes that a netmod has been given something that it may hold back.
    #[inline(always)]
    pub(crate) fn note_unflushed(&mut self) {
        self.is_unflushed = true;
    }

    #[inline(always)]
    pub(crate) fn is_unflushed(&self) -> bool {
        self.is_unflushed
    }

    #[inline(never)]
    pub(crate) fn flush(&mut self) {
        self.is_unflushed = false;
        abort_on_panic(|| self.netmods.iter_mut().for_each(|netmod| netmod.flush()));
    }

    /// Whether no netmod may still have to send a frame again.
    pub(crate) fn confirm_frames(&mut self) -> bool {
        abort_on_panic(|| self.netmods.iter_mut().fold(true, |all, netmod| netmod.confirm_frames() & all))
    }

    /// Runs their timers, and returns when to do so again, which is no later than `latest`.
    pub(crate) fn tick(&mut self, now: Instant, latest: Instant) -> Instant {
        abort_on_panic(|| self.all().filter_map(|transport| transport.tick(now)).fold(latest, Instant::min))
    }

    /// The descriptors to sleep on, unless one of them has work.
    pub(crate) fn arm(&mut self) -> Option<[Option<BorrowedFd<'_>>; MOST_TRANSPORTS]> {
        let mut descriptors = [None; MOST_TRANSPORTS];
        for (transport, descriptor) in self.all().zip(&mut descriptors) {
            *descriptor = Some(abort_on_panic(|| transport.arm())?);
        }
        Some(descriptors)
    }
}

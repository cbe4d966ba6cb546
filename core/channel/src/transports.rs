//! The two ways in which a rank can reach others.
//!
//! A *transport* is the local one, which is called directly, or the network: one netmod behind the trait, which in a
//! real job is a bond of all rails.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use nemra_base::{Rank, Result, abort_on_panic};
use nemra_netmod::{Local, MOST_TRANSPORTS, Netmod, Rma, Sink};

/// For how many polls the network counts as busy after something moved in it.
const BUSY_POLLS: u32 = 256;

/// Where the channel gets its peers' cards.
pub trait Directory {
    /// `peer`'s card for the network.
    fn card(&mut self, peer: Rank) -> Result<Vec<u8>>;
}

/// One of the transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Local,
    Network,
}

/// A rank's transports.
pub struct Transports<L> {
    local: L,
    network: Option<Box<dyn Netmod>>,
    directory: Box<dyn Directory>,
    /// The network has taken frames since it was last flushed or polled.
    is_unflushed: bool,
    busy_polls: u32,
}

impl<L: Local> Transports<L> {
    /// There must be a `network` unless `local` reaches every rank. `directory` is asked when a peer is first dialled.
    pub fn new(local: L, network: Option<Box<dyn Netmod>>, directory: Box<dyn Directory>) -> Self {
        Self { local, network, directory, is_unflushed: false, busy_polls: 0 }
    }

    /// The one that reaches this rank and its node.
    #[inline(always)]
    pub fn local(&mut self) -> &mut L {
        &mut self.local
    }

    /// The one that reaches the others, if there are any.
    #[inline(always)]
    pub fn network(&mut self) -> Option<&mut (dyn Netmod + 'static)> {
        self.network.as_deref_mut()
    }

    /// Both, the local one first.
    pub fn all(&mut self) -> impl Iterator<Item = &mut (dyn Netmod + 'static)> {
        [&mut self.local as &mut dyn Netmod].into_iter().chain(self.network.as_deref_mut())
    }

    #[inline]
    pub(crate) fn get(&mut self, via: Via) -> &mut dyn Netmod {
        match via {
            Via::Local => &mut self.local,
            Via::Network => self.network().expect("a rank with distant peers has a network"),
        }
    }

    /// The network's remote memory in hardware.
    pub(crate) fn adapter(&mut self) -> Option<&mut dyn Rma> {
        self.network()?.rma()
    }

    /// The same, for a caller that knows that there is one.
    pub(crate) fn rma(&mut self) -> &mut dyn Rma {
        self.adapter().expect("only a rank with an adapter uses one")
    }

    /// Starts to dial `peer` through the network.
    pub(crate) fn dial(&mut self, peer: Rank) -> Result<()> {
        let card = self.directory.card(peer)?;
        self.get(Via::Network).connect(peer, &card)
    }

    #[inline(always)]
    pub(crate) fn poll_network(&mut self, sink: &mut dyn Sink) -> bool {
        let moved = self.get(Via::Network).poll(sink);
        self.is_unflushed = false;
        self.busy_polls = if moved { BUSY_POLLS } else { self.busy_polls.saturating_sub(1) };
        moved
    }

    /// Whether the network has had nothing to do for a while.
    #[inline(always)]
    pub(crate) fn is_network_quiet(&self) -> bool {
        self.busy_polls == 0 && !self.is_unflushed
    }

    /// Notes that the network has been given something that it may hold back.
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
        abort_on_panic(|| self.network().into_iter().for_each(Netmod::flush));
    }

    /// Whether the network will not have to send a frame again.
    pub(crate) fn confirm_frames(&mut self) -> bool {
        abort_on_panic(|| self.network().is_none_or(Netmod::confirm_frames))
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

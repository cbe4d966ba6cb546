//! Flow control: a peer sends only what this rank has posted receives for, so no adapter ever retries for lack of one.
//!
//! Every message says up to which number its receiver may send. Where traffic is one-way, a `Grant` says only that.
//! Grants and the `Close` take no credit, so each connection has a receive for one of each. A second grant follows only
//! when the peer has used a credit of the first, and so has taken it out of its queue.

const LEAST_WINDOW: u32 = 2;
/// Nearly a whole send queue.
const WIDEST_WINDOW: u32 = 112;
/// The receives that every connection has.
pub(crate) const LEAST_RECEIVES: u32 = LEAST_WINDOW + 2;
/// A new connection takes at most this part of the spare receives. Half of those stay for connections that prove busy.
const FIRST_SHARE: u32 = 16;

/// The receives that are left when each connection of the budget has its least.
pub(crate) struct Spare {
    free: u32,
    total: u32,
    first_share: u32,
}

impl Spare {
    pub(crate) fn new(receives: u32, connections: u32) -> Self {
        let total = receives - connections * LEAST_RECEIVES;
        Self { free: total, total, first_share: connections.min(FIRST_SHARE) }
    }

    fn take(&mut self, most: u32) -> u32 {
        let taken = most.min(self.free);
        self.free -= taken;
        taken
    }
}

/// Both directions of one connection.
pub(crate) struct Credit {
    /// How many messages this rank has sent, and may have. They wrap.
    sent: u16,
    limit: u16,
    /// How many it has received, and allowed.
    received: u64,
    granted: u64,
    /// What it had allowed before its last `Grant`.
    before_grant: u64,
    window: u32,
}

impl Credit {
    pub(crate) fn new(spare: &mut Spare) -> Self {
        let window = LEAST_WINDOW
            + spare.take(
                (spare.free.saturating_sub(spare.total / 2) / spare.first_share).min(WIDEST_WINDOW - LEAST_WINDOW),
            );
        Self { sent: 0, limit: 0, received: 0, granted: window.into(), before_grant: 0, window }
    }

    /// The limit for a greeting. Those may come late, when the peer has long had a higher one and ignores it.
    pub(crate) fn first_limit(&self) -> u16 {
        self.granted as u16
    }

    pub(crate) fn give_back(&self, spare: &mut Spare) {
        spare.free += self.window - LEAST_WINDOW;
    }

    #[inline]
    pub(crate) fn may_send(&self) -> bool {
        self.sent != self.limit
    }

    #[inline]
    pub(crate) fn spend(&mut self) {
        self.sent = self.sent.wrapping_add(1);
    }

    /// Takes note of the limit that the peer has sent.
    #[inline]
    pub(crate) fn on_limit(&mut self, limit: u16) {
        self.limit = limit;
    }

    /// Counts a message that took a credit. Returns false if the peer had none.
    #[inline]
    pub(crate) fn on_message(&mut self) -> bool {
        self.received += 1;
        self.received <= self.granted
    }

    /// The limit to put in a message that is about to leave.
    #[inline]
    pub(crate) fn renew(&mut self) -> u16 {
        self.granted = self.received + u64::from(self.window);
        self.granted as u16
    }

    #[inline]
    pub(crate) fn is_grant_due(&self) -> bool {
        self.received + u64::from(self.window / 2) >= self.granted && self.received > self.before_grant
    }

    /// Prepares for a `Grant`. A peer that needs one is busy, so its window grows unless spare receives are scarce.
    pub(crate) fn begin_grant(&mut self, spare: &mut Spare) {
        self.before_grant = self.granted;
        if spare.free >= spare.total / 4 {
            self.window += spare.take(self.window.min(WIDEST_WINDOW - self.window).min(spare.free / 4));
        } else if spare.free < spare.total / 8 {
            let surplus = (self.window - LEAST_WINDOW) / 4;
            self.window -= surplus;
            spare.free += surplus;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn the_last_of_many_connections_still_grows_when_it_is_busy() {
        let mut spare = Spare::new(2032, 128);
        let mut last = (0..128).map(|_| Credit::new(&mut spare)).fold(None, |_, credit| Some(credit)).unwrap();
        (0..8).for_each(|_| last.begin_grant(&mut spare));
        assert_eq!(last.window, WIDEST_WINDOW);
    }

    /// Two ends whose sends and receives are interleaved at random, beside a third connection that comes and goes.
    #[test]
    fn no_message_lacks_a_receive_and_no_sender_waits_for_ever() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut spare = Spare::new(3 * LEAST_RECEIVES + random.u32(0..300), 3);
            let (mut ends, mut third) = ([(); 2].map(|()| Credit::new(&mut spare)), None);
            let limits = [ends[1].renew(), ends[0].renew()];
            ends.iter_mut().zip(limits).for_each(|(end, limit)| end.on_limit(limit));
            let mut inboxes = [(); 2].map(|()| VecDeque::new());
            let weights = [(); 5].map(|()| random.u32(1..20));
            for _ in 0..if seed == 0 { 2_000_000 } else { 10_000 } {
                let step = random.usize(0..5);
                let me = step % 2;
                match step / 2 {
                    _ if random.u32(0..20) >= weights[step] => {}
                    0 if ends[me].may_send() => {
                        ends[me].spend();
                        inboxes[1 - me].push_back((ends[me].renew(), true));
                    }
                    0 => assert!(inboxes.iter().any(|inbox| !inbox.is_empty()), "seed {seed}: stuck"),
                    1 => {
                        let Some((limit, counts)) = inboxes[me].pop_front() else { continue };
                        ends[me].on_limit(limit);
                        assert!(!counts || ends[me].on_message(), "seed {seed}");
                        if ends[me].is_grant_due() {
                            ends[me].begin_grant(&mut spare);
                            inboxes[1 - me].push_back((ends[me].renew(), false));
                        }
                    }
                    _ => match third.take() {
                        None => third = Some(Credit::new(&mut spare)),
                        Some(credit) => credit.give_back(&mut spare),
                    },
                }
                for (end, inbox) in ends.iter().zip(&inboxes) {
                    assert!(inbox.len() <= end.window as usize + 1, "seed {seed}: a message found no receive");
                }
            }
            ends.iter().chain(&third).for_each(|credit| credit.give_back(&mut spare));
            assert_eq!(spare.free, spare.total);
        }
    }
}

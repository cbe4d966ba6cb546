//! What a program did and got, and the rules that this must obey.

use nemra_base::{ErrorKind, Rank};
use nemra_channel::Key;

/// A failure's kind and peer.
pub(crate) type Outcome = Result<(), (ErrorKind, Option<Rank>)>;

#[derive(PartialEq)]
pub(crate) struct Sent {
    pub(crate) from: Rank,
    /// Its peer is the receiver.
    pub(crate) key: Key,
    /// Begins with the message's index in `Record::sends`.
    pub(crate) data: Vec<u8>,
    pub(crate) outcome: Option<Outcome>,
}

#[derive(PartialEq)]
pub(crate) struct Received {
    pub(crate) at: Rank,
    pub(crate) key: Key,
    pub(crate) data: Vec<u8>,
    pub(crate) status: Option<nemra_channel::Status>,
    pub(crate) outcome: Option<Outcome>,
    /// It was still posted when nothing more could arrive.
    pub(crate) unmatched: bool,
}

/// A collective, or an access to a segment.
#[derive(PartialEq)]
pub(crate) struct Computed {
    pub(crate) at: Rank,
    pub(crate) data: Vec<u8>,
    /// Absent for a fetch-add of 1 to rank 0's counter.
    pub(crate) expected: Option<Vec<u8>>,
    pub(crate) outcome: Option<Outcome>,
}

/// Everything in the order in which it was started. Outcomes are absent only at a rank that died.
#[derive(Default, PartialEq)]
pub(crate) struct Record {
    pub(crate) sends: Vec<Sent>,
    pub(crate) receives: Vec<Received>,
    pub(crate) computed: Vec<Computed>,
    /// By sender and receiver: the active messages sent, and the numbers that came back in their replies.
    pub(crate) echoes: Vec<(Rank, Rank, u64, Vec<u64>)>,
    pub(crate) dead: Option<Rank>,
    /// How many receives took their message straight from the local transport.
    pub(crate) direct_receives: usize,
}

/// How often each thing happened, to show that the programs reach it.
#[derive(Debug, Default)]
pub(crate) struct Totals {
    delivered: usize,
    truncated: usize,
    cancelled: usize,
    failed: usize,
    computed: usize,
    direct: usize,
}

impl Totals {
    pub(crate) fn add(&mut self, other: Self) {
        self.delivered += other.delivered;
        self.truncated += other.truncated;
        self.cancelled += other.cancelled;
        self.failed += other.failed;
        self.computed += other.computed;
        self.direct += other.direct;
    }

    pub(crate) fn has_seen_everything(&self, times: usize) -> bool {
        [self.delivered, self.truncated, self.cancelled, self.failed, self.computed, self.direct]
            .iter()
            .all(|&count| count > times)
    }
}

impl Received {
    fn accepts(&self, sent: &Sent) -> bool {
        self.at == sent.key.peer
            && self.key.context() == sent.key.context()
            && [Key::ANY_SOURCE, sent.from].contains(&self.key.peer)
            && [Key::ANY_TAG, sent.key.tag()].contains(&self.key.tag())
    }

    fn message(&self) -> Option<usize> {
        matches!(self.outcome, Some(Ok(()) | Err((ErrorKind::Truncated, _))))
            .then(|| bytemuck::pod_read_unaligned(&self.data[..8]))
    }
}

impl Record {
    pub(crate) fn check(&self) -> Totals {
        let mut totals = Totals { direct: self.direct_receives, ..Totals::default() };
        self.check_messages(&mut totals);
        self.check_order();
        self.check_computed(&mut totals);
        for (from, to, sent, replies) in &self.echoes {
            assert!(replies.iter().copied().eq(0..replies.len() as u64), "replies out of order");
            assert!(replies.len() as u64 == *sent || self.is_dead(*from) || self.is_dead(*to), "a reply is missing");
        }
        totals
    }

    fn is_dead(&self, rank: Rank) -> bool {
        self.dead == Some(rank)
    }

    fn blames_the_dead(&self, outcome: Option<Outcome>) -> bool {
        self.dead.is_some() && outcome == Some(Err((ErrorKind::PeerFailed, self.dead)))
    }

    /// Every message between survivors arrives exactly once and intact, and only a death makes anything fail.
    fn check_messages(&self, totals: &mut Totals) {
        let mut arrivals = vec![0; self.sends.len()];
        for receive in self.receives.iter().filter(|receive| receive.outcome.is_some()) {
            if let Some(index) = receive.message() {
                let (sent, status) = (&self.sends[index], receive.status.unwrap());
                let len = sent.data.len().min(receive.data.len());
                assert!(receive.accepts(sent) && receive.data[..len] == sent.data[..len], "message {index} is wrong");
                assert_eq!((status.source, status.tag, status.len), (sent.from, sent.key.tag(), sent.data.len()));
                assert_eq!(receive.outcome == Some(Ok(())), len == sent.data.len());
                arrivals[index] += 1;
                *if len == sent.data.len() { &mut totals.delivered } else { &mut totals.truncated } += 1;
            } else if receive.outcome == Some(Err((ErrorKind::Cancelled, None))) {
                assert!(!(receive.unmatched && self.is_dead(receive.key.peer)), "a receive from the dead would hang");
                totals.cancelled += 1;
            } else {
                assert!(self.blames_the_dead(receive.outcome), "{:?}", receive.outcome);
                assert!(receive.key.peer == Key::ANY_SOURCE || self.is_dead(receive.key.peer));
                totals.failed += 1;
            }
        }
        for (index, (sent, arrivals)) in self.sends.iter().zip(arrivals).enumerate() {
            if self.is_dead(sent.from) || self.is_dead(sent.key.peer) {
                assert!(
                    arrivals <= 1
                        && (matches!(sent.outcome, None | Some(Ok(()))) || self.blames_the_dead(sent.outcome))
                );
            } else {
                assert_eq!((arrivals, sent.outcome), (1, Some(Ok(()))), "message {index}");
            }
        }
    }

    /// No message overtakes an earlier one of its sender, and none passes over an earlier receive.
    fn check_order(&self) {
        for (position, later) in self.receives.iter().enumerate() {
            let Some(taken) = later.message() else { continue };
            for earlier in self.receives[..position].iter().filter(|earlier| earlier.accepts(&self.sends[taken])) {
                assert!(!earlier.unmatched, "message {taken} passed over a receive");
                let overtaker = earlier.message().filter(|&other| self.sends[other].from == self.sends[taken].from);
                assert!(overtaker.is_none_or(|other| other < taken), "message {taken} was overtaken");
            }
        }
    }

    fn check_computed(&self, totals: &mut Totals) {
        let mut tickets = Vec::new();
        for computed in self.computed.iter().filter(|computed| !self.is_dead(computed.at)) {
            if computed.outcome != Some(Ok(())) {
                assert!(self.blames_the_dead(computed.outcome), "{:?}", computed.outcome);
            } else if let Some(expected) = &computed.expected {
                assert!(computed.data == *expected, "a wrong result at {}", computed.at);
                totals.computed += 1;
            } else {
                tickets.push(bytemuck::pod_read_unaligned::<u64>(&computed.data));
            }
        }
        tickets.sort_unstable();
        assert!(tickets.is_sorted_by(|a, b| a < b), "a fetch-add was lost");
        assert!(self.dead.is_some() || tickets.iter().copied().eq(0..tickets.len() as u64));
    }
}

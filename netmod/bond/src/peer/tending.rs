//! The calls on the rails that a peer's state asks for, and its timers.

use std::mem;
use std::time::{Duration, Instant};

use nemra_netmod::{Header, Outcome, Portion};

use super::{Peer, Standing};
use crate::calls::Purpose;
use crate::fetches::Pull;
use crate::offers::RailOffer;
use crate::rails::Rails;
use crate::shared::{SWEEP_EVERY, Shared};
use crate::wire::Note;

/// For how many sweeps without a frame the other links of a dying peer are waited for.
const GRACE_SWEEPS: u32 = 4;
/// And for how many in all, since a peer that has broken the protocol may go on sending.
const LONGEST_GRACE_SWEEPS: u32 = 100;
/// Frames move to a link that has shown itself this much faster, over this many of the shortest ranges.
const CLEARLY_FASTER: f64 = 1.5;
const TELLING_RANGES: usize = 8;

impl Peer {
    /// Does what there is room for, and returns whether that was all.
    pub(crate) fn tend(&mut self, rails: &mut Rails, shared: &mut Shared) -> bool {
        self.dial(rails, shared);
        self.is_due = false;
        self.watch_connections(rails);
        self.choose_carrier(rails, shared);
        self.report_fallback(rails, shared);
        self.post_accesses(rails, shared);
        self.answer_wants(rails, shared);
        // Requests for tickets go first, so that their answers do not wait behind data.
        self.send_notes(rails);
        self.pull(rails, shared);
        let has_sent_notes = self.send_notes(rails);
        let has_sent_stream = self.send_stream(rails, shared);
        if self.has_refused && self.outgoing.is_open(shared.tuning.window) {
            (self.has_refused, shared.has_new_room) = (false, true);
        }
        has_sent_notes && has_sent_stream
    }

    /// Has every connection watched for the peer's death, also those to come.
    pub(crate) fn watch(&mut self, shared: &mut Shared) {
        self.is_watched = true;
        self.make_due(shared);
    }

    fn watch_connections(&mut self, rails: &mut Rails) {
        for (rail, connection) in self.links.up_mut().filter(|(_, it)| self.is_watched && !it.is_watched) {
            connection.is_watched = true;
            rails[rail].watch(self.rank);
        }
    }

    fn choose_carrier(&mut self, rails: &Rails, shared: &mut Shared) {
        let best = self.links.carrier(self.preferred);
        let former = mem::replace(&mut self.carrier, best);
        if former != best {
            best.iter().for_each(|&(rail, _)| tracing::debug!("the route to {} is {}", self.rank, rails[rail].label()));
            self.outgoing.rewind();
            self.incoming.can_prepend = best.is_some_and(|(rail, _)| rails[rail].can_prepend());
            self.last_carrier = (best.map_or(self.last_carrier.0, |(rail, _)| rail), self.outgoing.acknowledged());
            if let Some((rail, _)) = former.filter(|&(rail, stamp)| !self.links.has(rail, stamp)) {
                shared.counters[rail].failovers += u64::from(matches!(self.standing, Standing::Connected));
                // This rank's last acknowledgement may have been lost with the connection.
                self.incoming.acknowledge_from(0);
            }
        }
    }

    fn answer_wants(&mut self, rails: &mut Rails, shared: &mut Shared) {
        for (rail, connection) in self.links.up_mut() {
            for offer in connection.wanted.drain(..) {
                let on = (self.rank, rail, connection.stamp);
                let ticket = self.offers.ticket(offer, on, &mut rails[rail], &mut shared.calls, &mut shared.operations);
                connection.notes.push_back(ticket.map_or(Note::Deny(offer), |ticket| Note::Grant(offer, ticket)));
            }
        }
    }

    fn send_notes(&mut self, rails: &mut Rails) -> bool {
        let mut has_sent_all = true;
        for (rail, connection) in self.links.up_mut() {
            while connection.notes.pop_front_if(|note| rails.send_note(rail, self.rank, *note)).is_some() {}
            has_sent_all &= connection.notes.is_empty();
        }
        has_sent_all
    }

    fn pull(&mut self, rails: &mut Rails, shared: &mut Shared) {
        while let Some(Pull { rail, ticket, range }) = self.fetches.next_pull(&mut self.links, &mut shared.operations) {
            let connection = self.links.get(rail).expect("a stripe is up");
            let (portion, into) = (Portion::at(range.offset), range.into);
            if into.len() < range.whole.len() {
                // SAFETY: the range holds its operation.
                unsafe { rails[rail].anticipate(range.whole) };
            }
            connection.pace.begin(into.len(), shared.host.now());
            let call = shared.calls.begin(self.rank, connection.stamp, Purpose::Fetch(range));
            // SAFETY: the ranges of a fetch do not overlap, and the call holds this one until the rail completes it.
            unsafe { rails[rail].fetch(self.rank, ticket, portion, into, call) };
        }
    }

    fn send_stream(&mut self, rails: &mut Rails, shared: &mut Shared) -> bool {
        let Some((rail, _)) = self.carrier else { return true };
        // A rail wakes its rank for the last frame that it has refused, so none may follow that.
        if self.links.get(rail).is_some_and(|connection| !connection.notes.is_empty()) {
            return false;
        }
        let longest = rails[rail].limits().frame;
        self.incoming.send_acknowledgement_alone(|note| rails.send_note(rail, self.rank, note))
            && self.outgoing.pump(longest, |frame| {
                let is_taken = rails[rail].try_send(self.rank, frame, None) != Outcome::Refused;
                if is_taken && frame.header.handler != Header::RESERVED {
                    shared.counters[rail].bytes_sent += frame.body_len() as u64;
                }
                is_taken
            })
    }

    /// Ends an offer on a rail, unless its connection has broken and so ended it.
    pub(crate) fn withdraw(&self, offer: RailOffer, rails: &mut Rails) {
        if self.links.has(offer.rail, offer.stamp) {
            rails[offer.rail].withdraw(self.rank, offer.ticket);
        }
    }

    /// Whether the peer has acknowledged everything. If not, it is asked to.
    pub(crate) fn confirm_frames(&mut self, shared: &mut Shared) -> bool {
        if self.outgoing.ask_to_confirm() {
            self.make_due(shared);
        }
        self.kept() == 0
    }

    /// Lets the sends end that have lent their data. Returns false if it is too early for that.
    pub(crate) fn copy_loans(&mut self, shared: &mut Shared) -> bool {
        self.outgoing.copy_loans(&mut shared.operations)
    }

    /// Runs the timers. It does nothing for a peer that is lost.
    pub(crate) fn sweep(&mut self, now: Instant, rails: &Rails, shared: &mut Shared) {
        let positions = (self.incoming.received(), self.outgoing.end());
        let before = mem::replace(&mut self.swept, positions);
        match &mut self.standing {
            Standing::New if self.links.are_dials_in_vain(|rail| rails[rail].is_dial_unanswered(self.rank)) => {
                self.links.call_up_spare();
                // A rail that cannot ask the peer's kernel would dial for ever.
                self.doubted_for += SWEEP_EVERY * u32::from(self.is_watched);
                if self.doubted_for > shared.tuning.peer_timeout {
                    return self.give_up_for_silence("no dial is answered", shared);
                }
            }
            // A dial to a peer that computes takes long, and is no reason to call on spares.
            Standing::New => self.doubted_for = Duration::ZERO,
            Standing::Connected => self.links.call_up_spare(),
            Standing::Dying { cause, sweeps, quiet_sweeps, .. } => {
                *sweeps += 1;
                *quiet_sweeps = if before.0 == positions.0 { *quiet_sweeps + 1 } else { 0 };
                if *quiet_sweeps >= GRACE_SWEEPS || *sweeps >= LONGEST_GRACE_SWEEPS {
                    let cause = cause.clone();
                    return self.give_up(cause, shared);
                }
            }
            Standing::Ended(_) => return,
        }
        if before == positions {
            self.outgoing.trim();
        }
        if !self.accesses.is_waiting() {
            self.links.drop_demands();
        }
        self.links.sweep(now);
        if self.incoming.acknowledge_from(1) | self.review_favourite(shared) | self.links.due_dial().is_some() {
            self.make_due(shared);
        }
    }

    /// Asks for frames on another link if that is clearly the fastest, and returns whether it has.
    fn review_favourite(&mut self, shared: &Shared) -> bool {
        let least = TELLING_RANGES * shared.tuning.shortest_range;
        let speeds = self.links.stripes().filter_map(|(rail, connection)| Some((rail, connection.pace.speed(least)?)));
        let current = self.links.carrier(self.favourite).map(|(rail, _)| rail);
        let Some((_, present)) = speeds.clone().find(|(rail, _)| Some(*rail) == current) else { return false };
        let fastest = speeds.max_by(|(_, one), (_, other)| one.total_cmp(other));
        let Some((rail, _)) = fastest.filter(|(_, speed)| *speed > CLEARLY_FASTER * present) else { return false };
        self.favourite = Some(rail);
        self.links.get(rail).expect("a stripe is up").notes.push_back(Note::Prefer);
        true
    }
}

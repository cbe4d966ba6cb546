//! What follows from a rail's reports of one peer. Nothing here calls a rail.

use std::fmt::Display;

use nemra_base::{Error, Result};
use nemra_netmod::Header;

use super::{Peer, Standing};
use crate::calls::{Call, Purpose, Range};
use crate::shared::{Ending, Order, Shared};
use crate::wire::{Note, Violation};

/// Far more than a million open offers in each direction can leave waiting on a connection.
const MOST_NOTES: usize = 1 << 22;

impl Peer {
    /// Returns whether this is the first connection.
    pub(crate) fn on_connected(&mut self, rail: usize, shared: &mut Shared) -> bool {
        if self.end_cause().is_some() {
            return false;
        }
        // It was unreachable, and has now dialled this rank.
        self.links.lift_bars();
        if self.links.bring_up(rail) {
            shared.notices.end_outage(rail, &mut *shared.host);
        }
        self.tell_breaks();
        self.make_due(shared);
        let is_first = matches!(self.standing, Standing::New);
        if is_first {
            self.standing = Standing::Connected;
        }
        is_first
    }

    pub(crate) fn on_broken(&mut self, rail: usize, cause: Error, shared: &mut Shared) {
        if self.end_cause().is_some() || self.links.is_barred(rail) {
            return;
        }
        tracing::info!("{cause}");
        let (now, timeout) = (shared.host.now(), shared.tuning.peer_timeout);
        let is_carrier = self.carrier.is_some_and(|(carrier, _)| carrier == rail);
        let has_stuck_frames = is_carrier && self.kept() > 0 && self.outgoing.acknowledged() == self.last_carrier.1;
        let was_up = self.links.bring_down(rail, &cause, has_stuck_frames, now);
        self.after_link_loss(rail, was_up, shared);
        if matches!(self.standing, Standing::Connected) && self.links.becomes_missed(rail) {
            shared.notices.begin_outage(rail, &cause, &mut *shared.host);
        }
        if self.links.are_all_silent(timeout) {
            self.give_up_for_silence(cause, shared);
        } else if matches!(self.standing, Standing::New) && self.links.have_all_failed() {
            shared.notices.wait(self.rank, timeout, &cause, &mut *shared.host);
        }
    }

    pub(super) fn give_up_for_silence(&mut self, cause: impl Display, shared: &mut Shared) {
        let what = format_args!(
            "is out of this rank's reach: every path between them has been silent for {}; check the links and its \
             node, or raise `peer_timeout`: {cause}",
            humantime::format_duration(shared.tuning.peer_timeout)
        );
        self.give_up_as(Ending::Silent, Error::peer_failed(self.rank, what), shared);
    }

    pub(crate) fn on_unreachable(&mut self, rail: usize, cause: Error, shared: &mut Shared) {
        if self.end_cause().is_some() || self.links.is_barred(rail) {
            return;
        }
        tracing::info!("{cause}");
        let was_up = self.links.bar(rail, &cause);
        self.after_link_loss(rail, was_up, shared);
        if self.links.are_all_barred() {
            self.give_up(self.why_all_are_barred(), shared);
        }
    }

    /// The peer lives, and has cut this rank off.
    pub(crate) fn on_rebuffed(&mut self, rail: usize, cause: Error, shared: &mut Shared) {
        match self.standing {
            Standing::New => self.give_up_as(Ending::Silent, cause, shared),
            _ => self.on_ended(rail, Ending::Silent, cause, shared),
        }
    }

    pub(crate) fn on_lost(&mut self, rail: usize, cause: Error, shared: &mut Shared) {
        self.on_ended(rail, Ending::Lost, cause, shared);
    }

    fn on_ended(&mut self, rail: usize, ending: fn(Error) -> Ending, cause: Error, shared: &mut Shared) {
        match self.standing {
            Standing::New => return self.on_unreachable(rail, cause, shared),
            Standing::Connected => {
                self.standing = Standing::Dying { ending, cause: cause.clone(), sweeps: 0, quiet_sweeps: 0 };
            }
            Standing::Dying { .. } => {}
            Standing::Ended(_) => return,
        }
        let was_up = self.links.bar(rail, &cause);
        self.after_link_loss(rail, was_up, shared);
    }

    fn after_link_loss(&mut self, rail: usize, was_up: bool, shared: &mut Shared) {
        self.make_due(shared);
        if was_up {
            shared.counters[rail].connections_broken += u64::from(matches!(self.standing, Standing::Connected));
            self.tell_breaks();
            self.fetches.unpark();
        }
        if let Standing::Dying { cause, .. } = &self.standing
            && self.links.are_all_down()
        {
            self.give_up(cause.clone(), shared);
        }
    }

    /// The news must reach the peer before the end of any offer that was being fetched on a broken connection.
    fn tell_breaks(&mut self) {
        self.links.take_untold().for_each(|theirs| self.outgoing.post(Note::Broken(theirs)));
    }

    #[cold]
    fn on_violation(&mut self, Violation(what): Violation, shared: &mut Shared) {
        self.give_up(Error::peer_failed(self.rank, what), shared);
    }

    /// Returns what is new in a frame, if it is the channel's.
    #[inline]
    pub(crate) fn on_frame<'a>(
        &mut self,
        rail: usize,
        header: Header,
        body: &'a [u8],
        shared: &mut Shared,
    ) -> Option<&'a [u8]> {
        if header.handler != Header::RESERVED {
            return self.admit(rail, body.len(), shared).map(|seen| &body[seen..]);
        }
        let note = Note::parse(header.word, body).ok_or(Violation("sent a malformed note about its rails"));
        if let Err(violation) = note.and_then(|note| self.on_note(rail, note, body.len(), shared)) {
            self.on_violation(violation, shared);
        }
        None
    }

    /// Whether all of the next frame on `rail` will be new.
    pub(crate) fn is_current(&mut self, rail: usize) -> bool {
        self.links.get(rail).is_some_and(|connection| connection.position == Some(self.incoming.received()))
    }

    /// Counts a frame of the stream. Unless it is an old one, returns how many of its bytes are.
    #[inline]
    pub(crate) fn admit(&mut self, rail: usize, len: usize, shared: &mut Shared) -> Option<usize> {
        let Some(position) = &mut self.links.get(rail)?.position else {
            self.on_violation(Violation("sent a frame without a position"), shared);
            return None;
        };
        let seen = self.incoming.admit(position, len);
        shared.counters[rail].bytes_received += len as u64;
        if self.incoming.acknowledge_if_due(shared.tuning.window) {
            self.make_due(shared);
        }
        seen
    }

    fn on_note(&mut self, rail: usize, note: Note, len: usize, shared: &mut Shared) -> Result<(), Violation> {
        if note.is_in_stream() && self.admit(rail, len, shared).is_none() {
            return Ok(());
        }
        self.make_due(shared);
        let Some(connection) = self.links.get(rail) else { return Ok(()) };
        match note {
            Note::Hello(stamp) => {
                connection.theirs = Some(stamp);
                self.fetches.unpark();
            }
            Note::Start(position) => {
                connection.position = Some(self.incoming.check_start(position)?);
                // A replay means that the last acknowledgement may have been lost.
                if position != self.incoming.received() {
                    self.incoming.acknowledge_from(0);
                }
            }
            Note::Acknowledge(position) => self.outgoing.acknowledge(position, &mut shared.operations)?,
            Note::Want(_) if connection.notes.len() > MOST_NOTES => {
                return Err(Violation("asks for tickets and does not read them"));
            }
            Note::Want(offer) => connection.wanted.push(offer),
            Note::Grant(offer, ticket) => self.fetches.grant(offer, connection.stamp, ticket),
            Note::Deny(offer) if self.fetches.is_fetching(offer) => return Err(Violation("sent a malformed ticket")),
            Note::Deny(_) => {}
            Note::Confirm => drop(self.incoming.acknowledge_from(0)),
            Note::Prefer => self.preferred = Some(rail),
            Note::Broken(stamp) => {
                let broken = self.links.up().find(|(_, connection)| connection.stamp == stamp).map(|(rail, _)| rail);
                if broken == Some(rail) {
                    return Err(Violation("called the connection broken that it was using"));
                } else if let Some(rail) = broken {
                    shared.orders.push_back(Order::Reset { peer: self.rank, rail });
                    self.on_broken(rail, Error::peer_failed(self.rank, "has lost its end of a connection"), shared);
                }
            }
            Note::Done(offer) => {
                let made = self.offers.close(offer, &mut shared.operations)?;
                shared.orders.extend(made.map(|offer| Order::Withdraw { peer: self.rank, offer }));
            }
        }
        Ok(())
    }

    pub(crate) fn on_completed(&mut self, rail: usize, call: Call, result: Result<()>, shared: &mut Shared) {
        if let Purpose::Access(access) = call.purpose {
            return self.on_accessed((rail, call.stamp), access, result, shared);
        }
        // With its connection whole, the cause of a failure lies elsewhere, and another try would fail too.
        if let Err(cause) = &result
            && self.links.has(rail, call.stamp)
        {
            self.give_up(cause.clone(), shared);
        }
        let (end, operations) = (self.end_cause().cloned(), &mut shared.operations);
        match (call.purpose, end) {
            (Purpose::Access(_), _) => unreachable!("it has been dealt with"),
            // As with one that had not been posted, a broken connection is as good as an answer.
            (Purpose::Confirmation(holds), end) => {
                let result = end.filter(|_| result.is_err()).map_or(Ok(()), Err);
                holds.into_iter().for_each(|hold| operations.release(hold, result.clone()));
            }
            (Purpose::Offer(hold), _) => operations.release(hold, Ok(())),
            (Purpose::Frame(hold), _) if result.is_ok() => operations.release(hold, Ok(())),
            (Purpose::Frame(hold), None) => self.outgoing.strand(hold, operations),
            (Purpose::Frame(hold) | Purpose::Fetch(Range { hold, .. }), Some(cause)) => {
                operations.release(hold, Err(cause));
            }
            (Purpose::Fetch(range), None) if result.is_ok() => {
                if let Some(connection) = self.links.get(rail).filter(|connection| connection.stamp == call.stamp) {
                    connection.pace.end(range.into.len(), shared.host.now());
                }
                shared.counters[rail].bytes_received += range.into.len() as u64;
                self.on_arrived(range, shared);
            }
            (Purpose::Fetch(range), None) => {
                shared.counters[rail].ranges_repeated += 1;
                self.fetches.requeue(range);
                self.make_due(shared);
            }
        }
    }

    pub(super) fn on_arrived(&mut self, range: Range, shared: &mut Shared) {
        if self.fetches.arrived(range.offer) {
            self.outgoing.post(Note::Done(range.offer));
        }
        shared.operations.release(range.hold, Ok(()));
        self.make_due(shared);
    }
}

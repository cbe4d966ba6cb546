//! The side that starts accesses in frames, and flushes them.
//!
//! An access leaves in *steps*. Most have one. Those that make the owner keep something have several, and wait while too
//! much is unanswered.

use std::collections::{BTreeMap, VecDeque};

use nemra_base::{Error, ErrorKind, OpId, Rank, Result};
use nemra_layout::{Data, DataLayout};
use nemra_netmod::{Frame, Local};
use nemra_reduce::WHOLE_ELEMENTS;

use super::fields::*;
use crate::deferred::Deferred;
use crate::ops::Ops;
use crate::rejection::Rejection::{self, Malformed};
use crate::remote::access::{Access, What};
use crate::send::Outgoing;
use crate::services::Services;
use crate::transports::Transports;

/// How much memory the unanswered requests to one peer may take, here and there.
const WINDOW: usize = 1 << 20;
/// What a request takes beside its data and its layout.
const REQUEST_BYTES: usize = 512;
/// A layout that takes more than this to describe is described step by step...
const LONGEST_DESCRIPTION: usize = 128 << 10;
/// ...for so much data each.
const DESCRIBED_STEP: usize = 32 * WHOLE_ELEMENTS;

/// A request whose reply is due.
struct Request {
    /// A ping has none.
    op: Option<OpId>,
    /// What has not been answered, and its position. It stays writable until `op` finishes.
    rest: Data,
    position: usize,
    has_missed: bool,
    /// The number of its entry in the peer's backlog.
    entry: u64,
    /// What it counts against the window.
    bytes: usize,
}

enum Awaited {
    Reply(Request),
    /// It ends with the replies before it.
    Flush(OpId),
}

enum Waiting {
    /// With how many of its bytes have left.
    Access(Access, usize),
    Flush(OpId),
}

/// The accesses to one peer.
#[derive(Default)]
struct Line {
    waiting: VecDeque<Waiting>,
    awaited: VecDeque<Awaited>,
    unanswered_bytes: usize,
    /// An access has left that no reply will confirm.
    is_dirty: bool,
    /// An access without a reply has missed, and no flush has said so.
    has_missed: bool,
    since_flush: usize,
    /// The last flush followed a single access, so the next access asks for its confirmation at once.
    flushes_each: bool,
    /// The last layout that the peer was given, unless that was part of a long one.
    described: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Asking {
    /// Ordered, so that a simulation runs the same way every time.
    lines: BTreeMap<Rank, Line>,
}

/// What a line sends with.
struct Sender<'a, L> {
    services: &'a mut Services,
    transports: &'a mut Transports<L>,
    peer: Rank,
}

impl<L: Local> Sender<'_, L> {
    fn submit(&mut self, outgoing: Outgoing) {
        self.services.submit(self.transports, self.peer, outgoing);
    }
}

impl Asking {
    pub(crate) fn start(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        mut access: Access,
    ) {
        let peer = access.peer;
        if let Some(cause) = services.peers.failure(peer) {
            return services.ops.finish(access.op, Err(cause.clone()));
        }
        let (line, sender, mut sent) =
            (self.lines.entry(peer).or_default(), &mut Sender { services, transports, peer }, 0);
        line.since_flush += 1;
        if !(line.waiting.is_empty() && line.send_steps(sender, &mut access, &mut sent)) {
            line.waiting.push_back(Waiting::Access(access, sent));
        }
    }

    /// A shorter way for a put that needs no operation. Puts have no order, so it may pass what waits.
    #[inline(always)]
    pub(crate) fn put_locally(
        &mut self,
        services: &mut Services,
        local: &mut impl Local,
        peer: Rank,
        (segment, offset): (u64, usize),
        payload: &[u8],
    ) -> bool {
        let (credit, fields) = (services.outbox.credit(peer), Fields::of(PUT).at(segment, offset));
        let is_sent = credit.fits_one_frame(size_of_val(&fields) + payload.len())
            && credit.covers_locally(payload.len())
            && local.push(peer, Frame { header: header(0), prefix: bytemuck::bytes_of(&fields), payload });
        if is_sent {
            credit.spend_locally(payload.len());
            let line = self.lines.entry(peer).or_default();
            (line.is_dirty, line.since_flush) = (true, line.since_flush + 1);
        }
        is_sent
    }

    /// Finishes `op` once a live peer has acted on all accesses so far.
    pub(crate) fn flush(
        &mut self,
        services: &mut Services,
        transports: &mut Transports<impl Local>,
        peer: Rank,
        op: OpId,
    ) {
        let line = self.lines.entry(peer).or_default();
        line.flushes_each = std::mem::take(&mut line.since_flush) == 1;
        line.waiting.push_back(Waiting::Flush(op));
        line.advance(&mut Sender { services, transports, peer });
    }

    /// Sends what has waited for replies.
    pub(crate) fn advance(&mut self, services: &mut Services, transports: &mut Transports<impl Local>, peer: Rank) {
        self.lines.get_mut(&peer).into_iter().for_each(|line| line.advance(&mut Sender { services, transports, peer }));
    }

    /// Whether a flush has anything to wait for or to report.
    #[inline]
    pub(crate) fn is_unflushed(&self, peer: Rank) -> bool {
        self.lines.get(&peer).is_some_and(Line::is_unflushed)
    }

    pub(crate) fn unflushed_peers(&self) -> impl Iterator<Item = Rank> {
        self.lines.iter().filter(|(_, line)| line.is_unflushed()).map(|(&peer, _)| peer)
    }

    /// Notes that a flush has reported the loss of a peer's accesses.
    pub(crate) fn mark_clean(&mut self, peer: Rank) {
        self.lines.entry(peer).and_modify(|line| line.is_dirty = false);
    }

    /// Fails the accesses that a peer has not answered.
    pub(crate) fn fail(&mut self, ops: &mut Ops, peer: Rank, cause: &Error) {
        let Some(line) = self.lines.get_mut(&peer) else { return };
        let Line { waiting, awaited, .. } =
            std::mem::replace(line, Line { is_dirty: line.is_unflushed(), ..Line::default() });
        let awaited = awaited.into_iter().filter_map(|it| match it {
            Awaited::Reply(request) => request.op,
            Awaited::Flush(op) => Some(op),
        });
        let waiting = waiting.into_iter().map(|(Waiting::Access(Access { op, .. }, _) | Waiting::Flush(op))| op);
        awaited.chain(waiting).for_each(|op| ops.end_share(op, Err(cause.clone())));
    }

    pub(crate) fn on_reply(&mut self, services: &mut Services, piece: Piece<'_>) -> Result<(), Rejection> {
        let Piece { peer, fields, position, data, copier } = piece;
        let unasked = Malformed("it answers no request");
        let Some(line) = self.lines.get_mut(&peer) else { return Err(unasked) };
        let Some(Awaited::Reply(request)) = line.awaited.front_mut() else { return Err(unasked) };
        let len = if fields.has(MISSED) { fields.value as usize } else { data.len() };
        if position != request.position || len > request.rest.len() {
            return Err(Malformed("it answers with what was not asked for"));
        }
        line.has_missed |= fields.has(MISSED_EARLIER);
        request.has_missed |= fields.has(MISSED);
        // SAFETY: it stays writable until the operation finishes, below.
        unsafe { request.rest.fill(0, data, copier) };
        request.rest.advance(len);
        request.position += len;
        if !request.rest.is_empty() {
            return Ok(());
        }
        // An early end would free an operand that the backlog still points to.
        if !services.outbox.has_sent(peer, request.entry) {
            return Err(Malformed("it answers a request that has not been sent whole"));
        }
        line.unanswered_bytes -= request.bytes;
        request.op.inspect(|&op| services.ops.finish(op, check_hit(peer, request.has_missed)));
        line.awaited.pop_front();
        line.end_flushes(&mut services.ops, peer);
        if !line.waiting.is_empty() {
            services.deferred.push_back(Deferred::Remote(peer));
        }
        Ok(())
    }
}

fn check_hit(peer: Rank, has_missed: bool) -> Result<()> {
    let text = || format!("an access has missed {peer}'s memory: it was freed, detached or never attached");
    if has_missed { Err(Error::new(ErrorKind::OutOfBounds, text())) } else { Ok(()) }
}

impl Line {
    #[inline]
    fn is_unflushed(&self) -> bool {
        self.is_dirty
            || self.has_missed
            || self.since_flush != 0
            || !self.awaited.is_empty()
            || !self.waiting.is_empty()
    }

    fn advance(&mut self, sender: &mut Sender<'_, impl Local>) {
        while let Some(waiting) = self.waiting.pop_front() {
            match waiting {
                Waiting::Access(mut access, mut sent) => {
                    if !self.send_steps(sender, &mut access, &mut sent) {
                        return self.waiting.push_front(Waiting::Access(access, sent));
                    }
                }
                Waiting::Flush(op) => {
                    if self.is_dirty {
                        self.ping(sender, 0);
                    }
                    self.awaited.push_back(Awaited::Flush(op));
                    self.end_flushes(&mut sender.services.ops, sender.peer);
                }
            }
        }
    }

    fn end_flushes(&mut self, ops: &mut Ops, peer: Rank) {
        while let Some(&Awaited::Flush(op)) = self.awaited.front() {
            self.awaited.pop_front();
            ops.finish(op, check_hit(peer, std::mem::take(&mut self.has_missed)));
        }
    }

    /// Sends an access from `sent` on, as far as the window allows. Returns whether all of it has gone to the backlog.
    fn send_steps(&mut self, sender: &mut Sender<'_, impl Local>, access: &mut Access, sent: &mut usize) -> bool {
        let (len, op) = (access.what.len(), access.op);
        let is_described_in_steps = nemra_layout::encoded_len(&access.target) > LONGEST_DESCRIPTION;
        let longest = match &access.what {
            _ if is_described_in_steps => DESCRIBED_STEP,
            What::Update(update) if !update.previous.is_empty() => MOST_FETCHED,
            _ => usize::MAX,
        };
        let is_whole = len <= longest && !matches!(access.what, What::Put(_, Some(_)));
        loop {
            if self.unanswered_bytes >= WINDOW {
                return false;
            }
            let step = Step {
                start: *sent,
                len: longest.min(len - *sent),
                op: if is_whole { op } else { sender.services.ops.start_part(op) },
                is_excerpt: is_described_in_steps,
            };
            *sent += step.len;
            self.send_step(sender, access, step);
            if *sent == len {
                break;
            }
        }
        if let What::Put(_, notification) = &mut access.what
            && let Some(notification) = notification.take()
        {
            let part = sender.services.ops.start_part(op);
            notification.send(sender.services, sender.transports, sender.peer, part);
        }
        if !is_whole {
            sender.services.ops.end_share(op, Ok(()));
        }
        true
    }

    fn send_step(&mut self, sender: &mut Sender<'_, impl Local>, access: &Access, step: Step) {
        let Step { start, len, op, is_excerpt } = step;
        let excerpt = is_excerpt.then(|| access.target.excerpt(start..start + len));
        let (target, position) = excerpt.as_ref().map_or((&access.target, start), |excerpt| (excerpt, 0));
        let described_bytes = if target.has_gaps() { self.describe(sender, target, is_excerpt) } else { 0 };
        let fields =
            Fields::of(PUT).at(access.segment, target.bounds().start as usize).with(HAS_GAPS, target.has_gaps());
        let (fields, data, into, kept_bytes) = match &access.what {
            What::Put(data, _) => (fields, data.part(start, len), None, 0),
            What::Get(into) => {
                let mut fields = fields.with_len(len);
                fields.kind = GET;
                (fields, Data::EMPTY, Some(into), 0)
            }
            What::Update(update) => {
                let into = Some(&update.previous).filter(|previous| !previous.is_empty());
                let fields = fields.with_update(update.action, update.scalar, len).with(FETCHES, into.is_some());
                (fields, update.operand.part(start, len), into, len)
            }
        };
        if let Some(into) = into {
            // The last reply comes after the last piece of an operand has been sent, so `op` covers both.
            self.expect(sender, Some(op), into.part(start, len), position, described_bytes + kept_bytes);
            return sender.submit(fields.carrying(position, data, None));
        }
        let pings = self.flushes_each && self.since_flush == 1 && len <= WHOLE_ELEMENTS;
        self.is_dirty = true;
        if pings {
            self.expect(sender, None, Data::EMPTY, 0, 0);
        }
        sender.submit(fields.with(PINGS, pings).carrying(position, data, Some(op)));
        // Its answer shows that the description has left this rank's memory.
        if described_bytes > REQUEST_BYTES {
            self.ping(sender, described_bytes);
        }
    }

    /// Tells the peer a layout, from its lowest offset on, unless it has it. Returns how many bytes that took.
    fn describe(&mut self, sender: &mut Sender<'_, impl Local>, target: &DataLayout, is_excerpt: bool) -> usize {
        let moved = target.clone().shifted(-target.bounds().start).expect("it lies within a segment");
        let description = nemra_layout::encode(&moved);
        if description == self.described {
            return 0;
        }
        self.described.clear();
        self.described.extend_from_slice(if is_excerpt { &[] } else { &description });
        let len = description.len();
        sender.submit(Fields::of(DESCRIBE).owning(0, description));
        len
    }

    fn ping(&mut self, sender: &mut Sender<'_, impl Local>, bytes: usize) {
        self.expect(sender, None, Data::EMPTY, 0, bytes);
        sender.submit(Fields::of(PING).carrying(0, Data::EMPTY, None));
    }

    /// Notes that what is sent next has a reply.
    fn expect(&mut self, sender: &Sender<'_, impl Local>, op: Option<OpId>, rest: Data, position: usize, bytes: usize) {
        let (entry, bytes) = (sender.services.outbox.next_number(sender.peer), REQUEST_BYTES + bytes);
        self.awaited.push_back(Awaited::Reply(Request { op, rest, position, has_missed: false, entry, bytes }));
        self.unanswered_bytes += bytes;
        self.is_dirty = false;
    }
}

struct Step {
    start: usize,
    len: usize,
    op: OpId,
    /// It describes only its own part of the target.
    is_excerpt: bool,
}

//! One rank's steps in a collective, and the builder that the algorithms write them with.
#![forbid(unsafe_code)]

use std::ops::Range;

use nemra_base::Rank;

use crate::collective::{Kind, Shape};
use crate::reduction::Operands;
use crate::signature::Signature;

/// The alignment of every piece of scratch memory.
pub(crate) const LINE: usize = 64;
/// The room on a board.
pub(crate) const BOARD_BYTES: usize = 512 << 10;
/// The longest receive that is fused with the steps after it.
const SHORT: usize = 32 << 10;
/// Operands with gaps are packed and combined in pieces of this length, which stay in the cache.
const PACKED_PIECE: usize = 64 << 10;
/// The longest operand that is received into scratch memory only because its result has gaps.
const LONGEST_STAGED: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    Input,
    Output,
    Scratch,
    /// This rank's board, while the run has one.
    Board,
}

/// Bytes of an area, whose address is known only at the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) area: Area,
    pub(crate) offset: isize,
    pub(crate) len: usize,
}

impl Span {
    pub(crate) const EMPTY: Self = Self { area: Area::Scratch, offset: 0, len: 0 };

    pub(crate) fn part(self, bytes: Range<usize>) -> Self {
        assert!(bytes.end <= self.len, "a part lies inside its span");
        Self { offset: self.offset + bytes.start as isize, len: bytes.len(), ..self }
    }

    /// The parts `which` of `of` nearly equal ones, cut between elements of `size` bytes.
    pub(crate) fn share(self, which: Range<usize>, of: usize, size: usize) -> Self {
        let elements = self.len / size;
        let cut = |index: usize| (elements / of * index + index.min(elements % of)) * size;
        self.part(cut(which.start)..cut(which.end))
    }

    fn precedes(self, next: Self) -> bool {
        self.area == next.area && self.offset + self.len as isize == next.offset
    }
}

/// Steps are taken in order. Sends and receives only begin; between two ranks they match in that order.
///
/// The builder fuses a short receive with what must follow it. A fused step has the same effect as its parts, but a
/// local peer's message can then be used where it lies in shared memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// `in_exchange` means that the next step waits for a message.
    Send {
        to: Rank,
        span: Span,
        in_exchange: bool,
    },
    Receive(Rank, Span),
    /// Until all sends and receives have ended.
    Wait,
    /// The two may overlap.
    Copy {
        from: Span,
        to: Span,
    },
    Combine(Combination),
    /// `Send` of a span with gaps. The other steps have none.
    SendWithGaps(Rank, Span),
    ReceiveWithGaps(Rank, Span),
    /// Either has gaps, and the two do not overlap.
    CopyWithGaps {
        from: Span,
        to: Span,
    },
    /// `Receive` and `Wait`.
    ReceiveAndWait(Rank, Span),
    /// `Receive` of one operand, `Wait` and `Combine`. No later step reads that operand.
    ReceiveCombine(Rank, Span, Combination),
    /// `ReceiveCombine`, and a `Send` of the result back to the same peer.
    ReceiveCombineReply {
        peer: Rank,
        span: Span,
        combination: Combination,
        in_exchange: bool,
    },
    Board(BoardStep),
}

/// A step that deals with [boards](crate::boards). `addresses` holds those of one board or more.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BoardStep {
    /// Takes a board, and writes its address.
    Take {
        address: Span,
    },
    GiveBack,
    /// Fills `to`, which may have gaps, from the boards' bytes at `offset`. Each board in turn gives `share` of them.
    Read {
        addresses: Span,
        offset: u32,
        share: u32,
        to: Span,
    },
    /// `sum = sum op bytes`, for each board's bytes at `offset` in turn.
    Fold {
        addresses: Span,
        offset: u32,
        sum: Span,
    },
}

/// `out = left op right`. Each operand is `out` or lies apart from it. With a two-address reduction, `right` is `out`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Combination {
    pub(crate) out: Span,
    pub(crate) left: Span,
    pub(crate) right: Span,
}

pub(crate) struct Schedule {
    pub(crate) kind: Kind,
    pub(crate) signature: Signature,
    /// Whether any member has an element. If none has, their reductions may differ.
    pub(crate) has_elements: bool,
    /// By [`Area`].
    pub(crate) has_gaps: [bool; 4],
    /// No send or receive is pending after the last.
    pub(crate) steps: Box<[Step]>,
    /// In bytes.
    pub(crate) scratch: usize,
}

impl Schedule {
    /// How many messages go to `peer`, and how many come from it.
    pub(crate) fn traffic_with(&self, peer: Rank) -> (u32, u32) {
        self.steps.iter().fold((0, 0), |(sent, received), step| match *step {
            Step::Send { to, .. } | Step::SendWithGaps(to, _) if to == peer => (sent + 1, received),
            Step::Receive(from, _)
            | Step::ReceiveWithGaps(from, _)
            | Step::ReceiveAndWait(from, _)
            | Step::ReceiveCombine(from, ..)
                if from == peer =>
            {
                (sent, received + 1)
            }
            Step::ReceiveCombineReply { peer: other, .. } if other == peer => (sent + 1, received + 1),
            _ => (sent, received),
        })
    }
}

/// Which operand a peer's data is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

impl Side {
    pub(crate) fn of(peer: usize, me: usize) -> Self {
        if peer < me { Self::Left } else { Self::Right }
    }
}

/// Writes a schedule. It names peers by their rank in the group.
pub(crate) struct Builder<'a> {
    members: &'a [Rank],
    pub(crate) operands: Operands,
    /// The most bytes that a long reduction combines at a time.
    pub(crate) piece: usize,
    has_gaps: [bool; 4],
    steps: Vec<Step>,
    pending: bool,
    scratch_in_use: usize,
    scratch: usize,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(
        members: &'a [Rank],
        Shape { operands, has_gaps: [input, output], .. }: Shape,
        piece: usize,
    ) -> Self {
        let has_gaps = [input, output, false, false];
        Self { members, operands, piece, has_gaps, steps: Vec::new(), pending: false, scratch_in_use: 0, scratch: 0 }
    }

    /// `lens` are the lengths that every member knows.
    pub(crate) fn finish(mut self, kind: Kind, root: usize, lens: Vec<usize>) -> Schedule {
        self.wait();
        let has_elements = lens.iter().any(|&len| len != 0);
        let operands = [self.operands.size, self.operands.commutative.into()].into_iter().filter(|_| has_elements);
        let signature = Signature::new(kind, [root].into_iter().chain(lens).chain(operands));
        Schedule {
            kind,
            signature,
            has_elements,
            has_gaps: self.has_gaps,
            steps: self.steps.into(),
            scratch: self.scratch,
        }
    }

    fn has_gaps(&self, span: Span) -> bool {
        self.has_gaps[span.area as usize]
    }

    pub(crate) fn send(&mut self, to: usize, span: Span) {
        let to = self.members[to];
        match self.steps.last() {
            _ if self.has_gaps(span) => self.steps.push(Step::SendWithGaps(to, span)),
            Some(&Step::ReceiveCombine(peer, operand, combination)) if peer == to && combination.out == span => {
                self.steps.pop();
                self.steps.push(Step::ReceiveCombineReply { peer, span: operand, combination, in_exchange: false });
            }
            _ => self.steps.push(Step::Send { to, span, in_exchange: false }),
        }
        self.pending = true;
    }

    pub(crate) fn receive(&mut self, from: usize, span: Span) {
        let step = if self.has_gaps(span) { Step::ReceiveWithGaps } else { Step::Receive };
        self.steps.push(step(self.members[from], span));
        self.pending = true;
    }

    pub(crate) fn wait(&mut self) {
        match self.steps.last() {
            Some(&Step::Receive(from, span)) if span.len <= SHORT => {
                self.steps.pop();
                self.push_fused(Step::ReceiveAndWait(from, span));
            }
            _ if self.pending => self.steps.push(Step::Wait),
            _ => {}
        }
        self.pending = false;
    }

    /// Adds a step that receives, and waits for all that was begun before.
    fn push_fused(&mut self, step: Step) {
        if let Some(Step::Send { in_exchange, .. } | Step::ReceiveCombineReply { in_exchange, .. }) =
            self.steps.last_mut()
        {
            *in_exchange = true;
        }
        self.steps.push(step);
        self.pending = false;
    }

    /// Receives, and waits for that and for all that was begun before.
    pub(crate) fn fetch(&mut self, from: usize, span: Span) {
        self.receive(from, span);
        self.wait();
    }

    pub(crate) fn copy(&mut self, from: Span, to: Span) {
        assert_eq!(from.len, to.len, "a copy keeps its length");
        let has_gaps = self.has_gaps(from) || self.has_gaps(to);
        match self.steps.last_mut() {
            _ if from == to || from.len == 0 => {}
            Some(Step::Copy { from: source, to: target } | Step::CopyWithGaps { from: source, to: target })
                if from.area != to.area && source.precedes(from) && target.precedes(to) =>
            {
                source.len += from.len;
                target.len += to.len;
            }
            _ if has_gaps => self.steps.push(Step::CopyWithGaps { from, to }),
            _ => self.steps.push(Step::Copy { from, to }),
        }
    }

    /// `out = left op right`
    pub(crate) fn combine(&mut self, out: Span, left: Span, right: Span) {
        assert!(out.len == left.len && out.len == right.len, "operands are equally long");
        if out.len == 0 {
            return;
        }
        if [out, left, right].into_iter().any(|span| self.has_gaps(span)) {
            self.combine_in_pieces(out, left, right);
        } else if !self.operands.two_address || out == right {
            self.steps.push(Step::Combine(Combination { out, left, right }));
        } else {
            let mark = self.scratch_in_use;
            let result = if out == left { self.scratch(out.len) } else { out };
            self.copy(right, result);
            self.steps.push(Step::Combine(Combination { out: result, left, right: result }));
            self.copy(result, out);
            self.scratch_in_use = mark;
        }
    }

    /// A reduction takes no gaps, so what has any passes through scratch memory.
    fn combine_in_pieces(&mut self, out: Span, left: Span, right: Span) {
        let (mark, size) = (self.scratch_in_use, self.operands.size);
        let longest = ((PACKED_PIECE / size).max(1) * size).min(out.len);
        let rooms = [(); 2].map(|()| self.scratch(longest));
        for start in (0..out.len).step_by(longest) {
            let piece = start..out.len.min(start + longest);
            let [out, left, right] = [out, left, right].map(|span| span.part(piece.clone()));
            let plain = |span, room: Span| if self.has_gaps(span) { room.part(0..piece.len()) } else { span };
            let (first, second, result) = (plain(left, rooms[0]), plain(right, rooms[1]), plain(out, rooms[1]));
            self.copy(left, first);
            self.copy(right, second);
            self.combine(result, first, second);
            self.copy(result, out);
        }
        self.scratch_in_use = mark;
    }

    /// Receives a peer's operand, and combines it with `mine` into `out`.
    pub(crate) fn absorb(&mut self, from: usize, side: Side, mine: Span, out: Span) {
        self.scope(|plan| {
            let is_staged = mine == out || (plan.has_gaps(out) && out.len <= LONGEST_STAGED);
            let theirs = if is_staged { plan.scratch(out.len) } else { out };
            let (left, right) = if side == Side::Left { (theirs, mine) } else { (mine, theirs) };
            if (1..=SHORT).contains(&out.len)
                && !plan.operands.two_address
                && !plan.has_gaps(mine)
                && !plan.has_gaps(out)
            {
                plan.push_fused(Step::ReceiveCombine(plan.members[from], theirs, Combination { out, left, right }));
            } else {
                plan.fetch(from, theirs);
                plan.combine(out, left, right);
            }
        });
    }

    pub(crate) fn on_boards(&mut self, step: BoardStep) {
        self.steps.push(Step::Board(step));
    }

    /// Memory that is the caller's until the enclosing `scope` ends.
    pub(crate) fn scratch(&mut self, len: usize) -> Span {
        let offset = self.scratch_in_use;
        self.scratch_in_use += len.next_multiple_of(LINE);
        self.scratch = self.scratch.max(self.scratch_in_use);
        Span { area: Area::Scratch, offset: offset as isize, len }
    }

    /// Runs `steps`, waits for them, and takes back their scratch memory for reuse.
    pub(crate) fn scope(&mut self, steps: impl FnOnce(&mut Self)) {
        let mark = self.scratch_in_use;
        steps(self);
        self.wait();
        self.scratch_in_use = mark;
    }
}

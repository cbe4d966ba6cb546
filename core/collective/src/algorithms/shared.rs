//! Collectives within a node, through [boards](crate::boards): data is written once, however many read it.
//!
//! Long data goes in pieces, which take the two halves of a board in turn. Members *meet* between the writing of a piece
//! and its reading. That also shows that the piece before has been read, so that its half is free.

use std::ops::Range;

use super::distances;
use super::party::Party;
use crate::boards::Address;
use crate::schedule::{Area, BOARD_BYTES, BoardStep, Builder, LINE, Span};

const HALF: usize = BOARD_BYTES / 2;
/// Fewer members have too few copies to save.
const FEWEST_MEMBERS: usize = 4;
/// Below this for each member, visiting every board costs more than a logarithmic number of messages.
const LEAST_SHARE: usize = 1 << 10;
/// Below this in all, the copies that are saved do not repay two meetings.
const LEAST_BYTES: usize = 32 << 10;

/// Whether a collective of `len` bytes in all goes through boards, if its algorithm is `forced` to or `is_auto`.
pub(super) fn suits(plan: &Builder<'_>, party: &Party, len: usize, [forced, is_auto]: [bool; 2]) -> bool {
    let size = party.size();
    // The program's own reductions must not see memory that another process may change.
    let is_possible = party.has_boards && (2..=HALF / LINE).contains(&size) && !plan.operands.two_address;
    is_possible && (forced || (is_auto && size >= FEWEST_MEMBERS && len >= LEAST_BYTES.max(size * LEAST_SHARE)))
}

/// From the party's `head`.
pub(super) fn broadcast(plan: &mut Builder<'_>, party: &Party, root: usize, data: Span) {
    let (head, length) = (party.head(root), piece_length(plan, data.len, 1));
    with_boards(plan, party, party.me == head, |plan, circle| {
        for (half, bytes) in pieces(data.len, length) {
            if party.me == head {
                write(plan, data.part(bytes.clone()), half);
            }
            circle.meet(plan);
            if party.me != head {
                circle.read(plan, head, half, data.part(bytes));
            }
        }
    });
}

/// `blocks` is by rank.
pub(super) fn allgather(plan: &mut Builder<'_>, party: &Party, mine: Span, blocks: &[Span]) {
    let longest = blocks.iter().map(|block| block.len).max().unwrap_or(0);
    let length = piece_length(plan, longest, 1);
    with_boards(plan, party, true, |plan, circle| {
        for (half, bytes) in pieces(longest, length) {
            write(plan, clipped(mine, &bytes), half);
            plan.copy(clipped(mine, &bytes), clipped(blocks[party.rank()], &bytes));
            circle.meet(plan);
            others(party).for_each(|seat| circle.read(plan, seat, half, clipped(blocks[party.ranks[seat]], &bytes)));
        }
    });
}

/// The blocks are by rank, and all equally long.
pub(super) fn all_to_all(plan: &mut Builder<'_>, party: &Party, inputs: &[Span], outputs: &[Span]) {
    let length = piece_length(plan, inputs[0].len, party.size());
    with_boards(plan, party, true, |plan, circle| {
        for (half, bytes) in pieces(inputs[0].len, length) {
            let part = |blocks: &[Span], seat: usize| blocks[party.ranks[seat]].part(bytes.clone());
            others(party).for_each(|seat| write(plan, part(inputs, seat), half + seat * length));
            plan.copy(part(inputs, party.me), part(outputs, party.me));
            circle.meet(plan);
            others(party).for_each(|seat| circle.read(plan, seat, half + party.me * length, part(outputs, seat)));
        }
    });
}

/// Each member reduces its own share of every piece, in the order of the seats. Those with an `output` read all shares.
pub(super) fn reduce(plan: &mut Builder<'_>, party: &Party, input: Span, output: Option<Span>) {
    let (size, me) = (party.size(), party.me);
    let share = piece_length(plan, input.len.div_ceil(size), size);
    let shares = |span: Span, seats: Range<usize>| clipped(span, &(seats.start * share..seats.end * share));
    // The place of a member's own share is for its result.
    let write_operands = |plan: &mut Builder<'_>, (half, bytes): (usize, Range<usize>)| {
        for seats in [0..me, me + 1..size] {
            write(plan, shares(input.part(bytes.clone()), seats.clone()), half + seats.start * share);
        }
    };
    with_boards(plan, party, true, |plan, circle| {
        let mut rest = pieces(input.len, size * share).peekable();
        rest.peek().cloned().into_iter().for_each(|first| write_operands(plan, first));
        circle.meet(plan);
        while let Some((half, bytes)) = rest.next() {
            let (own, offset) = (shares(input.part(bytes.clone()), me..me + 1), half + me * share);
            let sum = on_board(offset, own.len);
            if me == 0 {
                plan.copy(own, sum);
            } else {
                circle.read(plan, 0, offset, sum);
                circle.fold(plan, 1..me, offset, sum);
                plan.combine(sum, sum, own);
            }
            circle.fold(plan, me + 1..size, offset, sum);
            rest.peek().cloned().into_iter().for_each(|next| write_operands(plan, next));
            circle.meet(plan);
            let Some(output) = output.map(|output| output.part(bytes)) else { continue };
            plan.copy(sum, shares(output, me..me + 1));
            for seats in [me + 1..size, 0..me] {
                circle.read_shares(plan, seats.clone(), half + seats.start * share, share, shares(output, seats));
            }
        }
    });
}

/// Cuts `len` bytes evenly, at lines, into pieces of which `count` fit into a half.
fn piece_length(plan: &Builder<'_>, len: usize, count: usize) -> usize {
    let most = (plan.piece.min(HALF) / count / LINE).max(1) * LINE;
    len.div_ceil(len.div_ceil(most).max(1)).next_multiple_of(LINE).max(LINE)
}

/// The offset of each piece's half, and its bytes.
fn pieces(len: usize, length: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    [0, HALF].into_iter().cycle().zip((0..len).step_by(length).map(move |start| start..len.min(start + length)))
}

fn clipped(span: Span, bytes: &Range<usize>) -> Span {
    span.part(bytes.start.min(span.len)..bytes.end.min(span.len))
}

/// Each member begins with another board, so that they do not all ask one cache at once.
fn others(party: &Party) -> impl Iterator<Item = usize> {
    (party.me + 1..party.size()).chain(0..party.me)
}

fn on_board(offset: usize, len: usize) -> Span {
    assert!(offset + len <= BOARD_BYTES, "it fits on the board");
    Span { area: Area::Board, offset: offset as isize, len }
}

fn write(plan: &mut Builder<'_>, data: Span, offset: usize) {
    plan.copy(data, on_board(offset, data.len));
}

/// Runs `steps` with a board if this member `writes`, and keeps it until all have read.
fn with_boards(
    plan: &mut Builder<'_>,
    party: &Party,
    writes: bool,
    steps: impl FnOnce(&mut Builder<'_>, &mut Circle<'_>),
) {
    plan.wait();
    plan.scope(|plan| {
        let mut circle = Circle { party, table: plan.scratch(party.size() * size_of::<Address>()), has_met: false };
        if writes {
            plan.on_boards(BoardStep::Take { address: circle.addresses(party.me..party.me + 1) });
        }
        steps(plan, &mut circle);
        circle.meet(plan);
    });
    plan.on_boards(BoardStep::GiveBack);
}

/// The members, and the addresses of their boards.
struct Circle<'a> {
    party: &'a Party,
    /// By seat.
    table: Span,
    has_met: bool,
}

impl Circle<'_> {
    fn addresses(&self, seats: Range<usize>) -> Span {
        self.table.part(seats.start * size_of::<Address>()..seats.end * size_of::<Address>())
    }

    /// A barrier. The first also fills the table.
    fn meet(&mut self, plan: &mut Builder<'_>) {
        let (party, size, is_first) = (self.party, self.party.size(), !std::mem::replace(&mut self.has_met, true));
        let news = |seats: Range<usize>| if is_first { self.addresses(seats) } else { Span::EMPTY };
        if !party.is_crowded {
            for distance in distances(size) {
                // Each passes on the seats that it knows, from its own on. They go as two messages if they wrap.
                let runs = |first: usize| {
                    let end = first + if is_first { distance.min(size - distance) } else { 1 };
                    [first..end.min(size), 0..end.saturating_sub(size)].into_iter().filter(|run| !run.is_empty())
                };
                runs(party.me).for_each(|seats| plan.send(party.before(distance), news(seats)));
                runs((party.me + distance) % size).for_each(|seats| plan.receive(party.after(distance), news(seats)));
                plan.wait();
            }
        } else if party.me == 0 {
            // As in `star`, each then needs only one turn on a CPU.
            (1..size).for_each(|seat| plan.receive(party.ranks[seat], news(seat..seat + 1)));
            plan.wait();
            (1..size).for_each(|seat| plan.send(party.ranks[seat], news(0..size)));
        } else {
            plan.send(party.ranks[0], news(party.me..party.me + 1));
            plan.wait();
            plan.fetch(party.ranks[0], news(0..size));
        }
    }

    fn read(&self, plan: &mut Builder<'_>, seat: usize, offset: usize, to: Span) {
        self.read_shares(plan, seat..seat + 1, offset, to.len, to);
    }

    fn read_shares(&self, plan: &mut Builder<'_>, seats: Range<usize>, offset: usize, share: usize, to: Span) {
        if to.len != 0 {
            let (addresses, offset, share) = (self.addresses(seats), offset as u32, share as u32);
            plan.on_boards(BoardStep::Read { addresses, offset, share, to });
        }
    }

    fn fold(&self, plan: &mut Builder<'_>, seats: Range<usize>, offset: usize, sum: Span) {
        if sum.len != 0 && !seats.is_empty() {
            plan.on_boards(BoardStep::Fold { addresses: self.addresses(seats), offset: offset as u32, sum });
        }
    }
}

//! From a collective's arguments to this rank's schedule.
//!
//! Every choice depends only on what all members know alike, so that their schedules fit together. An algorithm writes
//! its steps to a `Builder`, called `plan`, and names the members by their seats in a `Party`.
#![forbid(unsafe_code)]

mod across;
mod all_to_all;
mod allgather;
mod allreduce;
mod barrier;
mod broadcast;
mod gather;
mod halving;
mod neighbourhood;
mod party;
mod reduce;
mod reduce_scatter;
mod scan;
mod shared;
mod star;
mod tree;

use std::ops::Range;

use nemra_base::{Error, ErrorKind, Result};

use self::party::Party;
use crate::collective::{Collective, Kind, Shape};
use crate::layout::Layout;
use crate::params::Params;
use crate::schedule::{Area, Builder, Schedule, Span};
use crate::team::{Placement, Team};

/// No machine addresses more. The bound keeps all sums of lengths and offsets far from overflow.
const MOST_BYTES: usize = 1 << 48;
/// From this length on, a reduction is worth more rounds that move fewer bytes.
const LONG_REDUCTION: usize = 16 << 10;

/// The most scratch memory that a collective which only moves data asks for.
const MOST_STAGED: usize = 4 << 20;

/// Rounds through shared memory are so cheap that shorter pieces pay: this much for each member.
const SHARED_PIECE: usize = 16 << 10;

/// Checks the arguments, and builds the schedule.
pub(crate) fn build(team: &Team, collective: &Collective<'_>, params: &Params) -> Result<Schedule> {
    let Shape { kind, in_place, cut, root, len, operands, .. } = collective.shape;
    let (size, me) = (team.members.len(), team.me);
    let check = Check(collective.shape);
    if root >= size {
        let text = format!("the root of the {} is rank {root}, but the group has only {size} ranks", kind.name());
        return Err(Error::new(ErrorKind::InvalidRank, text));
    }
    check.length(len)?;

    let source = if in_place { Area::Output } else { Area::Input };
    let (input, output) = (Span { area: source, offset: 0, len }, Span { area: Area::Output, offset: 0, len });
    let [sent, received] = collective.division.map_or([Layout::Even(0); 2], |division| division.layouts);
    let buffers = Buffers { check: &check, input, output, sent, received };
    let (inputs, outputs) = (|| buffers.inputs(size), || buffers.outputs(size));
    // A member's own bytes, which it copies to or from its `block`.
    let own =
        |span: Span, block: Span| if in_place { Ok(block) } else { check.own(span.len, block.len).map(|()| span) };

    let party = Party::of(team, params.coll_hierarchy, operands.commutative);
    let piece = if team.placement == Placement::Shared { size * SHARED_PIECE } else { usize::MAX };
    let mut builder = Builder::new(&team.members, collective.shape, piece.min(params.coll_piece.0));
    let plan = &mut builder;
    let lens_of = |blocks: &[Span]| blocks.iter().map(|block| block.len).collect();
    let mut shared_lens = vec![len];
    match kind {
        _ if cut != 0 && kind != Kind::Barrier => return across::build(builder, team, params, buffers),
        Kind::NeighbourAllgather | Kind::NeighbourAllToAll => {
            let neighbours = collective.division.and_then(|division| division.neighbours);
            neighbourhood::build(plan, team, neighbours.expect("its constructor takes them"), buffers)?;
            shared_lens.clear();
        }
        _ if star::suits(team, collective.shape, params) => star::build(plan, me, size, input, output),
        Kind::Barrier => barrier::build(plan, params, &party),
        Kind::Broadcast => broadcast::build(plan, params, &party, root, output),
        Kind::Reduce => reduce::build(plan, params, &party, root, input, output),
        Kind::Allreduce => allreduce::build(plan, params, &party, input, output),
        Kind::Scan => scan::inclusive(plan, me, size, input, output),
        Kind::ExclusiveScan => scan::exclusive(plan, me, size, input, output),
        Kind::ReduceScatter => {
            let blocks = inputs()?;
            check.consecutive(&blocks)?;
            shared_lens = lens_of(&blocks);
            reduce_scatter::build(plan, params, &party, &blocks, Span { len: blocks[me].len, ..output });
        }
        Kind::Gather => {
            let blocks = if me == root { outputs()? } else { Vec::new() };
            let mine = if me == root { own(input, blocks[me])? } else { input };
            shared_lens = Vec::from_iter(received.even().and(Some(mine.len)));
            gather::gather(plan, params, &party, root, mine, &blocks, received.even().is_some());
        }
        Kind::Scatter => {
            let blocks = if me == root { inputs()? } else { Vec::new() };
            let mine = if me == root { own(output, blocks[me])? } else { output };
            shared_lens = Vec::from_iter(sent.even().and(Some(mine.len)));
            gather::scatter(plan, params, &party, root, mine, &blocks, sent.even().is_some());
        }
        Kind::Allgather => {
            let blocks = outputs()?;
            shared_lens = lens_of(&blocks);
            allgather::build(plan, params, &party, own(input, blocks[me])?, &blocks);
        }
        Kind::AllToAll => {
            let (inputs, outputs) = (inputs()?, outputs()?);
            check.own(inputs[me].len, outputs[me].len)?;
            let even = sent.even().and(received.even());
            shared_lens = Vec::from_iter(even);
            all_to_all::build(plan, params, &party, &inputs, &outputs, even.is_some());
        }
    }
    Ok(builder.finish(kind, root, shared_lens))
}

/// Cuts `len` bytes between elements into slabs of up to `pieces` pieces, which are reduced one after the other.
fn slabs(plan: &Builder<'_>, len: usize, pieces: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let size = plan.operands.size;
    let slab = (plan.piece / size).max(1).saturating_mul(size).saturating_mul(pieces);
    // An empty reduction has one too, so that a member with another count gets an error.
    (0..len.max(1)).step_by(slab).map(move |start| start..len.min(start.saturating_add(slab)))
}

/// 1, 2, 4 and so on, below `limit`.
fn distances(limit: usize) -> impl Iterator<Item = usize> {
    (0..).map(|round| 1 << round).take_while(move |&distance| distance < limit)
}

/// A collective's memory, for the algorithms whose blocks are not one for each member.
#[derive(Clone, Copy)]
struct Buffers<'a> {
    check: &'a Check,
    input: Span,
    output: Span,
    sent: Layout<'a>,
    received: Layout<'a>,
}

impl Buffers<'_> {
    fn inputs(self, count: usize) -> Result<Vec<Span>> {
        self.check.blocks(self.sent, self.input.area, count)
    }

    fn outputs(self, count: usize) -> Result<Vec<Span>> {
        self.check.blocks(self.received, Area::Output, count)
    }
}

struct Check(Shape);

impl Check {
    fn require(&self, holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
        let refusal = || Error::new(ErrorKind::InvalidArgument, format!("the {} {}", self.0.kind.name(), otherwise()));
        holds.then_some(()).ok_or_else(refusal)
    }

    fn length(&self, len: usize) -> Result<()> {
        let size = self.0.operands.size;
        self.require(len <= MOST_BYTES, || format!("was given {len} bytes, which no memory holds"))?;
        self.require(len.is_multiple_of(size), || format!("was given {len} bytes: not whole elements of {size}"))
    }

    fn own(&self, len: usize, block: usize) -> Result<()> {
        self.require(len == block, || format!("has both {len} and {block} bytes for this rank's own part; give one"))
    }

    fn blocks(&self, layout: Layout<'_>, area: Area, members: usize) -> Result<Vec<Span>> {
        let blocks = layout.blocks(members);
        let given = blocks.len();
        self.require(given == members, || format!("needs a count for each of {members} ranks, and was given {given}"))?;
        self.length(blocks.iter().fold(0, |sum, block| block.len.saturating_add(sum)))?;
        let spans = blocks.into_iter().map(|block| {
            self.length(block.len)?;
            let offset = if block.len == 0 { 0 } else { block.offset };
            self.require(offset.unsigned_abs() <= MOST_BYTES, || format!("was given the offset {offset}"))?;
            Ok(Span { area, offset, len: block.len })
        });
        spans.collect()
    }

    fn consecutive(&self, blocks: &[Span]) -> Result<()> {
        let mut end = 0;
        let follows = |block: &Span| block.offset == std::mem::replace(&mut end, block.offset + block.len as isize);
        let holds = blocks.iter().filter(|block| block.len != 0).all(follows);
        self.require(holds, || "needs blocks that follow one another from offset 0".to_owned())
    }
}

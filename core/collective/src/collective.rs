//! The description of one member's call.
#![forbid(unsafe_code)]

use std::ptr::null_mut;

use nemra_layout::Data;

use crate::layout::Layout;
use crate::neighbours::Neighbours;
use crate::reduction::{Code, Operands, Reducer};

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// A step of the caller's that runs with each start of a collective. An error fails the collective.
pub type Hook<'a> = dyn Fn() -> Result<(), String> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
    Gather,
    Scatter,
    Allgather,
    AllToAll,
    NeighbourAllgather,
    NeighbourAllToAll,
}

impl Kind {
    pub(crate) const ALL: [Self; 13] = {
        use Kind::*;
        [
            Barrier,
            Broadcast,
            Reduce,
            Allreduce,
            ReduceScatter,
            Scan,
            ExclusiveScan,
            Gather,
            Scatter,
            Allgather,
            AllToAll,
            NeighbourAllgather,
            NeighbourAllToAll,
        ]
    };

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce-scatter",
            Self::Scan => "scan",
            Self::ExclusiveScan => "exclusive scan",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Allgather => "allgather",
            Self::AllToAll => "all-to-all",
            Self::NeighbourAllgather => "neighbourhood allgather",
            Self::NeighbourAllToAll => "neighbourhood all-to-all",
        }
    }
}

/// With the layouts, all that a schedule depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) kind: Kind,
    pub(crate) in_place: bool,
    /// Whether the input has gaps, and whether the output has.
    pub(crate) has_gaps: [bool; 2],
    /// If it runs between two sides of the group, the first rank of the second. Otherwise 0.
    pub(crate) cut: u32,
    pub(crate) root: usize,
    /// The length of the buffer that is not divided among the members.
    pub(crate) len: usize,
    pub(crate) operands: Operands,
}

/// What a schedule is run on. The pointer of a buffer with gaps is that of its `Data`.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a> {
    pub(crate) input: *const u8,
    pub(crate) output: *mut u8,
    pub(crate) code: Option<Code<'a>>,
    /// Tells reductions apart that share a schedule.
    pub(crate) operation: u16,
    pub(crate) pack: Option<&'a Hook<'a>>,
    pub(crate) unpack: Option<&'a Hook<'a>>,
}

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// One member's part in a collective on bytes: what to do, and with which memory.
///
/// Lengths are in bytes, and `root` is a rank in the group. An `input` of `None` means *in place*: the member's
/// contribution is found in `output`. Arguments that only the root needs are ignored at the other members, and a
/// pointer to no bytes may be null.
#[derive(Clone, Copy)]
pub struct Collective<'a> {
    pub(crate) shape: Shape,
    /// Present if the input or the output is divided.
    pub(crate) division: Option<Division<'a>>,
    pub(crate) binding: Binding<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Division<'a> {
    /// Of the input and of the output.
    pub(crate) layouts: [Layout<'a>; 2],
    /// Whose blocks they are, if not all members'.
    pub(crate) neighbours: Option<&'a Neighbours>,
}

const UNDIVIDED: Layout<'_> = Layout::Even(0);

impl<'a> Collective<'a> {
    #[inline(always)]
    fn new(kind: Kind, root: usize, input: Option<*const u8>, output: *mut u8, len: usize) -> Self {
        let shape = Shape {
            kind,
            in_place: input.is_none(),
            has_gaps: [false; 2],
            cut: 0,
            root,
            len,
            operands: Operands::BYTES,
        };
        let binding =
            Binding { input: input.unwrap_or(output), output, code: None, operation: 0, pack: None, unpack: None };
        Self { shape, division: None, binding }
    }

    #[inline(always)]
    fn reducing(mut self, reducer: Reducer<'a>) -> Self {
        self.shape.operands = reducer.operands;
        self.binding = Binding { code: Some(reducer.code), operation: reducer.operation, ..self.binding };
        self
    }

    #[inline(always)]
    fn divided(self, input: Layout<'a>, output: Layout<'a>) -> Self {
        Self { division: Some(Division { layouts: [input, output], neighbours: None }), ..self }
    }

    #[inline(always)]
    fn among(self, neighbours: &'a Neighbours, input: Layout<'a>, output: Layout<'a>) -> Self {
        Self { division: Some(Division { layouts: [input, output], neighbours: Some(neighbours) }), ..self }
    }

    /// Ends at no member before all have started it.
    #[inline]
    pub fn barrier() -> Self {
        Self::new(Kind::Barrier, 0, None, null_mut(), 0)
    }

    /// Copies the root's `buffer`, which is only read, to everybody else's.
    #[inline]
    pub fn broadcast(root: usize, buffer: *mut u8, len: usize) -> Self {
        Self::new(Kind::Broadcast, root, None, buffer, len)
    }

    /// Combines all inputs into the root's `output`.
    #[inline]
    pub fn reduce(root: usize, input: Option<*const u8>, output: *mut u8, len: usize, reducer: Reducer<'a>) -> Self {
        Self::new(Kind::Reduce, root, input, output, len).reducing(reducer)
    }

    /// Combines all inputs into every `output`.
    #[inline]
    pub fn allreduce(input: Option<*const u8>, output: *mut u8, len: usize, reducer: Reducer<'a>) -> Self {
        Self::new(Kind::Allreduce, 0, input, output, len).reducing(reducer)
    }

    /// Combines all inputs, and leaves each member's block of the result at the start of its `output`. The blocks
    /// must follow one another, and be the same at all members.
    #[inline]
    pub fn reduce_scatter(input: Option<*const u8>, layout: Layout<'a>, output: *mut u8, reducer: Reducer<'a>) -> Self {
        Self::new(Kind::ReduceScatter, 0, input, output, 0).reducing(reducer).divided(layout, UNDIVIDED)
    }

    /// Combines the inputs of this member and of all before it.
    #[inline]
    pub fn scan(input: Option<*const u8>, output: *mut u8, len: usize, reducer: Reducer<'a>) -> Self {
        Self::new(Kind::Scan, 0, input, output, len).reducing(reducer)
    }

    /// Combines the inputs of all members before this one. Rank 0's `output` is left alone.
    #[inline]
    pub fn exclusive_scan(input: Option<*const u8>, output: *mut u8, len: usize, reducer: Reducer<'a>) -> Self {
        Self::new(Kind::ExclusiveScan, 0, input, output, len).reducing(reducer)
    }

    /// Copies each member's `len` bytes to its block of the root's `output`. In place, the root's are there already,
    /// and another member's are at the start of its `output`.
    #[inline]
    pub fn gather(root: usize, input: Option<*const u8>, len: usize, output: *mut u8, layout: Layout<'a>) -> Self {
        Self::new(Kind::Gather, root, input, output, len).divided(UNDIVIDED, layout)
    }

    /// Copies each block of the root's `input` to the `len` bytes at its member's `output`. With no `output`, the
    /// root's block stays where it is, and another member receives at the start of its `input`.
    #[inline]
    pub fn scatter(root: usize, input: *const u8, layout: Layout<'a>, output: Option<*mut u8>, len: usize) -> Self {
        let (input, output) = output.map_or((None, input.cast_mut()), |output| (Some(input), output));
        Self::new(Kind::Scatter, root, input, output, len).divided(layout, UNDIVIDED)
    }

    /// Copies each member's `len` bytes to its block of every `output`. In place, they are in that block already.
    #[inline]
    pub fn allgather(input: Option<*const u8>, len: usize, output: *mut u8, layout: Layout<'a>) -> Self {
        Self::new(Kind::Allgather, 0, input, output, len).divided(UNDIVIDED, layout)
    }

    /// Copies block `j` of member `i`'s input to block `i` of member `j`'s output.
    #[inline]
    pub fn all_to_all(input: Option<(*const u8, Layout<'a>)>, output: *mut u8, layout: Layout<'a>) -> Self {
        let (input, sent) = input.unzip();
        Self::new(Kind::AllToAll, 0, input, output, 0).divided(sent.unwrap_or(layout), layout)
    }

    /// Copies each member's `len` bytes to its block of the `output` of each of its destinations.
    #[inline]
    pub fn neighbour_allgather(
        neighbours: &'a Neighbours,
        input: *const u8,
        len: usize,
        output: *mut u8,
        layout: Layout<'a>,
    ) -> Self {
        Self::new(Kind::NeighbourAllgather, 0, Some(input), output, len).among(neighbours, UNDIVIDED, layout)
    }

    /// Copies each block of a member's `input` to its block of that destination's `output`.
    #[inline]
    pub fn neighbour_all_to_all(
        neighbours: &'a Neighbours,
        input: *const u8,
        sent: Layout<'a>,
        output: *mut u8,
        received: Layout<'a>,
    ) -> Self {
        Self::new(Kind::NeighbourAllToAll, 0, Some(input), output, 0).among(neighbours, sent, received)
    }

    /// Runs it between two sides of the group, the ranks below `cut` and the rest, as MPI does in an intercommunicator.
    ///
    /// What one side contributes, the other gets. A layout has a block for each member of the other side, but that of a
    /// reduce-scatter for each of its own. The root's side takes no further part, so the other members there may name
    /// any root of that side but themselves. Only a broadcast is in place, and there are no scans.
    #[inline]
    #[must_use]
    pub fn across(mut self, cut: usize) -> Self {
        self.shape.cut = cut.try_into().unwrap_or(u32::MAX);
        self
    }

    /// Takes the input from `data`, which may have gaps, and not from the pointer that was given. Lengths and offsets then
    /// count its bytes. In place, it is the output too. `data` must live as long as callbacks must.
    #[inline]
    #[must_use]
    pub fn with_input(mut self, data: &'a Data) -> Self {
        if self.shape.in_place {
            return self.with_output(data);
        }
        (self.binding.input, self.shape.has_gaps[0]) = (pointer_for(data), data.has_gaps());
        self
    }

    /// Like [`with_input`](Self::with_input), for the output.
    #[inline]
    #[must_use]
    pub fn with_output(mut self, data: &'a Data) -> Self {
        (self.binding.output, self.shape.has_gaps[1]) = (pointer_for(data), data.has_gaps());
        self
    }

    /// Runs `pack` at each start, before any memory is read.
    #[inline]
    #[must_use]
    pub fn with_pack(mut self, pack: &'a Hook<'a>) -> Self {
        self.binding.pack = Some(pack);
        self
    }

    /// Runs `unpack` each time that the output is complete, before the collective counts as finished.
    #[inline]
    #[must_use]
    pub fn with_unpack(mut self, unpack: &'a Hook<'a>) -> Self {
        self.binding.unpack = Some(unpack);
        self
    }
}

#[inline]
fn pointer_for(data: &Data) -> *mut u8 {
    data.as_contiguous().map_or(std::ptr::from_ref(data).cast_mut().cast(), |memory| memory.as_ptr())
}

impl std::fmt::Debug for Collective<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Collective").field("kind", &self.shape.kind.name()).finish_non_exhaustive()
    }
}

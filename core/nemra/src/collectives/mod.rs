//! Collectives on typed buffers: blocking, nonblocking and persistent.

mod check;
mod data;
mod reduction;

use bytemuck::Pod;
pub(crate) use data::sealed::Bare;
pub use data::{Buffers, Slices};
use nemra_base::RawBuf;
use nemra_collective::{Collective, Round};
pub(crate) use reduction::on_bytes;
pub(crate) use reduction::sealed::{Integer, Number, Reduces};
pub use reduction::{
    BitAnd, BitOr, BitXor, Custom, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Product, Reduction, Sum,
};

use self::check::Call;
use crate::buffer::{Anchored, raw_mut};
use crate::plain::fill_checked;
use crate::{BufferError, BufferMut, Group, Persistent, Plain, Request, Result, raw};

/// Declares the three forms of each collective. All take `data` after the root, if there is one.
macro_rules! collectives {
    ($(
        $(#[$doc:meta])*
        $blocking:ident, $nonblocking:ident, $persistent:ident($($root:ident)?; $($counts:ident),*; $($op:ident)?)
            = |$call:ident| $describe:expr;
    )*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $blocking<T>(
            &self,
            $($root: usize,)?
            data: impl Slices<T>,
            $($counts: &[usize],)*
            $($op: impl Reduction<T>,)?
        ) -> Result<()> {
            data.lend(#[inline(always)] |memory, [input, output]| {
                let $call = Call::new(self, memory);
                let collective = self.checked($describe, false)?;
                let collective = input.map_or(collective, |input| collective.with_input(input));
                let collective = output.map_or(collective, |output| collective.with_output(output));
                // SAFETY: the collective stays within the memory, which is lent until it has finished, like the reduction.
                unsafe { raw::collective(self, &collective) }
            })
        }

        #[doc = concat!("Starts [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").")]
        pub fn $nonblocking<T: Pod, B: Buffers<T>>(
            &self,
            $($root: usize,)?
            data: B,
            $($counts: &[usize],)*
            $($op: impl Reduction<T>,)?
        ) -> Result<Request<'job, B>, BufferError<B>> {
            let mut data = Anchored::new(data);
            let ($call, keep) = (Call::new(self, data.memory()), None$(.or($op.keep()))?);
            // SAFETY: the collective stays within `data`, which the request keeps, and `keep` holds its callback.
            Request::own(self.checked($describe, false).and_then(|it| unsafe { raw::start_round(self, &it, Round::ONLY, keep) }), data)
        }

        #[doc = concat!("Sets up [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").")]
        pub fn $persistent<T: Pod, B: Buffers<T>>(
            &self,
            $($root: usize,)?
            data: B,
            $($counts: &[usize],)*
            $($op: impl Reduction<T>,)?
        ) -> Result<Persistent<'job, B>, BufferError<B>> {
            let mut data = Anchored::new(data);
            let ($call, keep) = (Call::new(self, data.memory()), None$(.or($op.keep()))?);
            let memory = [$call.memory.output, $call.memory.input.unwrap_or(RawBuf::EMPTY)];
            // SAFETY: as for the nonblocking form, and the request shows `data` to nobody while it is active.
            unsafe {
                let made = self.checked($describe, true).and_then(|it| raw::Persistent::collective(self, &it, keep));
                Persistent::own_both(made, data, memory)
            }
        }
    )*};
}

/// # Collectives
///
/// All members call a group's collectives in the same order, with the same root and reduction, and with counts that
/// agree. Each comes in three forms:
///
/// | Form | `data` | Returns |
/// |---|---|---|
/// | `allreduce` | [`Slices`], borrowed | when this member's part is done |
/// | `iallreduce` | [`Buffers`], owned | a [`Request`]; many may be under way |
/// | `allreduce_init` | [`Buffers`], owned | a [`Persistent`]; members may start theirs in any order |
///
/// `data` is a pair of input and output, or one buffer to work *in place*. Lengths must fit exactly. A buffer with a
/// *block* for each member holds them in the order of the ranks: equally long, or as `counts` says in the `_v` forms.
///
/// ```
/// use nemra::{Max, Sum};
/// # let job = nemra::init()?;
/// # let world = job.world();
/// let mut ranks = vec![0; world.size()];
/// world.allgather((&[world.rank()], &mut ranks))?;
///
/// let highest = world.iallreduce(vec![world.rank()], Max)?;
/// assert_eq!(highest.wait()?, [world.size() - 1]);
///
/// let mut sum = world.allreduce_init(vec![0.0], Sum)?;
/// for step in [1.0, 2.0] {
///     sum.buffer_mut()?[0] = step;
///     sum.start()?;
///     sum.wait()?;
///     assert_eq!(sum.buffer()?, [step * world.size() as f64]);
/// }
/// # Ok::<(), nemra::Error>(())
/// ```
impl<'job> Group<'job> {
    /// Returns once all members have called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: a barrier has no memory.
        unsafe { raw::collective(self, &Collective::barrier()) }
    }

    /// Starts [`barrier`](Self::barrier).
    pub fn ibarrier(&self) -> Result<Request<'job, ()>> {
        // SAFETY: a barrier has no memory.
        Ok(Request::own(unsafe { raw::icollective(self, &Collective::barrier()) }, Anchored::new(()))?)
    }

    /// Sets up [`barrier`](Self::barrier).
    pub fn barrier_init(&self) -> Result<Persistent<'job, ()>> {
        // SAFETY: a barrier has no memory.
        Ok(unsafe {
            Persistent::own(raw::collective_init(self, &Collective::barrier()), Anchored::new(()), RawBuf::EMPTY)
        }?)
    }

    /// Copies the root's `data` to everybody else's.
    #[inline]
    pub fn broadcast<T: Plain>(&self, root: usize, data: &mut [T]) -> Result<()> {
        // SAFETY: the memory is borrowed until the collective has finished.
        fill_checked(data, |memory| unsafe { raw::collective(self, &broadcast(root, memory)) })
    }

    /// Starts [`broadcast`](Self::broadcast).
    pub fn ibroadcast<B: BufferMut>(&self, root: usize, data: B) -> Result<Request<'job, B>, BufferError<B>> {
        let mut data = Anchored::new(data);
        // SAFETY: the request keeps `data`, whose elements do not move, until the collective has finished.
        Request::own(unsafe { raw::icollective(self, &broadcast(root, raw_mut(&mut data))) }, data)
    }

    /// Sets up [`broadcast`](Self::broadcast).
    pub fn broadcast_init<B: BufferMut>(&self, root: usize, data: B) -> Result<Persistent<'job, B>, BufferError<B>> {
        let mut data = Anchored::new(data);
        let memory = data.place();
        // SAFETY: the request keeps `data`, whose elements do not move, and shows it to nobody while active.
        unsafe { Persistent::own(raw::collective_init(self, &broadcast(root, memory)), data, memory) }
    }

    /// A call whose arguments are wrong still takes its turn, so that the next does not meet the others' current one.
    #[inline(always)]
    fn checked<'a>(&self, described: Result<Collective<'a>>, persistent: bool) -> Result<Collective<'a>> {
        let sequence = if persistent { raw::Sequence::Persistent } else { raw::Sequence::Common };
        described.inspect_err(|_| raw::refuse_collective(self, sequence))
    }

    collectives! {
        /// Combines the members' inputs, element by element, into the root's output. Other outputs are ignored.
        reduce, ireduce, reduce_init(root; ; op) = |call| call.reduce(root, op.reducer());

        /// Combines the members' inputs, element by element, into every output.
        ///
        /// Floating-point results have the same bits at all members, and in all runs with the same nodes and settings.
        allreduce, iallreduce, allreduce_init(; ; op) = |call| call.everywhere(Collective::allreduce, op.reducer());

        /// Combines the inputs of this member and of all before it.
        scan, iscan, scan_init(; ; op) = |call| call.everywhere(Collective::scan, op.reducer());

        /// Combines the inputs of all members before this one. Rank 0's output is left alone.
        exclusive_scan, iexclusive_scan, exclusive_scan_init(; ; op)
            = |call| call.everywhere(Collective::exclusive_scan, op.reducer());

        /// Combines the members' inputs, and gives each its block of the result; in place, at the start of `data`.
        reduce_scatter, ireduce_scatter, reduce_scatter_init(; ; op) = |call| call.reduce_scatter(None, op.reducer());

        /// [`reduce_scatter`](Self::reduce_scatter) with blocks of `counts` elements.
        reduce_scatter_v, ireduce_scatter_v, reduce_scatter_v_init(; counts; op)
            = |call| call.reduce_scatter(Some(counts), op.reducer());

        /// Copies each member's input to its block of the root's output. Other outputs are ignored.
        ///
        /// In place, the root's `data` has all blocks with its own filled in, and another member's is its input.
        gather, igather, gather_init(root; ;) = |call| call.gather(root, None);

        /// [`gather`](Self::gather) with blocks of `counts` elements, which only the root must know.
        gather_v, igather_v, gather_v_init(root; counts;) = |call| call.gather(root, Some(counts));

        /// Copies each block of the root's input to its member's output. Other inputs are ignored.
        ///
        /// In place, the root's `data` has all blocks and stays as it is, and another member's is its output.
        scatter, iscatter, scatter_init(root; ;) = |call| call.scatter(root, None);

        /// [`scatter`](Self::scatter) with blocks of `counts` elements, which only the root must know.
        scatter_v, iscatter_v, scatter_v_init(root; counts;) = |call| call.scatter(root, Some(counts));

        /// Copies each member's input to its block of every output. In place, its own block is its input.
        allgather, iallgather, allgather_init(; ;) = |call| call.allgather(None);

        /// [`allgather`](Self::allgather) with blocks of `counts` elements.
        allgather_v, iallgather_v, allgather_v_init(; counts;) = |call| call.allgather(Some(counts));

        /// Copies block `j` of member `i`'s input to block `i` of member `j`'s output.
        all_to_all, iall_to_all, all_to_all_init(; ;) = |call| call.all_to_all(None, None);

        /// [`all_to_all`](Self::all_to_all) with a count for each block of the input and of the output.
        ///
        /// An empty block costs no message. In place, the two lists must be the same.
        all_to_all_v, iall_to_all_v, all_to_all_v_init(; sent, received;)
            = |call| call.all_to_all(Some(sent), Some(received));
    }
}

#[inline(always)]
fn broadcast(root: usize, data: RawBuf) -> Collective<'static> {
    Collective::broadcast(root, data.as_ptr(), data.len())
}

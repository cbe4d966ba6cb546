//! Single values, and types such as `bool` of which not every bit pattern is valid.

use std::any::TypeId;

use bytemuck::checked::try_pod_read_unaligned;
use bytemuck::{CheckedBitPattern, NoUninit};
use nemra_base::{RawBuf, limits};

use crate::buffer::raw_mut;
use crate::{Error, Group, Result, Status};

/// What blocking sends, receives and collectives take: any [`Pod`](crate::Pod) type, `bool`, `char`, and types that derive
/// [`NoUninit`] and [`CheckedBitPattern`].
///
/// Unless it is `Pod`, data arrives in a copy, and an invalid value is an error that leaves the buffer as it was.
pub trait Plain: NoUninit + CheckedBitPattern {}

impl<T: NoUninit + CheckedBitPattern> Plain for T {}

/// Lets `fill` write any bytes to `into`, or to a copy of it that is then checked.
#[inline(always)]
pub(crate) fn fill_checked<T: Plain, R>(into: &mut [T], fill: impl FnOnce(RawBuf) -> Result<R>) -> Result<R> {
    if TypeId::of::<T>() == TypeId::of::<T::Bits>() || size_of::<T>() == 0 {
        return fill(raw_mut(into));
    }
    let mut copy = limits::zeroed(size_of_val(into), "to check what arrives").map_err(Error)?;
    copy.copy_from_slice(bytemuck::cast_slice(into));
    let outcome = fill(RawBuf::of_mut(&mut copy));
    let values = || copy.chunks_exact(size_of::<T>()).map(try_pod_read_unaligned::<T>);
    if let Some(index) = values().position(|value| value.is_err()) {
        return outcome.and(Err(invalid::<T>(format_args!("element {index} of what arrived"))));
    }
    into.iter_mut().zip(values().flatten()).for_each(|(place, value)| *place = value);
    outcome
}

#[cold]
fn invalid<T>(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{what} is no valid `{}`", std::any::type_name::<T>()))
}

/// # Single values
///
/// ```
/// # let job = nemra::init()?;
/// # let (world, peer) = (job.world(), 0);
/// world.send_one(peer, 0, 2.5)?;
/// let (step, _) = world.recv_one::<f64>(peer, 0)?;
/// let mut is_done = step > 2.0;
/// world.broadcast_one(0, &mut is_done)?;
/// world.allreduce(&mut is_done, nemra::LogicalAnd)?;
/// assert!(is_done);
/// # Ok::<(), nemra::Error>(())
/// ```
impl Group<'_> {
    /// [`send`](Self::send) of one value.
    #[inline]
    pub fn send_one<T: Plain>(&self, to: usize, tag: u32, value: T) -> Result<()> {
        self.send(to, tag, &[value])
    }

    /// [`recv`](Self::recv) of one value. A message of another length is an error.
    #[inline]
    pub fn recv_one<T: Plain>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(T, Status)> {
        let mut bits = std::mem::MaybeUninit::<T>::zeroed();
        let memory = RawBuf::new(bits.as_mut_ptr().cast(), size_of::<T>());
        // SAFETY: `bits` is writable.
        let (status, result) = unsafe { self.recv_bytes(from.into(), tag.into(), memory) };
        result?;
        // SAFETY: all of `bits` has been zeroed.
        let value = try_pod_read_unaligned(&unsafe { memory.as_slice() }[..status.bytes]);
        value
            .map(|value| (value, status))
            .map_err(|_| invalid::<T>(format_args!("a message of {} bytes", status.bytes)))
    }

    /// [`broadcast`](Self::broadcast) of one value.
    #[inline]
    pub fn broadcast_one<T: Plain>(&self, root: usize, value: &mut T) -> Result<()> {
        self.broadcast(root, std::slice::from_mut(value))
    }
}

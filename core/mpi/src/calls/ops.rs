//! Reduction operations.

use nemra::raw;

use crate::argument::{Arg, Buffer, InOut, Int, Out};
use crate::callback::UserFunction;
use crate::constants::ErrorClass::MPI_ERR_BUFFER;
use crate::constants::PredefinedOp::{MPI_NO_OP, MPI_REPLACE};
use crate::data::{Region, Scratch};
use crate::error::Result;
use crate::handle::{Handle, OpHandle, TypeHandle};
use crate::library::Library;
use crate::op::UserOp;

/// Operands with gaps are packed and combined in pieces of this length.
const PACKED_PIECE: usize = 64 << 10;

impl Library {
    pub fn op_create(&self, user_fn: Arg<Option<UserFunction>>, commute: Arg<bool>, op: Out<OpHandle>) -> Result<()> {
        op.set_with(|| Ok(self.ops.insert(UserOp { function: user_fn.function()?, commutative: commute.value() })))
    }

    pub fn op_free(&self, op: InOut<OpHandle>) -> Result<()> {
        self.ops.free(op).map(drop)
    }

    pub fn op_commutative(&self, op: Arg<OpHandle>, commute: Out<bool>) -> Result<()> {
        commute.set(match op.value() {
            Handle::Predefined(predefined) => !matches!(predefined, MPI_REPLACE | MPI_NO_OP),
            _ => self.ops.get(op)?.commutative,
        })
    }

    pub fn reduce_local(
        &'static self,
        inbuf: Arg<Buffer>,
        inoutbuf: Arg<Buffer>,
        count: Int,
        datatype: Arg<TypeHandle>,
        op: Arg<OpHandle>,
    ) -> Result<()> {
        let reduction = self.reduction(op, datatype, count.count()?)?;
        let left = Region::new(inbuf, count, datatype).data(&self.types)?;
        let right = Region::new(inoutbuf, count, datatype).data(&self.types)?;
        if right.len == 0 {
            return Ok(());
        }
        if left.start == right.start {
            return Err(inbuf.error(MPI_ERR_BUFFER, "is the same as `inoutbuf`"));
        }
        let Some((left, right)) = left.gaps().zip(right.gaps()) else {
            // SAFETY: by the contract both are there, and do not overlap.
            let (left, right) = unsafe {
                (
                    std::slice::from_raw_parts(left.start, left.len),
                    std::slice::from_raw_parts_mut(right.start, right.len),
                )
            };
            return Ok(raw::reduce_local(&reduction.reducer(), left, right)?);
        };
        let size = right.len() / count.count()?;
        let longest = ((PACKED_PIECE / size).max(1) * size).min(right.len());
        let mut rooms = [Scratch::new(longest)?, Scratch::new(longest)?];
        for position in (0..right.len()).step_by(longest) {
            let [first, second] = rooms.each_mut().map(|room| &mut room.bytes()[..longest.min(right.len() - position)]);
            // SAFETY: by the contract both are there.
            unsafe {
                left.pack(position, first);
                right.pack(position, second);
                raw::reduce_local(&reduction.reducer(), first, second)?;
                right.unpack(position, second);
            }
        }
        Ok(())
    }
}

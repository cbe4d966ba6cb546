//! The steps of a run that take a board, read those of the node's other members, and give it back.

use nemra_base::{RawBuf, Result};
use nemra_netmod::Local;

use super::{Driver, Run};
use crate::boards::Address;
use crate::reduction::Code;
use crate::schedule::{Area, BoardStep, Span};

impl Run {
    #[inline(never)]
    pub(super) fn take_board_step(&mut self, step: &BoardStep, driver: &mut Driver<'_, impl Local>) {
        let outcome = match *step {
            BoardStep::GiveBack => return driver.boards.give_back(driver.id),
            // A run without a board has an error, so no step touches that area.
            _ if self.error.is_some() => return,
            BoardStep::Take { address } => self.take_board(driver, address),
            BoardStep::Read { addresses, offset, share, to } => self.read_each(driver, addresses, |index, board| {
                let start = to.len.min(index * share as usize);
                let to = to.part(start..to.len.min(start + share as usize));
                let from = board.part(offset as usize + start, to.len).expect("it lies on the board");
                // SAFETY: the board is mapped, and `to` is the run's. The bytes are only copied, so it does no harm if
                // an owner that has failed changes them.
                unsafe { nemra_layout::Data::from(from).copy_to(&self.data(to)) };
            }),
            BoardStep::Fold { addresses, offset, sum } => self.read_each(driver, addresses, |_, board| {
                let Some(Code::Kernel(kernel)) = self.binding.code else { unreachable!("only built-in ones fold") };
                let operand = board.part(offset as usize, sum.len).expect("it lies on the board");
                // SAFETY: as above; a kernel takes any bits, and `sum` has no gaps.
                unsafe { kernel.combine(self.address(sum), self.address(sum), operand.as_ptr(), sum.len) };
            }),
        };
        self.error = outcome.err();
    }

    fn take_board(&mut self, driver: &mut Driver<'_, impl Local>, span: Span) -> Result<()> {
        let rank = driver.channel.rank();
        let (address, data) = driver.boards.take(driver.channel.transports().local(), rank, driver.id)?;
        self.bases[Area::Board as usize] = data.as_ptr();
        // SAFETY: the span is the run's, and as long as an address.
        unsafe { self.address(span).cast::<Address>().write_unaligned(address) };
        Ok(())
    }

    fn read_each(&self, driver: &mut Driver<'_, impl Local>, list: Span, read: impl Fn(usize, RawBuf)) -> Result<()> {
        (0..list.len / size_of::<Address>()).try_for_each(|index| {
            // SAFETY: the span is the run's, and holds so many.
            let address = unsafe { self.address(list).cast::<Address>().add(index).read_unaligned() };
            driver.boards.read(driver.channel.transports().local(), address, |board| read(index, board))
        })
    }
}

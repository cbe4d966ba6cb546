//! From typed buffers to collectives on bytes. What these return stays within the memory that they were given.

use nemra_base::RawBuf;
use nemra_collective::{Collective, Layout, Reducer};

use super::data::sealed::Memory;
use crate::{Error, Group, Result};

type Counts<'a> = Option<&'a [usize]>;

/// A member's buffers for one collective.
pub(super) struct Call {
    pub(super) memory: Memory,
    pub(super) rank: usize,
    pub(super) members: usize,
}

impl Call {
    #[inline(always)]
    pub(super) fn new(group: &Group<'_>, memory: Memory) -> Self {
        Self { memory, rank: group.rank(), members: group.size() }
    }

    /// Where the member's contribution is.
    #[inline(always)]
    fn source(&self) -> RawBuf {
        self.memory.input.unwrap_or(self.memory.output)
    }

    #[inline(always)]
    fn input(&self) -> Option<*const u8> {
        self.memory.input.map(|input| input.as_ptr().cast_const())
    }

    #[inline(always)]
    fn output(&self) -> *mut u8 {
        self.memory.output.as_ptr()
    }

    /// Checks that the output has `len` bytes, unless it is also the input.
    #[inline(always)]
    fn result(&self, len: usize) -> Result<usize> {
        let (room, size) = (self.memory.output.len(), self.memory.size);
        if room == len || self.memory.input.is_none() { Ok(len) } else { Err(misfit(room / size, len / size)) }
    }

    /// Divides all of `whole` among the members, and gives the length of this one's block.
    fn divide<'a>(&self, whole: RawBuf, counts: Counts<'a>) -> Result<(Layout<'a>, usize)> {
        let (members, size) = (self.members, self.memory.size);
        let elements = whole.len().checked_div(size).unwrap_or(0);
        let problem = match counts {
            None if elements.is_multiple_of(members) => {
                return Ok((Layout::Even(whole.len() / members), whole.len() / members));
            }
            None => format!("{elements} elements cannot be divided evenly among {members} ranks; give counts"),
            Some(counts) if counts.len() != members => {
                format!("there are {} counts for {members} ranks; give one for each", counts.len())
            }
            Some(counts) => match counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count)) {
                sum if sum.saturating_mul(size) == whole.len() => {
                    return Ok((Layout::Counts { counts, size }, counts[self.rank] * size));
                }
                sum => format!("the counts add up to {sum}, but their buffer has {elements} elements"),
            },
        };
        Err(Error::invalid(problem))
    }

    /// Like `divide` at the root. The other members only say whether the blocks are even.
    fn divide_at<'a>(&self, root: usize, whole: RawBuf, counts: Counts<'a>) -> Result<Layout<'a>> {
        if self.rank == root {
            return self.divide(whole, counts).map(|(layout, _)| layout);
        }
        Ok(counts.map_or(Layout::Even(0), |_| Layout::Blocks(&[])))
    }

    #[inline(always)]
    pub(super) fn reduce<'a>(&self, root: usize, reducer: Reducer<'a>) -> Result<Collective<'a>> {
        let len = if self.rank == root { self.result(self.source().len())? } else { self.source().len() };
        Ok(Collective::reduce(root, self.input(), self.output(), len, reducer))
    }

    /// Allreduce or a scan.
    #[inline(always)]
    pub(super) fn everywhere<'a>(
        &self,
        make: impl FnOnce(Option<*const u8>, *mut u8, usize, Reducer<'a>) -> Collective<'a>,
        reducer: Reducer<'a>,
    ) -> Result<Collective<'a>> {
        Ok(make(self.input(), self.output(), self.result(self.source().len())?, reducer))
    }

    pub(super) fn reduce_scatter<'a>(&self, counts: Counts<'a>, reducer: Reducer<'a>) -> Result<Collective<'a>> {
        let (layout, own) = self.divide(self.source(), counts)?;
        self.result(own).map(|_| Collective::reduce_scatter(self.input(), layout, self.output(), reducer))
    }

    pub(super) fn gather<'a>(&self, root: usize, counts: Counts<'a>) -> Result<Collective<'a>> {
        let layout = self.divide_at(root, self.memory.output, counts)?;
        Ok(Collective::gather(root, self.input(), self.source().len(), self.output(), layout))
    }

    pub(super) fn scatter<'a>(&self, root: usize, counts: Counts<'a>) -> Result<Collective<'a>> {
        let (layout, output) = (self.divide_at(root, self.source(), counts)?, self.input().map(|_| self.output()));
        Ok(Collective::scatter(root, self.source().as_ptr(), layout, output, self.memory.output.len()))
    }

    pub(super) fn allgather<'a>(&self, counts: Counts<'a>) -> Result<Collective<'a>> {
        let (layout, _) = self.divide(self.memory.output, counts)?;
        Ok(Collective::allgather(self.input(), self.source().len(), self.output(), layout))
    }

    pub(super) fn all_to_all<'a>(&self, sent: Counts<'a>, received: Counts<'a>) -> Result<Collective<'a>> {
        if self.memory.input.is_none() && sent != received {
            return Err(Error::invalid("an all-to-all in place needs the same counts for sending and receiving"));
        }
        let (sent, received) = (self.divide(self.source(), sent)?.0, self.divide(self.memory.output, received)?.0);
        Ok(Collective::all_to_all(self.input().map(|input| (input, sent)), self.output(), received))
    }
}

#[cold]
fn misfit(room: usize, due: usize) -> Error {
    Error::invalid(format!("the output has {room} elements, but the result has {due}"))
}

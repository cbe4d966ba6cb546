//! The receive queue that all peers share.

use std::io;

use nemra_base::Result;
use nemra_verbs::{Access, Buffer, Receive, SharedReceiveQueue};

use crate::adapter::Adapter;
use crate::sizes::Sizes;
use crate::wire::{SLOT, Work};

pub(crate) struct Inbox {
    pub(crate) queue: SharedReceiveQueue,
    pub(crate) depth: u32,
    memory: Buffer,
    /// Slots that have been read, and wait to be posted together.
    spent: Vec<Receive>,
    batch: usize,
}

impl Inbox {
    pub(crate) fn new(adapter: &Adapter, sizes: &Sizes) -> Result<Self> {
        let depth = sizes.receives as usize;
        let memory = adapter.buffer(depth * SLOT, Access::LOCAL_WRITE)?;
        let failed = |cause| adapter.failed("make a shared receive queue", cause);
        let queue = SharedReceiveQueue::new(&adapter.domain, depth as u32).map_err(failed)?;
        let mut inbox =
            Self { queue, depth: depth as u32, memory, spent: Vec::new(), batch: sizes.receive_batch() as usize };
        (0..inbox.depth).try_for_each(|slot| inbox.recycle(slot)).and_then(|()| inbox.post()).map_err(failed)?;
        Ok(inbox)
    }

    /// The message in a slot.
    ///
    /// # Safety
    /// The slot's receive has completed with `len` bytes, and it has not been recycled since.
    #[inline]
    pub(crate) unsafe fn message(&self, slot: u32, len: usize) -> &[u8] {
        // SAFETY: the range is inside the buffer, and the adapter has finished with it.
        unsafe { std::slice::from_raw_parts(self.memory.pointer(slot as usize * SLOT, len), len) }
    }

    /// Gives the slot of a completed receive back.
    #[inline]
    pub(crate) fn recycle(&mut self, slot: u32) -> io::Result<()> {
        self.spent.push(Receive::new(Work::Receive(slot).id(), self.memory.span(slot as usize * SLOT, SLOT as u32)));
        if self.spent.len() >= self.batch { self.post() } else { Ok(()) }
    }

    fn post(&mut self) -> io::Result<()> {
        if self.spent.is_empty() {
            return Ok(());
        }
        // SAFETY: a slot is read only between its completion and `recycle`, and the memory goes with its region.
        let result = unsafe { self.queue.post(&mut self.spent) };
        self.spent.clear();
        result
    }
}

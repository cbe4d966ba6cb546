//! A queue that does not wrap around, so that taking from its front costs a third of what a `VecDeque` does.

/// With less room than this, a queue that stays short would be moved too often.
const LEAST_ROOM: usize = 64;

pub(super) struct Fifo<T> {
    items: Vec<T>,
    /// How many of them have been taken.
    head: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { items: Vec::new(), head: 0 }
    }
}

impl<T: Copy> Fifo<T> {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.items.len() - self.head
    }

    #[inline(always)]
    pub(super) fn push(&mut self, item: T) {
        if self.items.len() == self.items.capacity() {
            self.make_room();
        }
        self.items.push(item);
    }

    /// Leaves as much room as there are items, so that each is moved once on average.
    #[cold]
    #[inline(never)]
    fn make_room(&mut self) {
        self.items.drain(..std::mem::take(&mut self.head));
        self.items.reserve(self.items.len().max(LEAST_ROOM));
    }

    #[inline(always)]
    pub(super) fn front(&self) -> Option<T> {
        self.items.get(self.head).copied()
    }

    #[inline(always)]
    pub(super) fn pop_front_if(&mut self, test: impl FnOnce(T) -> bool) -> Option<T> {
        let item = self.front().filter(|&item| test(item))?;
        self.head += 1;
        Some(item)
    }

    #[inline(always)]
    pub(super) fn pop_front(&mut self) -> Option<T> {
        self.pop_front_if(|_| true)
    }

    pub(super) fn skip(&mut self, count: usize) {
        self.head += count.min(self.len());
    }

    pub(super) fn pop_back_if(&mut self, test: impl FnOnce(T) -> bool) -> Option<T> {
        self.front()?;
        self.items.pop_if(|item| test(*item))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = T> {
        self.items[self.head..].iter().copied()
    }
}

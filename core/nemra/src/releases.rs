//! Clean-ups that must wait: for the endpoint, which a handler's caller holds, or for other ranks.

use std::cell::RefCell;

/// A clean-up's next try, which returns whether it is done. `E` is the endpoint.
type Release<E> = Box<dyn FnMut(&mut E) -> bool>;

pub(crate) struct Releases<E>(RefCell<Vec<Release<E>>>);

impl<E> Releases<E> {
    pub(crate) fn new() -> Self {
        Self(RefCell::default())
    }

    pub(crate) fn push(&self, release: Release<E>) {
        self.0.borrow_mut().push(release);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Tries each once. One may add others, which wait for the next call.
    pub(crate) fn run(&self, endpoint: &mut E) {
        let mut releases = self.0.take();
        releases.retain_mut(|release| !release(endpoint));
        releases.append(&mut self.0.borrow_mut());
        self.0.replace(releases);
    }
}

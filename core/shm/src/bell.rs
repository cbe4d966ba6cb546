//! A rank's doorbell: which of its unwatched rings have news, and whether it sleeps.

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, AtomicU64, fence};

/// A doorbell's shared memory: one bit for each rank of the node.
#[derive(Clone, Copy)]
pub(crate) struct Bell<'a> {
    pub(crate) asleep: &'a AtomicU32,
    /// How many of the node's ranks are asleep.
    pub(crate) sleepers: &'a AtomicU32,
    pub(crate) words: &'a [AtomicU64],
}

impl Bell<'_> {
    /// Says that `member`'s ring has news. The caller must wake the owner if this returns true.
    pub(crate) fn ring(&self, member: usize) -> bool {
        // Pairs with the Acquire in `take`: the ring's slot is visible before the bit.
        self.words[member / 64].fetch_or(1 << (member % 64), Release);
        self.claim_wake()
    }

    /// Whether the caller, which has just changed something that the owner may wait for, must wake it.
    pub(crate) fn claim_wake(&self) -> bool {
        // Pairs with the fence in `fall_asleep`: the owner sees the change, or this sees it asleep.
        fence(SeqCst);
        self.wake_up()
    }

    #[inline(always)]
    pub(crate) fn is_rung(&self) -> bool {
        self.words.iter().any(|word| word.load(Relaxed) != 0)
    }

    /// Clears the bits, and names the members that had rung.
    pub(crate) fn take(self, mut rung: impl FnMut(usize)) {
        for (index, word) in self.words.iter().enumerate().filter(|(_, word)| word.load(Relaxed) != 0) {
            // Pairs with the Release in `ring`.
            let mut bits = word.swap(0, Acquire);
            while bits != 0 {
                rung(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }

    /// Asks to be woken. The owner must then look once more at all that it waits for.
    pub(crate) fn fall_asleep(&self) {
        if self.asleep.swap(1, Relaxed) == 0 {
            self.sleepers.fetch_add(1, Relaxed);
        }
        // Pairs with the fence in `claim_wake`.
        fence(SeqCst);
    }

    /// Marks the owner awake, and returns whether it was not.
    pub(crate) fn wake_up(&self) -> bool {
        let slept = self.asleep.load(Relaxed) != 0 && self.asleep.swap(0, Relaxed) != 0;
        if slept {
            self.sleepers.fetch_sub(1, Relaxed);
        }
        slept
    }
}

//! A single-producer, single-consumer ring of cache lines.
//!
//! A slot's mark is written last, so a producer that is killed half-way leaves nothing behind. All shared state
//! starts as zeros, and any bit pattern is valid.

use nemra_base::prefetch_for_write;

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, AtomicU64, Padded, UnsafeCell, fence, light_fence};

/// The bytes that fit in a slot beside its mark and word.
pub(crate) const INLINE: usize = 48;
/// How many slots ahead a producer asks for cache lines.
const PREFETCH: u32 = 8;

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Slot {
    /// The slot's position plus one in the low half, and its label in the high half.
    mark: AtomicU64,
    contents: UnsafeCell<Contents>,
}

#[repr(C)]
pub(crate) struct Contents {
    pub(crate) word: u64,
    pub(crate) bytes: [u8; INLINE],
}

impl Default for Contents {
    fn default() -> Self {
        Self { word: 0, bytes: [0; INLINE] }
    }
}

// SAFETY: the mark and the consumer's position hand the contents to one side at a time.
unsafe impl Sync for Slot {}

/// What the two sides of a ring tell each other outside its slots.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Control {
    consumed: Padded<AtomicU32>,
    /// Read on every operation and rarely written, so both sides keep them cached.
    flags: Padded<Flags>,
}

#[derive(Default)]
#[repr(C)]
struct Flags {
    /// The consumer polls this ring, and needs no doorbell.
    watched: AtomicU32,
    /// The producer sleeps until there is room.
    stalled: AtomicU32,
    /// The producer has cut the consumer off.
    closed: AtomicU32,
}

/// A ring's shared memory.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'a> {
    control: &'a Control,
    slots: &'a [Slot],
    mask: u32,
}

impl<'a> Ring<'a> {
    pub(crate) fn new(control: &'a Control, slots: &'a [Slot]) -> Self {
        assert!(slots.len().is_power_of_two());
        Self { control, slots, mask: slots.len() as u32 - 1 }
    }

    #[inline(always)]
    fn slot(&self, position: u32) -> &'a Slot {
        // SAFETY: `mask` is one less than the number of slots.
        unsafe { self.slots.get_unchecked((position & self.mask) as usize) }
    }
}

/// The writing side. A ring has one.
pub(crate) struct Producer<'a> {
    ring: Ring<'a>,
    position: u32,
    /// The position at which the ring was last known to be full.
    limit: u32,
    claims_early: bool,
}

impl<'a> Producer<'a> {
    pub(crate) fn new(ring: Ring<'a>) -> Self {
        Self { ring, position: 0, limit: ring.mask + 1, claims_early: false }
    }

    /// Says whether it writes to free slots ahead of need.
    pub(crate) fn claiming_early(self, claims_early: bool) -> Self {
        Self { claims_early, ..self }
    }

    /// Whether `push` would succeed. It reads the consumer's position only when the ring looks full.
    #[inline(always)]
    pub(crate) fn has_room(&mut self) -> bool {
        self.position != self.limit || self.position.wrapping_sub(self.consumed()) <= self.ring.mask
    }

    /// How many slots were free when the consumer's position was last read.
    pub(crate) fn known_room(&self) -> usize {
        self.limit.wrapping_sub(self.position) as usize
    }

    /// The consumer's position.
    #[cold]
    pub(crate) fn consumed(&mut self) -> u32 {
        // Pairs with the Release in `Consumer::release`: its reads of those slots are over.
        let consumed = self.ring.control.consumed.0.load(Acquire);
        self.limit = consumed.wrapping_add(self.ring.mask + 1);
        consumed
    }

    /// The consumer's position when it was last read.
    pub(crate) fn last_consumed(&self) -> u32 {
        self.limit.wrapping_sub(self.ring.mask + 1)
    }

    /// The number of slots pushed so far, wrapping.
    pub(crate) fn position(&self) -> u32 {
        self.position
    }

    /// Publishes a slot, or returns false and leaves the ring unchanged.
    #[inline(always)]
    pub(crate) fn push(&mut self, label: u32, write: impl FnOnce(&mut Contents)) -> bool {
        if !self.has_room() {
            return false;
        }
        let slot = self.ring.slot(self.position);
        // SAFETY: there is room, so the consumer has released this slot and waits for its mark.
        slot.contents.with_mut(|contents| write(unsafe { &mut *contents }));
        self.position = self.position.wrapping_add(1);
        // Pairs with the Acquire in `Consumer::peek`: the contents are visible before the mark.
        slot.mark.store(u64::from(label) << 32 | u64::from(self.position), Release);
        // Stores leave in order, so in a burst each would otherwise wait in turn for its line to come back.
        prefetch_for_write(self.ring.slot(self.position.wrapping_add(PREFETCH)));
        if self.position.is_multiple_of(PREFETCH) && self.claims_early {
            self.touch_ahead();
        }
        true
    }

    /// Writes to the free slots that come next. On AMD, a prefetch does not win a line back, but stores that follow one
    /// another closely wait for theirs together. The very next slot is left alone, since the consumer polls it.
    #[inline(never)]
    fn touch_ahead(&mut self) {
        for ahead in 1..(self.known_room() as u32).min(PREFETCH + 1) {
            // SAFETY: the slot is within the known room, so the consumer has released it and waits for its mark.
            self.ring.slot(self.position.wrapping_add(ahead)).contents.with_mut(|slot| unsafe { (*slot).word = 0 });
        }
    }

    /// Whether the consumer finds what was just pushed without its doorbell.
    #[inline(always)]
    pub(crate) fn is_watched(&self) -> bool {
        // Pairs with the fence after `Consumer::set_watched(false)`: it sees the slot, or this sees the flag.
        light_fence();
        self.ring.control.flags.0.watched.load(Relaxed) != 0
    }

    /// Asks to be woken when the consumer frees a slot. A fence and a look at the ring must follow. If the consumer's
    /// fence is light, that must be a patient one.
    pub(crate) fn stall(&self) {
        self.ring.control.flags.0.stalled.store(1, Relaxed);
    }

    pub(crate) fn close(&self) {
        self.ring.control.flags.0.closed.store(1, SeqCst);
        // Pairs with the fence before `is_closed`: the owner's next writes to an offer cannot overtake the flag.
        fence(SeqCst);
    }
}

/// The reading side. A ring has one.
pub(crate) struct Consumer<'a> {
    ring: Ring<'a>,
    position: u32,
}

impl<'a> Consumer<'a> {
    pub(crate) fn new(ring: Ring<'a>) -> Self {
        Self { ring, position: 0 }
    }

    /// Shows the oldest slot's label and contents to `read`, if there is one.
    #[inline(always)]
    pub(crate) fn peek<R>(&self, read: impl FnOnce(u32, &Contents) -> R) -> Option<R> {
        let slot = self.ring.slot(self.position);
        // Pairs with the Release in `Producer::push`.
        let mark = slot.mark.load(Acquire);
        if mark as u32 != self.position.wrapping_add(1) {
            return None;
        }
        // SAFETY: the mark shows that the producer has written this slot, and it waits for `release` to do so again.
        Some(slot.contents.with(|contents| read((mark >> 32) as u32, unsafe { &*contents })))
    }

    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.peek(|_, _| ()).is_some()
    }

    /// Moves past the slot that `peek` showed.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        self.position = self.position.wrapping_add(1);
    }

    /// Hands the slots passed so far back to the producer, if it is awake. A `release` must follow.
    #[inline(always)]
    pub(crate) fn release_early(&self) {
        // Pairs with the Acquire in `Producer::consumed`.
        self.ring.control.consumed.0.store(self.position, Release);
    }

    /// Hands the slots passed so far back to the producer, and returns whether it must be woken.
    ///
    /// `fence` pairs with the fence after `Producer::stall`: it sees the room, or this sees the flag.
    #[inline(always)]
    pub(crate) fn release(&self, fence: impl FnOnce()) -> bool {
        self.release_early();
        fence();
        let stalled = &self.ring.control.flags.0.stalled;
        stalled.load(Relaxed) != 0 && stalled.swap(0, SeqCst) != 0
    }

    /// Tells the producer whether it may skip the doorbell. After `false`, a heavy or patient fence and `is_ready`
    /// must follow.
    pub(crate) fn set_watched(&self, watched: bool) {
        self.ring.control.flags.0.watched.store(watched.into(), Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.ring.control.flags.0.closed.load(SeqCst) != 0
    }
}

#[cfg(all(test, not(loom)))]
impl Producer<'_> {
    /// Makes an unused ring look as if all slots before `position` had been pushed and consumed.
    pub(crate) fn skip_to(&mut self, position: u32) {
        self.ring.control.consumed.0.store(position, Relaxed);
        for old in position - self.ring.mask - 1..position {
            self.ring.slot(old).mark.store(u64::from(old + 1), Relaxed);
        }
        (self.position, self.limit) = (position, position);
    }
}

#[cfg(all(test, not(loom)))]
impl Consumer<'_> {
    pub(crate) fn skip_to(&mut self, position: u32) {
        self.position = position;
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn order_holds_when_positions_wrap() {
        let (control, slots) = (Control::default(), [(); 4].map(|()| Slot::default()));
        let ring = Ring::new(&control, &slots);
        let (mut producer, mut consumer) = (Producer::new(ring), Consumer::new(ring));
        producer.skip_to(u32::MAX - 9);
        consumer.skip_to(u32::MAX - 9);

        let (mut sent, mut received) = (0, 0);
        for _ in 0..10 {
            while producer.push(sent, |contents| contents.word = sent.into()) {
                producer.touch_ahead();
                sent += 1;
            }
            assert_eq!(sent - received, 4);
            while let Some(slot) = consumer.peek(|label, contents| (label, contents.word)) {
                assert_eq!(slot, (received, received.into()));
                consumer.advance();
                received += 1;
            }
            consumer.release(light_fence);
        }
        assert_eq!(received, 40);
    }
}

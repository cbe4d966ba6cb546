//! Dividing one copy between its receiver and its sender.
//!
//! The receiver claims units from the front and the sender, as its helper, from the back, until they meet. So the
//! copy finishes even if the helper never turns up, and each side tends to touch the same half every time.
//!
//! While a stream is proposed, the units are bytes, and the sender alone takes them, from the front.

use std::ops::Range;

use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Release};

/// The most units that one copy may have.
pub(crate) const MAX_UNITS: u32 = (1 << 24) - 1;
/// The last turn number. Turn 0 has no helper.
pub(crate) const MAX_TURN: u32 = (1 << 15) - 1;

/// The state of the one copy that is under way between a pair of ranks.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Claims(AtomicU64);

#[derive(Clone, Copy)]
struct State {
    /// Tells this copy from earlier ones, whose invitations the helper may see late.
    turn: u32,
    front: u32,
    back: u32,
    /// The helper is writing to the receiver's memory.
    helping: bool,
}

impl State {
    fn pack(self) -> u64 {
        u64::from(self.helping) << 63 | u64::from(self.turn) << 48 | u64::from(self.back) << 24 | u64::from(self.front)
    }

    fn unpack(word: u64) -> Self {
        let field = |shift: u32, mask: u32| (word >> shift) as u32 & mask;
        let (front, back) = (field(0, MAX_UNITS), field(24, MAX_UNITS));
        Self { turn: field(48, MAX_TURN), front, back, helping: word >> 63 != 0 }
    }

    fn left(self) -> u32 {
        self.back.saturating_sub(self.front)
    }
}

impl Claims {
    /// Applies `change` unless it declines, and returns the state before and after.
    fn update(&self, change: impl Fn(State) -> Option<State>) -> Option<(State, State)> {
        // Every update pairs with the one before it, so the helper's copies are visible once `helping` is clear.
        let before = self.0.fetch_update(AcqRel, Acquire, |word| change(State::unpack(word)).map(State::pack)).ok()?;
        let before = State::unpack(before);
        Some((before, change(before)?))
    }

    /// The receiver starts a copy. The one before it must be finished.
    pub(crate) fn begin(&self, turn: u32, units: u32) {
        // Pairs with the Acquire in `update`: a helper writes the buffer only after the receiver has left it.
        self.0.store(State { turn, front: 0, back: units, helping: false }.pack(), Release);
    }

    /// The receiver takes `share(left)` units, which must be from 1 to `left`.
    pub(crate) fn claim_front(&self, share: impl Fn(u32) -> u32) -> Option<Range<u32>> {
        let claim =
            |state: State| (state.left() > 0).then(|| State { front: state.front + share(state.left()), ..state });
        self.update(claim).map(|(before, after)| before.front..after.front)
    }

    /// The helper takes `share(left)` units if `turn` is still under way. `finish_help` must follow.
    pub(crate) fn claim_back(&self, turn: u32, share: impl Fn(u32) -> u32) -> Option<Range<u32>> {
        let claim = |state: State| {
            let open = state.turn == turn && state.left() > 0;
            open.then(|| State { back: state.back - share(state.left()), helping: true, ..state })
        };
        self.update(claim).map(|(before, after)| after.back..before.back)
    }

    /// The helper has stopped writing. It hands back the `uncopied` units of its claim.
    pub(crate) fn finish_help(&self, uncopied: u32) {
        self.update(|state| Some(State { back: (state.back + uncopied) & MAX_UNITS, helping: false, ..state }));
    }

    /// The receiver ends the helper's part. Its memory is safe once `is_helping` is false.
    pub(crate) fn revoke(&self) {
        self.update(|state| Some(State { turn: 0, ..state }));
    }

    /// The sender promises to stream the next `units`. Returns whether the proposal of `turn` still stood.
    pub(crate) fn promise(&self, turn: u32, units: u32) -> bool {
        let stands = |state: State| state.turn == turn && units <= state.left();
        self.update(|state| stands(state).then(|| State { front: state.front + units, ..state })).is_some()
    }

    /// The receiver, which lacks `missing` units, ends its proposal. Returns false if some of them are promised.
    pub(crate) fn withdraw(&self, missing: u32) -> bool {
        self.update(|state| (state.left() == missing).then_some(State { turn: 0, ..state })).is_some()
    }

    pub(crate) fn left(&self) -> u32 {
        State::unpack(self.0.load(Acquire)).left()
    }

    pub(crate) fn is_helping(&self) -> bool {
        State::unpack(self.0.load(Acquire)).helping
    }

    /// Whether every unit is claimed and the helper has copied its own.
    pub(crate) fn is_finished(&self) -> bool {
        let state = State::unpack(self.0.load(Acquire));
        state.left() == 0 && !state.helping
    }
}

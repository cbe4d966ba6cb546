//! A verdict from timings. An interrupt can spoil one of them, so it takes several to change it.

/// `N` votes in a row settle it.
#[derive(Default)]
pub(super) struct Votes<const N: u8>(u8);

impl<const N: u8> Votes<N> {
    pub(super) fn cast(&mut self, yes: bool) {
        self.0 = if yes { (self.0 + 1).min(2 * N - 1) } else { self.0.saturating_sub(1) };
    }

    #[inline(always)]
    pub(super) fn say_yes(&self) -> bool {
        self.0 >= N
    }
}

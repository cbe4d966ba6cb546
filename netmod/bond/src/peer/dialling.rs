//! Pairing the rails with a peer's, and dialling those that are needed.

use nemra_base::{Error, ErrorKind, Result};

use super::{Peer, Standing};
use crate::card::{self, Partner};
use crate::rails::Rails;
use crate::shared::Shared;

impl Peer {
    /// Begins to dial, unless the peer is connected or being dialled.
    pub(crate) fn connect(&mut self, card: &[u8], rails: &mut Rails, shared: &mut Shared) -> Result<()> {
        if matches!(self.standing, Standing::New) && (self.partners.is_empty() || self.links.are_all_barred()) {
            self.pair(card, rails)?;
            self.links.lift_bars();
            self.links.call_up_spare();
            self.dial(rails, shared);
        }
        Ok(())
    }

    fn pair(&mut self, card: &[u8], rails: &Rails) -> Result<()> {
        let theirs = card::parse(card).ok_or_else(|| Error::peer_failed(self.rank, "has a malformed card of rails"))?;
        self.partners = card::pair(rails.all(), &theirs);
        Ok(())
    }

    /// Gets the card of a peer that has made the first connection itself.
    #[inline]
    pub(crate) fn learn_partners(&mut self, rails: &Rails, shared: &mut Shared) -> Result<()> {
        if self.partners.is_empty() { self.pair(&shared.host.card(self.rank)?, rails) } else { Ok(()) }
    }

    pub(super) fn dial(&mut self, rails: &mut Rails, shared: &mut Shared) {
        while matches!(self.standing, Standing::New | Standing::Connected)
            && let Some(rail) = self.links.due_dial()
        {
            self.links.begin_dial(rail);
            if let Err(cause) = self.learn_partners(rails, shared) {
                // The peer's own dial may mend the link.
                self.on_broken(rail, cause, shared);
                continue;
            }
            let (peer, unavailable) = (self.rank, |text| Err(Error::new(ErrorKind::Unavailable, text)));
            let dialled = match &self.partners[rail] {
                Partner::Rail { card, .. } => rails[rail].connect(peer, card),
                Partner::Unsuited => unavailable(format!("{peer} has no rail that {} reaches", rails[rail].label())),
                Partner::LacksNetmod => unavailable(format!(
                    "{peer} has not opened {}; `nemra info` on its node says why",
                    rails[rail].name()
                )),
            };
            if let Err(cause) = dialled {
                self.on_unreachable(rail, cause, shared);
            }
        }
    }

    /// Why no link can be dialled: the failure of the last that had a partner.
    pub(super) fn why_all_are_barred(&self) -> Error {
        let paired = (0..self.partners.len()).filter(|&rail| matches!(self.partners[rail], Partner::Rail { .. }));
        paired.filter_map(|rail| self.links.last_failure(rail)).next_back().cloned().unwrap_or_else(|| {
            let what = "has no netmod in common with this rank; compare their NEMRA_NETMODS and `nemra info`";
            Error::new(ErrorKind::Unavailable, format!("{} {what}", self.rank))
        })
    }

    /// Tells the user if the frames take a slower netmod because a better one has never connected.
    ///
    /// A dial to a dead peer fails too, so this waits until the slower one has shown it alive.
    pub(super) fn report_fallback(&self, rails: &Rails, shared: &mut Shared) {
        let Some((carrier, _)) = self.carrier else { return };
        let (taken, best) = (rails[carrier].name(), rails[0].name());
        let mut better = (0..carrier).filter(|&rail| taken != best && rails[rail].name() == best);
        if better.clone().all(|rail| !self.links.has_worked(rail) && !self.links.is_untroubled(rail))
            && let Some(cause) = better.find_map(|rail| self.links.last_failure(rail))
        {
            shared.notices.fall_back(self.rank, [taken, best], cause, &mut *shared.host);
        }
    }
}

//! Which adapter takes each access to a peer's memory, and what follows when one ends.
//!
//! Atomics are atomic only within one of the target's adapters, so all ranks use its first: the link to that is the
//! peer's *home*. Short puts and gets take it too, and so need no wait to keep their order with frames and atomics.

use nemra_base::params::variable;
use nemra_base::{Error, ErrorKind, OpId, Result};
use nemra_netmod::{NO_KEY, Remote};
use smallvec::SmallVec;

use super::Peer;
use crate::accesses::{Access, Action};
use crate::calls::Purpose;
use crate::card::Partner;
use crate::rails::Rails;
use crate::shared::Shared;
use crate::striping::{self, Backlog, Stripe};
use crate::wire::{Note, Stamp};

impl Peer {
    /// # Safety
    /// The access's local memory must be fit for it until its hold is released.
    pub(crate) unsafe fn access(&mut self, access: Access, rails: &mut Rails, shared: &mut Shared) {
        match self.end_cause().cloned().map_or_else(|| self.learn_partners(rails, shared), Err) {
            Ok(()) => self.accesses.queue(access),
            Err(cause) => return shared.operations.release(access.hold, Err(cause)),
        }
        self.post_accesses(rails, shared);
    }

    pub(crate) fn confirm_puts(&mut self, op: OpId, rails: &mut Rails, shared: &mut Shared) {
        let hold = shared.operations.begin(op);
        match self.accesses.last_put {
            Some((rail, stamp)) if self.end_cause().is_none() => self.accesses.unconfirmed.push((rail, stamp, hold)),
            _ => return shared.operations.release(hold, self.end_cause().cloned().map_or(Ok(()), Err)),
        }
        self.post_confirmations(rails, shared);
    }

    pub(crate) fn lacks_link_for_atomics(&self, rails: &Rails) -> bool {
        !self.partners.is_empty() && self.home(rails).is_none_or(|rail| !self.links.is_untroubled(rail))
    }

    fn home(&self, rails: &Rails) -> Option<usize> {
        rails.adapters().iter().copied().find(|&rail| matches!(self.partners[rail], Partner::Rail { place: 0, .. }))
    }

    /// The place as the adapter at the other end of a link knows it, if it does.
    fn translate(&self, rail: usize, remote: Remote) -> Option<Remote> {
        let Partner::Rail { place, .. } = self.partners[rail] else { return None };
        let key = remote.key.get(place).copied().filter(|key| *key != NO_KEY)?;
        Some(Remote { key: [key, NO_KEY, NO_KEY, NO_KEY], ..remote })
    }

    /// Hands the adapters what they can take, and has the links dialled that the rest waits for.
    pub(super) fn post_accesses(&mut self, rails: &mut Rails, shared: &mut Shared) {
        if self.accesses.is_waiting() {
            self.post_atomics(rails, shared);
            while self.post_transfer(rails, shared) {}
        }
        self.post_confirmations(rails, shared);
        while let Some((_, hold, cause)) = self.accesses.doubts.pop_front_if(|it| self.outgoing.is_acknowledged(it.0)) {
            shared.operations.release(hold, Err(cause));
        }
    }

    fn post_atomics(&mut self, rails: &mut Rails, shared: &mut Shared) {
        if self.accesses.atomics.is_empty() {
            return;
        }
        let home = self.home(rails).filter(|&rail| !self.links.is_hopeless(rail, shared.tuning.peer_timeout));
        if let Some(rail) = home.filter(|&rail| self.links.get(rail).is_none()) {
            return self.demand(rail, shared);
        }
        while let Some(access) = self.accesses.atomics.pop_front() {
            match home.and_then(|rail| Some((rail, self.translate(rail, access.remote)?))) {
                Some((rail, remote)) => self.post(rail, remote, access, rails, shared),
                None => shared.operations.release(access.hold, Err(self.no_atomics(rails))),
            }
        }
    }

    /// Unlike a put or a get, an atomic has no other way.
    #[cold]
    fn no_atomics(&self, rails: &Rails) -> Error {
        let (peer, switch) = (self.rank, variable(&format!("{}_atomics", rails[rails.adapters()[0]].name())));
        let cause = self.home(rails).and_then(|rail| self.links.last_failure(rail));
        let cause = cause.map_or_else(|| format!("no rail reaches the first adapter of {peer}"), Error::to_string);
        Error::new(
            ErrorKind::Unavailable,
            format!("cannot do atomics: {cause}; with {switch}=false they need no adapter"),
        )
    }

    /// Posts the oldest put or get, or a part of it. Returns false if there is none, or it must wait.
    fn post_transfer(&mut self, rails: &mut Rails, shared: &mut Shared) -> bool {
        let Some((&Access { local, whole, remote, .. }, queued)) = self.accesses.next_transfer() else { return false };
        let (shortest, home) = (shared.tuning.shortest_range, self.home(rails));
        let is_long = whole.len() >= 2 * shortest;
        let mut able: SmallVec<[usize; 4]> =
            rails.adapters().iter().copied().filter(|&rail| self.translate(rail, remote).is_some()).collect();
        able.sort_by_key(|&rail| Some(rail) != home);
        // A link that has failed is not waited for, since frames may have another way.
        able.retain(|rail| self.links.is_untroubled(*rail));
        let first_up = able.iter().copied().find(|&rail| self.links.get(rail).is_some());
        let wanted = if is_long { able.len() } else { usize::from(first_up.is_none()) };
        able.iter().take(wanted).for_each(|&rail| self.demand(rail, shared));
        let choice = match first_up {
            None if able.is_empty() => {
                let cause = Error::new(ErrorKind::Unavailable, format!("no adapter reaches {}", self.rank));
                let access = self.accesses.take_transfer(local.len(), &mut shared.operations);
                shared.operations.release(access.hold, Err(cause));
                return true;
            }
            None => None,
            Some(rail) if !is_long || able.len() == 1 => Some((rail, local.len())),
            Some(_) => {
                let up = self.links.up().filter(|(rail, _)| able.contains(rail));
                let stripes: SmallVec<[_; 4]> = up
                    .map(|(rail, link)| Stripe { rail, pace: &link.pace, can_pull: true, has_asked: false })
                    .collect();
                striping::choose(&stripes, Backlog { next: local.len(), all: queued }, shortest)
            }
        };
        let Some((rail, len)) = choice else { return false };
        let access = self.accesses.take_transfer(len, &mut shared.operations);
        if is_long {
            self.links.get(rail).expect("it is up").pace.begin(len, shared.host.now());
        }
        if len < whole.len() {
            // SAFETY: the access holds its operation.
            unsafe { rails[rail].anticipate(whole) };
        }
        self.post(rail, self.translate(rail, remote).expect("it is able"), access, rails, shared);
        true
    }

    fn demand(&mut self, rail: usize, shared: &mut Shared) {
        if self.links.demand(rail) {
            self.make_due(shared);
        }
    }

    fn post(&mut self, rail: usize, remote: Remote, access: Access, rails: &mut Rails, shared: &mut Shared) {
        let (Access { action, local, .. }, stamp) = (&access, self.links.get(rail).expect("it is up").stamp);
        let (action, local, adapter) = (*action, *local, rails.adapter(rail));
        let call = shared.calls.begin(self.rank, stamp, Purpose::Access(access));
        // SAFETY: the parts of an access do not overlap, and the call holds this one until the rail completes it.
        unsafe {
            match action {
                Action::Put => adapter.put(self.rank, local, remote, call),
                Action::Get => adapter.get(self.rank, remote, local, call),
                Action::Atomic(update) => adapter.atomic(self.rank, remote, update, local, call),
            }
        }
    }

    /// One confirmation serves all the puts of a link.
    fn post_confirmations(&mut self, rails: &mut Rails, shared: &mut Shared) {
        while let Some(&(rail, stamp, _)) = self.accesses.unconfirmed.last() {
            let holds = self.accesses.unconfirmed.extract_if(.., |it| it.1 == stamp).map(|(.., hold)| hold);
            if self.links.has(rail, stamp) {
                let call = shared.calls.begin(self.rank, stamp, Purpose::Confirmation(holds.collect()));
                rails.adapter(rail).confirm_puts(self.rank, call);
            } else {
                // The peer's adapter had the data, and writing it takes far less time than ending a connection.
                holds.for_each(|hold| shared.operations.release(hold, Ok(())));
            }
        }
    }

    pub(super) fn on_accessed(
        &mut self,
        (rail, stamp): (usize, Stamp),
        access: Access,
        result: Result<()>,
        shared: &mut Shared,
    ) {
        let (len, is_long) = (access.local.len(), access.whole.len() >= 2 * shared.tuning.shortest_range);
        let is_whole = self.links.has(rail, stamp);
        if is_long && is_whole {
            self.links.get(rail).expect("it is up").pace.end(len, shared.host.now());
            self.make_due(shared);
        }
        let counters = &mut shared.counters[rail];
        match (result, access.action) {
            (Ok(()), Action::Put) => {
                counters.bytes_sent += len as u64;
                let is_home = matches!(self.partners[rail], Partner::Rail { place: 0, .. });
                if is_home && self.carrier == Some((rail, stamp)) {
                    self.accesses.last_put = self.carrier;
                } else if self.end_cause().is_none() {
                    self.accesses.unconfirmed.push((rail, stamp, access.hold));
                    return self.make_due(shared);
                }
            }
            (Ok(()), Action::Get | Action::Atomic(_)) => counters.bytes_received += len as u64,
            (Err(cause), _) if is_whole || self.end_cause().is_some() => {
                return shared.operations.release(access.hold, Err(self.end_cause().cloned().unwrap_or(cause)));
            }
            (Err(_), action) if action.may_repeat() => {
                counters.ranges_repeated += 1;
                self.accesses.queue(access);
                return self.make_due(shared);
            }
            (Err(cause), _) => {
                let text = format!(
                    "an atomic update at {} may or may not have been done, and cannot be repeated: {cause}",
                    self.rank
                );
                self.outgoing.post(Note::Confirm);
                self.accesses.doubts.push_back((self.outgoing.end(), access.hold, Error::new(ErrorKind::System, text)));
                return self.make_due(shared);
            }
        }
        shared.operations.release(access.hold, Ok(()));
    }
}

//! Where a transport's events come in, and each frame finds its protocol.

use std::mem::MaybeUninit;

use nemra_base::{Copier, Error, OpId, Rank, Result};
use nemra_netmod::{Header, Sink};

use crate::assembly::{Beginning, Target};
use crate::deferred::Deferred;
use crate::failure::Report;
use crate::matching::Key;
use crate::paths::LostPath;
use crate::peers::Life;
use crate::protocols::Protocols;
use crate::rejection::Rejection::{self, Malformed};
use crate::rendezvous::{self, Announced};
use crate::streams;
use crate::transports::Via;
use crate::wire::{self, Throttle};

/// The protocols as the sink of one transport.
pub(crate) struct Inbox<'a> {
    protocols: &'a mut Protocols,
    via: Via,
    /// A message has completed a receive.
    has_delivered: bool,
}

impl Sink for Inbox<'_> {
    fn connected(&mut self, peer: Rank) {
        self.protocols.services.deferred.push_back(Deferred::Connected(peer, self.via));
    }

    fn unreachable(&mut self, peer: Rank, cause: Error) {
        self.protocols.services.deferred.push_back(Deferred::Unreachable(peer, cause));
    }

    #[inline(always)]
    fn frame(&mut self, peer: Rank, header: Header, body: &[u8]) {
        self.shared_frame(peer, header, body, Copier::PLAIN);
    }

    #[inline(always)]
    fn shared_frame(&mut self, peer: Rank, header: Header, body: &[u8], copier: Copier) {
        if header.handler == wire::EAGER {
            self.on_eager(Key { word: header.word, peer }, None, body, copier);
        } else {
            self.other_frame(peer, header, body, copier);
        }
    }

    fn room(&mut self, peer: Rank, header: Header) -> &mut [MaybeUninit<u8>] {
        if header.handler == wire::MORE { self.protocols.assemblies.room(peer) } else { &mut [] }
    }

    unsafe fn filled(&mut self, peer: Rank, len: usize) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.protocols.assemblies.filled(peer, len) };
        if let Err(rejection) = self.end_assembly(peer) {
            reject(self.protocols, peer, wire::MORE, rejection);
        }
    }

    fn must_drain(&self) -> bool {
        self.protocols.failures.has_accusations()
    }

    #[inline(always)]
    fn has_enough(&mut self) -> bool {
        std::mem::take(&mut self.has_delivered) && self.protocols.receives.none_posted()
    }

    fn completed(&mut self, op: OpId, result: Result<()>) {
        let Protocols { services, remote, streams, .. } = self.protocols;
        // A transport that was told to cut a peer off does not know why.
        let why = |error: Error| error.peer().and_then(|peer| services.peers.failure(peer)).cloned().unwrap_or(error);
        let result = result.map_err(why);
        services.ops.end_share(op, result);
        let ops = &services.ops;
        if ops.has_completions() && (remote.has_adapter_completions(ops) || streams.has_completions(ops)) {
            services.deferred.push_back(Deferred::Completions);
        }
    }

    fn lost(&mut self, peer: Rank, cause: Error) {
        self.protocols.fail_peer(peer, cause);
    }

    fn silent(&mut self, peer: Rank, cause: Error) {
        self.protocols.services.deferred.push_back(Deferred::Silent(peer, cause));
    }
}

impl<'a> Inbox<'a> {
    #[inline(always)]
    pub(crate) fn new(protocols: &'a mut Protocols, via: Via) -> Self {
        Self { protocols, via, has_delivered: false }
    }

    #[inline(always)]
    fn on_eager(&mut self, key: Key, signature: Option<u32>, body: &[u8], copier: Copier) {
        let Protocols { services, receives, .. } = self.protocols;
        self.has_delivered = receives.deliver_if_posted(&mut services.ops, key, signature, body, copier);
        if !self.has_delivered {
            keep_unexpected(self.protocols, key, signature.unwrap_or(0), body);
        }
    }

    #[inline(never)]
    fn other_frame(&mut self, peer: Rank, header: Header, body: &[u8], copier: Copier) {
        if !self.protocols.services.peers.has_failed(peer)
            && let Err(rejection) = self.dispatch(peer, header, body, copier)
        {
            reject(self.protocols, peer, header.handler, rejection);
        }
    }

    #[inline]
    fn dispatch(&mut self, peer: Rank, header: Header, body: &[u8], copier: Copier) -> Result<(), Rejection> {
        let Protocols {
            services, receives, assemblies, streams, handlers, queries, remote, failures, shutdown, ..
        } = self.protocols;
        let (word, key) = (header.word, Key { word: header.word, peer });
        match header.handler {
            wire::SIGNED => {
                let (signature, data) = wire::split(body)?;
                self.on_eager(key, Some(signature), data, copier);
            }
            wire::RTS => receives.on_announced(services, key, Announced::parse(body, self.via)?)?,
            wire::BEGIN => self.begin_assembly(peer, Beginning::parse(word, body)?, copier)?,
            wire::MORE => {
                assemblies.extend(peer, body, copier)?;
                self.end_assembly(peer)?;
            }
            wire::CLEAR => streams::on_clear(services, peer, body)?,
            wire::PIECE => streams.on_piece(services, peer, word, body, copier)?,
            wire::BLOCK => streams.on_block(services, peer, self.via, word, body)?,
            wire::THROTTLE => services.outbox.set_throttle(peer, Throttle::from_word(word)?),
            wire::RECALL => receives.on_recall(services, peer, word.try_into().or(Err(Malformed("it names no send")))?),
            wire::RECALLED => rendezvous::on_recalled(services, peer, body, |context| receives.revocation(context))?,
            wire::RELEASE => Announced::parse(body, self.via)?.decline(services, peer),
            wire::QUERY => queries.on_query(key, body)?,
            wire::REMOTE => remote.on_frame(services, peer, word, body, copier)?,
            wire::PERMIT => remote.on_permit(services, peer, word, body)?,
            wire::DEATH => {
                if let Report::CutOffBy(witness) = failures.on_report(services, word, body)? {
                    let cause = Error::peer_failed(witness, "has cut this rank off; its own error says why");
                    self.protocols.fail_peer(witness, cause);
                }
            }
            wire::REVOKE | wire::AGREE | wire::PARTITIONS | wire::PATH => self.rare_frame(header.handler, key, body)?,
            wire::LEAVING => self.protocols.on_peer_left(peer, Life::Leaving),
            wire::TOKEN => shutdown.on_token(),
            wire::BYE => {
                shutdown.on_bye();
                self.protocols.on_peer_left(peer, Life::Gone);
            }
            tag if wire::USER_HANDLERS.contains(&tag) => handlers.on_message(services, peer, tag, body)?,
            _ => return Err(Malformed("the library has no such handler")),
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn rare_frame(&mut self, handler: u8, key: Key, body: &[u8]) -> Result<(), Rejection> {
        let Protocols { services, receives, agreements, partitions, .. } = self.protocols;
        match handler {
            wire::AGREE => agreements.on_frame(services, key, body)?,
            wire::PARTITIONS => partitions.on_offer(services, receives, key, body)?,
            wire::PATH => {
                let path = LostPath::parse(key.word, services.peers.size())?;
                self.protocols.on_path_lost(path);
            }
            _ => self.protocols.on_revocation(key.context(), Rank(key.tag())),
        }
        Ok(())
    }

    fn begin_assembly(&mut self, peer: Rank, beginning: Beginning<'_>, copier: Copier) -> Result<(), Rejection> {
        let Protocols { services, receives, assemblies, .. } = self.protocols;
        let Beginning { header, signature, len, first_piece } = beginning;
        if assemblies.is_under_way(peer) {
            return Err(Malformed("it begins a body within another"));
        }
        let key = Key { word: header.word, peer };
        let receive = if header.handler == wire::EAGER { receives.take_posted(key) } else { None };
        let target = match receive {
            Some(op) => Target::Receive { op, rest: services.ops.matched(op, key, signature, len) },
            None => Target::Copy { header, signature, body: services.buffers.take(len).map_err(Rejection::NoMemory)? },
        };
        assemblies.begin(peer, len, target);
        assemblies.extend(peer, first_piece, copier)?;
        self.end_assembly(peer)
    }

    /// Delivers a peer's assembly if nothing is missing.
    fn end_assembly(&mut self, peer: Rank) -> Result<(), Rejection> {
        let Protocols { services, receives, assemblies, .. } = self.protocols;
        match assemblies.take_complete(peer) {
            None => {}
            Some(Target::Receive { op, .. }) => {
                services.ops.succeed(op);
                self.has_delivered = true;
            }
            Some(Target::Copy { header: Header { handler: wire::EAGER, word }, signature, body }) => {
                receives.on_assembled(services, Key { word, peer }, signature, body)?;
            }
            Some(Target::Copy { header, body, .. }) => {
                self.other_frame(peer, header, &body, Copier::PLAIN);
                self.protocols.services.buffers.give_back(body);
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn keep_unexpected(protocols: &mut Protocols, key: Key, signature: u32, body: &[u8]) {
    if let Err(rejection) = protocols.receives.keep_copy(&mut protocols.services, key, signature, body) {
        reject(protocols, key.peer, wire::EAGER, rejection);
    }
}

#[cold]
fn reject(protocols: &mut Protocols, peer: Rank, handler: u8, rejection: Rejection) {
    protocols.fail_peer(peer, rejection.into_failure(protocols.services.rank, peer, handler));
}

//! Where a transport's events come in, and frames find their handlers.

use std::mem::MaybeUninit;

use nemra_netmod::{Error, Header, OpId, Rank, RawBuf, Result, Sink};

use crate::channel::{Core, Deferred};
use crate::matching::Key;
use crate::routing::Via;
use crate::wire::{self, Begin, Throttle};

/// The channel as the sink of one transport.
pub(crate) struct Inbox<'a> {
    pub(crate) core: &'a mut Core,
    pub(crate) via: Via,
    /// A message has completed a receive.
    pub(crate) delivered: bool,
}

/// A body whose frames are still arriving.
pub(crate) struct Assembly {
    missing: usize,
    target: Target,
}

enum Target {
    /// A receive has matched: its operation, and the part of its buffer that is still empty.
    Receive(OpId, RawBuf),
    /// The header, the signature and the body so far.
    Copy(Header, u32, Vec<u8>),
}

impl Assembly {
    pub(crate) fn receive(&self) -> Option<OpId> {
        if let Target::Receive(op, _) = self.target { Some(op) } else { None }
    }
}

impl Sink for Inbox<'_> {
    fn connected(&mut self, peer: Rank) {
        self.core.deferred.push_back(Deferred::Connected(peer, self.via));
    }

    fn unreachable(&mut self, peer: Rank, cause: Error) {
        self.core.deferred.push_back(Deferred::Unreachable(peer, self.via, cause));
    }

    #[inline(always)]
    fn frame(&mut self, peer: Rank, header: Header, body: &[u8]) {
        if header.handler == wire::EAGER {
            self.delivered = self.core.on_eager(Key { word: header.word, peer }, body);
        } else {
            self.other_frame(peer, header, body);
        }
    }

    fn room(&mut self, peer: Rank, header: Header) -> &mut [MaybeUninit<u8>] {
        let assembly = self.core.outbox.peer(peer).assembly.as_mut().filter(|_| header.handler == wire::MORE);
        let Some(Assembly { missing, target }) = assembly else { return &mut [] };
        match target {
            // SAFETY: the caller of `receive` keeps the buffer writable and unused until the operation finishes.
            Target::Receive(_, rest) => unsafe { std::slice::from_raw_parts_mut(rest.as_ptr().cast(), rest.len()) },
            Target::Copy(.., copy) => &mut copy.spare_capacity_mut()[..*missing],
        }
    }

    unsafe fn filled(&mut self, peer: Rank, len: usize) {
        let Some(assembly) = &mut self.core.outbox.peer(peer).assembly else { return };
        assembly.missing -= len;
        match &mut assembly.target {
            Target::Receive(_, rest) => *rest = rest.skip(len),
            // SAFETY: the caller has written that much of the spare capacity.
            Target::Copy(.., copy) => unsafe { copy.set_len(copy.len() + len) },
        }
        if self.end_assembly(peer).is_none() {
            self.reject(peer, wire::MORE);
        }
    }

    fn is_hurried(&self) -> bool {
        self.core.watch.has_accusations()
    }

    #[inline(always)]
    fn is_sated(&mut self) -> bool {
        std::mem::take(&mut self.delivered) && self.core.posted.is_empty()
    }

    fn completed(&mut self, op: OpId, result: Result<()>) {
        match self.core.ops.take_flight(op) {
            Some(token) => self.core.deferred.push_back(Deferred::Landed(token, result)),
            None => self.core.ops.finish(op, result),
        }
    }

    fn lost(&mut self, peer: Rank, cause: Error) {
        self.core.fail_peer(peer, cause);
    }
}

impl Inbox<'_> {
    #[inline(never)]
    fn other_frame(&mut self, peer: Rank, header: Header, body: &[u8]) {
        if !self.core.outbox.peer(peer).has_failed() && self.dispatch(peer, header, body).is_none() {
            self.reject(peer, header.handler);
        }
    }

    fn reject(&mut self, peer: Rank, handler: u8) {
        let what = format_args!("was cut off: it sent a malformed frame for handler {handler}");
        self.core.fail_peer(peer, Error::peer_failed(peer, what));
    }

    /// `None` means that the frame is malformed.
    fn dispatch(&mut self, peer: Rank, header: Header, body: &[u8]) -> Option<()> {
        let core = &mut *self.core;
        match header.handler {
            wire::SIGNED => {
                let (signature, data) = wire::split(body)?;
                self.delivered = core.on_signed(Key { word: header.word, peer }, signature, data);
            }
            wire::OFFER => core.on_offer(Key { word: header.word, peer }, wire::split(body)?.0, self.via),
            wire::BEGIN => self.begin(peer, header.word, body)?,
            wire::MORE => self.extend(peer, body)?,
            wire::THROTTLE => {
                let peer = core.outbox.peer(peer);
                (peer.throttled, peer.allowance) = (Throttle::from_word(header.word)?, 0);
            }
            wire::RECALL => core.on_recall(peer, header.word.try_into().ok()?),
            wire::RECALLED => core.on_recalled(peer, wire::split(body)?.0)?,
            wire::RELEASE => core.on_release(peer, wire::split(body)?.0, self.via),
            wire::QUERY => core.on_query(Key { word: header.word, peer }, body)?,
            wire::REMOTE => core.on_remote(peer, header.word, body)?,
            wire::DEATH => core.on_death(header.word, body)?,
            wire::LEAVING => core.on_leaving(peer),
            wire::TOKEN => core.departure.has_token = true,
            wire::BYE => core.on_bye(peer),
            user if wire::USER_HANDLERS.contains(&user) => core.on_active(peer, user, body),
            _ => return None,
        }
        Some(())
    }

    fn begin(&mut self, peer: Rank, word: u64, body: &[u8]) -> Option<()> {
        let core = &mut *self.core;
        let (begin, first): (Begin, _) = wire::split(body)?;
        let (len, handler) = (begin.len as usize, u8::try_from(begin.handler).ok()?);
        if core.outbox.peer(peer).assembly.is_some() || handler == wire::BEGIN || handler == wire::MORE {
            return None;
        }
        let (handler, (signature, first), len) = match handler {
            wire::SIGNED => (wire::EAGER, wire::split(first)?, len.checked_sub(size_of::<u32>())?),
            _ => (handler, (0, first), len),
        };
        let key = Key { word, peer };
        let target = match (handler == wire::EAGER).then(|| core.posted.take(key)).flatten() {
            Some(op) => {
                core.ops.get(op).signature = signature;
                Target::Receive(op, core.ops.matched(op, key, len))
            }
            None => match core.outbox.buffers.take(len) {
                Ok(copy) => Target::Copy(Header { handler, word }, signature, copy),
                Err(cause) => {
                    core.fail_for_memory(peer, &cause);
                    return Some(());
                }
            },
        };
        core.outbox.peer(peer).assembly = Some(Assembly { missing: len, target });
        self.extend(peer, first)
    }

    fn extend(&mut self, peer: Rank, piece: &[u8]) -> Option<()> {
        let assembly = self.core.outbox.peer(peer).assembly.as_mut()?;
        assembly.missing = assembly.missing.checked_sub(piece.len())?;
        match &mut assembly.target {
            Target::Receive(_, rest) => {
                // SAFETY: the caller of `receive` keeps the buffer writable until the operation finishes.
                unsafe { rest.fill(piece) };
                *rest = rest.skip(piece.len());
            }
            Target::Copy(.., copy) => copy.extend_from_slice(piece),
        }
        self.end_assembly(peer)
    }

    /// Delivers a peer's assembly if nothing is missing.
    fn end_assembly(&mut self, peer: Rank) -> Option<()> {
        let slot = &mut self.core.outbox.peer(peer).assembly;
        match slot.take_if(|assembly| assembly.missing == 0).map(|assembly| assembly.target) {
            None => {}
            Some(Target::Receive(op, _)) => {
                self.core.ops.succeed(op);
                self.delivered = true;
            }
            Some(Target::Copy(Header { handler: wire::EAGER, word }, signature, copy)) => {
                self.core.on_assembled(Key { word, peer }, signature, copy);
            }
            Some(Target::Copy(header, _, copy)) => {
                self.dispatch(peer, header, &copy)?;
                self.core.outbox.buffers.give_back(copy);
            }
        }
        Some(())
    }
}

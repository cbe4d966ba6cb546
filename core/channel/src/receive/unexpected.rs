//! The messages that have arrived before their receive, and the limits on them.
//!
//! Past the limit on bytes, their senders are throttled: they keep their data, and send only an RTS. Past the limit on
//! messages, a sender that floods this rank is cut off.

use nemra_base::{Rank, RawBuf, limits};
use rustc_hash::FxHashMap;

use crate::buffers::Buffers;
use crate::matching::{Key, Unexpected};
use crate::ops::Status;
use crate::params::Params;
use crate::rejection::Rejection;
use crate::rendezvous::Announced;
use crate::services::Services;
use crate::wire::{self, ENVELOPE_BYTES, Throttle};

const SHORT: usize = 40;
/// What the queue's tables take for each message, at most, while they double.
const TABLE_BYTES: usize = 3 * ENVELOPE_BYTES;

pub(super) enum Message {
    /// It lies in words, so that it moves in few instructions.
    Short {
        words: [u64; SHORT / 8],
        len: u8,
        signature: u32,
    },
    Long {
        bytes: Vec<u8>,
        signature: u32,
    },
    Announced(Announced),
}

impl Message {
    #[inline(always)]
    pub(super) fn copy_of(body: &[u8], signature: u32, buffers: &mut Buffers) -> Result<Self, Rejection> {
        if body.len() > SHORT {
            return Ok(Self::Long { bytes: buffers.copy(body).map_err(Rejection::NoMemory)?, signature });
        }
        let mut words = [0u64; _];
        // SAFETY: it is an exclusive array. `fill` spares a word or two the call to `memcpy`.
        unsafe { RawBuf::of_mut(bytemuck::bytes_of_mut(&mut words)).fill(body) };
        Ok(Self::Short { words, len: body.len() as u8, signature })
    }

    pub(super) fn status(&self, key: Key) -> Status {
        let (len, signature) = match self {
            Self::Short { len, signature, .. } => (usize::from(*len), *signature),
            Self::Long { bytes, signature } => (bytes.len(), *signature),
            Self::Announced(announced) => (announced.len(), announced.signature()),
        };
        Status { source: key.peer, tag: key.tag(), len, signature }
    }

    /// Drops a message that nobody will receive, and lets its sender go on.
    pub(super) fn discard(self, services: &mut Services, sender: Rank) {
        if let Self::Announced(announced) = self {
            announced.decline(services, sender);
        }
    }

    #[inline(always)]
    fn cost(&self) -> usize {
        ENVELOPE_BYTES + if let Self::Long { bytes, .. } = self { bytes.len() } else { 0 }
    }
}

#[derive(Clone, Copy)]
struct Sender {
    messages: u32,
    /// What this rank has asked of it.
    throttle: Throttle,
}

pub(super) struct UnexpectedMessages {
    queue: Unexpected<Message>,
    /// Where each RTS is in the queue, by its sender and its send.
    announced: FxHashMap<(Rank, u32), usize>,
    /// By rank.
    senders: Vec<Sender>,
    throttled: Vec<Rank>,
    bytes: usize,
    most_bytes: usize,
    most_messages: usize,
    /// Up to this many messages, the queue is within its limit and there is memory for its tables.
    checked_messages: usize,
}

impl UnexpectedMessages {
    pub(super) fn new(size: u32, params: &Params) -> Self {
        let most_messages = params.unexpected_messages as usize;
        Self {
            queue: Unexpected::default(),
            announced: FxHashMap::default(),
            senders: vec![Sender { messages: 0, throttle: Throttle::Off }; size as usize],
            throttled: Vec::new(),
            bytes: 0,
            most_bytes: params.unexpected_bytes.0,
            most_messages,
            checked_messages: most_messages.min(1024),
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Every message, in no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &Message)> {
        self.queue.iter()
    }

    /// The oldest message that `key` accepts.
    #[inline(always)]
    pub(super) fn peek(&mut self, key: Key) -> Option<(Key, &Message)> {
        self.queue.peek(key)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, services: &mut Services, key: Key, message: Message) -> Result<(), Rejection> {
        if self.queue.len() >= self.checked_messages {
            self.admit_one_more(key.peer)?;
        }
        self.senders[key.peer.index()].messages += 1;
        self.bytes += message.cost();
        let send = if let Message::Announced(announced) = &message { Some(announced.send()) } else { None };
        let id = self.queue.push(key, message);
        if let Some(send) = send {
            self.announced.insert((key.peer, send), id);
        }
        if self.bytes > self.most_bytes {
            self.throttle(services, key.peer);
        }
        Ok(())
    }

    /// Removes the oldest message that `key` accepts.
    #[inline(always)]
    pub(super) fn take(&mut self, services: &mut Services, key: Key) -> Option<(Key, Message)> {
        let (found, message) = self.queue.take(key)?;
        if let Message::Announced(announced) = &message {
            self.announced.remove(&(found.peer, announced.send()));
        }
        self.release(services, found.peer, &message);
        Some((found, message))
    }

    /// Removes the RTS of one of `sender`'s sends, if it is here.
    pub(super) fn take_announced(&mut self, services: &mut Services, sender: Rank, send: u32) -> Option<Announced> {
        let (_, message) = self.queue.remove(self.announced.remove(&(sender, send))?);
        self.release(services, sender, &message);
        if let Message::Announced(announced) = message { Some(announced) } else { None }
    }

    /// Whether `peer` has at least its equal share of `total` messages. One within its share is spared, or one flood
    /// would take the next senders with it.
    fn is_flooding(&self, peer: Rank, total: usize) -> bool {
        self.queue.len() >= total && self.senders[peer.index()].messages as usize >= total.div_ceil(self.senders.len())
    }

    #[cold]
    fn admit_one_more(&mut self, peer: Rank) -> Result<(), Rejection> {
        let (len, most) = (self.queue.len(), self.most_messages);
        if self.is_flooding(peer, most) {
            let limit = format!("{most} messages wait for a receive; raise NEMRA_UNEXPECTED_MESSAGES");
            return Err(Rejection::OverLimit(limit));
        }
        if len < most {
            // The tables would abort the process if they could not grow, so a trial comes first.
            limits::reserve(&mut Vec::<u8>::new(), len * TABLE_BYTES, "for unexpected messages")
                .map_err(Rejection::NoMemory)?;
        }
        self.checked_messages = most.min(2 * len);
        Ok(())
    }

    #[inline(never)]
    fn throttle(&mut self, services: &mut Services, peer: Rank) {
        // The rest is room for what is on its way before the sender hears of it.
        let nearly_full = self.most_messages - self.most_messages / 8;
        let wanted = if self.is_flooding(peer, nearly_full) { Throttle::AllButEmpty } else { Throttle::AllButTiny };
        let asked = &mut self.senders[peer.index()].throttle;
        if wanted > *asked {
            if std::mem::replace(asked, wanted) == Throttle::Off {
                self.throttled.push(peer);
            }
            services.post(peer, wire::THROTTLE, wanted as u64, &[]);
        }
    }

    #[inline(always)]
    fn release(&mut self, services: &mut Services, sender: Rank, message: &Message) {
        self.senders[sender.index()].messages -= 1;
        self.bytes -= message.cost();
        while self.bytes <= self.most_bytes / 2
            && let Some(peer) = self.throttled.pop()
        {
            self.senders[peer.index()].throttle = Throttle::Off;
            services.post(peer, wire::THROTTLE, Throttle::Off as u64, &[]);
        }
    }
}

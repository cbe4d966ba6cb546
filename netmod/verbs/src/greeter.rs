//! The datagram queue pair that carries the set-up of connections, and admits only the job.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable, bytes_of};
use nemra_base::{JobKey, Nonce, Proof, Result};
use nemra_verbs::{
    Access, AddressHandle, Buffer, CompletionQueue, DATAGRAM_PREFIX, QueuePair, Receive, Request, Shape,
};

use crate::adapter::Adapter;
use crate::card::Card;
use crate::reason::Reason;
use crate::wire::Work;

pub(crate) const SHAPE: Shape = Shape { sends: 32, receives: 128, inline: 0, lean: false };
/// The smallest MTU, and the routing header.
const SLOT: usize = 256 + DATAGRAM_PREFIX;
const PURPOSE: &str = "verbs greeting";
/// Every job's greeter takes the same datagrams, and the proof decides.
const QKEY: u32 = 0x6e65_6d72;

/// What a greeting says.
pub(crate) mod kind {
    /// This is my queue pair; connect yours and answer. Sent until answered.
    pub(crate) const HELLO: u8 = 1;
    /// This is mine, and it is connected to yours.
    pub(crate) const ANSWER: u8 = 2;
    /// I cannot make a queue pair for you, for this reason.
    pub(crate) const REFUSAL: u8 = 3;
    /// I have shut down.
    pub(crate) const GOODBYE: u8 = 4;
    /// My connections to you before this life and generation have ended.
    pub(crate) const ENDED: u8 = 5;
    /// I have cut you off.
    pub(crate) const CUT_OFF: u8 = 6;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Greeting {
    pub(crate) card: Card,
    /// The word that a flush reads.
    pub(crate) flush_address: [u8; 8],
    pub(crate) flush_key: u32,
    pub(crate) from: u32,
    pub(crate) to: u32,
    pub(crate) life: u32,
    pub(crate) generation: u32,
    pub(crate) queue_pair: u32,
    pub(crate) sequence: u32,
    /// How many messages the receiver may send at first.
    pub(crate) limit: u16,
    pub(crate) kind: u8,
    pub(crate) reads_served: u8,
    /// Empty but in a refusal.
    pub(crate) reason: Reason,
}

/// The proof covers the receiver's nonce, so it is worthless to any other netmod. Sent to the same one again, it is a
/// duplicate, which the set-up must bear anyway.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sealed {
    greeting: Greeting,
    proof: Proof,
}

const _: () = assert!(DATAGRAM_PREFIX + size_of::<Sealed>() <= SLOT);

impl Sealed {
    pub(crate) fn new(key: &JobKey, greeting: Greeting, receiver: &Nonce) -> Self {
        Self { greeting, proof: key.prove(PURPOSE, &[receiver, bytes_of(&greeting)]) }
    }

    pub(crate) fn open(self, key: &JobKey, receiver: &Nonce) -> Option<Greeting> {
        let proven = key.verify(PURPOSE, &[receiver, bytes_of(&self.greeting)], &self.proof);
        (proven && Card::parse(bytes_of(&self.greeting.card)).is_some()).then_some(self.greeting)
    }
}

pub(crate) struct Greeter {
    pair: QueuePair,
    /// The receives' slots, and then the sends'.
    memory: Buffer,
    key: JobKey,
    /// The addresses of the posted sends.
    posted: VecDeque<Rc<AddressHandle>>,
    next_slot: u32,
    waiting: VecDeque<(Sealed, Rc<AddressHandle>, u32)>,
    /// Whether a failure has stopped it. Until it is restarted, its completions are stale.
    pub(crate) stopped: bool,
    /// Why it can make no more connections.
    pub(crate) fault: Option<String>,
}

impl Greeter {
    pub(crate) fn new(adapter: &Adapter, completions: &CompletionQueue, key: JobKey) -> Result<Self> {
        let failed = |cause| adapter.failed("make a datagram queue pair", cause);
        let pair = QueuePair::datagram(&adapter.domain, completions, adapter.attachment(), SHAPE, QKEY);
        let greeter = Self {
            pair: pair.map_err(failed)?,
            memory: adapter.buffer((SHAPE.receives + SHAPE.sends) as usize * SLOT, Access::LOCAL_WRITE)?,
            key,
            posted: VecDeque::new(),
            next_slot: 0,
            waiting: VecDeque::new(),
            stopped: false,
            fault: None,
        };
        (0..SHAPE.receives).try_for_each(|slot| greeter.listen(slot)).map_err(failed)?;
        Ok(greeter)
    }

    /// Acts on a failed request, which disables the queue pair. Soft-RoCE fails a send while its link is down.
    pub(crate) fn stop(&mut self) {
        self.stopped = true;
        match self.pair.reset() {
            Ok(()) => self.posted.clear(),
            Err(cause) => self.fault = Some(cause.to_string()),
        }
    }

    /// Goes on under the same number, which peers have in its card. The discarded greetings count as lost.
    #[cold]
    pub(crate) fn restart(&mut self, adapter: &Adapter) {
        self.stopped = false;
        let started = self.pair.start_datagrams(adapter.attachment(), QKEY);
        match started.and_then(|()| (0..SHAPE.receives).try_for_each(|slot| self.listen(slot))) {
            Ok(()) => self.pump(),
            Err(cause) => self.fault = Some(cause.to_string()),
        }
    }

    pub(crate) fn number(&self) -> u32 {
        self.pair.number()
    }

    fn listen(&self, slot: u32) -> io::Result<()> {
        let receive = Receive::new(Work::GreetingIn(slot).id(), self.memory.span(slot as usize * SLOT, SLOT as u32));
        // SAFETY: the slot is read only after its completion, and the memory outlives the queue pair.
        unsafe { self.pair.post_receives(&mut [receive]) }
    }

    /// Takes the datagram of `len` bytes out of `slot`, and returns it if a member of the job made it for `card`.
    pub(crate) fn receive(&mut self, slot: u32, len: usize, card: &Card) -> Option<Greeting> {
        let mut sealed = Sealed::zeroed();
        self.memory.read(slot as usize * SLOT + DATAGRAM_PREFIX, bytemuck::bytes_of_mut(&mut sealed));
        if let Err(cause) = self.listen(slot) {
            self.fault = Some(cause.to_string());
        }
        sealed.open(&self.key, &card.nonce).filter(|_| len == DATAGRAM_PREFIX + size_of::<Sealed>())
    }

    pub(crate) fn send(&mut self, greeting: Greeting, to: &Card, address: Rc<AddressHandle>) {
        self.waiting.push_back((Sealed::new(&self.key, greeting, &to.nonce), address, to.greeter));
        self.pump();
    }

    /// Notes the end of the oldest send.
    pub(crate) fn sent(&mut self) {
        self.posted.pop_front();
        self.pump();
    }

    fn pump(&mut self) {
        while !self.stopped
            && self.posted.len() < SHAPE.sends as usize
            && let Some((sealed, address, number)) = self.waiting.pop_front()
        {
            let offset = (SHAPE.receives + self.next_slot) as usize * SLOT;
            self.memory.write(offset, bytes_of(&sealed));
            let span = self.memory.span(offset, size_of::<Sealed>() as u32);
            let request = Request::datagram(Work::GreetingOut.id(), span, &address, number, QKEY).signalled(true);
            // SAFETY: sends complete in order, so the slot and the address are kept until this one has.
            match unsafe { self.pair.post(&mut [request]) } {
                Ok(()) => {
                    self.posted.push_back(address);
                    self.next_slot = (self.next_slot + 1) % SHAPE.sends;
                }
                Err(cause) => self.fault = Some(cause.to_string()),
            }
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        (self.posted.is_empty() && self.waiting.is_empty()) || self.fault.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::choice::tests::{chosen, infiniband};

    #[test]
    fn a_greeting_opens_only_unchanged_for_its_job_and_receiver() {
        let card = Card::new(&chosen(&[infiniband("mlx5_0", 7, "fe80::1")], &[]).unwrap(), 1, 0);
        let (key, receiver) = (JobKey::generate(), nemra_base::nonce());
        let sealed = Sealed::new(&key, Greeting { card, ..Greeting::zeroed() }, &receiver);
        assert!(sealed.open(&key, &receiver).is_some());
        assert!(sealed.open(&JobKey::generate(), &receiver).is_none());
        assert!(sealed.open(&key, &nemra_base::nonce()).is_none());
        for index in 0..size_of::<Sealed>() {
            let mut changed = sealed;
            bytemuck::bytes_of_mut(&mut changed)[index] ^= 1;
            assert!(changed.open(&key, &receiver).is_none(), "byte {index}");
        }
    }
}

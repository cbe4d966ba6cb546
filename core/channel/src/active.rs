//! Active messages: a tag picks the handler that runs when the message arrives.

use nemra_base::{Error, ErrorKind, Rank, Result, notice};

use crate::params::Params;
use crate::rejection::Rejection;
use crate::services::Services;
use crate::wire::{ENVELOPE_BYTES, USER_HANDLERS};

/// Gets the sender and the payload of each active message with its tag. It must not unwind.
pub type Handler = Box<dyn FnMut(Replies<'_>, Rank, &[u8])>;

/// All that a handler may do with the channel.
pub struct Replies<'a> {
    services: &'a mut Services,
    most_bytes: usize,
}

// A shared reference to it can do nothing, so a panic cannot leave anything half done through one.
impl std::panic::RefUnwindSafe for Replies<'_> {}

impl Replies<'_> {
    /// Copies an active message, which leaves when the transports' poll has returned. It fails at `reply_bytes`.
    pub fn send(&mut self, to: Rank, tag: u8, payload: &[u8]) -> Result<()> {
        check_tag(tag)?;
        if let Some(cause) = self.services.peers.failure(to) {
            return Err(cause.clone());
        }
        let waiting = self.services.outbox.reply_bytes();
        if waiting > self.most_bytes {
            let remedy = "let their ranks make progress, or raise NEMRA_REPLY_BYTES";
            let text =
                format!("cannot send to {to} from a handler: {waiting} bytes of replies wait to leave; {remedy}");
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        let copy = self.services.buffers.copy(payload)?;
        self.services.post_copy(to, tag, 0, copy);
        Ok(())
    }
}

#[inline]
pub(crate) fn check_tag(tag: u8) -> Result<()> {
    if USER_HANDLERS.contains(&tag) {
        return Ok(());
    }
    let last = USER_HANDLERS.end();
    Err(Error::new(ErrorKind::InvalidTag, format!("handler {tag} is reserved for the library; use 0 to {last}")))
}

/// A helper thread keeps about this much for the program's handlers.
const MOST_POSTPONED_BYTES: usize = 1 << 20;

/// A message that came before its handler could run: ranks register at their own pace.
struct Early {
    tag: u8,
    source: Rank,
    payload: Vec<u8>,
}

pub(crate) struct Handlers {
    /// By tag.
    table: Vec<Option<Handler>>,
    early: Vec<Early>,
    early_bytes: usize,
    most_early_bytes: usize,
    most_reply_bytes: usize,
    /// A helper thread is the caller.
    is_lent: bool,
    /// What has come meanwhile for handlers that exist.
    postponed: Vec<Early>,
    postponed_bytes: usize,
}

impl Handlers {
    pub(crate) fn new(params: &Params) -> Self {
        let table = USER_HANDLERS.map(|_| None).collect();
        let (most_early_bytes, most_reply_bytes) = (params.unexpected_bytes.0, params.reply_bytes.0);
        let (early, early_bytes, is_lent, postponed, postponed_bytes) = Default::default();
        Self { table, early, early_bytes, most_early_bytes, most_reply_bytes, is_lent, postponed, postponed_bytes }
    }

    pub(crate) fn lend(&mut self, is_lent: bool) {
        self.is_lent = is_lent;
    }

    #[inline]
    pub(crate) fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    pub(crate) fn is_saturated(&self) -> bool {
        self.postponed_bytes > MOST_POSTPONED_BYTES
    }

    /// Runs the handlers that a helper has put off, unless that is still the caller.
    pub(crate) fn run_postponed(&mut self, services: &mut Services) {
        if self.is_lent || !self.has_postponed() {
            return;
        }
        self.postponed_bytes = 0;
        for Early { tag, source, payload } in std::mem::take(&mut self.postponed) {
            let handler = self.table[usize::from(tag)].as_mut().expect("a handler is never removed");
            handler(Replies { services, most_bytes: self.most_reply_bytes }, source, &payload);
        }
    }

    /// Gives `tag` its handler, which runs at once for any messages that came early.
    pub(crate) fn register(&mut self, services: &mut Services, tag: u8, mut handler: Handler) -> Result<()> {
        check_tag(tag)?;
        if self.table[usize::from(tag)].is_some() {
            return Err(Error::new(ErrorKind::InvalidTag, format!("the number {tag} already has a handler")));
        }
        self.run_postponed(services);
        for Early { source, payload, .. } in self.early.extract_if(.., |early| early.tag == tag) {
            self.early_bytes -= payload.len() + ENVELOPE_BYTES;
            handler(Replies { services, most_bytes: self.most_reply_bytes }, source, &payload);
        }
        self.table[usize::from(tag)] = Some(handler);
        Ok(())
    }

    pub(crate) fn on_message(
        &mut self,
        services: &mut Services,
        source: Rank,
        tag: u8,
        payload: &[u8],
    ) -> Result<(), Rejection> {
        self.run_postponed(services);
        if let Some(handler) = &mut self.table[usize::from(tag)] {
            if self.is_lent {
                self.postponed_bytes += payload.len() + ENVELOPE_BYTES;
                let payload = services.buffers.copy(payload).map_err(Rejection::NoMemory)?;
                self.postponed.push(Early { tag, source, payload });
                return Ok(());
            }
            handler(Replies { services, most_bytes: self.most_reply_bytes }, source, payload);
            return Ok(());
        }
        if self.early_bytes > self.most_early_bytes {
            let remedy = "add the handler earlier, or raise NEMRA_UNEXPECTED_BYTES";
            return Err(Rejection::OverLimit(format!("too many active messages wait for handler {tag}; {remedy}")));
        }
        let payload = services.buffers.copy(payload).map_err(Rejection::NoMemory)?;
        self.early_bytes += payload.len() + ENVELOPE_BYTES;
        self.early.push(Early { tag, source, payload });
        Ok(())
    }

    /// The tag and the sender of each message that waits for its handler.
    pub(crate) fn unhandled(&self) -> impl Iterator<Item = (u8, Rank)> {
        self.early.iter().map(|early| (early.tag, early.source))
    }

    /// Drops those messages at the end of the job, and tells the user.
    pub(crate) fn drop_unhandled(&mut self, rank: Rank) {
        let early = std::mem::take(&mut self.early);
        if let [Early { tag, source, .. }, ..] = early[..] {
            let first = format_args!("the first was for handler {tag}, from {source}");
            notice(rank, format_args!("{} active messages found no handler; {first}", early.len()));
        }
    }
}

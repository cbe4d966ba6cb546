//! Active messages: a tag picks the handler that runs when the message arrives.

use nemra_netmod::{Error, ErrorKind, OpId, Params, Rank, RawBuf, Result, abort_on_panic};

use crate::channel::{Channel, Core};
use crate::matching::{Context, Key};
use crate::outbox::{Form, Outbox};
use crate::wire::{ENVELOPE_BYTES, USER_HANDLERS};

/// Gets the sender and the payload of each active message with its tag. It must not unwind.
pub type Handler = Box<dyn FnMut(Replies<'_>, Rank, &[u8])>;

/// All that a handler may do with the channel.
pub struct Replies<'a> {
    outbox: &'a mut Outbox,
    most_bytes: usize,
}

impl Replies<'_> {
    /// Copies an active message, which leaves when the transports' poll has returned. It fails at `reply_bytes`.
    pub fn send(&mut self, to: Rank, tag: u8, payload: &[u8]) -> Result<()> {
        check_tag(tag)?;
        let peer = self.outbox.peer(to);
        if let Some(cause) = peer.absence().filter(|_| peer.has_failed()) {
            return Err(cause.clone());
        }
        if self.outbox.reply_bytes > self.most_bytes {
            let (held, remedy) = (self.outbox.reply_bytes, "let their ranks make progress, or raise NEMRA_REPLY_BYTES");
            let text = format!("cannot send to {to} from a handler: {held} bytes of replies wait to leave; {remedy}");
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        let copy = self.outbox.buffers.copy(payload)?;
        self.outbox.post_copy(to, tag, 0, copy);
        Ok(())
    }
}

pub(crate) struct Handlers {
    /// By tag.
    table: Vec<Option<Handler>>,
    /// Messages that came before their handler: ranks register at their own pace.
    pub(crate) early: Vec<(u8, Rank, Vec<u8>)>,
    early_bytes: usize,
    most_early_bytes: usize,
    most_reply_bytes: usize,
}

impl Handlers {
    pub(crate) fn new(params: &Params) -> Self {
        let table = USER_HANDLERS.map(|_| None).collect();
        let (most_early_bytes, most_reply_bytes) = (params.unexpected_bytes.0, params.reply_bytes.0);
        Self { table, early: Vec::new(), early_bytes: 0, most_early_bytes, most_reply_bytes }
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

impl Channel {
    /// Gives `tag` its handler, which runs at once for any messages that came early.
    pub fn register(&mut self, tag: u8, mut handler: Handler) -> Result<()> {
        check_tag(tag)?;
        let Core { handlers, outbox, .. } = &mut self.core;
        if handlers.table[usize::from(tag)].is_some() {
            return Err(Error::new(ErrorKind::InvalidTag, format!("the number {tag} already has a handler")));
        }
        for (_, source, payload) in handlers.early.extract_if(.., |(early, ..)| *early == tag) {
            handlers.early_bytes -= payload.len() + ENVELOPE_BYTES;
            handler(Replies { outbox, most_bytes: handlers.most_reply_bytes }, source, &payload);
        }
        handlers.table[usize::from(tag)] = Some(handler);
        abort_on_panic(|| self.pump_all());
        self.flush();
        Ok(())
    }

    /// Starts an active message. It finishes when the payload has left, not when the handler has run.
    ///
    /// # Safety
    /// `payload` must stay readable and unchanged until the operation finishes or the channel is dropped.
    #[inline]
    pub unsafe fn send_active(&mut self, to: Rank, tag: u8, payload: RawBuf) -> Result<OpId> {
        check_tag(tag)?;
        // SAFETY: the caller vouches for `payload`.
        Ok(unsafe { self.start_send(Key::new(Context(0), to, tag.into()), tag, &[], payload, Form::Frames) })
    }
}

impl Core {
    pub(crate) fn on_active(&mut self, source: Rank, tag: u8, payload: &[u8]) {
        let handlers = &mut self.handlers;
        if let Some(handler) = &mut handlers.table[usize::from(tag)] {
            handler(Replies { outbox: &mut self.outbox, most_bytes: handlers.most_reply_bytes }, source, payload);
        } else if handlers.early_bytes <= handlers.most_early_bytes {
            match self.outbox.buffers.copy(payload) {
                Ok(copy) => {
                    handlers.early_bytes += payload.len() + ENVELOPE_BYTES;
                    handlers.early.push((tag, source, copy));
                }
                Err(cause) => self.fail_for_memory(source, &cause),
            }
        } else {
            let remedy = "add the handler earlier, or raise NEMRA_UNEXPECTED_BYTES";
            let what = format_args!("was cut off: too many active messages wait for handler {tag}; {remedy}");
            self.fail_peer(source, Error::peer_failed(source, what));
        }
    }
}

//! A schedule that is bound to memory, and the taking of its steps.
//!
//! A run that fails goes on to the end of its schedule without touching data: it receives what is due, and sends
//! marks of its failure, which fail their receivers in turn. So nobody is left waiting, and no message is left over.
//! Only on a closed context does it stop short, since the channel then ends the other members' runs.
//!
//! If the members disagree about the collective, their schedules need not fit together. The run is then *void*: it
//! sends marks too, but waits for no further message. `watch` finds such runs that stall, and drops what they leave.

use std::rc::Rc;

use nemra_channel::{Channel, Completion, Context, DONE, Key, Status};
use nemra_netmod::{Error, ErrorKind, OpId, Rank, RawBuf, Result, limits};
use slab::Slab;

use crate::collective::{Binding, Hook};
use crate::reduction::{Code, refusal};
use crate::schedule::{LINE, Schedule, Span, Step};
use crate::signature::Signature;
use crate::team::Round;

/// An operand of this length or more is worth turning into the answer where it lies.
const LEAST_ANSWERED: usize = 1024;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Line(#[expect(dead_code, reason = "used through pointers")] [u8; LINE]);

/// What to do about a short message that is all that a run waits for.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// Post a receive.
    Post,
    /// Look for it this many times first, since the caller has nothing else to do.
    Spin(u32),
    /// Leave it to the next `advance`, whose caller may be able to spin.
    Defer,
}

/// A send or receive that is under way. Its index is its token.
pub(crate) struct Transfer {
    pub(crate) run: usize,
    pub(crate) op: OpId,
    pub(crate) peer: Rank,
    /// If it is a receive, the length that is due.
    pub(crate) due: Option<usize>,
    /// How many of the watch's looks have found it under way.
    pub(crate) age: u8,
}

pub(crate) struct Run {
    pub(crate) schedule: Rc<Schedule>,
    /// Its lifetime is a promise of whoever started the run.
    binding: Binding<'static>,
    /// By `Area`.
    bases: [*mut u8; 3],
    pub(crate) scratch: Vec<Line>,
    context: Context,
    tag: u32,
    pub(crate) signature: Signature,
    next: usize,
    pending: usize,
    error: Option<Error>,
    /// For a persistent collective this lasts: every later start fails in the same way.
    pub(crate) is_void: bool,
}

/// Makes sure that `scratch` is large enough for a schedule.
#[inline(always)]
pub(crate) fn reserve(scratch: &mut Vec<Line>, schedule: &Schedule) -> Result<()> {
    #[cold]
    fn grow(scratch: &mut Vec<Line>, schedule: &Schedule) -> Result<()> {
        let bytes = schedule.scratch;
        *scratch = Vec::new();
        limits::reserve(scratch, bytes / LINE, &format!("for the {}", schedule.kind.name()))?;
        scratch.resize(bytes / LINE, Line([0; LINE]));
        Ok(())
    }
    if scratch.len() * LINE < schedule.scratch { grow(scratch, schedule) } else { Ok(()) }
}

impl Run {
    /// `scratch` has been through `reserve`.
    ///
    /// # Safety
    /// From each `begin` until `resume` returns the outcome, the callbacks must stay alive, the memory that the
    /// schedule reads must stay unchanged, and what it writes must be otherwise unused.
    #[inline(always)]
    pub(crate) unsafe fn new(
        schedule: Rc<Schedule>,
        binding: Binding<'_>,
        mut scratch: Vec<Line>,
        context: Context,
        tag: u32,
        round: Round,
    ) -> Self {
        // SAFETY: only the lifetime changes, for which the caller vouches.
        let binding = unsafe { std::mem::transmute::<Binding<'_>, Binding<'static>>(binding) };
        let bases = [binding.input.cast_mut(), binding.output, scratch.as_mut_ptr().cast()];
        let operation = if schedule.has_elements { binding.operation } else { 0 };
        let signature = schedule.signature.vary(u32::from(round.purpose) << 16 | u32::from(operation));
        Self {
            schedule,
            binding,
            bases,
            scratch,
            context,
            tag,
            signature,
            next: 0,
            pending: 0,
            error: None,
            is_void: false,
        }
    }

    #[inline(always)]
    pub(crate) fn begin(&mut self) {
        self.next = 0;
        self.call(self.binding.pack);
    }

    /// Takes steps until one must wait. Returns the outcome if the run is over. `id` is the run's own index.
    #[inline(always)]
    pub(crate) fn resume(
        &mut self,
        id: usize,
        channel: &mut Channel,
        transfers: &mut Slab<Transfer>,
        pace: Pace,
    ) -> Option<Result<()>> {
        if let Some(cause) = channel.context_failure(self.context) {
            (self.error, self.next) = (Some(cause.clone()), self.schedule.steps.len());
        }
        let mut listen = |run: &mut Self, channel: &mut Channel, op: OpId, peer: Rank, due: Option<usize>| {
            run.pending += 1;
            channel.listen(op, transfers.insert(Transfer { run: id, op, peer, due, age: 0 }) as u32);
        };
        while let Some(step) = self.schedule.steps.get(self.next) {
            match *step {
                Step::Send(to, span) => {
                    let (Signature(signature), data) = match self.error {
                        None => (self.signature, self.memory(span)),
                        Some(_) => (if self.is_void { Signature::VOID } else { Signature::FAILED }, RawBuf::EMPTY),
                    };
                    let next = self.schedule.steps.get(self.next + 1);
                    // SAFETY: the memory is the run's until its outcome, which waits for this send. No step writes
                    // it before the next `Wait`.
                    let op = unsafe {
                        match next {
                            Some(Step::ReceiveLast(..) | Step::ReceiveOperand(..)) => {
                                channel.send_in_exchange(self.key(to), signature, data)
                            }
                            _ => channel.send_signed(self.key(to), signature, data),
                        }
                    };
                    if op != DONE {
                        listen(self, channel, op, to, None);
                    }
                }
                Step::Receive(..) | Step::ReceiveLast(..) | Step::ReceiveOperand(..) if self.is_void => {}
                Step::Receive(from, span) | Step::ReceiveLast(from, span) | Step::ReceiveOperand(from, span) => {
                    let (key, into) = (self.key(from), self.memory(span));
                    let alone = self.pending == 0 && !matches!(step, Step::Receive(..));
                    if alone && let Pace::Defer = pace {
                        listen(self, channel, DONE, from, None);
                        return None;
                    }
                    if alone && let Pace::Spin(spins) = pace {
                        if span.len >= LEAST_ANSWERED && self.answer(channel, key, span, spins).is_some() {
                            continue;
                        }
                        if let Some(steps) = self.take_short(channel, key, span, spins) {
                            self.next += steps;
                            continue;
                        }
                    }
                    // SAFETY: the memory is the run's until its outcome, which waits for this receive. No step uses
                    // it before the next `Wait`.
                    let op = unsafe { channel.receive(key, into) };
                    listen(self, channel, op, from, Some(span.len));
                }
                Step::Wait if self.pending != 0 => return None,
                Step::Wait => {}
                Step::Copy { .. } | Step::Combine { .. } if self.error.is_some() => {}
                // SAFETY: both spans are the run's, and equally long.
                Step::Copy { from, to } => unsafe { self.address(from).copy_to(self.address(to), to.len) },
                Step::Combine { out, left, right } => self.combine(out, left, right),
            }
            self.next += 1;
        }
        if self.pending != 0 {
            return None;
        }
        self.call(self.binding.unpack);
        let Some(error) = self.error.take() else { return Some(Ok(())) };
        self.error = self.is_void.then(|| error.clone());
        Some(Err(error))
    }

    /// Takes the next step's message straight from shared memory, if it is there in time and has the right length.
    /// Returns how many steps that has done.
    #[inline(always)]
    fn take_short(&self, channel: &mut Channel, key: Key, span: Span, spins: u32) -> Option<usize> {
        channel.receive_signed_with(
            key,
            self.signature.0,
            spins,
            #[inline(always)]
            |body| {
                if body.len() != span.len {
                    return None;
                }
                if let [Step::ReceiveOperand(..), _, Step::Combine { out, left, right }, ..] =
                    self.schedule.steps[self.next..]
                    && let (Some(Code::Kernel(code)), None) = (self.binding.code, &self.error)
                {
                    let [left, right] = self.operands([left, right], span, body.as_ptr());
                    // SAFETY: as in `combine`, with `body` for the equally long `span`, and apart from all the run's memory.
                    unsafe { code.combine_arriving(self.address(out), left, right, RawBuf::of(body), false) };
                    return Some(3);
                }
                // SAFETY: the memory is the run's.
                unsafe { self.memory(span).fill(body) };
                Some(2)
            },
        )
    }

    /// Takes the next four steps at once, if they receive an operand, combine it and send the result back.
    #[inline(never)]
    fn answer(&mut self, channel: &mut Channel, key: Key, span: Span, spins: u32) -> Option<()> {
        let [Step::ReceiveOperand(from, _), _, Step::Combine { out, left, right }, Step::Send(to, sent), ..] =
            self.schedule.steps[self.next..]
        else {
            return None;
        };
        let (Some(Code::Kernel(code)), None) = (self.binding.code, &self.error) else { return None };
        (to == from && sent == out).then_some(())?;
        channel.answer_with(key, self.signature.0, span.len, spins, |body| {
            let body = RawBuf::of_mut(body);
            let [left, right] = self.operands([left, right], span, body.as_ptr());
            // SAFETY: as in `take_short`, and `body` is writable.
            unsafe { code.combine_arriving(self.address(out), left, right, body, true) };
        })?;
        self.next += 4;
        Some(())
    }

    /// Where two operands lie, if the one that was to be received into `span` is still at `body`.
    #[inline(always)]
    fn operands(&self, spans: [Span; 2], span: Span, body: *const u8) -> [*const u8; 2] {
        spans.map(|which| if which == span { body } else { self.address(which).cast_const() })
    }

    /// Notes the end of a transfer, in which a receive should have got `due` bytes. Returns whether it was the last.
    #[inline]
    pub(crate) fn transferred(&mut self, Completion { status, result }: Completion, due: Option<usize>) -> bool {
        match (result, due) {
            (Err(cause), _) if cause.kind() != ErrorKind::Truncated => self.fail(cause),
            (_, Some(due)) if status.signature != self.signature.0 || status.len != due => self.reject(status, due),
            _ => {}
        }
        self.pending -= 1;
        self.pending == 0
    }

    #[inline(always)]
    fn combine(&mut self, out: Span, left: Span, right: Span) {
        // SAFETY: the spans are the run's and equally long. Each operand is `out` or lies apart from it, and for a
        // callback it is `right` that is `out`.
        unsafe {
            match self.binding.code.expect("only reductions combine") {
                Code::Kernel(code) => code.combine(self.address(out), self.address(left), self.address(right), out.len),
                Code::Callback(code) => {
                    self.error = code(self.memory(left).as_slice(), self.memory(out).as_mut_slice()).err().map(refusal);
                }
            }
        }
    }

    #[inline(always)]
    fn call(&mut self, hook: Option<&Hook<'_>>) {
        if let (Some(hook), None) = (hook, &self.error) {
            self.error = hook().err().map(refusal);
        }
    }

    #[inline(always)]
    pub(crate) fn key(&self, peer: Rank) -> Key {
        Key::new(self.context, peer, self.tag)
    }

    #[inline(always)]
    fn address(&self, span: Span) -> *mut u8 {
        self.bases[span.area as usize].wrapping_offset(span.offset)
    }

    #[inline(always)]
    fn memory(&self, span: Span) -> RawBuf {
        RawBuf::new(self.address(span), span.len)
    }

    #[cold]
    fn fail(&mut self, cause: Error) {
        self.error.get_or_insert(cause);
    }

    /// Fails the run for a message that is not the one that was due.
    #[cold]
    fn reject(&mut self, Status { source: peer, len, signature, .. }: Status, due: usize) {
        let (theirs, name) = (Signature(signature), self.schedule.kind.name());
        if theirs == Signature::FAILED {
            return self.fail(Error::peer_failed(peer, format_args!("met an error in the {name}")));
        }
        if theirs.kind() == Some(self.schedule.kind) && len != due {
            let kind = if len > due { ErrorKind::Truncated } else { ErrorKind::InvalidArgument };
            let text = format!("{peer} sent {len} bytes in the {name} where {due} were due; all counts must agree");
            self.fail(Error::new(kind, text));
        }
        if theirs != self.signature {
            self.disagree(peer, theirs);
        }
    }

    /// Makes the run void, since `peer` has not made the same call. The caller must cancel its receives.
    #[cold]
    pub(crate) fn disagree(&mut self, peer: Rank, theirs: Signature) {
        let name = self.schedule.kind.name();
        let what = match theirs.kind() {
            None => format!("takes no part in this {name}: a member has refused it, or the members disagree about it"),
            Some(kind) if kind == self.schedule.kind => {
                format!("gave the {name} other counts, or another root or reduction")
            }
            Some(kind) => format!("is in the collective `{}` while this rank is in `{name}`", kind.name()),
        };
        self.fail(Error::new(
            ErrorKind::InvalidArgument,
            format!("{peer} {what}; all members must make the same calls"),
        ));
        self.is_void = true;
    }
}

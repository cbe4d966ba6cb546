//! A schedule that is bound to memory, and the taking of its steps.
//!
//! A run that fails goes on to the end of its schedule without touching data: it receives what is due, and sends
//! marks of its failure, which fail their receivers in turn. So nobody is left waiting, and no message is left over.
//! Only on a closed context does it stop short, since the channel then ends the other members' runs.
//!
//! If the members disagree about the collective, their schedules need not fit together. The run is then *void*: it
//! sends marks too, but waits for no further message. `engine::watch` finds such runs that stall, and drops what they leave.

mod board_steps;
mod fused;
mod mismatch;

use std::rc::Rc;

use nemra_base::{Error, ErrorKind, OpId, Rank, RawBuf, Result};
use nemra_channel::{Channel, Completion, Context, DONE, Key};
use nemra_layout::Data;
use nemra_netmod::Local;

use self::fused::Arrival;
use crate::boards::Boards;
use crate::collective::{Binding, Hook};
use crate::reduction::{Code, Combine, refusal};
use crate::schedule::{Combination, Schedule, Span, Step};
use crate::scratch::Line;
use crate::signature::Signature;
use crate::team::Round;
use crate::transfers::{Transfer, Transfers};

/// How a run waits for a short message, if that is all that it waits for. It depends on who is calling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Post a receive.
    Post,
    /// First try to take it straight from the local transport, which may spin for it: the caller only waits.
    Direct,
    /// Leave it to the next `advance`, whose caller may be one that only waits.
    Defer,
    /// Post a receive. The caller is a helper thread, so the run pauses at the program's code, and before its end.
    Background,
}

/// What a run takes its steps with.
pub(crate) struct Driver<'a, L> {
    /// The run's own index.
    pub(crate) id: usize,
    pub(crate) channel: &'a mut Channel<L>,
    pub(crate) transfers: &'a mut Transfers,
    pub(crate) boards: &'a mut Boards,
    pub(crate) pace: Pace,
}

pub(crate) struct Run {
    pub(crate) schedule: Rc<Schedule>,
    /// Its lifetime is a promise of whoever started the run.
    binding: Binding<'static>,
    /// By `Area`.
    bases: [*mut u8; 4],
    pub(crate) scratch: Vec<Line>,
    context: Context,
    tag: u32,
    pub(crate) signature: Signature,
    /// The index of the next step.
    next: usize,
    /// The next step is a fused one, and has posted its receive.
    is_posted: bool,
    /// How many of its transfers are under way.
    pending: usize,
    error: Option<Error>,
    /// For a persistent collective this lasts: every later start fails in the same way.
    pub(crate) is_void: bool,
}

impl Run {
    /// `scratch` has been through [`reserve`](crate::scratch::reserve).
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
        let bases = [binding.input.cast_mut(), binding.output, scratch.as_mut_ptr().cast(), std::ptr::null_mut()];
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
            is_posted: false,
            pending: 0,
            error: None,
            is_void: false,
        }
    }

    #[inline(always)]
    pub(crate) fn begin(&mut self) {
        self.next = 0;
        self.is_posted = false;
        self.call(self.binding.pack);
    }

    /// Takes steps until one must wait. Returns the outcome if the run is over.
    #[inline(always)]
    pub(crate) fn resume(&mut self, mut driver: Driver<'_, impl Local>) -> Option<Result<()>> {
        if let Some(cause) = driver.channel.context_failure(self.context) {
            self.error = Some(cause.clone());
            self.next = self.schedule.steps.len();
            driver.boards.give_back(driver.id);
        }
        // SAFETY: `schedule` keeps the steps, and is never replaced.
        let steps = unsafe { &*std::ptr::from_ref(&*self.schedule.steps) };
        while let Some(step) = steps.get(self.next) {
            if !self.take_step(step, &mut driver) {
                return None;
            }
            self.next += 1;
        }
        if self.pending != 0 {
            return None;
        }
        if driver.pace == Pace::Background {
            self.pause(&mut driver);
            return None;
        }
        self.call(self.binding.unpack);
        let Some(error) = self.error.take() else { return Some(Ok(())) };
        self.error = self.is_void.then(|| error.clone());
        Some(Err(error))
    }

    /// Returns false if the step must be taken again, once the run's transfers have ended.
    #[inline(always)]
    fn take_step(&mut self, step: &Step, driver: &mut Driver<'_, impl Local>) -> bool {
        match step {
            &Step::Send { to, span, in_exchange } => self.send(driver, to, span, in_exchange),
            Step::Receive(..) if self.is_void => {}
            &Step::Receive(from, span) => self.post_receive(driver, from, span),
            Step::Wait => return self.pending == 0,
            Step::Copy { .. } if self.error.is_some() => {}
            // SAFETY: both spans are the run's, and equally long.
            &Step::Copy { from, to } => unsafe { self.address(from).copy_to(self.address(to), to.len) },
            Step::Combine(_) if self.must_pause_to_combine(driver) => {
                self.pause(driver);
                return false;
            }
            Step::Combine(combination) => self.combine(combination),
            &Step::ReceiveAndWait(from, span) => {
                let is_taken = self.may_go_direct(driver.pace) && self.take_directly(driver.channel, from, span, None);
                return is_taken || self.receive_and_wait(driver, from, span) == Arrival::Stored;
            }
            Step::SendWithGaps(..) | Step::ReceiveWithGaps(..) | Step::CopyWithGaps { .. } => {
                self.take_step_with_gaps(step, driver)
            }
            Step::Board(step) => self.take_board_step(step, driver),
            Step::ReceiveCombine(from, span, combination) => {
                return self.receive_combine(driver, *from, *span, combination);
            }
            &Step::ReceiveCombineReply { peer, span, ref combination, in_exchange } => {
                return self.receive_combine_reply(driver, peer, span, combination, in_exchange);
            }
        }
        true
    }

    #[inline(never)]
    fn take_step_with_gaps(&mut self, step: &Step, driver: &mut Driver<'_, impl Local>) {
        match *step {
            Step::SendWithGaps(to, _) if self.error.is_some() => self.send(driver, to, Span::EMPTY, false),
            Step::SendWithGaps(to, span) => {
                // SAFETY: as in `send`.
                let op = unsafe { driver.channel.send_data(self.key(to), Some(self.signature.0), &self.data(span)) };
                if op != DONE {
                    self.listen(driver, op, to, None);
                }
            }
            Step::ReceiveWithGaps(from, span) if !self.is_void => {
                // SAFETY: as in `post_receive`.
                let op = unsafe { driver.channel.receive_data(self.key(from), &self.data(span)) };
                self.listen(driver, op, from, Some(span.len));
            }
            // SAFETY: both spans are the run's, and do not overlap.
            Step::CopyWithGaps { from, to } if self.error.is_none() => unsafe {
                self.data(from).copy_to(&self.data(to))
            },
            _ => {}
        }
    }

    fn data(&self, span: Span) -> Data {
        if !self.schedule.has_gaps[span.area as usize] {
            return self.memory(span).into();
        }
        // SAFETY: the base of such an area is its `Data`, which lives as long as the callbacks.
        unsafe { &*self.bases[span.area as usize].cast::<Data>() }.part(span.offset as usize, span.len)
    }

    #[inline(always)]
    fn must_pause_to_combine(&self, driver: &Driver<'_, impl Local>) -> bool {
        matches!(self.binding.code, Some(Code::Callback(_)))
            && self.error.is_none()
            && (driver.pace == Pace::Background || driver.transfers.pauses_at_reductions)
    }

    /// The pause counts as a transfer, so that the end of the others does not resume the run.
    #[inline(always)]
    fn pause(&mut self, driver: &mut Driver<'_, impl Local>) {
        self.pending += 1;
        driver.transfers.paused.push_back(driver.id);
    }

    /// The reduction at which it has paused, if any, and its operands.
    pub(crate) fn next_callback(&self) -> Option<(&'static Combine<'static>, [RawBuf; 2])> {
        match (self.schedule.steps.get(self.next)?, self.binding.code?) {
            (Step::Combine(it), Code::Callback(code)) => Some((code, [self.memory(it.left), self.memory(it.out)])),
            _ => None,
        }
    }

    /// `called` is what came of that reduction.
    pub(crate) fn end_pause(&mut self, called: Option<Result<(), String>>) {
        self.pending -= 1;
        self.next += usize::from(called.is_some());
        if let Some(Err(why)) = called {
            self.fail(refusal(why));
        }
    }

    #[inline(always)]
    fn send(&mut self, driver: &mut Driver<'_, impl Local>, to: Rank, span: Span, in_exchange: bool) {
        let (Signature(signature), data) = match self.error {
            None => (self.signature, self.memory(span)),
            Some(_) if self.is_void => (Signature::VOID, RawBuf::EMPTY),
            Some(_) => (Signature::FAILED, RawBuf::EMPTY),
        };
        // SAFETY: the memory is the run's until its outcome, which waits for this send. No step writes it before the
        // next wait.
        let op = unsafe {
            if in_exchange {
                driver.channel.send_in_exchange(self.key(to), signature, data)
            } else {
                driver.channel.send_signed(self.key(to), signature, data)
            }
        };
        if op != DONE {
            self.listen(driver, op, to, None);
        }
    }

    #[inline(always)]
    fn post_receive(&mut self, driver: &mut Driver<'_, impl Local>, from: Rank, span: Span) {
        // SAFETY: the memory is the run's until its outcome, which waits for this receive. No step uses it before the
        // next wait.
        let op = unsafe { driver.channel.receive(self.key(from), self.memory(span)) };
        self.listen(driver, op, from, Some(span.len));
    }

    #[inline(always)]
    fn listen(&mut self, driver: &mut Driver<'_, impl Local>, op: OpId, peer: Rank, due: Option<usize>) {
        self.pending += 1;
        driver.transfers.add(driver.channel, Transfer { run: driver.id, op, peer, due, age: 0 });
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
    fn combine(&mut self, &Combination { out, left, right }: &Combination) {
        if self.error.is_some() {
            return;
        }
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
}

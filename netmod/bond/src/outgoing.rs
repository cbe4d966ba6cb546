//! The stream to one peer: the frames that it has not acknowledged, and their replay.

use std::collections::VecDeque;
use std::mem;

use nemra_base::{Error, RawBuf};
use nemra_netmod::{Frame, Header};

use crate::operations::{Hold, Operations};
use crate::wire::{self, Note, Violation};

struct Entry {
    header: Header,
    len: usize,
    /// Its body is the next of the loans, and not the next of the bytes.
    is_loan: bool,
}

/// The data of a send without a copy. It is copied after all if the acknowledgement is slow, so that the send can end.
enum Loan {
    Lent(RawBuf, Hold),
    Copied(Vec<u8>),
}

/// The first entry that the carrier has not been given.
#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Whether the carrier knows the position.
    has_started: bool,
    entry: usize,
    byte: usize,
    loan: usize,
    /// How much of it the carrier has, if it is a loan.
    within: usize,
}

#[derive(Default)]
pub(crate) struct Outgoing {
    entries: VecDeque<Entry>,
    bytes: VecDeque<u8>,
    loans: VecDeque<Loan>,
    /// Former copies of loans. A fresh one would cost page faults.
    spare: Vec<Vec<u8>>,
    /// The position of the first entry.
    first: u64,
    /// The position after the last.
    end: u64,
    weight: usize,
    /// There is none while the carrier has been given everything.
    cursor: Option<Cursor>,
    /// Sends that a broken connection held back. Each ends when its position is acknowledged.
    stranded: VecDeque<(u64, Hold)>,
}

impl Outgoing {
    pub(crate) fn new(origin: u64) -> Self {
        Self { first: origin, end: origin, cursor: Some(Cursor::default()), ..Self::default() }
    }

    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    /// The position up to which the peer has acknowledged.
    pub(crate) fn acknowledged(&self) -> u64 {
        self.first
    }

    pub(crate) fn is_acknowledged(&self, position: u64) -> bool {
        !wire::is_after(position, self.first)
    }

    /// How much of the window is taken.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    /// Whether a new frame may go straight to the carrier.
    #[inline]
    pub(crate) fn is_open(&self, window: usize) -> bool {
        self.cursor.is_none() && self.weight < window
    }

    /// Keeps a frame.
    #[inline]
    pub(crate) fn keep(&mut self, frame: Frame<'_>) {
        self.bytes.extend(frame.prefix);
        self.bytes.extend(frame.payload);
        self.add_entry(frame.header, frame.body_len(), false);
    }

    /// Keeps data without a copy.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until `hold` is released.
    pub(crate) unsafe fn keep_lent(&mut self, header: Header, data: RawBuf, hold: Hold) {
        self.loans.push_back(Loan::Lent(data, hold));
        self.add_entry(header, data.len(), true);
    }

    #[inline]
    fn add_entry(&mut self, header: Header, len: usize, is_loan: bool) {
        self.entries.push_back(Entry { header, len, is_loan });
        self.end = self.end.wrapping_add(wire::span(len));
        self.weight += wire::weight(len);
    }

    /// Leaves it to `pump` to send what is kept from now on.
    pub(crate) fn fall_behind(&mut self) {
        let (entry, byte, loan) = (self.entries.len(), self.bytes.len(), self.loans.len());
        self.cursor.get_or_insert(Cursor { has_started: true, entry, byte, loan, within: 0 });
    }

    /// Adds a note to the stream, whatever the window says.
    pub(crate) fn post(&mut self, note: Note) {
        let (header, body) = note.to_frame();
        self.fall_behind();
        self.keep(Frame::new(header, &body));
    }

    /// Asks for an acknowledgement of all that is kept, unless that is nothing or has been asked. Returns whether it has.
    pub(crate) fn ask_to_confirm(&mut self) -> bool {
        let must_ask = self.entries.back().is_some_and(|last| last.header != Note::Confirm.to_frame().0);
        if must_ask {
            self.post(Note::Confirm);
        }
        must_ask
    }

    /// Has `pump` send all that is kept, to a new carrier.
    pub(crate) fn rewind(&mut self) {
        self.cursor = Some(Cursor::default());
    }

    /// Hands `send` what the carrier lacks, in frames of at most `longest`. Returns false if one is refused.
    pub(crate) fn pump(&mut self, longest: usize, mut send: impl FnMut(Frame<'_>) -> bool) -> bool {
        let Some(cursor) = &mut self.cursor else { return true };
        if !cursor.has_started {
            let (header, body) = Note::Start(self.first).to_frame();
            cursor.has_started = send(Frame::new(header, &body));
            if !cursor.has_started {
                return false;
            }
        }
        while let Some(&Entry { header, len, is_loan }) = self.entries.get(cursor.entry) {
            if is_loan {
                for piece in self.loans[cursor.loan].bytes()[cursor.within..].chunks(longest) {
                    if !send(Frame::new(header, piece)) {
                        return false;
                    }
                    cursor.within += piece.len();
                }
                (cursor.loan, cursor.within) = (cursor.loan + 1, 0);
            } else {
                let (prefix, payload) = parts(&self.bytes, cursor.byte, len);
                if !send(Frame { header, prefix, payload }) {
                    return false;
                }
                cursor.byte += len;
            }
            cursor.entry += 1;
        }
        self.cursor = None;
        true
    }

    /// Lets go of the entries before `position`. An old acknowledgement, from a slower link, changes nothing.
    pub(crate) fn acknowledge(&mut self, position: u64, operations: &mut Operations) -> Result<(), Violation> {
        if wire::is_after(position, self.end) {
            return Err(Violation("acknowledged frames that were never sent"));
        }
        let (mut entries, mut bytes, mut loans) = (0, 0, 0);
        for entry in &self.entries {
            let next = self.first.wrapping_add(wire::span(entry.len));
            if wire::is_after(next, position) {
                break;
            }
            (self.first, entries) = (next, entries + 1);
            self.weight -= wire::weight(entry.len);
            if entry.is_loan { loans += 1 } else { bytes += entry.len }
        }
        self.entries.drain(..entries);
        self.bytes.drain(..bytes);
        for loan in self.loans.drain(..loans) {
            match loan {
                Loan::Lent(_, hold) => operations.release(hold, Ok(())),
                Loan::Copied(copy) => self.spare.push(copy),
            }
        }
        self.cursor = self.cursor.map(|cursor| match cursor.entry.checked_sub(entries) {
            Some(entry) => Cursor { entry, byte: cursor.byte - bytes, loan: cursor.loan - loans, ..cursor },
            // The peer already had what the replay was about to send.
            None => Cursor::default(),
        });
        while let Some((_, hold)) = self.stranded.pop_front_if(|(end, _)| !wire::is_after(*end, self.first)) {
            operations.release(hold, Ok(()));
        }
        Ok(())
    }

    /// Takes over a send whose frame had not left when its connection broke.
    pub(crate) fn strand(&mut self, hold: Hold, operations: &mut Operations) {
        if self.entries.is_empty() {
            operations.release(hold, Ok(()));
        } else {
            self.stranded.push_back((self.end, hold));
        }
    }

    /// Copies the data that is still lent. Returns false, and does not, while some has yet to be given to a carrier.
    pub(crate) fn copy_loans(&mut self, operations: &mut Operations) -> bool {
        if self.cursor.is_some() {
            return self.loans.is_empty();
        }
        for loan in self.loans.iter_mut().rev().take_while(|loan| matches!(loan, Loan::Lent(..))) {
            let mut copy = take_spare(&mut self.spare, loan.bytes().len());
            // Without memory for a copy, the send ends with its acknowledgement.
            if copy.try_reserve_exact(loan.bytes().len()).is_ok() {
                copy.extend_from_slice(loan.bytes());
                if let Loan::Lent(_, hold) = mem::replace(loan, Loan::Copied(copy)) {
                    operations.release(hold, Ok(()));
                }
            }
        }
        true
    }

    /// Gives back the memory that holds nothing.
    pub(crate) fn trim(&mut self) {
        const KEPT_BYTES: usize = 256;
        self.entries.shrink_to(KEPT_BYTES / size_of::<Entry>());
        self.bytes.shrink_to(KEPT_BYTES);
        self.spare = Vec::new();
    }

    /// Drops everything, since the peer is lost.
    pub(crate) fn abandon(&mut self, cause: &Error, operations: &mut Operations) {
        let Self { loans, stranded, .. } = mem::replace(self, Self::new(self.end));
        let lent = loans.into_iter().filter_map(|loan| if let Loan::Lent(_, hold) = loan { Some(hold) } else { None });
        for hold in lent.chain(stranded.into_iter().map(|(_, hold)| hold)) {
            operations.release(hold, Err(cause.clone()));
        }
    }
}

impl Loan {
    fn bytes(&self) -> &[u8] {
        match self {
            // SAFETY: the caller of `keep_lent` keeps it readable for as long as the hold beside it lasts.
            Self::Lent(data, _) => unsafe { data.as_slice() },
            Self::Copied(copy) => copy,
        }
    }
}

/// An empty buffer for `len` bytes, which may have no room yet.
///
/// None is over twice as large, and a new one replaces all spares. So together they never take more than twice the window.
fn take_spare(spare: &mut Vec<Vec<u8>>, len: usize) -> Vec<u8> {
    let Some(fit) = spare.iter().rposition(|buffer| (len..=2 * len).contains(&buffer.capacity())) else {
        spare.clear();
        return Vec::new();
    };
    let mut buffer = spare.remove(fit);
    buffer.clear();
    buffer
}

/// `len` bytes of a ring from `start` on, in the two parts that its seam makes of them.
fn parts(ring: &VecDeque<u8>, start: usize, len: usize) -> (&[u8], &[u8]) {
    let ((front, back), end) = (ring.as_slices(), start + len);
    let seam = front.len();
    (&front[start.min(seam)..end.min(seam)], &back[start.saturating_sub(seam)..end.saturating_sub(seam)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spares_do_not_all_grow_to_the_longest_message() {
        const WINDOW: usize = 1536;
        let (mut random, mut spare, mut used) = (fastrand::Rng::with_seed(1), Vec::new(), VecDeque::<Vec<u8>>::new());
        for _ in 0..10_000 {
            let len = if random.u8(..16) == 0 { random.usize(32..=512) } else { 32 };
            while used.iter().map(Vec::len).sum::<usize>() + len > WINDOW {
                spare.extend(used.pop_front());
            }
            let mut copy = take_spare(&mut spare, len);
            copy.reserve_exact(len);
            copy.resize(len, 0);
            used.push_back(copy);
            assert!(used.iter().chain(&spare).map(Vec::capacity).sum::<usize>() <= 2 * WINDOW);
        }
    }
}

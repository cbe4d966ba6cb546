//! A procedure's arguments, as a binding hands them over.
//!
//! They are checked only when they are used: some mean nothing except at a collective's root, and a collective with a
//! wrong argument must still take its turn. Arrays and results stay in the program's memory, in the ABI's form, and
//! come with the functions that convert them. Those are constants, so they vanish where a procedure is inlined.

use std::ffi::{CStr, c_char, c_void};
use std::fmt::Display;

use crate::constants::ErrorClass::{self, MPI_ERR_ARG, MPI_ERR_COUNT, MPI_ERR_RANK, MPI_ERR_TAG};
use crate::error::{Error, Result};
use crate::memory::ensure_memory;

/// An argument's name, for error messages. It is a reference to a reference, so that it takes one register.
type Name = &'static &'static str;

#[cold]
#[inline(never)]
fn complain(name: Name, class: ErrorClass, complaint: impl Display) -> Error {
    Error::new(class, format!("argument `{name}` {complaint}"))
}

#[cold]
#[inline(never)]
fn null_pointer(name: Name) -> Error {
    complain(name, MPI_ERR_ARG, "is a null pointer")
}

/// An argument that is passed by value.
#[derive(Clone, Copy)]
pub struct Arg<T> {
    name: Name,
    value: T,
}

/// An integer of any width.
pub(crate) type Int = Arg<isize>;

/// One of some named constants, or else the number that the program gave.
pub type Choice<T> = Result<T, isize>;

/// An argument that the library has no use for.
pub struct Unused;

/// The other side of a message or an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// It may be out of range.
    Rank(isize),
    /// `MPI_ANY_SOURCE`
    Any,
    /// `MPI_PROC_NULL`
    Nobody,
}

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// It may be out of range.
    Rank(isize),
    /// `MPI_ROOT`
    Here,
    /// `MPI_PROC_NULL`
    OnThisSide,
}

/// Where a file's view begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displacement {
    /// It may be negative.
    Given(isize),
    /// `MPI_DISPLACEMENT_CURRENT`
    Current,
}

/// The array of a graph's weights, or `None` for `MPI_UNWEIGHTED`.
#[derive(Clone, Copy)]
pub struct Weights<A>(pub Option<A>);

/// A message's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// It may be negative.
    Given(i32),
    /// `MPI_ANY_TAG`
    Any,
}

/// The length of a distribution's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Darg {
    /// It may be out of range.
    Given(isize),
    /// `MPI_DISTRIBUTE_DFLT_DARG`
    Default,
}

/// The address of a program's data. Null is `MPI_BOTTOM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer(pub *mut u8);

impl Buffer {
    /// `MPI_IN_PLACE`. No data can lie at the last address.
    pub const IN_PLACE: Self = Self(usize::MAX as *mut u8);
    /// `MPI_BUFFER_AUTOMATIC`
    pub const AUTOMATIC: Self = Self((usize::MAX - 1) as *mut u8);
}

/// A string that ends in a zero, or null.
#[derive(Clone, Copy, Debug)]
pub struct Text(pub *const c_char);

impl<T: Copy> Arg<T> {
    /// # Safety
    /// `value` keeps the crate's contract, and the result is not kept beyond the call.
    #[inline(always)]
    pub unsafe fn new(name: Name, value: T) -> Self {
        Self { name, value }
    }

    #[inline(always)]
    pub(crate) fn value(self) -> T {
        self.value
    }

    /// Something that was found in this argument, or stands for it, under its name.
    #[inline(always)]
    pub(crate) fn holding<U>(self, value: U) -> Arg<U> {
        Arg { name: self.name, value }
    }

    #[inline(always)]
    pub(crate) fn error(self, class: ErrorClass, complaint: impl Display) -> Error {
        complain(self.name, class, complaint)
    }
}

impl Int {
    #[cold]
    #[inline(never)]
    pub(crate) fn is_not(self, class: ErrorClass, wanted: &str) -> Error {
        self.error(class, format_args!("has the value {}, which is not {wanted}", self.value))
    }

    #[inline(always)]
    pub(crate) fn natural(self, class: ErrorClass) -> Result<usize> {
        usize::try_from(self.value).map_err(|_| self.is_not(class, "zero or more"))
    }

    pub(crate) fn positive(self, class: ErrorClass) -> Result<usize> {
        if self.value > 0 { Ok(self.value as usize) } else { Err(self.is_not(class, "one or more")) }
    }

    #[inline(always)]
    pub(crate) fn count(self) -> Result<usize> {
        self.natural(MPI_ERR_COUNT)
    }

    #[inline(always)]
    pub(crate) fn below(self, limit: usize, class: ErrorClass) -> Result<usize> {
        if (self.value as usize) < limit { Ok(self.value as usize) } else { Err(self.out_of_range(limit, class)) }
    }

    #[cold]
    #[inline(never)]
    fn out_of_range(self, limit: usize, class: ErrorClass) -> Error {
        self.is_not(class, &format!("in the range 0 to {}", limit as isize - 1))
    }
}

impl<T: Copy> Arg<Choice<T>> {
    pub(crate) fn chosen(self, class: ErrorClass, wanted: &str) -> Result<T> {
        self.value.map_err(|number| self.holding(number).is_not(class, wanted))
    }
}

impl Arg<Peer> {
    /// The rank in a group of `size`, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn rank(self, size: usize) -> Result<Option<usize>> {
        match self.value {
            Peer::Rank(rank) => self.holding(rank).below(size, MPI_ERR_RANK).map(Some),
            Peer::Nobody => Ok(None),
            Peer::Any => Err(self.error(MPI_ERR_RANK, "is MPI_ANY_SOURCE, which only a receive or a probe takes")),
        }
    }
}

impl Arg<Tag> {
    #[inline(always)]
    pub(crate) fn given(self) -> Result<u32> {
        match self.value {
            Tag::Given(tag) => self.holding(tag as isize).natural(MPI_ERR_TAG).map(|tag| tag as u32),
            Tag::Any => Err(self.error(MPI_ERR_TAG, "is MPI_ANY_TAG, which only a receive or a probe takes")),
        }
    }
}

impl<F: Copy> Arg<Option<F>> {
    pub(crate) fn function(self) -> Result<F> {
        self.value.ok_or_else(|| null_pointer(self.name))
    }
}

impl Arg<Text> {
    pub(crate) fn bytes<'call>(self) -> Result<&'call [u8]> {
        if self.value.0.is_null() {
            return Err(null_pointer(self.name));
        }
        // SAFETY: by the contract, it is a C string.
        Ok(unsafe { CStr::from_ptr(self.value.0) }.to_bytes())
    }
}

impl Arg<Buffer> {
    #[inline(always)]
    pub(crate) fn start(self) -> *mut u8 {
        self.value.0
    }

    #[inline(always)]
    pub(crate) fn is_in_place(self) -> bool {
        self.value == Buffer::IN_PLACE
    }

    #[inline(always)]
    pub(crate) fn unless_in_place(self) -> Option<Self> {
        (!self.is_in_place()).then_some(self)
    }

    /// Where its first `len` bytes are. It is never null.
    pub(crate) fn checked(self, len: usize) -> Result<*mut u8> {
        match len {
            0 => Ok(std::ptr::dangling_mut()),
            _ if self.start().is_null() => Err(null_pointer(self.name)),
            _ => Ok(self.start()),
        }
    }

    pub(crate) fn bytes<'call>(self, len: usize) -> Result<&'call [u8]> {
        // SAFETY: by the contract, it leads to as many bytes as the other arguments say.
        Ok(unsafe { std::slice::from_raw_parts(self.checked(len)?, len) })
    }

    pub(crate) fn bytes_mut<'call>(self, len: usize) -> Result<&'call mut [u8]> {
        // SAFETY: as for `bytes`, and no other argument leads there.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.checked(len)?, len) })
    }
}

/// How a binding reads one of its arguments.
pub struct Reader<T> {
    /// The argument's name.
    pub name: &'static str,
    /// Converts the element at an index of the array that starts at the pointer.
    pub read: unsafe fn(*const c_void, usize) -> T,
}

/// How a binding writes one of its arguments.
pub struct Writer<T> {
    /// The argument's name.
    pub name: &'static str,
    /// Stores an element at an index of the array that starts at the pointer.
    pub write: unsafe fn(*mut c_void, usize, T),
}

/// An array that the library reads.
#[derive(Clone, Copy)]
pub struct In<T: 'static> {
    start: *const c_void,
    reader: &'static Reader<T>,
}

impl<T: Copy> In<T> {
    /// # Safety
    /// As for [`Arg::new`], and `reader` suits what `start` leads to.
    #[inline(always)]
    pub unsafe fn new(start: *const c_void, reader: &'static Reader<T>) -> Self {
        Self { start, reader }
    }

    #[inline(always)]
    pub(crate) fn get_at(self, index: usize) -> Result<Arg<T>> {
        if self.start.is_null() {
            return Err(null_pointer(&self.reader.name));
        }
        // SAFETY: by the contract, it leads to as many elements as the other arguments say.
        Ok(Arg { name: &self.reader.name, value: unsafe { (self.reader.read)(self.start, index) } })
    }

    /// Converts each of the first `len` elements.
    pub(crate) fn each<U>(self, len: usize, mut convert: impl FnMut(Arg<T>) -> Result<U>) -> Result<Vec<U>> {
        ensure_memory(len.saturating_mul(size_of::<U>()))?;
        (0..len).map(|index| convert(self.get_at(index)?)).collect()
    }

    pub(crate) fn values(self, len: usize) -> Result<Vec<T>> {
        self.each(len, |element| Ok(element.value))
    }

    pub(crate) fn error(self, class: ErrorClass, complaint: impl Display) -> Error {
        complain(&self.reader.name, class, complaint)
    }
}

/// A place for a result, or an array of them.
#[derive(Clone, Copy)]
pub struct Out<T: 'static> {
    start: *mut c_void,
    writer: &'static Writer<T>,
}

impl<T: Copy> Out<T> {
    /// # Safety
    /// As for [`Arg::new`], and `writer` suits what `start` leads to.
    #[inline(always)]
    pub unsafe fn new(start: *mut c_void, writer: &'static Writer<T>) -> Self {
        Self { start, writer }
    }

    #[inline(always)]
    pub(crate) fn check(self) -> Result<()> {
        if self.start.is_null() { Err(null_pointer(&self.writer.name)) } else { Ok(()) }
    }

    #[inline(always)]
    pub(crate) fn set_at(self, index: usize, value: T) -> Result<()> {
        // SAFETY: by the contract, it leads to as many elements as the other arguments say.
        self.check().map(|()| unsafe { (self.writer.write)(self.start, index, value) })
    }

    #[inline(always)]
    pub(crate) fn set(self, value: T) -> Result<()> {
        self.set_at(0, value)
    }

    /// For a result that the program may decline with a null pointer.
    pub(crate) fn set_if_wanted(self, value: T) {
        let _ = self.is_wanted().then(|| self.set(value));
    }

    pub(crate) fn is_wanted(self) -> bool {
        !self.start.is_null()
    }

    /// Makes the value only if there is a place for it.
    #[inline(always)]
    pub(crate) fn set_with(self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        self.check()?;
        self.set(make()?)
    }

    /// Writes `values` to an array that has room for them.
    pub(crate) fn fill(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.set_at(index, value))
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `room` bytes with its terminator, and returns that length.
    pub(crate) fn set_text(self, text: impl AsRef<[u8]>, room: usize) -> Result<usize> {
        let text = text.as_ref();
        let len = text.len().min(room.saturating_sub(1));
        self.fill(text[..len].iter().copied().chain([0])).map(|()| len)
    }

    /// Like `set_text`, where `len` has the room, which may be none. It gets the room that all of `text` needs.
    pub(crate) fn set_counted_text(self, text: impl AsRef<[u8]>, len: InOut<isize>) -> Result<()> {
        if let room @ 1.. = len.get()?.value() {
            self.set_text(&text, room as usize)?;
        }
        len.set(text.as_ref().len() as isize + 1)
    }
}

/// A value or an array that the library reads and changes.
#[derive(Clone, Copy)]
pub struct InOut<T: 'static> {
    start: *mut c_void,
    both: &'static (Reader<T>, Writer<T>),
}

impl<T: Copy> InOut<T> {
    /// # Safety
    /// As for [`In::new`] and [`Out::new`].
    #[inline(always)]
    pub unsafe fn new(start: *mut c_void, both: &'static (Reader<T>, Writer<T>)) -> Self {
        Self { start, both }
    }

    #[inline(always)]
    pub(crate) fn input(self) -> In<T> {
        In { start: self.start, reader: &self.both.0 }
    }

    #[inline(always)]
    pub(crate) fn output(self) -> Out<T> {
        Out { start: self.start, writer: &self.both.1 }
    }

    #[inline(always)]
    pub(crate) fn get(self) -> Result<Arg<T>> {
        self.input().get_at(0)
    }

    #[inline(always)]
    pub(crate) fn set(self, value: T) -> Result<()> {
        self.output().set(value)
    }
}

//! The unit that a netmod carries.

/// What the channel says about a frame. A netmod carries both fields unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Picks one of the receiver's handlers.
    pub handler: u8,
    /// An argument for that handler.
    pub word: u64,
}

impl Header {
    /// The handler that a bond of rails keeps for frames of its own.
    pub const RESERVED: u8 = u8::MAX;
}

/// A frame to send. The receiver gets `prefix` and `payload` joined as one body.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Where the frame goes at the receiver.
    pub header: Header,
    /// A protocol's own fields, apart so that the sender need not join them to the payload.
    pub prefix: &'a [u8],
    /// The data.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// A frame without a prefix.
    #[inline]
    pub fn new(header: Header, payload: &'a [u8]) -> Self {
        Self { header, prefix: &[], payload }
    }

    /// The length of the body that the receiver gets.
    #[inline]
    pub fn body_len(&self) -> usize {
        self.prefix.len() + self.payload.len()
    }
}

/// A frame whose payload is written where the netmod keeps it, so that data with gaps is copied only once.
#[derive(Clone, Copy)]
pub struct PackedFrame<'a> {
    /// Where the frame goes at the receiver.
    pub header: Header,
    /// A protocol's own fields.
    pub prefix: &'a [u8],
    /// The length of the payload.
    pub len: usize,
    /// Writes the payload into that many bytes.
    pub pack: &'a dyn Fn(&mut [u8]),
}

impl PackedFrame<'_> {
    /// The length of the body that the receiver gets.
    #[inline]
    pub fn body_len(&self) -> usize {
        self.prefix.len() + self.len
    }

    /// Writes that body to the start of `room`.
    #[inline]
    pub fn write_body(&self, room: &mut [u8]) {
        let (prefix, payload) = room[..self.body_len()].split_at_mut(self.prefix.len());
        prefix.copy_from_slice(self.prefix);
        (self.pack)(payload);
    }
}

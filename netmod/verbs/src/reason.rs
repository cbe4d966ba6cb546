//! Why a rank refuses a connection, in the form that a greeting carries.

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};

const CUT: &str = "...";

/// UTF-8, padded with zeroes. It is as long as the smallest MTU allows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Reason([[u8; 4]; 32]);

impl Reason {
    /// A text that is too long loses its start, since the cause and the remedy come last.
    pub(crate) fn new(text: &str) -> Self {
        // The error's number says no more than the words before it, and room is scarce.
        let around = text.split_once(" (os error ").and_then(|(start, rest)| Some([start, rest.split_once(')')?.1]));
        let text = &around.map_or(text.to_owned(), |parts| parts.concat());
        let mut reason = Self::zeroed();
        let room = size_of::<Self>();
        let mut tails = text.char_indices().map(|(at, _)| &text[at..]);
        let text = match text.len() <= room {
            true => text.to_owned(),
            false => format!("{CUT}{}", tails.find(|tail| CUT.len() + tail.len() <= room).unwrap_or_default()),
        };
        bytes_of_mut(&mut reason)[..text.len()].copy_from_slice(text.as_bytes());
        reason
    }

    /// The text, fit for one line of a terminal whatever the peer has sent.
    pub(crate) fn text(&self) -> String {
        let text = String::from_utf8_lossy(bytes_of(self));
        text.trim_end_matches('\0').replace(char::is_control, " ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_keeps_its_remedy_and_no_control_character() {
        assert_eq!(Reason::new("one\nline").text(), "one line");
        assert_eq!(Reason::new("no memory (os error 12); raise it").text(), "no memory; raise it");
        let text = Reason::new(&format!("{}; raise it", "é".repeat(200))).text();
        assert!(text.starts_with("...é") && text.ends_with("é; raise it"), "{text}");
    }
}

//! The syntax of a request or a reply.

/// The longest line that either side accepts, with its newline.
pub const MAX_LINE: usize = 4096;

/// A line of `name=value` fields with spaces between them, one of which is `cmd`.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// The value of `cmd`.
    pub command: &'a str,
    text: &'a str,
}

impl<'a> Line<'a> {
    /// Reads one line, with or without its newline, or says what is wrong with it.
    ///
    /// Words that are no field are skipped, since launchers put free text in their error replies.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, &'static str> {
        if bytes.len() > MAX_LINE {
            return Err("a line that is too long");
        }
        let text = str::from_utf8(bytes).map_err(|_| "a line that is not text")?;
        let command = field(text, "cmd").ok_or("a line without a command")?;
        Ok(Self { command, text })
    }

    /// The value of the first field called `name`.
    pub fn field(&self, name: &str) -> Option<&'a str> {
        field(self.text, name)
    }

    /// Whether a reply reports success. Some launchers then leave `rc` out.
    pub fn succeeded(&self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn replies_may_omit_rc_and_add_fields_or_free_text() {
        let line = Line::parse(b"cmd=get_result  msg=all is well values=3 value=a=b found=\n").unwrap();
        assert_eq!((line.command, line.field("value"), line.field("found")), ("get_result", Some("a=b"), Some("")));
        assert!(line.succeeded());
        assert!(!Line::parse(b"cmd=get_result rc=-1").unwrap().succeeded());
    }

    #[test]
    fn malformed_lines_are_refused() {
        let long = [b"cmd=put value=", &[b'x'; MAX_LINE][..]].concat();
        for bytes in [&b""[..], b"\n", b"mcmd=spawn\n", b"cmd=\xff\n", &long] {
            assert!(Line::parse(bytes).is_err(), "{bytes:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_field_is_found_again(fields in prop::collection::btree_map("[a-b_]{1,4}", "[!-~]{0,20}", 0..8)) {
            let text = fields.iter().fold("cmd=put".to_owned(), |text, (name, value)| format!("{text} {name}={value}"));
            let line = Line::parse(text.as_bytes()).unwrap();
            for (name, value) in &fields {
                prop_assert_eq!(line.field(name), Some(value.as_str()));
            }
        }
    }
}

//! The arguments of `nemra rank`: `name=value` for each option, `run=` for a program and `arg=` for its arguments.
//!
//! Launchers look for `:` and for options of their own even among a program's arguments, and some pass those through
//! a shell. So no word begins with a dash, and all that is not plain is percent-encoded.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use crate::run::args::{Given, Section};
use crate::run::placement::Nodes;

const ENCODED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-').remove(b'=').remove(b':').remove(b'+');

/// The options that only decide how the launcher is called, and so are not passed on to the ranks.
const SPENT: [&str; 9] = ["np", "soft", "host", "hostfile", "ppn", "via", "dry-run", "launcher", "launcher-exec"];

pub(super) struct Decoded {
    pub(super) sections: Vec<Section>,
    /// A number for the node of each run of ranks, and the run's length. It is empty if Slurm lays the ranks out.
    pub(super) runs: Vec<(u32, u32)>,
}

pub(super) fn encode(sections: &[Section], counts: &[u32], nodes: &Nodes) -> Vec<String> {
    let word = |name: &str, values: &[OsString]| {
        let values = values.iter().map(|value| percent_encode(value.as_encoded_bytes(), ENCODED).to_string());
        if values.len() == 0 { name.to_owned() } else { format!("{name}={}", Vec::from_iter(values).join(",")) }
    };
    let mut words = Vec::new();
    if let Nodes::Listed(runs) = nodes {
        let mut numbers = HashMap::new();
        let runs = runs.iter().map(|(host, ranks)| {
            let next = numbers.len();
            format!("{}x{ranks}", numbers.entry(host).or_insert(next))
        });
        words.push(format!("nodes={}", Vec::from_iter(runs).join(",")));
    }
    for (Section { options, command }, count) in sections.iter().zip(counts) {
        let options = options.iter().filter(|given| !SPENT.contains(&&*given.name));
        words.extend(options.map(|given| word(&given.name, &given.values)));
        words.extend([format!("np={count}"), word("run", &command[..1])]);
        words.extend(command[1..].chunks(1).map(|argument| word("arg", argument)));
    }
    words
}

pub(super) fn decode(words: &[String]) -> Option<Decoded> {
    let (mut sections, mut options, mut runs) = (Vec::<Section>::new(), Vec::new(), Vec::new());
    for word in words {
        let (name, text) = word.split_once('=').map_or((&**word, None), |(name, text)| (name, Some(text)));
        let texts = text.into_iter().flat_map(|text| text.split(','));
        let values = texts.clone().map(|text| OsString::from_vec(percent_decode(text.as_bytes()).collect())).collect();
        match name {
            "nodes" => {
                let run = |(node, ranks): (&str, &str)| Some((node.parse().ok()?, ranks.parse().ok()?));
                runs = texts.map(|text| run(text.split_once('x')?)).collect::<Option<_>>()?;
            }
            "run" => sections.push(Section { options: std::mem::take(&mut options), command: values }),
            "arg" => sections.last_mut()?.command.extend(values),
            _ => options.push(Given { name: name.to_owned(), values, typed: format!("`{word}`") }),
        }
    }
    (!sections.is_empty()).then_some(Decoded { sections, runs })
}

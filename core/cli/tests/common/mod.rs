//! Running the real command.
#![allow(dead_code, reason = "each test file uses a part")]

pub(crate) mod site;

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

pub(crate) const NEMRA: &str = env!("CARGO_BIN_EXE_nemra");

/// `nemra` and `words`, of which `NEMRA` stands for the command again.
pub(crate) fn nemra(words: &str) -> Command {
    let mut command = Command::new(NEMRA);
    command.args(words.split_whitespace().map(|word| if word == "NEMRA" { NEMRA } else { word }));
    command.env("NEMRA_CONFIG", "/dev/null").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ended {
    pub(crate) fn of(command: &mut Command) -> Self {
        Self::wait(command.spawn().unwrap())
    }

    fn wait(child: Child) -> Self {
        let (output, text) = (child.wait_with_output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// The output of a command that succeeded.
    #[track_caller]
    pub(crate) fn output(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, words: &str) {
        assert!(self.status == 2 && self.out.is_empty() && self.err.contains(words), "no `{words}` in {self:?}");
    }
}

pub(crate) fn run(words: &str) -> Ended {
    Ended::of(&mut nemra(words))
}

/// Runs a job whose ranks meet on loopback, with the words of each.
pub(crate) fn meet<const N: usize>(ranks: [&str; N]) -> [Ended; N] {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "a secret that only this test knows").unwrap();
    let start = |rank: usize| {
        let mut command = nemra(&format!("{} --meet {address} --size {N} --rank {rank} --key-file", ranks[rank]));
        command.arg(key.path()).spawn().unwrap()
    };
    std::array::from_fn::<_, N, _>(start).map(Ended::wait)
}

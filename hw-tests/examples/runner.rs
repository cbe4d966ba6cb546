//! Runs a plan of tests on two hosts at once. Host 0 prints a line for each test, and then the totals.
//!
//! Each line of the plan is `HOSTS NETMOD BINARY TEST`. With `HOSTS` as 2 the test runs on both, and passes if it does
//! on both. With 1 it runs on whichever host's turn it is, while the other runs the next such test.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nemra_hw_tests::SideLink;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

const USAGE: &str = "usage: MEET_ADDRESS=HOST0 runner PLAN, as one task on each of two hosts";
const HOST_NUMBERS: [&str; 4] = ["GUEST", "SLURM_PROCID", "PMI_RANK", "OMPI_COMM_WORLD_RANK"];
const TIMEOUT: Duration = Duration::from_secs(240);

struct Test<'a> {
    on_both: bool,
    netmod: &'a str,
    binary: &'a str,
    name: &'a str,
}

impl<'a> Test<'a> {
    fn parse(line: &'a str) -> Self {
        let [hosts, netmod, binary, name] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("bad line: {line}")
        };
        Self { on_both: hosts == "2", netmod, binary, name }
    }

    /// Runs it here, and prints its output if it fails.
    fn passes(&self, host: usize, address: &str) -> bool {
        let mut log = tempfile::tempfile().unwrap();
        let mut command = Command::new(self.binary);
        command.args(["--exact", self.name, "--include-ignored"]).process_group(0);
        if self.on_both {
            command.env("TEST_PLACE", format!("{} {host} {address}", self.netmod));
        }
        let mut child = command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap()).spawn().unwrap();
        let deadline = Instant::now() + TIMEOUT;
        while child.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(20));
            if Instant::now() > deadline {
                killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL).unwrap();
                break;
            }
        }
        let (status, mut output) = (child.wait().unwrap(), Vec::new());
        log.rewind().and_then(|()| log.read_to_end(&mut output)).unwrap();
        let output = String::from_utf8_lossy(&output);
        // A binary that has no such test succeeds too.
        let passed = status.success() && output.contains("test result: ok. 1 passed;");
        if !passed {
            eprintln!("{} ended with {status} on host {host}:\n{output}", self.name);
        }
        passed
    }

    fn report(&self, passed: bool, time: Duration) {
        let file = self.binary.rsplit('/').next().unwrap_or_default().split('-').next().unwrap_or_default();
        let verdict = if passed { "ok    " } else { "FAILED" };
        println!("{verdict} {:5.1} s  {:5} {file}::{}", time.as_secs_f32(), self.netmod, self.name);
    }
}

fn main() -> ExitCode {
    let host = HOST_NUMBERS.iter().find_map(|name| env::var(name).ok()?.parse::<usize>().ok());
    let (Some(host @ 0..2), Ok(address), Some(plan)) = (host, env::var("MEET_ADDRESS"), env::args().nth(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let plan = fs::read_to_string(plan).expect("the plan is readable");
    let tests: Vec<_> = plan.lines().map(Test::parse).collect();
    let mut link = SideLink::open(host, &address, 19_000);
    let (mut rest, mut failed) = (&tests[..], 0);
    while !rest.is_empty() {
        let side_by_side = matches!(rest, [first, second, ..] if !first.on_both && !second.on_both);
        let step = rest.split_off(..1 + usize::from(side_by_side)).unwrap();
        let start = Instant::now();
        let mine = if step[0].on_both { step.first() } else { step.get(host) };
        let here = mine.is_none_or(|test| test.passes(host, &address));
        let there = link.swap(&here.to_string()) == "true";
        for (turn, test) in step.iter().enumerate() {
            let passed = if test.on_both { here && there } else { [here, there][turn ^ host] };
            failed += usize::from(!passed);
            if host == 0 {
                test.report(passed, start.elapsed());
            }
        }
    }
    if host == 0 {
        println!("{} passed, {failed} failed", tests.len() - failed);
    }
    ExitCode::from(u8::from(failed > 0 || tests.is_empty()))
}

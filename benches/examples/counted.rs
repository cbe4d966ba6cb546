//! The workloads of `count-instructions`. Usage: `counted WORKLOAD ROUNDS`.
//!
//! Callgrind counts only within `counted_part`. Whatever a round waits for has happened before that is entered, so no
//! count depends on timing.

use std::env;
use std::error::Error;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use nemra::{Builder, Job, Sum};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Rounds before the counted ones, which connect, allocate and fill the caches of buffers.
const WARM_UP: u64 = 100;
const TAG: u32 = 1;

fn main() -> Result {
    let arguments = Vec::from_iter(env::args().skip(1));
    let [workload, rounds] = &arguments[..] else { return Err("usage: counted WORKLOAD ROUNDS".into()) };
    let rounds = WARM_UP + rounds.parse::<u64>()?;
    match &**workload {
        "blocking" => blocking(&nemra::init()?, rounds),
        "nonblocking" => nonblocking(&nemra::init()?, rounds),
        "allreduce" => on_two_ranks("shm", |job, turns| allreduce(job, turns, rounds)),
        "tcp" => on_two_ranks("tcp", |job, _| tcp_send(job, rounds)),
        "verbs" => on_two_ranks("verbs", |job, turns| send_and_receive(job, turns, rounds)),
        _ => Err(format!("there is no workload `{workload}`").into()),
    }
}

#[inline(never)]
fn counted_part<T>(part: &mut dyn FnMut() -> T) -> T {
    // With one copy of `part`, the compiler inlines into it as it would in a program that has no warm-up.
    black_box(black_box(part)())
}

fn count<T>(round: u64, part: &mut dyn FnMut() -> T) -> T {
    if round < WARM_UP { black_box(part)() } else { counted_part(part) }
}

/// Counts all rounds in one go, for a workload that never waits.
fn count_all(rounds: u64, mut round: impl FnMut(u64) -> Result) -> Result {
    for part in [0..WARM_UP, WARM_UP..rounds] {
        count(part.start, &mut || part.clone().try_for_each(&mut round))?;
    }
    Ok(())
}

/// The rank is its own peer. That takes the same ring and code as any local peer.
fn blocking(job: &Job, rounds: u64) -> Result {
    let (world, mut heard) = (job.world(), [0u8; 8]);
    count_all(rounds, |round| {
        world.send(black_box(0), black_box(TAG), black_box(&round.to_ne_bytes()[..]))?;
        world.recv(black_box(0), black_box(TAG), black_box(&mut heard[..]))?;
        assert_eq!(heard, round.to_ne_bytes());
        Ok(())
    })
}

fn nonblocking(job: &Job, rounds: u64) -> Result {
    let world = job.world();
    let mut buffers = Some((vec![0u64], vec![0u64]));
    count_all(rounds, |round| {
        let (mut said, heard) = buffers.take().expect("each round puts them back");
        said[0] = round;
        let receive = world.irecv(black_box(0), black_box(TAG), heard)?;
        let said = world.isend(black_box(0), black_box(TAG), said)?.wait()?;
        let (heard, _) = receive.wait()?;
        assert_eq!(heard[0], round);
        buffers = Some((said, heard));
        Ok(())
    })
}

/// Rank 1 sends its part first, and holds its next one back until rank 0 has finished.
fn allreduce(job: &Job, turns: &mut Turns, rounds: u64) -> Result {
    let mut request = job.world().allreduce_init((vec![0.0f64], vec![0.0f64]), Sum)?;
    for round in 0..rounds {
        request.buffers_mut()?.0[0] = (round + job.rank() as u64) as f64;
        if job.rank() == 0 {
            turns.take()?;
            count(round, &mut || request.start().and_then(|()| request.wait()))?;
            turns.give()?;
        } else {
            request.start()?;
            job.progress();
            turns.give()?;
            request.wait()?;
            turns.take()?;
        }
        assert_eq!(request.buffers()?.1, [(2 * round + 1) as f64]);
    }
    Ok(())
}

/// Each message is answered before the next, so that none is gathered with others into one write.
fn tcp_send(job: &Job, rounds: u64) -> Result {
    let (world, mut heard) = (job.world(), [0u64]);
    for round in 0..rounds {
        if job.rank() == 0 {
            count(round, &mut || world.send(black_box(1), black_box(TAG), black_box(&[round][..])))?;
            world.recv(1, TAG, &mut heard)?;
        } else {
            world.recv(0, TAG, &mut heard)?;
            world.send(0, TAG, &heard)?;
        }
        assert_eq!(heard, [round]);
    }
    Ok(())
}

/// The answer has arrived when rank 0 begins to receive it.
fn send_and_receive(job: &Job, turns: &mut Turns, rounds: u64) -> Result {
    let (world, mut heard) = (job.world(), [0u64]);
    world.barrier()?;
    for round in 0..rounds {
        if job.rank() == 0 {
            count(round, &mut || world.send(black_box(1), black_box(TAG), black_box(&[round][..])))?;
            turns.take()?;
            count(round, &mut || world.recv(black_box(1), black_box(TAG), black_box(&mut heard[..])))?;
        } else {
            world.recv(0, TAG, &mut heard)?;
            world.send(0, TAG, &heard)?;
            turns.give()?;
        }
        assert_eq!(heard, [round]);
    }
    Ok(())
}

/// Lets two ranks take turns through pipes, where waiting does not make nemra advance.
struct Turns(Box<dyn Read>, Box<dyn Write>);

impl Turns {
    fn take(&mut self) -> io::Result<()> {
        self.0.read_exact(&mut [0])
    }

    fn give(&mut self) -> io::Result<()> {
        self.1.write_all(&[0]).and_then(|()| self.1.flush())
    }
}

/// This process is rank 0. It starts rank 1, which Valgrind does not follow.
fn on_two_ranks(netmod: &str, body: impl FnOnce(&Job, &mut Turns) -> Result) -> Result {
    // Not every machine allows io_uring, and a count must be the same on all.
    let builder = Builder::new().set("netmods", netmod).set("tcp_uring", "false").set("size", "2");
    if env::var_os("NEMRA_MEET").is_some() {
        return body(&builder.set("rank", "1").init()?, &mut Turns(Box::new(io::stdin()), Box::new(io::stdout())));
    }
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let mut peer = Command::new(env::current_exe()?);
    peer.args(env::args().skip(1)).env("NEMRA_MEET", &address).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut peer = peer.spawn()?;
    let mut turns = Turns(Box::new(peer.stdout.take().expect("piped")), Box::new(peer.stdin.take().expect("piped")));
    body(&builder.set("rank", "0").set("meet", &address).init()?, &mut turns)?;
    if peer.wait()?.success() { Ok(()) } else { Err("rank 1 failed".into()) }
}

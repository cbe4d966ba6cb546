//! What a rank says when the first of two simulated netmods does not reach a peer.

use std::process::Command;
use std::{env, mem, thread};

use nemra_base::{Rank, Result};
use nemra_channel::{Directory, Params, Transports};
use nemra_netmod::Netmod;
use nemra_netmod_sim::{Config, Fabric, Sim, SimLocal};

type Channel = nemra_channel::Channel<SimLocal>;

const SIZE: u32 = 4;

/// With `lacks_next`, the next card that is asked for is missing.
struct Cards {
    lacks_next: bool,
}

impl Directory for Cards {
    fn card(&mut self, peer: Rank, _: &str) -> Result<Option<Vec<u8>>> {
        Ok((!mem::take(&mut self.lacks_next)).then(|| peer.0.to_le_bytes().to_vec()))
    }
}

/// A job's channels, and the fabric that they prefer.
fn job(lacks_next: bool) -> (Vec<Channel>, Fabric) {
    let fabrics = [Config::CALM; 2].map(Fabric::new);
    let channel = |rank| {
        let netmods = fabrics.iter().map(|fabric| Box::new(Sim::open(fabric, rank)) as Box<dyn Netmod>).collect();
        let transports = Transports::new(SimLocal::alone(rank), netmods, Box::new(Cards { lacks_next }));
        Channel::new(rank, SIZE, &Params::default(), transports)
    };
    ((0..SIZE).map(Rank).map(channel).collect(), fabrics[0].clone())
}

/// Has rank 0 dial `peer`, and returns whether it gets a route.
fn reaches(channels: &mut [Channel], peer: u32) -> bool {
    for _ in 0..100 {
        match channels[0].route(Rank(peer)) {
            Ok(None) => channels.iter_mut().for_each(|channel| _ = channel.progress()),
            outcome => return outcome.is_ok(),
        }
    }
    panic!("the dial has not ended");
}

/// Runs `body` in a copy of this test, and returns the lines of its standard error.
fn notices(body: impl FnOnce()) -> Vec<String> {
    if env::var_os("TEST_IS_COPY").is_some() {
        body();
        std::process::exit(0);
    }
    let mut copy = Command::new(env::current_exe().unwrap());
    copy.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env("TEST_IS_COPY", "1");
    let output = copy.output().unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{printed}");
    printed.lines().map(str::to_owned).collect()
}

#[test]
fn only_the_first_live_peer_that_falls_back_is_reported() {
    let lines = notices(|| {
        let (mut channels, preferred) = job(false);
        drop(channels.pop());
        [1, 2].into_iter().for_each(|peer| preferred.cut(Rank(0), Rank(peer)));
        assert_eq!([3, 2, 1].map(|peer| reaches(&mut channels, peer)), [false, true, true]);
    });
    let start = "nemra: rank 0: reaches rank 2 over sim instead of sim: rank 2 ";
    assert!(matches!(&lines[..], [line] if line.starts_with(start)), "{lines:?}");
}

#[test]
fn neither_a_dead_peer_nor_one_on_the_preferred_netmod_is_reported() {
    let lines = notices(|| {
        let (mut channels, _) = job(false);
        drop(channels.pop());
        assert_eq!([3, 1].map(|peer| reaches(&mut channels, peer)), [false, true]);
    });
    assert!(lines.is_empty(), "{lines:?}");
}

#[test]
fn a_peer_that_lacks_the_preferred_netmod_is_reported() {
    let lines = notices(|| assert!(reaches(&mut job(true).0, 1)));
    assert!(matches!(&lines[..], [line] if line.contains("rank 1 has not opened sim")), "{lines:?}");
}

//! The soak over TCP links that are disturbed at random. `SOAK_SECONDS` sets its length.

#[path = "../../core/nemra/tests/common/mod.rs"]
mod common;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use common::ranks;
use common::wiring::{at_home, at_switches};
use nemra_hw_tests::soak::{Soak, Usage};

const RANKS: usize = 3;
const LINKS: usize = 2;

/// Resets this rank's connections on one link, takes the link down, or silences it. Returns once it is mended.
fn disturb(rank: usize, random: &mut fastrand::Rng) {
    let link = random.usize(..LINKS);
    // A few outages outlast a rail's time-out.
    let outage = if random.u8(..100) == 0 { 6.0 } else { 0.3 * random.f64() };
    match random.u8(..4) {
        0 => at_home(&format!("ip link set link{link} down; sleep {outage}; ip link set link{link} up")),
        1 => at_switches(&format!(
            "ip link set link{link}-{rank} nomaster; sleep {outage}; ip link set link{link}-{rank} master link{link}"
        )),
        _ => at_home(&format!("ss -KHtn state established dst 10.{link}.0.0/24 >/dev/null")),
    }
}

#[test]
fn mixed_traffic_arrives_intact_while_links_drop_and_connections_are_reset() {
    let time = Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(10, |text| text.parse().unwrap()));
    let printed = ranks(RANKS).wired(LINKS).set("tcp_eager", "64k").longer_by(time).run(|job| {
        // In a short run, the rails' buffers are still being touched for the first time.
        let memory = if time < Duration::from_secs(120) { 24 << 20 } else { 0 };
        // Each dial in progress holds a descriptor at both ends, and that of the last resort one for each link.
        let slack = Usage { memory, descriptors: 4 * LINKS * (RANKS - 1) };
        let soak = Soak { time, longest: 512 << 10, seed: 1, victim: None, slack };
        let (rank, is_over) = (job.rank(), &*Box::leak(Box::new(AtomicBool::new(false))));
        let trouble = thread::spawn(move || {
            let mut random = fastrand::Rng::with_seed(rank as u64);
            let pause = |random: &mut fastrand::Rng| thread::sleep(Duration::from_millis(random.u64(..1200)));
            (0..).take_while(|_| !is_over.load(Ordering::Relaxed)).fold(0, |count, _: u32| {
                pause(&mut random);
                disturb(rank, &mut random);
                count + 1
            })
        });
        let rounds = soak.run(job);
        is_over.store(true, Ordering::Relaxed);
        let breaks: u64 = job.counters().iter().filter(|it| it.name() == "rail_breaks").map(|it| it.value()).sum();
        eprintln!(
            "rank {rank}: {rounds} rounds, {} disturbances, {breaks} broken connections",
            trouble.join().unwrap()
        );
        assert!(breaks > time.as_secs() / 10);
    });
    printed.lines().filter(|line| !line.starts_with("nemra: ")).for_each(|line| println!("{line}"));
}

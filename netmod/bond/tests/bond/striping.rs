//! Long messages on rails of known speeds, in simulated time.

use std::time::Duration;

use nemra_netmod_bond::Tuning;

use crate::pair::{Manner, Pair, TUNING};

const TICK: Duration = Duration::from_micros(100);
/// 800 Mbit/s, in bytes a tick.
const FAST: usize = 10_000;

fn pair(rails: usize) -> Pair {
    Pair::calm(&["fast"; 4][..rails], Tuning::new(TUNING.peer_timeout)).connected()
}

/// How many ticks `count` messages of 4 MiB take, one after the other.
fn ticks(pair: &mut Pair, speeds: &[usize], count: usize) -> f64 {
    let mut ticks = 0.0;
    for _ in 0..count {
        pair.transfer(4 << 20);
        while !pair.is_settled() {
            pair.network.rails.iter().zip(speeds).for_each(|(rail, &speed)| rail.carry(speed));
            pair.network.advance(TICK);
            (0..2).for_each(|side| pair.poll(side));
            ticks += 1.0;
            assert!(ticks < 1e6, "it hangs");
        }
    }
    ticks
}

/// How much faster rails of these speeds are than one fast rail, once the first message has gone.
fn gain(speeds: &[usize]) -> f64 {
    let [one, all] = [&[FAST], speeds].map(|speeds| {
        let mut pair = pair(speeds.len());
        ticks(&mut pair, speeds, 1);
        ticks(&mut pair, speeds, 4)
    });
    eprintln!("{speeds:?}: {:.2}", one / all);
    one / all
}

#[test]
fn equal_rails_add_up() {
    assert!(gain(&[FAST; 2]) > 1.85);
    assert!(gain(&[FAST; 4]) > 3.4);
}

#[test]
fn a_rail_a_quarter_as_fast_helps_whichever_comes_first() {
    assert!(gain(&[FAST, FAST / 4]) > 1.18);
    assert!(gain(&[FAST / 4, FAST]) > 1.18);
}

#[test]
fn a_rail_that_is_too_slow_to_help_does_no_harm() {
    assert!(gain(&[FAST, FAST / 200]) > 0.97);
}

#[test]
fn frames_move_to_the_rail_that_has_shown_itself_faster() {
    let mut pair = pair(2);
    ticks(&mut pair, &[FAST / 4, FAST], 8);
    assert!(pair.send(0, Manner::Plain, 1000));
    // Only the second rail carries anything now.
    for _ in 0..100 {
        pair.network.rails[1].carry(FAST);
        pair.step();
    }
    assert!(pair.is_settled());
}

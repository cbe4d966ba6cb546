//! Which rails are used when, and the difference between a lost link and a dead peer.

use std::time::Duration;

use fastrand::Rng;
use nemra_netmod::{Limits, Netmod};
use nemra_netmod_bond::card;
use nemra_netmod_sim::Config;

use crate::network::Network;
use crate::pair::{Manner, Pair, RANKS, STEP, TUNING};

const SECOND: Duration = Duration::from_secs(1);
const ONE: nemra_base::Rank = RANKS[0];
const OTHER: nemra_base::Rank = RANKS[1];

/// Which of the rails the next frame from rank 0 takes.
fn carrier(pair: &mut Pair) -> usize {
    pair.run_for(SECOND);
    assert!(pair.send(0, Manner::Plain, 8));
    let busy: Vec<_> = (0..pair.network.rails.len()).filter(|&rail| !pair.network.rails[rail].is_quiet()).collect();
    pair.run_until(Pair::is_settled);
    *busy.first().filter(|_| busy.len() == 1).expect("one rail has the frame")
}

#[test]
fn frames_go_to_a_spare_and_back_and_the_user_gets_a_line_each() {
    let mut pair = Pair::calm(&["fast", "slow"], TUNING).connected();
    assert_eq!(carrier(&mut pair), 0);
    (0..10).for_each(|_| assert!(pair.send(0, Manner::Plain, 100)));
    pair.transfer(10_000);
    pair.network.rails[0].fail(ONE, OTHER);
    assert!(pair.run_until(Pair::is_settled) < 20 * STEP);
    assert_eq!(carrier(&mut pair), 1);
    pair.run_for(100 * SECOND);
    pair.network.mend();
    assert_eq!(carrier(&mut pair), 0);
    let lines = pair.network.lines(ONE);
    assert!(lines.len() == 2 && lines[0].starts_with("the rail fast is lost"), "{lines:?}");
    assert_eq!(lines[1], "the rail fast is back");
}

#[test]
fn a_sender_that_has_no_room_for_its_acknowledgement_can_sleep() {
    for side in 0..2 {
        let network = Network::new(2, &["only"], |_| Config { capacity: 4, ..Config::CALM });
        let mut pair = Pair::new(network, TUNING, Rng::with_seed(1)).connected();
        while pair.send(side, Manner::Plain, 8) {}
        (0..2).for_each(|_| assert!(pair.send(1 - side, Manner::Plain, TUNING.window / 25)));
        (0..2).for_each(|_| pair.poll(side));
        assert!(!pair.send(side, Manner::Plain, 8));
        assert!(pair.bond(side).arm().is_some());
        pair.run_until(|pair| pair.is_settled() && pair.counter(1 - side, "bytes_kept_for_replay") == 0);
    }
}

#[test]
fn the_eager_size_is_that_of_the_rail_in_use() {
    let config = |name: &str| {
        let eager = if name == "fast" { 2000 } else { 9000 };
        Config { limits: Limits { eager, ..Config::CALM.limits }, ..Config::CALM }
    };
    let mut pair = Pair::new(Network::new(2, &["fast", "slow"], config), TUNING, Rng::with_seed(1)).connected();
    let eager = |pair: &mut Pair| (carrier(pair), pair.bond(0).carrier(OTHER).unwrap().limits().eager);
    assert_eq!(eager(&mut pair), (0, 2000));
    assert!(pair.send(0, Manner::Plain, 100));
    pair.network.rails[0].fail(ONE, OTHER);
    pair.run_until(Pair::is_settled);
    assert_eq!(eager(&mut pair), (1, 9000));
}

#[test]
fn a_spare_is_not_dialled_until_it_is_needed() {
    let mut pair = Pair::calm(&["fast", "fast", "slow"], TUNING);
    // A dial stays in a stalled rail, where it shows.
    pair.network.rails[1..].iter().for_each(|rail| rail.stall(ONE, OTHER));
    pair.dial(0);
    for _ in 0..1000 {
        pair.network.advance(STEP);
        pair.poll(0);
    }
    let mut pair = pair.connected();
    assert_eq!(carrier(&mut pair), 0);
    pair.transfer(10_000);
    pair.run_until(Pair::is_settled);
    assert!(!pair.network.rails[1].is_quiet() && pair.network.rails[2].is_quiet());
}

#[test]
fn a_reset_of_the_only_rail_loses_nothing_and_is_not_worth_a_line() {
    for (notices, misses) in [(ONE, OTHER), (OTHER, ONE)] {
        let mut pair = Pair::calm(&["fast"], TUNING).connected();
        (0..10).for_each(|index| assert!(pair.send(index % 2, Manner::Lent, 1000)));
        pair.transfer(10_000);
        pair.network.rails[0].snap(notices, misses);
        assert!(pair.run_until(Pair::is_settled) < 20 * STEP);
        assert_eq!((pair.counter(0, "rail_breaks"), pair.network.lines(notices).len()), (1, 0));
    }
}

#[test]
fn an_outage_shorter_than_the_time_out_is_survived_also_before_the_first_dial() {
    for is_connected in [true, false] {
        let mut pair = Pair::calm(&["fast", "slow"], TUNING);
        if is_connected {
            pair = pair.connected();
            pair.transfer(10_000);
        }
        pair.network.rails.iter().for_each(|rail| (rail.fail(ONE, OTHER), rail.time_out()).0);
        pair.dial(0);
        pair.run_for(TUNING.peer_timeout - SECOND);
        pair.network.mend();
        assert!(pair.run_until(|pair| pair.logs[0].is_connected && pair.is_settled()) < SECOND);
        assert!(pair.logs.iter().all(|log| log.lost.is_none() && log.unreachable.is_none()));
    }
}

#[test]
fn a_peer_is_given_up_after_the_time_out_of_silence_on_every_rail() {
    let mut pair = Pair::calm(&["fast", "slow"], TUNING).connected();
    pair.network.rails[0].fail(ONE, OTHER);
    pair.run_for(3 * TUNING.peer_timeout);
    pair.offer(0, 10_000);
    pair.network.rails[1].fail(ONE, OTHER);
    let took = pair.run_until(|pair| pair.logs[0].lost.is_some());
    assert!((TUNING.peer_timeout..TUNING.peer_timeout + SECOND).contains(&took), "{took:?}");
    assert!(pair.logs[0].is_silent && pair.logs[0].lost.as_ref().unwrap().to_string().contains("raise `peer_timeout`"));
    assert_eq!(pair.logs[0].failed_operations, 1);
}

#[test]
fn a_peer_that_never_answers_is_unreachable_after_the_time_out() {
    let mut pair = Pair::calm(&["fast", "slow"], TUNING);
    pair.network.rails.iter().for_each(|rail| rail.fail(ONE, OTHER));
    pair.dial(0);
    let took = pair.run_until(|pair| pair.logs[0].unreachable.is_some());
    assert!((TUNING.peer_timeout..TUNING.peer_timeout + SECOND).contains(&took), "{took:?}");
}

#[test]
fn a_peer_that_was_unreachable_gets_all_its_rails_back_whichever_side_dials() {
    for side in 0..2 {
        let mut pair = Pair::calm(&["fast", "slow"], TUNING);
        pair.network.rails.iter().for_each(|rail| rail.fail(ONE, OTHER));
        pair.dial(0);
        pair.run_until(|pair| pair.logs[0].unreachable.is_some());
        pair.network.mend();
        pair.dial(side);
        pair.run_until(|pair| pair.logs[0].is_connected);
        // Rank 1 does not notice, so rank 0 must dial the spare.
        pair.network.rails[0].fail(ONE, OTHER);
        assert_eq!(carrier(&mut pair), 1);
    }
}

#[test]
fn a_rank_that_seldom_polls_still_gives_a_silent_peer_up_and_not_too_soon() {
    let mut pair = Pair::calm(&["fast"], TUNING).connected();
    pair.network.rails[0].fail(ONE, OTHER);
    let is_lost = |_: &u32| {
        pair.network.advance(30 * SECOND);
        pair.poll(0);
        pair.logs[0].lost.is_some()
    };
    let polls = (0..100).find(is_lost).expect("the peer is never given up");
    assert!(polls >= 12, "each failed dial shows 5 s of silence at most");
}

#[test]
fn a_rank_does_not_sleep_on_a_frame_that_a_flush_has_made_room_for() {
    let mut pair = Pair::calm(&["fast"], TUNING).connected();
    assert!(pair.send(0, Manner::Plain, 8) && !pair.bond(0).confirm_frames());
    assert!(!pair.send(0, Manner::Plain, 8));
    pair.bond(0).flush();
    assert!(pair.bond(0).arm().is_none() && pair.send(0, Manner::Plain, 8));
}

#[test]
fn a_peer_that_computes_is_alive_while_its_kernel_holds_a_dial_on_any_rail() {
    let mut pair = Pair::calm(&["fast", "slow"], TUNING).connected();
    assert!(pair.send(0, Manner::Plain, 100));
    pair.network.rails[0].fail(ONE, OTHER);
    for round in 0..6000 {
        pair.network.advance(10 * STEP);
        pair.poll(0);
        // One failed dial after a long wait is no long silence either.
        if round == 5000 {
            pair.network.rails[1].snap(ONE, OTHER);
        }
    }
    pair.run_until(Pair::is_settled);
    assert!(pair.logs[0].lost.is_none());
}

#[test]
fn a_death_is_noticed_within_a_second_though_the_connection_was_only_reset_and_another_rail_is_silent() {
    let mut pair = Pair::calm(&["fast", "fast"], TUNING).connected();
    pair.transfer(10_000);
    pair.run_until(Pair::is_settled);
    pair.network.rails[0].snap(ONE, OTHER);
    pair.network.rails[1].stall(ONE, OTHER);
    pair.bonds[1] = None;
    assert!(pair.run_until(|pair| pair.logs[0].lost.is_some()) < SECOND);
    assert_eq!(pair.network.lines(ONE), [""; 0]);
}

#[test]
fn the_last_frames_arrive_though_another_rail_reports_the_end_first() {
    let mut pair = Pair::calm(&["fast", "fast"], TUNING).connected();
    pair.transfer(10_000);
    pair.run_until(Pair::is_settled);
    pair.network.rails[0].stall(ONE, OTHER);
    assert!(pair.send(1, Manner::Plain, 100));
    pair.bonds[1] = None;
    pair.run_for(10 * STEP);
    pair.network.mend();
    pair.run_until(|pair| pair.logs[0].lost.is_some());
    assert!(!pair.logs[0].awaits_frames());
}

#[test]
fn a_send_without_a_copy_ends_while_its_receiver_computes_and_can_still_be_replayed() {
    let mut pair = Pair::calm(&["fast"], TUNING).connected();
    assert!(pair.send(0, Manner::Lent, 1000));
    pair.poll(0);
    assert!(!pair.logs[0].has_pending());
    pair.network.rails[0].snap(ONE, OTHER);
    pair.run_until(Pair::is_settled);
}

#[test]
fn a_rank_that_leaves_has_its_frames_confirmed_without_waiting_for_a_timer() {
    let mut pair = Pair::calm(&["fast"], TUNING).connected();
    assert!(pair.send(0, Manner::Plain, 8) && !pair.bond(0).confirm_frames());
    [0, 1, 0].into_iter().for_each(|side| pair.poll(side));
    assert!(pair.bond(0).confirm_frames());
}

#[test]
fn what_is_kept_for_replay_is_bounded_and_goes_when_it_has_arrived() {
    let mut pair = Pair::calm(&["fast"], TUNING).connected();
    while pair.send(0, Manner::Plain, 1000) {}
    let kept = pair.counter(0, "bytes_kept_for_replay") as usize;
    assert!((TUNING.window..TUNING.window + 1100).contains(&kept), "{kept}");
    assert!(pair.bond(0).arm().is_some(), "a sender that waits for an acknowledgement may sleep");
    pair.run_for(2 * STEP);
    assert_eq!(pair.counter(0, "bytes_kept_for_replay"), 0);
}

#[test]
fn a_fall_back_is_reported_once_the_peer_has_shown_itself_alive() {
    let lines = |prepare: fn(&mut Pair)| {
        let mut pair = Pair::calm(&["fast", "slow"], TUNING);
        prepare(&mut pair);
        pair.dial(0);
        pair.run_for(20 * SECOND);
        pair.network.lines(ONE)
    };
    let cut = lines(|pair| pair.network.rails[0].cut(ONE, OTHER));
    assert!(matches!(&cut[..], [line] if line.starts_with("reaches rank 1 over slow instead of fast: ")), "{cut:?}");
    assert_eq!(lines(|pair| pair.bonds[1] = None), [""; 0]);
    assert_eq!(lines(|_| ()), [""; 0]);
}

#[test]
fn a_peer_that_lacks_the_best_netmod_is_reported() {
    let mut pair = Pair::calm(&["fast", "slow"], TUNING);
    let card = card::to_bytes(&[card::Entry { name: b"slow", card: &OTHER.0.to_le_bytes() }]);
    pair.bond(0).connect(OTHER, &card).unwrap();
    pair.run_for(SECOND);
    let lines = pair.network.lines(ONE);
    assert!(matches!(&lines[..], [line] if line.contains("rank 1 has not opened fast")), "{lines:?}");
}

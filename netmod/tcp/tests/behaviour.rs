//! TCP between members of a job, on loopback.

#[path = "../../socket/testing/rig.rs"]
mod rig;
#[path = "../../socket/testing/scenarios.rs"]
mod scenarios;

use std::time::Duration;

use nemra_base::{ErrorKind, JobKey, Rank};
use nemra_netmod::{Outcome, Setup};
use nemra_netmod_tcp::{Card, FACTORY};
use nix::sys::signal::{SigHandler, Signal, signal};
use rig::{Member, connect, expect_traffic, job, pair, transfer, until};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

fn in_both_modes(size: u32, test: impl Fn(&Setup)) {
    ["true", "false"].iter().for_each(|uring| test(&job(size, &[("tcp_uring", uring)])));
}

#[test]
fn a_thousand_crossing_dials_give_one_connection_each_and_lose_no_frame() {
    in_both_modes(2, |job| scenarios::dials_cross(job, 1000));
}

#[test]
fn the_last_frames_outlive_a_reset_and_no_write_raises_sigpipe() {
    // SAFETY: the default action runs no code of ours.
    unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }.unwrap();
    in_both_modes(2, scenarios::last_frames_outlive_a_reset);
}

#[test]
fn frames_keep_their_order_when_the_busy_peer_changes() {
    in_both_modes(3, scenarios::the_busy_peer_changes);
}

#[test]
fn one_rank_opens_the_netmod_twice_with_different_values() {
    let [first, second] =
        [[("tcp_eager", "8K"), ("tcp_uring", "false")], [("tcp_eager", "32K"), ("tcp_uring", "true")]]
            .map(|settings| Setup { key: JobKey::from_secret(b"one job"), ..job(2, &settings) });
    let mut rails = [&first, &second].map(|setup| [0, 1].map(|rank| Member::new(setup, rank)));
    assert_eq!(rails.each_ref().map(|[own, _]| own.netmod.limits().eager), [8 << 10, 32 << 10]);
    rails.iter_mut().for_each(|[own, peer]| connect(own, peer));
    rails.iter_mut().for_each(|[own, peer]| expect_traffic(own, peer));
}

#[test]
fn more_senders_than_receive_buffers_lose_nothing() {
    let mut job = job(101, &[]);
    let mut hub = Member::new(&job, 0);
    job.settings.set("tcp_uring", "false").unwrap();
    let mut senders: Vec<_> = (1..=100).map(|rank| Member::new(&job, rank)).collect();
    senders.iter_mut().for_each(|sender| connect(sender, &mut hub));
    for word in 0..400 {
        assert_ne!(senders[word as usize / 4].send(hub.rank, word, 50_000), Outcome::Refused);
    }
    while hub.words.len() < 400 {
        hub.poll();
        senders.iter_mut().for_each(|sender| _ = sender.poll());
    }
    // A stable sort keeps each sender's order.
    hub.words.sort_by_key(|word| word / 4);
    assert_eq!(hub.words, Vec::from_iter(0..400));
}

#[test]
fn a_peer_that_does_not_read_is_not_dead() {
    scenarios::a_reader_pauses(&job(2, &[("peer_timeout", "1s")]), Duration::from_secs(6));
}

#[test]
fn a_serialized_netmod_survives_the_threads_that_called_it() {
    in_both_modes(2, |job| scenarios::threads_come_and_go(&Setup { serialized: true, ..job.clone() }));
}

#[test]
fn a_helper_may_take_over_at_any_moment() {
    in_both_modes(2, |job| scenarios::a_helper_takes_over_at_any_moment(job, 10));
}

#[test]
fn no_system_call_of_the_program_is_interrupted() {
    for serialized in [false, true] {
        in_both_modes(2, |job| scenarios::the_program_is_never_interrupted(&Setup { serialized, ..job.clone() }));
    }
}

#[test]
fn frames_still_in_the_senders_kernel_arrive_long_after_it_has_closed() {
    let (mut a, mut b) = pair(&job(2, &[("peer_timeout", "1s")]));
    assert_eq!(b.send(a.rank, 0, 8), Outcome::Sent);
    let sent = (0..).find(|word| a.send(b.rank, *word, 50_000) != Outcome::Sent).unwrap();
    drop(a);
    std::thread::sleep(Duration::from_secs(4));
    until([&mut b], |[b]| !b.lost.is_empty());
    assert!(b.words.starts_with(&Vec::from_iter(0..sent)), "{} of {sent} arrived", b.words.len());
}

#[test]
fn a_transfer_of_over_4_gib_arrives() {
    const LEN: usize = (1 << 32) + 1;
    let (mut a, mut b) = pair(&job(2, &[]));
    // The source stays unbacked, but for the marks.
    let (mut from, mut into) = (vec![0u8; LEN], vec![0u8; LEN]);
    for (index, place) in (0..LEN).step_by(3_000_017).chain([LEN - 1]).enumerate() {
        from[place] = index as u8 | 1;
    }
    transfer(&mut a, &from, &mut b, &mut into);
    assert!(from == into);
}

#[test]
fn a_rank_that_is_denied_io_uring_uses_plain_sockets_with_one_that_is_not() {
    let job = job(2, &[]);
    let mut a = Member::new(&job, 0);
    let (rules, deny) = ([(libc::SYS_io_uring_setup, vec![])].into(), SeccompAction::Errno(libc::EPERM as u32));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, deny, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    let mut b = Member::new(&job, 1);
    assert_eq!(a.netmod.describe().last().unwrap(), "io_uring");
    assert!(b.netmod.describe().last().unwrap().starts_with("plain sockets (io_uring is not available"));
    connect(&mut a, &mut b);
    let (from, mut into) = (vec![7; 3 << 20], vec![0; 3 << 20]);
    transfer(&mut a, &from, &mut b, &mut into);
    assert!(from == into);
}

#[test]
fn a_refused_dial_names_the_address_without_waiting_for_the_time_out() {
    let job = job(2, &[("peer_timeout", "1h")]);
    let (mut a, card) = (Member::new(&job, 0), Member::new(&job, 1).netmod.card());
    a.netmod.connect(Rank(1), &card).unwrap();
    until([&mut a], |[a]| !a.unreachable.is_empty());
    let place = format!("127.0.0.1:{}: Connection refused", Card::parse(&card).unwrap().port);
    assert!(a.unreachable[0].to_string().contains(&place), "{}", a.unreachable[0]);
}

#[test]
fn another_rank_or_another_jobs_rank_at_the_address_is_not_taken_for_the_peer() {
    let (ours, theirs) = (job(3, &[]), job(3, &[]));
    for mut other in [Member::new(&ours, 2), Member::new(&theirs, 1)] {
        let mut a = Member::new(&ours, 0);
        a.netmod.connect(Rank(1), &other.netmod.card()).unwrap();
        until([&mut a, &mut other], |[a, _]| !a.unreachable.is_empty());
        assert!(a.unreachable[0].to_string().contains("something other than that rank"));
        assert!(a.connected.is_empty() && other.connected.is_empty());
    }
}

#[test]
fn a_rank_that_was_closed_before_it_dialled_is_told_so() {
    let job = job(2, &[]);
    let (mut a, mut b) = (Member::new(&job, 0), Member::new(&job, 1));
    b.netmod.close_peer(a.rank);
    a.dial(&b);
    until([&mut a, &mut b], |[a, _]| !a.unreachable.is_empty());
    assert!(a.unreachable[0].to_string().contains("cut this rank off") && b.connected.is_empty());
    assert!(b.netmod.connect(a.rank, &a.netmod.card()).is_err());
}

#[test]
fn an_unknown_congestion_control_is_refused_by_name() {
    let error = (FACTORY.open)(&job(2, &[("tcp_congestion", "nonesuch")])).err().unwrap();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("`tcp_congestion` is `nonesuch`"),
        "{error}"
    );
}

//! Behaviour beyond the conformance suite that all socket families have. Each netmod's tests call these.

use std::time::Duration;

use nemra_base::Rank;
use nemra_netmod::{Outcome, Setup};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent};

use crate::rig::{Member, connect, expect_traffic, pair, pass, transfer, until};

/// Both ranks dial, with their polls in a seeded random order, and send as soon as they may.
pub(crate) fn dials_cross(job: &Setup, rounds: u64) {
    let round = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut members = [0, 1].map(|rank| Member::new(job, rank));
        let cards = [1, 0].map(|peer| members[peer].netmod.card());
        let mut sent = [false; 2];
        let mut step = |side: usize, member: &mut Member| {
            let peer = Rank(1 - side as u32);
            member.netmod.connect(peer, &cards[side]).unwrap();
            member.poll();
            if !member.connected.is_empty() && !std::mem::replace(&mut sent[side], true) {
                (0..3).for_each(|word| assert_ne!(member.send(peer, word, 100), Outcome::Refused));
            }
        };
        for side in (0..random.usize(2..40)).map(|_| random.usize(..2)) {
            step(side, &mut members[side]);
        }
        until(members.each_mut(), |both| both.iter().all(|member| !member.connected.is_empty()));
        members.iter_mut().enumerate().for_each(|(side, member)| step(side, member));
        until(members.each_mut(), |both| both.iter().all(|member| member.words.len() >= 3));
        for member in &members {
            assert_eq!(member.words, [0, 1, 2], "seed {seed}");
            assert!(member.lost.is_empty() && member.unreachable.is_empty(), "seed {seed}");
        }
    };
    // A thread gets only so many rings.
    (0..rounds).for_each(|seed| std::thread::scope(|scope| drop(scope.spawn(|| round(seed)))));
}

/// The receiver writes before it reads, so the end comes as a reset, and to its write first.
pub(crate) fn last_frames_outlive_a_reset(job: &Setup) {
    for writes in [0, 3] {
        let (mut a, mut b) = pair(job);
        assert_eq!(b.send(a.rank, 0, 8), Outcome::Sent);
        for word in 0..10 {
            assert_eq!(a.send(b.rank, word, 1000), Outcome::Sent);
            a.netmod.flush();
        }
        drop(a);
        for _ in 0..writes {
            b.netmod.flush();
            let _ = b.send(Rank(0), 0, 8);
        }
        until([&mut b], |[b]| !b.lost.is_empty());
        assert_eq!(b.words, Vec::from_iter(0..10));
    }
}

/// `job` must have a `peer_timeout` well below `pause`.
pub(crate) fn a_reader_pauses(job: &Setup, pause: Duration) {
    let (mut a, mut b) = pair(job);
    let count = a.flood(b.rank);
    pass([&mut a], pause);
    assert!(a.lost.is_empty(), "{}", a.lost[0]);
    until([&mut a, &mut b], |[_, b]| b.words.len() as u64 == count);
    assert_eq!(b.words, Vec::from_iter(0..count));
}

/// Rank 0 talks to one peer, then to both in turn, then to the other. `job` has three ranks.
pub(crate) fn the_busy_peer_changes(job: &Setup) {
    let (mut a, mut b) = pair(job);
    let mut c = Member::new(job, 2);
    connect(&mut c, &mut a);
    for word in 0..300 {
        let sender = if word < 100 || (word < 200 && word % 2 == 0) { &mut b } else { &mut c };
        assert_ne!(sender.send(a.rank, word, word as usize * 200), Outcome::Refused);
        while a.words.len() as u64 <= word {
            sender.poll();
            a.poll();
        }
    }
    assert_eq!(std::mem::take(&mut a.words), Vec::from_iter(0..300));
    drop(c);
    until([&mut a], |[a]| !a.lost.is_empty());
    expect_traffic(&mut a, &mut b);
}

/// Every call comes from a new thread, which then exits. `job` must be serialized.
pub(crate) fn threads_come_and_go(job: &Setup) {
    struct Roaming<T>(T);
    // SAFETY: a serialized netmod may be called from any thread, one at a time.
    unsafe impl<T> Send for Roaming<T> {}
    fn elsewhere<T>(work: impl FnOnce() -> T) -> T {
        let work = Roaming(work);
        std::thread::scope(|scope| scope.spawn(move || Roaming({ work }.0())).join().unwrap().0)
    }

    let [mut a, mut b] = [0, 1].map(|rank| elsewhere(|| Member::new(job, rank)));
    elsewhere(|| [a.poll(), b.poll()]);
    elsewhere(|| connect(&mut a, &mut b));
    (0..20).for_each(|_| elsewhere(|| expect_traffic(&mut a, &mut b)));
    let count = elsewhere(|| (a.flood(b.rank), a.poll()).0);
    elsewhere(|| until([&mut a, &mut b], |[_, b]| b.words.len() as u64 == count));
    elsewhere(|| drop(a));
    elsewhere(|| until([&mut b], |[b]| !b.lost.is_empty()));
}

/// Both ranks are lent and taken back at random, while frames and long transfers pass. Each sleep must end with an event.
pub(crate) fn a_helper_takes_over_at_any_moment(job: &Setup, seeds: u64) {
    const FRAMES: u64 = 3000;
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut a, mut b) = (Member::new(job, 0), Member::new(job, 1));
        let mut lend = |members: [&mut Member; 2]| members.map(|member| member.netmod.lend(random.bool()));
        lend([&mut a, &mut b]);
        connect(&mut a, &mut b);
        let (mut sizes, from, mut sent) = (fastrand::Rng::with_seed(seed), vec![seed as u8 + 1; 300_000], 0);
        while sent < FRAMES {
            for _ in 0..sizes.u8(1..40) {
                sent += u64::from(a.send(b.rank, sent, sizes.usize(..60_000) >> sizes.u8(..12)) != Outcome::Refused);
                if sizes.u8(..4) == 0 {
                    lend([&mut a, &mut b]);
                    [&mut a, &mut b][sizes.usize(..2)].poll();
                }
            }
            match sizes.u8(..8) {
                0 => {
                    let mut into = vec![0; from.len()];
                    transfer(&mut a, &from, &mut b, &mut into);
                    assert!(into == from);
                }
                1..4 => until([&mut a, &mut b], |[_, b]| b.words.len() as u64 == sent),
                _ => {}
            }
        }
        until([&mut a, &mut b], |[_, b]| b.words.len() as u64 == sent);
        assert!(b.words.iter().copied().eq(0..sent), "seed {seed}");
        drop(a);
        until([&mut b], |[b]| !b.lost.is_empty());
    }
}

/// A wait of the program's own outlasts a frame's arrival, the peer's end and this rank's, however many jobs it runs.
pub(crate) fn the_program_is_never_interrupted(job: &Setup) {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
    let wait = |millis: u16| assert_eq!(epoll.wait(&mut [EpollEvent::empty()], millis), Ok(0));
    let mut a = Member::new(job, 0);
    let card = a.netmod.card();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut b = Member::new(job, 1);
            b.netmod.connect(Rank(0), &card).unwrap();
            until([&mut b], |[b]| !b.connected.is_empty());
            pass([&mut b], Duration::from_millis(100));
            assert_eq!(b.send(Rank(0), 1, 8), Outcome::Sent);
        });
        until([&mut a], |[a]| !a.connected.is_empty());
        a.poll();
        wait(400);
        until([&mut a], |[a]| a.words == [1] && !a.lost.is_empty());
    });
    drop(a);
    (0..20).for_each(|_| drop(Member::new(job, 0)));
    wait(400);
}

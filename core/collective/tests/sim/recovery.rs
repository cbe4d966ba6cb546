//! Agreeing and revoking, with deaths at every step.

use nemra_base::{ErrorKind, Rank};
use nemra_channel::Vote;
use nemra_netmod_sim::Config;

use crate::total;
use crate::world::{CONTEXT, World};

/// Who dies, and before which round.
type Deaths<'a> = &'a [(usize, usize)];

const AGREEMENTS: u32 = 3;
/// More than the agreements take in a calm world.
const STEPS: usize = 16;

fn kill(world: &mut World, deaths: Deaths<'_>, round: usize) {
    deaths.iter().filter(|death| death.1 == round).for_each(|&(victim, _)| world.members[victim] = None);
}

/// Each member clears its own flag, and starts the next agreement as soon as it has the last one's outcome.
fn agree_despite(config: Config, size: usize, deaths: Deaths<'_>, case: &str) {
    let (mut world, ranks) = (World::flat(config, size, &[]), Vec::from_iter((0..size as u32).rev().map(Rank)));
    let (mut running, mut outcomes) = (vec![None; size], vec![Vec::<Vote>::new(); size]);
    for round in 0.. {
        kill(&mut world, deaths, round);
        for (place, member) in world.members.iter_mut().enumerate() {
            let Some(channel) = member.as_mut().map(|member| &mut member.channel) else { continue };
            if let Some((op, number)) = running[place].take_if(|(op, _)| channel.is_finished(*op)) {
                channel.collect(op).result.unwrap();
                outcomes[place].push(channel.take_outcome(CONTEXT, number).unwrap());
            }
            let done = outcomes[place].len() as u32;
            if running[place].is_none() && done < AGREEMENTS {
                let vote = Vote { flags: !(1 << place), least: 100 * done + place as u32, ..Vote::default() };
                running[place] = Some(channel.agree(CONTEXT, &ranks, vote));
            }
        }
        if world.members.iter().zip(&running).all(|(member, running)| member.is_none() || running.is_none()) {
            break;
        }
        assert!(round < 20_000, "{case}: an agreement hangs");
        world.round();
    }
    let survivors = Vec::from_iter((0..size).filter(|&place| world.members[place].is_some()));
    assert!(survivors.iter().all(|&place| outcomes[place] == outcomes[survivors[0]]), "{case}: {outcomes:?}");
    for (number, outcome) in outcomes[survivors[0]].iter().enumerate() {
        let has_voted = |place: &usize| outcome.flags & 1 << place == 0;
        assert_eq!(outcome.least as usize, 100 * number + (0..size).find(has_voted).unwrap(), "{case}");
        for (place, rank) in ranks.iter().enumerate() {
            let is_listed = outcome.failed.contains(rank);
            assert!(is_listed || has_voted(&place), "{case}: {place} is neither counted nor listed");
            assert!(!is_listed || !survivors.contains(&place), "{case}: {place} is alive");
        }
    }
}

#[test]
fn survivors_agree_whichever_two_members_die_at_whichever_steps() {
    for (first, second) in (0..4).flat_map(|first| (first..4).map(move |second| (first, second))) {
        for steps in 0..STEPS * STEPS {
            let deaths = [(first, steps / STEPS), (second, steps % STEPS)];
            agree_despite(Config::CALM, 4, &deaths, &format!("{deaths:?}"));
        }
    }
}

#[test]
fn survivors_agree_in_a_storm_while_one_coordinator_dies_after_the_other() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(2..10);
        let spared = random.usize(size / 2..size);
        let mut deaths = Vec::from_iter((0..size).map(|victim| (victim, random.usize(..80))));
        deaths.retain(|&(victim, _)| victim != spared && random.bool());
        agree_despite(Config::stormy(seed), size, &deaths, &format!("seed {seed}"));
    }
}

/// All but the revoker wait in a collective that it never starts.
fn revoke_despite(config: Config, size: usize, revoker: usize, deaths: Deaths<'_>, case: &str) {
    let (mut world, mut values) = (World::flat(config, size, &[]), vec![vec![1; 3000]; size]);
    let absent = world.members[revoker].take();
    let ops = world.start(|rank| total(&mut values[rank]));
    world.members[revoker] = absent;
    world.at(revoker).channel.revoke(CONTEXT);
    for round in 0..400 {
        kill(&mut world, deaths, round);
        world.round();
    }
    let have_heard = Vec::from_iter(world.members.iter().flatten().map(|it| it.channel.revoked() == [CONTEXT]));
    // A revoker may die before it has told anybody.
    let expected = world.members[revoker].is_some() || have_heard[0];
    assert!(have_heard.iter().all(|&heard| heard == expected), "{case}: {have_heard:?}");
    for outcome in world.finish(ops).0 {
        let kind = outcome.unwrap_err().kind();
        assert!(
            kind == ErrorKind::Revoked || (kind == ErrorKind::PeerFailed && !deaths.is_empty()),
            "{case}: {kind:?}"
        );
    }
}

#[test]
fn a_revocation_reaches_all_survivors_or_none_whoever_dies_at_whichever_step() {
    revoke_despite(Config::CALM, 6, 2, &[], "no death");
    for (victim, step) in (0..6).flat_map(|victim| (0..8).map(move |step| (victim, step))) {
        revoke_despite(Config::CALM, 6, 2, &[(victim, step)], &format!("{victim} at {step}"));
    }
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(4..10);
        let deaths = [(); 2].map(|()| (random.usize(..size), random.usize(..20)));
        revoke_despite(Config::stormy(seed), size, random.usize(..size), &deaths, &format!("seed {seed}"));
    }
}

#[test]
fn a_member_that_shuts_down_instead_of_agreeing_counts_as_failed() {
    for leaver in 0..4 {
        let (mut world, ranks) = (World::flat(Config::stormy(leaver as u64), 4, &[]), [3, 2, 1, 0].map(Rank));
        world.at(leaver).channel.begin_shutdown();
        let others = || (0..4).filter(|&place| place != leaver);
        let ops = others().map(|place| (place, world.at(place).channel.agree(CONTEXT, &ranks, Vote::default()).0));
        let ops = ops.collect();
        world.finish(ops).0.into_iter().for_each(Result::unwrap);
        others()
            .for_each(|it| assert_eq!(world.at(it).channel.take_outcome(CONTEXT, 0).unwrap().failed, [ranks[leaver]]));
    }
}

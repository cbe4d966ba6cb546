//! Members that break the channel's protocol, and news that comes in an awkward order.

use std::rc::Rc;

use nemra_base::{OpId, Rank, RawBuf};
use nemra_channel::{Action, Context, Guards, Key, Source, Update};
use nemra_netmod::{Frame, Header, Local, Outcome};
use nemra_netmod_sim::Config;
use nemra_reduce::Scalar;

use crate::world::World;

// The channel's handlers, as they are on the wire.
const OFFER: u8 = 225;
const BEGIN: u8 = 226;
const MORE: u8 = 227;
const DEATH: u8 = 229;
const BYE: u8 = 232;
const REMOTE: u8 = 233;

/// A world in which every member has a route to every other, and its place is its rank.
fn connected(config: Config, size: usize) -> World {
    let mut world = World::flat(config, size, &[]);
    world.members.reverse();
    for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))) {
        while world.at(from).channel.route(Rank(to as u32)).unwrap().is_none() {
            world.round();
        }
    }
    world
}

/// Sends a frame past the sender's channel.
fn forge(world: &mut World, from: usize, to: u32, (handler, word, body): (u8, u64, &[u8])) {
    let netmod = world.at(from).channel.transports().all().last().unwrap();
    while netmod.try_send(Rank(to), Frame::new(Header { handler, word }, body), None) == Outcome::Refused {}
}

fn key(peer: usize, tag: u32) -> Key {
    Key::new(Context(0), Rank(peer as u32), tag)
}

fn send(world: &mut World, from: usize, to: usize, tag: u32) -> (usize, OpId) {
    // SAFETY: there is no data.
    (from, unsafe { world.at(from).channel.send(key(to, tag), RawBuf::EMPTY) })
}

fn receive(world: &mut World, at: usize, from: usize, tag: u32) -> (usize, OpId) {
    // SAFETY: as above.
    (at, unsafe { world.at(at).channel.receive(key(from, tag), RawBuf::EMPTY) })
}

fn failed(world: &mut World, at: usize) -> Vec<u32> {
    world.at(at).channel.failures().iter().map(|cause| cause.peer().unwrap().0).collect()
}

#[test]
fn a_malformed_frame_closes_its_sender_and_nothing_else() {
    let nested = [8, u64::from(BEGIN)];
    let overlong = [1, 0, u64::MAX];
    let frames: [(u8, u64, &[u8]); 9] = [
        (255, 0, &[]),
        (OFFER, 0, &[0; 7]),
        (BEGIN, 0, bytemuck::bytes_of(&nested)),
        (BEGIN, 0, bytemuck::bytes_of(&overlong)),
        (MORE, 0, &[0]),
        (DEATH, 99, &[]),
        (REMOTE, 0, &[0; 5]),
        (REMOTE, 0, &[9; 32]),
        // A reply that nobody has asked for.
        (REMOTE, 0, &[4; 32]),
    ];
    for (seed, frame) in (0..20).flat_map(|seed| frames.map(|frame| (seed, frame))) {
        let mut world = connected(if seed == 0 { Config::CALM } else { Config::stormy(seed) }, 4);
        let mut ops = Vec::from_iter((0..3).map(|rank| receive(&mut world, rank, (rank + 2) % 3, 0)));
        let doomed = Vec::from_iter((0..3).map(|rank| receive(&mut world, rank, 3, 0)));
        forge(&mut world, 3, 0, frame);
        // A sender that runs on blames rank 0, and where news can be overtaken, others may hear that first.
        let _stopped = world.members[3].take_if(|_| seed != 0);
        for outcome in world.finish(doomed).0 {
            let error = outcome.unwrap_err().to_string();
            assert!(error.starts_with("rank 3 "), "seed {seed}, {frame:?}: {error}");
        }
        assert!(world.at(0).channel.failures()[0].to_string().contains("malformed frame"), "seed {seed}, {frame:?}");
        (0..50).for_each(|_| world.round());
        ops.extend((0..3).map(|rank| send(&mut world, rank, (rank + 1) % 3, 0)));
        assert_eq!([0, 1, 2].map(|rank| failed(&mut world, rank)), [[3]; 3], "seed {seed}, {frame:?}");
        world.finish(ops).0.into_iter().for_each(Result::unwrap);
    }
}

#[test]
fn a_goodbye_before_ones_own_shutdown_hides_no_later_death_and_is_not_forgotten() {
    let mut world = connected(Config::CALM, 3);
    forge(&mut world, 0, 2, (BYE, 0, &[]));
    let from_leaver = receive(&mut world, 2, 0, 0);
    assert_eq!(world.finish(vec![from_leaver]).0.remove(0).unwrap_err().to_string(), "rank 0 has shut down");

    let from_victim = receive(&mut world, 2, 1, 0);
    world.members[1] = None;
    assert_eq!(world.finish(vec![from_victim]).0.remove(0).unwrap_err().peer(), Some(Rank(1)));

    // Rank 0 sends no token, so only its goodbye can tell that all are leaving.
    world.at(2).channel.begin_shutdown();
    assert!((0..100).any(|_| {
        world.round();
        world.at(2).channel.advance_shutdown()
    }));
}

#[test]
fn messages_that_had_arrived_are_delivered_before_anothers_news_of_their_senders_death() {
    for seed in 0..50 {
        let mut world = connected(Config { seed, delay: 0.4, ..Config::CALM }, 3);
        let receives = Vec::from_iter((0..8).map(|tag| receive(&mut world, 0, 2, tag)));
        let sends = Vec::from_iter((0..8).map(|tag| send(&mut world, 2, 0, tag)));
        // Rank 0 is busy until both the messages and the news wait for it.
        let busy = world.members[0].take();
        world.finish(sends).0.into_iter().for_each(Result::unwrap);
        world.members[2] = None;
        (0..30).for_each(|_| world.round());
        assert_eq!(failed(&mut world, 1), [2]);
        world.members[0] = busy;
        assert!(world.finish(receives).0.iter().all(Result::is_ok), "seed {seed}");
    }
}

#[test]
fn a_reply_before_its_request_has_left_closes_the_peer_and_frees_no_operand_in_use() {
    const LEN: usize = 64 << 10;
    let mut world = connected(Config { capacity: 4, ..Config::CALM }, 2);
    let parts = [0, 1].map(|rank| {
        let channel = &mut world.at(rank).channel;
        let piece = Rc::new(channel.transports().local().allocate(Guards::BYTES_EACH + LEN).unwrap());
        // SAFETY: the piece is new.
        unsafe {
            let guards = channel.guards(piece.clone(), vec![channel.rank()]);
            channel.expose(Source::Shared { piece, offset: Guards::BYTES_EACH, len: LEN }, guards, true)
        }
    });
    let cards = parts.each_ref().map(|part| part.card());
    let (operand, mut previous, channel) = (vec![1u8; LEN], vec![0u8; LEN], &mut world.at(0).channel);
    let segment = channel.join_segment(&parts[0], &[Rank(0), Rank(1)], &cards).unwrap();
    let (operand, previous) = (RawBuf::of(&operand), RawBuf::of_mut(&mut previous));
    let update = Update { action: Action::Replace, scalar: Scalar::U64, operand, previous };
    // SAFETY: both buffers outlive the operation, which has finished below.
    let op = unsafe { channel.update(&segment, 1, 0, update) }.unwrap();

    // A reply which says that all of the first request has missed.
    let reply = [4 | 8 << 32, 0, 0, LEN as u64];
    forge(&mut world, 1, 0, (REMOTE, 0, bytemuck::bytes_of(&reply)));
    let error = world.finish(vec![(0, op)]).0.remove(0).unwrap_err();
    assert!(error.to_string().starts_with("rank 1 was cut off: it sent a malformed frame"), "{error}");
}

//! What a bond does with cards and notes that no bond would send.

use nemra_base::Rank;
use nemra_netmod::{Frame, Header, Netmod, Outcome};
use nemra_netmod_bond::card::{self, Entry};
use nemra_netmod_bond::wire::{Note, OfferId, Stamp};
use nemra_netmod_sim::Sim;

use crate::pair::{Log, Pair, TUNING};

/// Why rank 0 gives up a peer that is a bare rail, and sends these frames.
fn complaint(frames: &[(Header, Vec<u8>)]) -> String {
    let mut pair = Pair::calm(&["fast"], TUNING);
    // Dropping it would take the rank off the fabric.
    let _idle = pair.bonds[1].take();
    let (mut rail, mut log) = (Sim::open(&pair.network.rails[0], Rank(1)), Log::default());
    pair.dial(0);
    rail.poll(&mut log);
    for (header, body) in frames {
        assert_eq!(rail.try_send(Rank(0), Frame::new(*header, body), None), Outcome::Sent);
    }
    pair.run_until(|pair| pair.logs[0].lost.is_some());
    pair.logs[0].lost.take().unwrap().to_string()
}

#[test]
fn a_peer_that_breaks_the_protocol_is_lost_with_the_reason() {
    let frame = |note: Note| (note.to_frame().0, note.to_frame().1.to_vec());
    let (start, data) = (frame(Note::Start(0)), Header { handler: 0, word: 0 });
    let cases = [
        (vec![(data, vec![1])], "without a position"),
        (vec![frame(Note::Start(1))], "skipped part of its frames"),
        (vec![frame(Note::Start(1 << 63))], "skipped part of its frames"),
        (vec![frame(Note::Acknowledge(1))], "never sent"),
        (vec![start.clone(), frame(Note::Done(OfferId(1)))], "never offered"),
        (vec![start.clone(), frame(Note::Broken(Stamp(1)))], "that it was using"),
        (vec![(start.0, vec![0; 31])], "malformed note"),
        (vec![(Header { word: 99, ..start.0 }, start.1)], "malformed note"),
    ];
    for (frames, reason) in cases {
        let complaint = complaint(&frames);
        assert!(complaint.contains(reason), "{complaint}");
    }
}

#[test]
fn a_card_survives_the_trip_and_no_part_of_it_parses() {
    let entries = [Entry { name: b"verbs", card: &[7; 300] }, Entry { name: b"tipc", card: &[] }];
    let bytes = card::to_bytes(&entries);
    assert_eq!(card::parse(&bytes).unwrap(), entries);
    assert!((0..bytes.len()).all(|len| card::parse(&bytes[..len]).is_none()));
    assert_eq!(card::parse(&[&bytes[..], &[0]].concat()), None);
}

#[test]
fn a_peer_with_no_rail_in_common_is_unreachable_at_once() {
    let mut pair = Pair::calm(&["fast", "slow"], TUNING);
    pair.bond(0).connect(Rank(1), &card::to_bytes(&[Entry { name: b"other", card: &[] }])).unwrap();
    pair.poll(0);
    assert!(pair.logs[0].unreachable.take().unwrap().to_string().contains("has no netmod in common"));
}

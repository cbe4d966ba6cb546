//! Cases for offers and fetches.

use super::frames::{expect_numbered, send_numbered};
use super::party::{Party, pattern};
use crate::Portion;

const GUARD: u8 = 0xee;

/// Fetches `wanted` of the `offered` bytes to an odd address, and checks them and their surroundings.
fn transfer(party: &mut Party, offered: usize, wanted: usize) {
    let data = pattern(offered, offered);
    if party.is_first() {
        let op = party.offer(data);
        party.result(op).expect("the offer is fetched");
    } else {
        let (ticket, area) = (party.receive_ticket(), party.lend(vec![GUARD; wanted + 6]));
        let op = party.fetch(ticket, area.skip(3).first(wanted));
        party.result(op).expect("the fetch succeeds");
        let expected = [&[GUARD; 3], &data[..wanted], &[GUARD; 3]].concat();
        assert!(party.read(area) == expected, "{wanted} of {offered} bytes are corrupt");
    }
    // No call here, so the offer must complete without the fetching side's help.
    party.swap_idle(&[]);
}

pub(super) fn offers_of_every_length_arrive_intact(party: &mut Party) {
    party.connect();
    for len in [0, 1, 100, 4096, 65_537, 300_000, (1 << 20) + 1, party.scaled(40 << 20, 2 << 20) + 7] {
        transfer(party, len, len);
    }
}

pub(super) fn a_short_fetch_takes_the_start_and_ends_the_offer(party: &mut Party) {
    party.connect();
    for wanted in [0, 1, 200_001] {
        transfer(party, 500_000, wanted);
    }
}

pub(super) fn an_offer_is_fetched_in_any_ranges_and_ends_only_with_the_last(party: &mut Party) {
    party.connect();
    let data = pattern(1, 3 << 20);
    if party.is_first() {
        let op = party.offer(data);
        party.meet();
        assert!(party.log.pending.contains(&op), "the offer has ended before its last fetch");
        party.meet();
        return party.result(op).expect("the offer is fetched");
    }
    let ticket = party.receive_ticket();
    let fetch_all = |party: &mut Party, ranges: &[(usize, usize)], is_last| {
        let start = |&(offset, len)| {
            let into = party.lend(vec![GUARD; len + 1]);
            (party.fetch_portion(ticket, Portion { offset, is_last }, into.first(len)), into)
        };
        for ((op, into), &(offset, len)) in Vec::from_iter(ranges.iter().map(start)).into_iter().zip(ranges) {
            party.result(op).expect("the fetch succeeds");
            assert!(party.read(into) == [&data[offset..][..len], &[GUARD]].concat(), "{len} bytes at {offset}");
        }
    };
    fetch_all(party, &[(2 << 20, 1 << 20), (5, 300_001), (3 << 20, 0), (7, 1), (100, 2_500_000), (0, 40_000)], false);
    party.meet();
    party.meet();
    fetch_all(party, &[(999_999, 200_000)], true);
}

pub(super) fn many_offers_are_fetched_in_reverse(party: &mut Party) {
    party.connect();
    let count = party.scaled(20_000, 300);
    let data = |index: usize| pattern(index, if index.is_multiple_of(100) { 100_000 } else { index % 300 });
    if party.is_first() {
        let ops: Vec<_> = (0..count).map(|index| party.offer(data(index))).collect();
        ops.into_iter().for_each(|op| party.result(op).expect("the offer is fetched"));
        return;
    }
    let tickets: Vec<_> = (0..count).map(|_| party.receive_ticket()).collect();
    let mut fetches = Vec::new();
    for (index, ticket) in tickets.into_iter().enumerate().rev() {
        let into = party.lend(vec![0; data(index).len()]);
        fetches.push((index, into, party.fetch(ticket, into)));
    }
    for (index, into, op) in fetches {
        party.result(op).expect("the fetch succeeds");
        assert!(party.read(into) == data(index), "offer {index} is corrupt");
    }
}

pub(super) fn both_sides_fetch_at_once_among_frames(party: &mut Party) {
    party.connect();
    let len = party.scaled(6 << 20, 400_000);
    for round in 0..4 {
        let offer = party.offer(pattern(round + party.peer.index(), len));
        let (ticket, into) = (party.receive_ticket(), party.lend(vec![0; len]));
        let fetch = party.fetch(ticket, into);
        for index in 0..30 {
            send_numbered(party, index, index * 30);
            party.poll();
        }
        (0..30).for_each(|index| expect_numbered(party, index, index * 30));
        party.result(offer).and(party.result(fetch)).expect("both transfers succeed");
        assert!(party.read(into) == pattern(round + 1 - party.peer.index(), len));
    }
}

pub(super) fn a_forged_ticket_fails_the_fetch(party: &mut Party) {
    party.connect();
    if party.is_first() {
        let into = party.lend(vec![0; 200_000]);
        let op = party.fetch([0x7777_7777_7777_7777; 4], into);
        assert!(party.result(op).is_err());
    }
}

//! Cases for connecting and for frames.

use std::time::Duration;

use super::party::{PEER_TIMEOUT, Party, pattern, readable};
use crate::{Frame, Header, Outcome};

fn header(index: usize) -> Header {
    Header { handler: (index % usize::from(Header::RESERVED)) as u8, word: !(index as u64) }
}

pub(super) fn send_numbered(party: &mut Party, index: usize, len: usize) {
    let body = pattern(index, len);
    let (prefix, payload) = body.split_at((index % 3 * 12).min(len));
    party.send(Frame { header: header(index), prefix, payload });
}

pub(super) fn expect_numbered(party: &mut Party, index: usize, len: usize) {
    let (received, body) = party.receive();
    assert_eq!((received, body.len()), (header(index), len), "frame {index}");
    assert!(body == pattern(index, len), "frame {index} of {len} bytes is corrupt");
}

fn exchange(party: &mut Party, lengths: &[usize]) {
    for (index, &len) in lengths.iter().enumerate() {
        send_numbered(party, index, len);
    }
    for (index, &len) in lengths.iter().enumerate() {
        expect_numbered(party, index, len);
    }
}

pub(super) fn frames_of_every_length_arrive_intact(party: &mut Party) {
    party.connect();
    let limit = party.netmod().limits().frame;
    assert!(limit >= 1024);
    let around_powers = (7..limit.ilog2()).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    exchange(party, &(0..=100).chain(around_powers).chain([limit - 1, limit, 0]).collect::<Vec<_>>());
}

pub(super) fn packed_frames_keep_their_place_among_others(party: &mut Party) {
    party.connect();
    let longest = party.netmod().longest_packed();
    assert!(longest >= party.netmod().limits().frame);
    let lengths = || (0..70).chain([180, 1000, longest - 1]).chain([longest; 60]).enumerate();
    for (index, len) in lengths() {
        let body = pattern(2 * index, len);
        let (prefix, payload) = body.split_at((index % 3 * 12).min(len));
        party.send_packed(header(2 * index), prefix, payload);
        send_numbered(party, 2 * index + 1, index);
    }
    for (index, len) in lengths() {
        expect_numbered(party, 2 * index, len);
        expect_numbered(party, 2 * index + 1, index);
    }
}

pub(super) fn two_dials_at_once_give_one_connection(party: &mut Party) {
    party.dial();
    party.swap_idle(&[]);
    party.dial();
    party.wait("the connection", |party| party.log.connected);
    party.dial();
    exchange(party, &[8; 50]);
    party.meet();
    exchange(party, &[8; 50]);
}

pub(super) fn a_late_receiver_loses_nothing_and_keeps_the_order(party: &mut Party) {
    party.connect();
    let limit = party.netmod().limits().frame;
    let len = |index: usize| [limit, 0, 8, 1000, limit / 2, 40][index % 6];
    let extra = party.scaled(3000, 100);
    if party.is_first() {
        party.swap_idle(&[]);
        let mut accepted = 0;
        while party.try_send(Frame::new(header(accepted), &pattern(accepted, len(accepted)))) != Outcome::Refused {
            accepted += 1;
            assert!(accepted * limit < 1 << 30, "the netmod buffers without bound");
        }
        party.swap_idle(&accepted.to_le_bytes());
        (accepted..accepted + extra).for_each(|index| send_numbered(party, index, len(index)));
    } else {
        party.swap_idle(&[]);
        let accepted: usize = bytemuck::pod_read_unaligned(&party.swap_idle(&[]));
        // Long enough for the sender to fall asleep with a refused frame.
        std::thread::sleep(Duration::from_millis(50));
        (0..accepted + extra).for_each(|index| expect_numbered(party, index, len(index)));
    }
}

pub(super) fn a_completed_frame_arrives_without_another_call(party: &mut Party) {
    party.connect();
    for burst in [1, 20] {
        if party.is_first() {
            (0..burst).for_each(|index| send_numbered(party, index, 100));
            if !party.log.pending.is_empty() {
                party.drain();
            }
        } else {
            (0..burst).for_each(|index| expect_numbered(party, index, 100));
        }
        party.swap_idle(&[]);
    }
}

pub(super) fn a_run_of_flushed_frames_arrives_without_another_call(party: &mut Party) {
    party.connect();
    for run in [3, 4, 5, 6, 200] {
        // Traffic both ways makes TCP delay its acknowledgements.
        exchange(party, &[8; 3]);
        party.drain();
        party.meet();
        for index in 0..run {
            if party.is_first() {
                send_numbered(party, index, 100);
                party.netmod().flush();
            } else {
                expect_numbered(party, index, 100);
            }
        }
        if !party.log.pending.is_empty() {
            party.drain();
        }
        party.swap_idle(&[]);
    }
}

pub(super) fn lent_data_keeps_its_place_among_frames_where_it_is_taken(party: &mut Party) {
    party.connect();
    let lengths = party.netmod().zero_copy_lengths();
    let count = if lengths.is_empty() { 0 } else { party.scaled(60, 6) };
    let len = |index: usize| [lengths.start, lengths.end - 1, lengths.start * 2 + 1][index % 3].min(lengths.end - 1);
    for index in 0..count {
        party.send_lent(Frame::new(header(index), &pattern(index, 16)), header(index + 1), pattern(index, len(index)));
        (0..index % 4).for_each(|_| send_numbered(party, index, 700));
    }
    for index in 0..count {
        expect_numbered(party, index, 16);
        let mut data = Vec::new();
        while data.len() < len(index) {
            let (received, piece) = party.receive();
            assert_eq!(received, header(index + 1));
            data.extend(piece);
        }
        assert!(data == pattern(index, len(index)), "lent data {index} is corrupt");
        (0..index % 4).for_each(|_| expect_numbered(party, index, 700));
    }
    exchange(party, &[8]);
}

pub(super) fn an_armed_descriptor_wakes_for_a_frame(party: &mut Party) {
    party.connect();
    for index in 0..20 {
        if party.is_first() {
            party.swap(&[]);
            send_numbered(party, index, 8);
            party.drain();
            continue;
        }
        let descriptor = (0..1000).find_map(|_| {
            party.poll();
            let descriptor = party.netmod().arm()?.try_clone_to_owned().expect("a spare descriptor");
            (!readable(&descriptor, Duration::from_millis(1))).then_some(descriptor)
        });
        let descriptor = descriptor.expect("an idle netmod lets its rank sleep");
        party.swap_idle(&[]);
        assert!(readable(descriptor, Duration::from_secs(30)), "the frame did not wake the receiver");
        expect_numbered(party, index, 8);
    }
}

pub(super) fn a_peer_that_is_busy_at_first_contact_is_waited_for(party: &mut Party) {
    if party.is_first() {
        party.dial();
    } else {
        std::thread::sleep(PEER_TIMEOUT * 3 / 2);
    }
    party.wait("the connection", |party| party.log.connected || party.log.unreachable);
    assert!(!party.log.unreachable);
    exchange(party, &[8]);
}

pub(super) fn a_garbled_card_is_refused(party: &mut Party) {
    let (peer, card) = (party.peer, party.peer_card.clone());
    // A netmod whose card is empty learns of its peers in another way.
    if !card.is_empty() {
        assert!(party.netmod().connect(peer, &card[..card.len() / 4]).is_err());
    }
    party.swap_idle(&[]);
    party.connect();
    exchange(party, &[8]);
}

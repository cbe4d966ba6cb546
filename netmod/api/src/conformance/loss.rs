//! Cases for peers that go away.

use super::frames::{expect_numbered, send_numbered};
use super::party::{Party, pattern};
use crate::{Frame, Header, Outcome};
use nemra_base::RawBuf;

fn wait_for_loss(party: &mut Party) {
    let peer = party.peer;
    party.netmod().watch(peer);
    party.wait("the peer's loss", |party| party.log.lost.is_some());
}

fn expect_later_operations_to_fail(party: &mut Party) {
    assert_eq!(party.try_send(Frame::new(Header { handler: 1, word: 2 }, b"late")), Outcome::Refused);
    let (ticket, offer) = party.offer_quietly(vec![0; 100]);
    assert!(party.result(offer).is_err());
    let fetch = party.fetch(ticket, RawBuf::EMPTY);
    assert!(party.result(fetch).is_err());
}

pub(super) fn a_dropped_peer_is_lost_after_its_last_frame(party: &mut Party) {
    party.connect();
    party.swap_idle(&[]);
    if party.is_first() {
        (0..5).for_each(|index| send_numbered(party, index, 500));
        party.drain();
        party.drop_netmod();
    } else {
        wait_for_loss(party);
        (0..5).for_each(|index| expect_numbered(party, index, 500));
    }
}

pub(super) fn operations_fail_when_their_peer_is_lost(party: &mut Party) {
    party.connect();
    let offer = party.offer(pattern(0, 300_000));
    let ticket = party.receive_ticket();
    party.meet();
    if party.is_first() {
        party.drop_netmod();
        party.swap_idle(&[]);
        return;
    }
    party.swap_idle(&[]);
    let into = party.lend(vec![0; 300_000]);
    let fetch = party.fetch(ticket, into);
    wait_for_loss(party);
    assert!(party.result(offer).is_err() && party.result(fetch).is_err());
    expect_later_operations_to_fail(party);
}

pub(super) fn closing_a_peer_fences_its_transfers(party: &mut Party) {
    party.connect();
    let len = party.scaled(64 << 20, 2 << 20);
    if party.is_first() {
        party.offer(vec![1; len]);
        wait_for_loss(party);
        party.drain();
        party.meet();
        return;
    }
    let (ticket, into, peer) = (party.receive_ticket(), party.lend(vec![0; len]), party.peer);
    party.fetch(ticket, into);
    party.poll();
    party.netmod().close_peer(peer);
    party.log.closed = true;
    party.drain();
    let at_completion = party.read(into);
    expect_later_operations_to_fail(party);
    party.meet();
    assert!(party.read(into) == at_completion, "the buffer was written after its fetch completed");
}

pub(super) fn a_dropped_peer_is_unreachable(party: &mut Party) {
    if party.is_first() {
        party.drop_netmod();
        party.swap_idle(&[]);
        return;
    }
    party.swap_idle(&[]);
    let (peer, card) = (party.peer, party.peer_card.clone());
    if party.netmod().connect(peer, &card).is_ok() {
        party.wait("the dial to fail", |party| party.log.unreachable || party.log.lost.is_some());
    }
}

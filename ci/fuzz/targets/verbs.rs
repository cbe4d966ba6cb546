//! Verbs cards give only paths that the port can carry, set-up datagrams open only unchanged, and messages read back.
#![no_main]
#![allow(dead_code)]

#[path = "../../../netmod/verbs/src/adapter.rs"]
mod adapter;
#[path = "../../../netmod/verbs/src/card.rs"]
mod card;
#[path = "../../../netmod/verbs/src/choice.rs"]
mod choice;
#[path = "../../../netmod/verbs/src/greeter.rs"]
mod greeter;
#[path = "../../../netmod/verbs/src/params.rs"]
mod params;
#[path = "../../../netmod/verbs/src/reason.rs"]
mod reason;
#[path = "../../../netmod/verbs/src/wire.rs"]
mod wire;

use bytemuck::{bytes_of, bytes_of_mut, pod_read_unaligned};
use card::Card;
use choice::Choice;
use greeter::{Greeting, Sealed};
use nemra_base::JobKey;
use nemra_verbs::{GidEntry, GidKind, LinkLayer, Mtu, Port};
use reason::Reason;
use wire::Message;

fn local(link: LinkLayer, kind: GidKind, gid: &str) -> Choice {
    let (gid, mtu) =
        (GidEntry { index: 0, gid: gid.parse().unwrap(), kind, interface: 0 }, Mtu::at_most(1024).unwrap());
    let (gids, pkeys) = (vec![gid], vec![0xffff]);
    let port = Port {
        number: 1,
        active: true,
        link,
        lid: 1,
        manager_lid: 1,
        needs_gid: false,
        mtu,
        longest_message: 1 << 30,
        gids,
        pkeys,
    };
    Choice { device: String::new(), port, gid, global: false, mtu, pkey_index: 0, service_level: 0, traffic_class: 0 }
}

fn check_card(bytes: &[u8]) {
    let Some(card) = Card::parse(bytes) else { return };
    for local in [
        local(LinkLayer::InfiniBand, GidKind::InfiniBand, "fe80::1"),
        local(LinkLayer::Ethernet, GidKind::RoceV2, "::ffff:10.1.0.7"),
    ] {
        if let Ok(path) = card.path_from(&local) {
            assert!(path.mtu <= local.mtu && (path.mtu.bytes()..=1 << 30).contains(&path.longest_message));
        }
    }
}

/// The bytes are a member's greeting, and then the bits that flip in its datagram.
fn check_greeting(bytes: &[u8]) {
    let Some((greeting, flips)) = bytes.split_at_checked(size_of::<Greeting>()) else { return };
    let (key, greeting): (_, Greeting) = (JobKey::from_secret(b"unknown to the input"), pod_read_unaligned(greeting));
    let sent = Sealed::new(&key, greeting, &[1; 16]);
    let mut received = sent;
    bytes_of_mut(&mut received).iter_mut().zip(flips).for_each(|(byte, flip)| *byte ^= flip);
    let is_good = bytes_of(&received) == bytes_of(&sent) && Card::parse(bytes_of(&greeting.card)).is_some();
    assert_eq!(received.open(&key, &[1; 16]).is_some(), is_good);
}

/// A refusal's reason prints as one line, and any text fits one.
fn check_reason(bytes: &[u8]) {
    let received = bytes.get(..size_of::<Reason>()).map(pod_read_unaligned::<Reason>);
    for reason in received.into_iter().chain([Reason::new(&String::from_utf8_lossy(bytes))]) {
        assert!(!reason.text().contains(char::is_control));
    }
}

fn check_message(bytes: &[u8]) {
    let Some((limit, message)) = Message::parse(bytes) else { return };
    let (head, body) = match message {
        Message::Frame(header, body) => (wire::frame_head(header), body.to_vec()),
        Message::Data { fetch, bytes } => (wire::data_head(fetch), bytes.to_vec()),
        Message::Control(control) => (control.encode().0, control.encode().1.to_vec()),
    };
    let written = [&head.with_limit(limit).bytes()[..], &body].concat();
    assert_eq!((Message::parse(&written), written.len()), (Some((limit, message)), bytes.len()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_card(bytes);
    check_card(bytes.get(..size_of::<Card>()).unwrap_or_default());
    check_greeting(bytes);
    check_reason(bytes);
    check_message(bytes);
});

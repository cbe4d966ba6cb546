//! Who gets in, and what the others can hold. Every connection here goes to a loopback listener of the test's own.

#[path = "../../socket/testing/rig.rs"]
mod rig;

use std::collections::HashSet;
use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nemra_base::{JobKey, Rank, nonce};
use nemra_netmod::{Header, Portion, Setup};
use nemra_netmod_socket::handshake::{CHALLENGE, ConnectionId, Transcript, Verdict};
use nemra_netmod_socket::wire;
use nemra_netmod_tcp::{Card, FACTORY};
use rig::{Hoard, Member, connect, expect_connection, expect_traffic, job, pair, until};

const HEADER: Header = Header { handler: 0, word: 0 };

/// Descriptors belong to the process, so these tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn descriptors() -> HashSet<String> {
    let names: Vec<_> = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path()).collect();
    names.iter().filter(|path| path.is_symlink()).map(|path| path.file_name().unwrap().display().to_string()).collect()
}

fn knock(member: &Member, bytes: &[u8]) -> TcpStream {
    let port = Card::parse(&member.netmod.card()).unwrap().port;
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

fn hear<const N: usize>(member: &mut Member, mut stream: &TcpStream) -> [u8; N] {
    let mut bytes = [0; N];
    stream.set_nonblocking(true).unwrap();
    while stream.peek(&mut bytes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        member.poll();
    }
    stream.set_nonblocking(false).unwrap();
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

/// Takes a handshake as `rank` up to the response, and returns the hello and the response, which is not yet sent.
fn introduce(member: &mut Member, key: &JobKey, rank: u32) -> (TcpStream, Vec<u8>, [u8; 32]) {
    let (transcript, hello) = Transcript::hello(Rank(rank), member.rank, ConnectionId::NONE, nonce());
    let stream = knock(member, &hello);
    let response = transcript.respond(key, &hear::<CHALLENGE>(member, &stream)).unwrap();
    (stream, hello, response)
}

#[test]
fn strangers_are_dropped_and_their_descriptors_return() {
    let _turn = alone();
    for uring in ["true", "false"] {
        let job = job(3, &[("peer_timeout", "1s"), ("tcp_uring", uring)]);
        let (mut a, mut b) = pair(&job);
        let before = descriptors();
        let (silent_halfway, hello, response) = introduce(&mut a, &job.key, 2);
        let frame = wire::frame_head(HEADER, 0, false);
        let mut strangers = vec![
            silent_halfway,
            knock(&a, b""),
            knock(&a, b"GET / HTTP/1.1\r\n\r\n"),
            knock(&a, &frame),
            knock(&a, &[&hello[..], &response, &frame].concat()),
            knock(&a, &[&hello[..], &JobKey::generate().prove("socket dial", &[]), &frame].concat()),
        ];
        for no_peer in [0, 3] {
            let (mut stream, _, response) = introduce(&mut a, &job.key, no_peer);
            stream.write_all(&response).unwrap();
            strangers.push(stream);
        }
        let mut foreigner = Member::new(&Setup { key: JobKey::generate(), ..job.clone() }, 2);
        foreigner.dial(&a);
        until([&mut a, &mut foreigner], |[_, foreigner]| !foreigner.unreachable.is_empty());
        assert!(foreigner.unreachable[0].to_string().contains("other than that rank of this job"));
        drop(foreigner);
        until([&mut a, &mut b], |[a, _]| a.counter("connections_dropped") == strangers.len() as u64 + 1);
        for mut stream in strangers {
            let end = stream.read_to_end(&mut Vec::new());
            assert!(end.is_ok() || end.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset));
        }
        assert_eq!(descriptors(), before);
        assert_eq!(a.connected, [b.rank]);
        expect_traffic(&mut a, &mut b);
    }
}

#[test]
fn a_crowd_of_silent_strangers_is_bounded_and_keeps_no_member_out() {
    let _turn = alone();
    let job = job(2, &[("peer_timeout", "1h")]);
    let (mut a, mut b) = (Member::new(&job, 0), Member::new(&job, 1));
    let crowd: Vec<_> = (0..400).map(|_| knock(&b, b"")).collect();
    let before = descriptors().len();
    a.dial(&b);
    until([&mut a, &mut b], |[a, _]| {
        assert!(descriptors().len() <= before + 128 + 2);
        !a.connected.is_empty()
    });
    expect_connection(&mut a, &mut b);
    assert!(b.counter("connections_dropped") as usize >= crowd.len() - 128);
}

#[test]
fn a_member_that_is_dropped_for_being_slow_redials() {
    let _turn = alone();
    for polls in 0..2 {
        let job = job(2, &[]);
        let (mut a, mut b) = (Member::new(&job, 0), Member::new(&job, 1));
        a.dial(&b);
        (0..polls).for_each(|_| _ = a.poll());
        while b.counter("connections_dropped") == 0 {
            b.poll();
            b.netmod.tick(Instant::now() + Duration::from_secs(60));
        }
        expect_connection(&mut a, &mut b);
        assert_eq!(a.counter("redials"), 1);
    }
}

#[test]
fn a_listener_that_always_hangs_up_is_not_dialled_for_ever() {
    let _turn = alone();
    let mut a = Member::new(&job(2, &[]), 0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let card = Card { port: listener.local_addr().unwrap().port(), ..Card::parse(&a.netmod.card()).unwrap() };
    a.netmod.connect(Rank(1), &card.to_bytes()).unwrap();
    while a.unreachable.is_empty() {
        a.poll();
        drop(listener.accept());
    }
    assert!(a.counter("redials") > 0 && a.connected.is_empty());
}

#[test]
fn a_malformed_record_loses_its_sender_after_its_good_frames_and_nobody_else() {
    let _turn = alone();
    let overlong = wire::frame_head(HEADER, wire::LONGEST_FRAME + 1, false);
    for record in [&[0xff; 16][..], &overlong, &wire::chunk_head(1), &wire::fetch(1, Portion::LAST, 1)] {
        let job = job(3, &[]);
        let (mut a, mut b) = pair(&job);
        let (mut stream, _, response) = introduce(&mut a, &job.key, 2);
        stream.write_all(&response).unwrap();
        assert_eq!(hear(&mut a, &stream), [Verdict::Welcome as u8]);
        stream.write_all(&[&wire::frame_head(HEADER, 0, false), record].concat()).unwrap();
        until([&mut a], |[a]| !a.lost.is_empty());
        assert_eq!((a.lost[0].peer(), std::mem::take(&mut a.words)), (Some(Rank(2)), vec![0]));
        expect_traffic(&mut a, &mut b);
    }
}

#[test]
fn a_connection_is_replaced_only_by_a_dial_that_proves_the_key_again() {
    let (_turn, job) = (alone(), job(3, &[]));
    let mut member = Member::new(&job, 0);
    let greet = |member: &mut Member, former| {
        let (transcript, hello) = Transcript::hello(Rank(2), member.rank, former, nonce());
        let stream = knock(member, &hello);
        let response = transcript.respond(&job.key, &hear::<CHALLENGE>(member, &stream)).unwrap();
        (stream, response, transcript.connection())
    };
    let (mut first, old_response, connection) = greet(&mut member, ConnectionId::NONE);
    first.write_all(&old_response).unwrap();
    assert_eq!(hear(&mut member, &first), [Verdict::Welcome as u8]);

    greet(&mut member, connection).0.write_all(&old_response).unwrap();
    until([&mut member], |[member]| member.counter("connections_dropped") == 1);
    assert!(member.lost.is_empty());

    let (mut second, response, _) = greet(&mut member, connection);
    member.connected.clear();
    second.write_all(&response).unwrap();
    until([&mut member], |[member]| member.connected == [Rank(2)]);
    assert_eq!(hear(&mut member, &second), [Verdict::Welcome as u8]);
    assert!(first.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::ConnectionReset));
}

#[test]
fn every_descriptor_closes_on_exec_and_on_drop() {
    let _turn = alone();
    let before = descriptors();
    let pairs = ["true", "false"].map(|uring| pair(&job(2, &[("tcp_uring", uring)])));
    for descriptor in descriptors().difference(&before) {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).unwrap();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
        assert_ne!(i32::from_str_radix(flags.trim(), 8).unwrap() & libc::O_CLOEXEC, 0, "{info}");
    }
    drop(pairs);
    assert_eq!(descriptors(), before);
}

#[test]
fn running_out_of_descriptors_on_either_side_names_the_limit() {
    let _turn = alone();
    let job = job(2, &[]);
    let (mut a, mut b) = (Member::new(&job, 0), Member::new(&job, 1));
    let mut hoard = Hoard::below(64);
    for remedy in ["the limit is 64 open files; raise `ulimit -n`", "its limit of open files; raise `ulimit -n`"] {
        a.dial(&b);
        until([&mut a, &mut b], |[a, _]| !a.unreachable.is_empty());
        let cause = a.unreachable.remove(0);
        // Naming the peer would have it announced as dead.
        assert!(cause.to_string().contains(remedy) && cause.peer().is_none(), "{cause}");
        hoard.release(1);
    }
    drop(hoard);
    connect(&mut a, &mut b);
}

#[test]
fn strangers_give_up_the_last_descriptors_to_a_member_that_arrives() {
    let _turn = alone();
    let job = job(2, &[("peer_timeout", "1h")]);
    let mut a = Member::new(&job, 0);
    let _stranger = knock(&a, b"");
    let (transcript, hello) = Transcript::hello(Rank(1), a.rank, ConnectionId::NONE, nonce());
    let mut stream = knock(&a, &hello);
    let mut hoard = Hoard::below(64);
    hoard.release(1);
    let response = transcript.respond(&job.key, &hear::<CHALLENGE>(&mut a, &stream)).unwrap();
    stream.write_all(&response).unwrap();
    assert_eq!(hear(&mut a, &stream), [Verdict::Welcome as u8]);
    assert_eq!(a.counter("connections_dropped"), 1);
}

#[test]
fn strangers_give_up_the_last_descriptors_to_a_dial() {
    let _turn = alone();
    let job = job(2, &[("peer_timeout", "1h")]);
    let (mut a, mut b) = (Member::new(&job, 0), Member::new(&job, 1));
    let stranger = knock(&a, &Transcript::hello(b.rank, a.rank, ConnectionId::NONE, nonce()).1);
    hear::<CHALLENGE>(&mut a, &stranger);
    let hoard = Hoard::below(64);
    a.dial(&b);
    drop(hoard);
    expect_connection(&mut a, &mut b);
}

#[test]
fn a_member_that_is_being_dialled_needs_no_second_descriptor() {
    let _turn = alone();
    let job = job(2, &[]);
    let (mut a, b) = (Member::new(&job, 0), Member::new(&job, 1));
    a.dial(&b);
    let (transcript, hello) = Transcript::hello(b.rank, a.rank, ConnectionId::NONE, nonce());
    let mut stream = knock(&a, &hello);
    let _hoard = Hoard::below(64);
    let response = transcript.respond(&job.key, &hear::<CHALLENGE>(&mut a, &stream)).unwrap();
    stream.write_all(&response).unwrap();
    assert_eq!(hear(&mut a, &stream), [Verdict::Welcome as u8]);
}

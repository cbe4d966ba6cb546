//! The verbs driver on host 0 against `hw-tests/peer`, which is written on the `ibverbs` crate, on host 1.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::{Duration, Instant};

use nemra_hw_tests::{Place, SideLink};
use nemra_verbs::*;

/// Many packets, and a short last one.
const LEN: usize = 50_001;

fn first_active_port() -> (Device, Port, GidEntry) {
    let devices = Devices::list().unwrap();
    // The `ibverbs` crate uses only port 1.
    let mut ports =
        devices.names().into_iter().map(|name| devices.open(&name).unwrap()).map(|it| (it.port(1).unwrap(), it));
    let (port, device) = ports.find(|(port, _)| port.active).expect("an active port");
    let gid =
        *port.gids.iter().max_by_key(|it| (it.gid.to_ipv4_mapped().is_some(), it.kind == GidKind::RoceV2)).unwrap();
    (device, port, gid)
}

fn talk(mut link: &TcpStream, device: &Device, port: &Port, gid: GidEntry) {
    let (domain, completions) = (Domain::new(device).unwrap(), CompletionQueue::new(device, 4, 0).unwrap());
    let memory = Buffer::new(&domain, 2 * LEN, Access::LOCAL_WRITE).unwrap();
    let (at, shape) =
        (Attachment { port: port.number, pkey_index: 0 }, Shape { sends: 1, receives: 1, inline: 0, lean: false });
    let pair = QueuePair::reliable(&domain, &completions, None, at, shape).unwrap();

    let mut lines = BufReader::new(link).lines().map(Result::unwrap);
    let line = lines.next().expect("the peer starts");
    let [number, lid, remote] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("the peer said {line}") };
    let global = Some(GlobalRoute { gid: remote.parse().unwrap(), source_index: gid.index, traffic_class: 0 });
    let connection = Connection {
        route: Route { port: port.number, lid: lid.parse().unwrap(), service_level: 0, global },
        mtu: Mtu::at_most(1024).unwrap(),
        remote_number: number.parse().unwrap(),
        local_sequence: 0,
        remote_sequence: 0,
        reads_issued: 1,
        reads_served: 1,
        ack_timeout: 18,
        retries: 6,
        receiver_pause: 12,
    };
    pair.connect(&connection).unwrap();
    writeln!(link, "{} {} {}", pair.number(), port.lid, gid.gid).unwrap();
    lines.next().expect("the peer connects");

    let mut sent = vec![0; LEN];
    fastrand::Rng::with_seed(1).fill(&mut sent);
    memory.write(0, &sent);
    // SAFETY: the memory outlives the queue pair, and is read only after both completions.
    unsafe {
        pair.post_receives(&mut [Receive::new(0, memory.span(LEN, LEN as u32))]).unwrap();
        pair.post(&mut [Request::send(1, memory.span(0, LEN as u32)).signalled(true)]).unwrap();
    }
    let (deadline, mut done, mut count) = (Instant::now() + Duration::from_secs(60), [Completion::default(); 2], 0);
    while count < 2 {
        assert!(Instant::now() < deadline, "only {count} of 2 requests completed");
        count += completions.poll(&mut done[count..]).unwrap();
    }
    done.sort_by_key(|completion| completion.id());
    assert_eq!((done[0].result(), done[1].result().is_ok()), (Ok(LEN), true));
    let mut echo = vec![0; LEN];
    memory.read(LEN, &mut echo);
    assert!(echo.iter().rev().eq(&sent), "the answer is not the message reversed");
    // The peer's send may yet need an acknowledgement.
    assert_eq!(lines.next(), None);
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn the_driver_exchanges_a_message_with_a_peer_on_another_library() {
    let (device, port, gid) = first_active_port();
    let link = SideLink::of_test().into_stream();
    if Place::of_test().host == 0 {
        return talk(&link, &device, &port, gid);
    }
    let folder = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned();
    let mut peer = Command::new(folder.join("peer/debug/ibverbs-peer"));
    peer.args([device.name(), &gid.index.to_string()]);
    let status = peer.stdin(OwnedFd::from(link.try_clone().unwrap())).stdout(OwnedFd::from(link)).status();
    assert!(status.expect("`ci/hw full` has built the peer").success());
}

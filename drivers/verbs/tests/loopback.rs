//! Queue pairs of one real device, talking to each other.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nemra_verbs::*;
use nix::poll::{PollFd, PollFlags, poll};

const SHAPE: Shape = Shape { sends: 8, receives: 8, inline: 64, lean: true };

/// Two connected queue pairs on the first active port. The fields drop in the order that is wrong in C.
struct Rig {
    device: Device,
    domain: Domain,
    completions: CompletionQueue,
    shared: SharedReceiveQueue,
    memory: Buffer,
    pairs: [QueuePair; 2],
    route: Route,
    at: Attachment,
}

impl Rig {
    fn new() -> Self {
        let devices = Devices::list().unwrap();
        let mut ports = devices.names().into_iter().map(|name| devices.open(&name).unwrap()).flat_map(|device| {
            (1..=device.limits().ports).map(move |number| (device.port(number).unwrap(), device.clone()))
        });
        let (port, device) = ports.find(|(port, _)| port.active).expect("an active port");
        let entry = port.gids.iter().max_by_key(|it| (it.gid.to_ipv4_mapped().is_some(), it.kind == GidKind::RoceV2));
        let global = entry.map(|entry| GlobalRoute { gid: entry.gid, source_index: entry.index, traffic_class: 0 });
        let route = Route { port: port.number, lid: port.lid, service_level: 0, global };
        let at = Attachment { port: port.number, pkey_index: 0 };
        let (domain, completions) = (Domain::new(&device).unwrap(), CompletionQueue::new(&device, 64, 0).unwrap());
        let shared = SharedReceiveQueue::new(&domain, 8).unwrap();
        let pairs = [(); 2].map(|()| QueuePair::reliable(&domain, &completions, Some(&shared), at, SHAPE).unwrap());
        for (pair, other) in pairs.iter().zip(pairs.iter().rev()) {
            let connection = Connection {
                route,
                mtu: port.mtu,
                remote_number: other.number(),
                local_sequence: u32::MAX,
                remote_sequence: u32::MAX,
                reads_issued: 1,
                reads_served: 1,
                ack_timeout: 16,
                retries: 6,
                receiver_pause: 12,
            };
            pair.connect(&connection).unwrap();
        }
        let memory = Buffer::new(&domain, 4096, Access::all() - Access::RELAXED).unwrap();
        Self { device, domain, completions, shared, memory, pairs, route, at }
    }

    fn target(&self, offset: usize) -> Target {
        Target { address: self.memory.span(offset, 0).address, key: self.memory.region().remote_key() }
    }

    fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        self.memory.read(offset, &mut bytes);
        bytes
    }

    fn post(&self, requests: &mut [Request]) {
        // SAFETY: the tests' requests name only `memory`, which has its region, or inline data.
        unsafe { self.pairs[0].post(requests) }.unwrap();
    }

    /// Sleeps until the next completion.
    fn next(&self) -> (u64, Result<usize, Status>) {
        let mut completion = [Completion::default()];
        loop {
            self.completions.arm().unwrap();
            if self.completions.poll(&mut completion).unwrap() == 1 {
                return (completion[0].id(), completion[0].result());
            }
            assert_eq!(poll(&mut [PollFd::new(self.completions.as_fd(), PollFlags::POLLIN)], 30_000u16), Ok(1));
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_inline_send_waits_for_a_receive_in_the_shared_queue() {
    let rig = Rig::new();
    rig.post(&mut [Request::send(1, Span::inline(b"hello")).inline(true)]);
    // SAFETY: the memory is read only after the completion.
    unsafe { rig.shared.post(&mut [Receive::new(2, rig.memory.span(0, 100))]) }.unwrap();
    assert_eq!((rig.next(), &rig.read(0)), ((2, Ok(5)), b"hello"));
}

#[test]
#[ignore = "needs an RDMA device"]
fn writes_atomics_and_reads_reach_remote_memory() {
    let rig = Rig::new();
    let (word, local) = (rig.target(512), |index: usize| rig.memory.span(index * 8, 8));
    rig.memory.write(0, &40u64.to_ne_bytes());
    rig.post(&mut [
        Request::write(1, local(0), word),
        Request::fetch_add(2, word, 2, local(1)),
        Request::compare_swap(3, word, 42, 7, local(2)).signalled(true),
    ]);
    assert!(matches!(rig.next(), (3, Ok(_))));
    rig.post(&mut [Request::read(4, word, local(3)).signalled(true)]);
    assert!(matches!(rig.next(), (4, Ok(_))));
    assert_eq!([8, 16, 24].map(|offset| u64::from_ne_bytes(rig.read(offset))), [40, 42, 7]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_write_outside_the_region_fails_and_flushes_what_follows() {
    let rig = Rig::new();
    let from = rig.memory.span(0, 8);
    rig.post(&mut [Request::write(1, from, rig.target(4092)), Request::write(2, from, rig.target(8)).signalled(true)]);
    assert_eq!(rig.next(), (1, Err(Status::REMOTE_ACCESS)));
    let next = rig.next();
    assert!(matches!(next, (2, Err(status)) if status.to_string().to_lowercase().contains("flush")), "{next:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_in_the_error_state_does_not_answer() {
    let rig = Rig::new();
    rig.pairs[1].abort().unwrap();
    rig.post(&mut [Request::write(1, Span::default(), Target::default()).signalled(true)]);
    assert_eq!(rig.next(), (1, Err(Status::NO_ANSWER)));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_datagram_arrives_after_its_prefix() {
    let rig = Rig::new();
    let pair = QueuePair::datagram(&rig.domain, &rig.completions, rig.at, SHAPE, 77).unwrap();
    let address = AddressHandle::new(&rig.domain, &rig.route).unwrap();
    rig.memory.write(1000, b"datagram");
    // SAFETY: the memory is read only after the completion, and the address outlives the send.
    unsafe {
        pair.post_receives(&mut [Receive::new(1, rig.memory.span(0, 100))]).unwrap();
        pair.post(&mut [Request::datagram(2, rig.memory.span(1000, 8), &address, pair.number(), 77)]).unwrap();
    }
    assert_eq!((rig.next(), &rig.read(DATAGRAM_PREFIX)), ((1, Ok(DATAGRAM_PREFIX + 8)), b"datagram"));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_queue_pair_gets_the_inline_size_that_it_asks_for_or_is_refused() {
    let rig = Rig::new();
    for lean in [true, false] {
        let pair =
            |inline| QueuePair::reliable(&rig.domain, &rig.completions, None, rig.at, Shape { inline, lean, ..SHAPE });
        assert!(pair(32).unwrap().inline_limit() >= 32 && pair(1 << 20).is_err());
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_overrun_is_reported_as_an_event() {
    let rig = Rig::new();
    let completions = CompletionQueue::new(&rig.device, 1, 0).unwrap();
    let sends = completions.capacity() + 4;
    let pair = QueuePair::datagram(&rig.domain, &completions, rig.at, Shape { sends, ..SHAPE }, 77).unwrap();
    let address = AddressHandle::new(&rig.domain, &rig.route).unwrap();
    let request = |_| Request::datagram(0, rig.memory.span(0, 8), &address, pair.number(), 77).signalled(true);
    // SAFETY: nothing writes the memory, and the queue pair is dropped before the address.
    unsafe { pair.post(&mut (0..sends).map(request).collect::<Vec<_>>()) }.unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while rig.device.next_event() != Some(Event::Fatal("a completion queue")) {
        assert!(Instant::now() < deadline);
    }
    drop(pair);
}

#[test]
#[ignore = "needs an RDMA device"]
fn queue_pairs_work_after_all_that_they_were_made_from_is_dropped() {
    let rig = Rig::new();
    let target = rig.target(0);
    let Rig { device, domain, completions, shared, memory, pairs, .. } = rig;
    drop((device, domain, completions, shared));
    // SAFETY: the data is inline.
    unsafe { pairs[0].post(&mut [Request::write(1, Span::inline(&[9]), target).inline(true)]) }.unwrap();
    let (deadline, mut byte) = (Instant::now() + Duration::from_secs(30), [0]);
    while byte != [9] {
        assert!(Instant::now() < deadline);
        memory.read(0, &mut byte);
    }
}

//! What decides speed on hardware, counted.

use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_netmod::conformance::Counting;
use nemra_netmod::{Atomic, Frame, Header, Outcome, Remote, Sink};

use crate::job::{HEADER, Job, pattern};

const MIB: usize = 1 << 20;

#[test]
#[ignore = "needs an RDMA device"]
fn a_small_send_is_one_inline_request_and_one_in_sixteen_is_signalled() {
    let mut job = Job::star(2, &[]);
    let names = ["work_requests", "inline_sends", "signalled_sends", "bytes_copied", "registrations"];
    let before = names.map(|name| job.0[0].count(name));
    (0..320u64).for_each(|index| job.deliver(1, &index.to_le_bytes()));
    assert_eq!([0, 1, 2, 3, 4].map(|index| job.0[0].count(names[index]) - before[index]), [320, 320, 20, 0, 0]);
    assert!((1..=6).contains(&job.0[1].count("grants")));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_burst_shares_doorbells_but_its_first_frame_leaves_at_once() {
    let mut job = Job::star(2, &[]);
    let [requests, doorbells, grants] = job.cost(["work_requests", "doorbells", "grants"], |job| {
        let mut send = || job.0[0].netmod.try_send(Rank(1), Frame::new(HEADER, b"burst"), None);
        assert_eq!([send(), send()], [Outcome::Sent, Outcome::Queued]);
        (2..49).for_each(|_| assert_ne!(send(), Outcome::Refused));
        job.wait("the burst", |job| job.0[1].log.frames.len() == 49);
    });
    assert_eq!([requests - grants, doorbells - grants], [49, 4]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_large_send_between_registered_buffers_is_one_read_that_copies_and_registers_nothing() {
    let (from, mut into) = (pattern(1, MIB), vec![0; MIB]);
    let mut job = Job::star(2, &[]);
    job.register(0, RawBuf::of(&from), false);
    job.register(0, RawBuf::of(&from[1..9]), false);
    job.register(1, RawBuf::of_mut(&mut into), false);
    let names = ["rdma_reads", "bytes_copied", "registrations"];
    assert_eq!(job.cost(names, |job| job.transfer(&from[5..], &mut into[5..])), [1, 0, 0]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_registered_buffer_may_exceed_soft_roces_longest_message() {
    let (from, mut into) = (pattern(4, 8 * MIB + 1), vec![0; 8 * MIB + 1]);
    let mut job = Job::star(2, &[]);
    job.register(0, RawBuf::of(&from), false);
    job.register(1, RawBuf::of_mut(&mut into), false);
    assert_eq!(job.cost(["bytes_copied", "registrations"], |job| job.transfer(&from, &mut into)), [0, 0]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn read_only_memory_can_be_registered_and_sent() {
    static FROM: [u8; 20_000] = [3; 20_000];
    let mut job = Job::star(2, &[]);
    job.register(0, RawBuf::of(&FROM), false);
    let [reads] = job.cost(["rdma_reads"], |job| job.transfer(&FROM, &mut [0; 20_000]));
    assert!(reads > 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_burst_of_puts_shares_doorbells() {
    let (from, mut target) = ([3u8; 8], vec![0; 8 * 49]);
    let mut job = Job::star(2, &[]);
    let (_, to) = job.register(1, RawBuf::of_mut(&mut target), true);
    let cost = job.cost(["rdma_writes", "doorbells"], |job| {
        for index in 0..49 {
            let to = Remote { address: to.address + 8 * u64::from(index), ..to };
            // SAFETY: the memory outlives the job.
            unsafe { job.0[0].rma().put(Rank(1), RawBuf::of(&from), to, OpId(index)) };
        }
        (0..49).for_each(|index| job.result(0, OpId(index)).unwrap());
    });
    drop(job);
    assert_eq!((cost, target), ([49, 4], vec![3; 8 * 49]));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_put_from_registered_memory_is_one_write_and_so_is_a_tiny_one_from_any() {
    let (from, mut target) = (pattern(3, MIB), vec![0; MIB]);
    let mut job = Job::star(2, &[]);
    job.register(0, RawBuf::of(&from), false);
    let (_, to) = job.register(1, RawBuf::of_mut(&mut target), true);
    job.0[1].busy = true;
    for bytes in [&[1; 8], &from[..]] {
        let names = ["work_requests", "rdma_writes", "bytes_copied", "registrations"];
        assert_eq!(job.cost(names, |job| job.put(1, bytes, to).unwrap()), [1, 1, 0, 0]);
    }
    drop(job);
    assert!(target == from);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_rank_and_its_peer_update_one_word_through_the_adapter() {
    const EACH: usize = 150;
    let (mut word, mut previous) = ([0u64], [0u64; 2 * EACH]);
    let mut job = Job::star(2, &[]);
    job.dial(0, 0);
    job.wait("the connection to itself", |job| job.0[0].log.connected.contains(&Rank(0)));
    let (_, at) = job.register(0, RawBuf::of_mut(bytemuck::cast_slice_mut(&mut word)), true);
    let cost = job.cost(["atomics"], |job| {
        for (index, previous) in previous.iter_mut().enumerate() {
            let previous = RawBuf::of_mut(bytemuck::bytes_of_mut(previous));
            // SAFETY: the memory outlives the job.
            unsafe { job.0[index % 2].rma().atomic(Rank(0), at, Atomic::Add(1), previous, OpId(index as u32)) };
        }
        (0..2 * EACH).for_each(|index| job.result(index % 2, OpId(index as u32)).unwrap());
    });
    drop(job);
    previous.sort_unstable();
    assert_eq!((cost, word), ([2 * EACH as u64], [2 * EACH as u64]));
    assert!(previous.into_iter().eq(0..2 * EACH as u64));
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Tally(usize);

impl Sink for Tally {
    fn connected(&mut self, _: Rank) {}
    fn unreachable(&mut self, _: Rank, _: Error) {}
    fn frame(&mut self, _: Rank, _: Header, _: &[u8]) {
        self.0 += 1;
    }
    fn completed(&mut self, _: OpId, _: Result<()>) {}
    fn lost(&mut self, _: Rank, cause: Error) {
        panic!("{cause}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn small_frames_allocate_nothing_once_warm() {
    let mut job = Job::star(2, &[]);
    let mut round = || {
        for len in [8, 8, 8, 1000] {
            while job.0[0].netmod.try_send(Rank(1), Frame::new(HEADER, &[0; 1000][..len]), Some(OpId(0)))
                == Outcome::Refused
            {
                job.0[0].netmod.poll(&mut Tally(0));
            }
        }
        let mut tally = Tally(0);
        while tally.0 < 4 {
            for member in &mut job.0 {
                member.netmod.tick(std::time::Instant::now());
                member.netmod.arm();
                member.netmod.poll(&mut tally);
            }
        }
    };
    (0..50).for_each(|_| round());
    let before = Counting::allocations();
    (0..100).for_each(|_| round());
    assert_eq!(Counting::allocations(), before);
}

#[test]
#[ignore = "needs an RDMA device"]
fn by_default_nothing_is_paged_on_demand_and_a_plain_buffer_is_pinned() {
    let (from, mut into) = (pattern(5, MIB), vec![0; MIB]);
    let mut job = Job::star(2, &[]);
    assert!(!job.0[0].pages_on_demand());
    assert_ne!(job.cost(["registrations"], |job| job.transfer(&from, &mut into)), [0]);
}

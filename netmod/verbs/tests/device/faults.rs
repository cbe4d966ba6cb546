//! Limits, changing address spaces, mistakes and deaths.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Duration;

use memmap2::MmapMut;
use nemra_base::{ErrorKind, OpId, Rank, RawBuf};
use nemra_netmod::{Atomic, Portion, Remote};
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Uid, fork, setuid};

use crate::budget::TWO;
use crate::job::{Job, Member, child, pattern, setup};

const MIB: usize = 1 << 20;
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
const QUICK: &[(&str, &str)] = &[("peer_timeout", "3s")];

/// Runs `test` in a child that is not root and may lock `limit` bytes.
fn with_locked_memory(limit: usize, test: impl FnOnce()) {
    if let Some(mut child) = child() {
        return assert!(child.status().unwrap().success());
    }
    setrlimit(Resource::RLIMIT_MEMLOCK, limit as u64, limit as u64).unwrap();
    if Uid::effective().is_root() {
        setuid(Uid::from_raw(65534)).unwrap();
    }
    test();
}

#[test]
#[ignore = "needs an RDMA device"]
fn under_a_64_kib_limit_opening_names_the_limit_and_the_remedy() {
    with_locked_memory(64 << 10, || {
        let error = (nemra_netmod_verbs::FACTORY.open)(&setup(0, 1, &[])).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
        assert!(error.to_string().ends_with("the locked-memory limit is 64 KiB; raise `ulimit -l`"), "{error}");
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn soft_limits_on_locked_memory_and_open_files_are_raised() {
    with_locked_memory(8 * MIB, || {
        setrlimit(Resource::RLIMIT_MEMLOCK, 64 << 10, 8 << 20).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 4, 256).unwrap();
        Job::star(2, &[]).deliver(1, b"unhindered");
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn send_memory_that_cannot_be_mapped_is_not_blamed_on_locking() {
    with_locked_memory(8 * MIB, || {
        setrlimit(Resource::RLIMIT_AS, 4 << 30, 4 << 30).unwrap();
        let error =
            (nemra_netmod_verbs::FACTORY.open)(&setup(0, 1, &[("verbs_send_memory", "1000000G")])).err().unwrap();
        assert!(error.kind() == ErrorKind::Exhausted && error.to_string().ends_with("raise `ulimit -v`"), "{error}");
    });
}

/// Soft-RoCE maps its queues and does not count them as locked, so address space is the limit that can bind them.
#[test]
#[ignore = "needs an RDMA device"]
fn a_refusal_carries_the_responders_own_cause() {
    if let Some(mut child) = child() {
        return assert!(child.status().unwrap().success());
    }
    let mut job = Job::new(2, QUICK);
    job.dial(0, 1);
    // Room on the heap, for the errors' texts.
    drop(std::hint::black_box(vec![1u8; 100 << 10]));
    setrlimit(Resource::RLIMIT_AS, 1 << 20, 1 << 20).unwrap();
    job.wait("the refusal", |job| !job.0[0].log.unreachable.is_empty());
    let (cause, text) = (&job.0[0].log.unreachable[0], job.0[0].log.unreachable[0].to_string());
    assert!(text.starts_with("rank 1 refused a verbs connection: ") && cause.peer().is_none(), "{text}");
    assert!(!text.contains("ulimit -l") && text.contains("queue pair for rank 0"), "{text}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn under_an_8_mib_limit_the_defaults_move_more_than_that() {
    with_locked_memory(8 * MIB, || {
        let (from, mut into) = (pattern(1, 9 * MIB), vec![0; 9 * MIB]);
        // Both ranks share the limit here, which leaves less than their pieces would like.
        let mut job = Job::star(2, &[]);
        job.transfer(&from, &mut into);
        // SAFETY: the memory outlives the job.
        let error = unsafe { job.0[0].rma().register(RawBuf::of(&from), false) }.unwrap_err().to_string();
        assert!(error.contains("register 9 MiB") && error.contains("limit is 8 MiB; raise `ulimit -l`"), "{error}");
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_cache_keeps_to_a_quarter_of_the_limit_and_gives_way() {
    with_locked_memory(16 * MIB, || {
        let (from, mut into) = (pattern(1, 6 * MIB), vec![0; MIB]);
        let mut job = Job::star(2, &[]);
        from.chunks(MIB).for_each(|part| job.transfer(part, &mut into));
        assert!((3 << 20..=4 << 20).contains(&job.0[0].count("pinned_memory")));
        job.register(0, RawBuf::of(&from), false);
        assert_eq!(job.0[0].count("pinned_memory"), 0);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn when_nothing_more_can_be_pinned_transfers_are_copied() {
    const LEN: usize = 1_000_000;
    with_locked_memory(8 * MIB, || {
        let (from, mut into, ballast) = (pattern(2, LEN), vec![0; LEN], vec![0; 8 * MIB]);
        let mut job = Job::star(2, &[]);
        for part in ballast.chunks(64 << 10) {
            // SAFETY: the memory outlives the job.
            _ = unsafe { job.0[0].rma().register(RawBuf::of(part), false) };
        }
        let cost = job.cost(["registrations", "bytes_copied"], |job| job.transfer(&from, &mut into));
        assert_eq!(cost, [0, if job.0[0].pages_on_demand() { 0 } else { 2 * LEN as u64 }]);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_buffer_mapped_again_at_the_same_address_sends_its_new_bytes() {
    let [mut from, mut into] = [(); 2].map(|()| MmapMut::map_anon(MIB).unwrap());
    let mut job = Job::star(2, &[]);
    for seed in 0..4 {
        for memory in [&mut from, &mut into] {
            let (start, flags) =
                (memory.as_mut_ptr().cast(), libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            // SAFETY: it replaces this test's own mapping with fresh pages.
            assert_eq!(unsafe { libc::mmap(start, MIB, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }, start);
        }
        from.copy_from_slice(&pattern(seed, MIB));
        let region = (seed == 1).then(|| job.register(0, RawBuf::of(&from), false).0);
        let [reads] = job.cost(["rdma_reads"], |job| job.transfer(&from, &mut into));
        assert!(reads > 0);
        region.into_iter().for_each(|region| job.0[0].rma().deregister(region));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_fork_harms_neither_registered_memory_nor_connections() {
    // In a process of its own, since the child would keep other tests' queue pairs alive.
    if let Some(mut child) = child() {
        return assert!(child.status().unwrap().success());
    }
    let [mut from, mut into] = [(); 2].map(|()| MmapMut::map_anon(MIB).unwrap());
    let mut job = Job::star(2, &[]);
    job.register(0, RawBuf::of_mut(&mut from), false);
    job.register(1, RawBuf::of_mut(&mut into), false);
    let (parents_end, mut childs_end) = UnixStream::pair().unwrap();
    // SAFETY: the only other thread is the harness's, which waits and holds no lock.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        drop(parents_end);
        _ = childs_end.read(&mut [0]);
        drop(job);
        // SAFETY: it ends the child without running the harness on.
        unsafe { libc::_exit(0) }
    };
    // If the pages were now shared with the child, this would move the parent off those that the adapter has.
    from.copy_from_slice(&pattern(1, MIB));
    into.fill(0);
    job.transfer(&from, &mut into);
    drop(parents_end);
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    from.copy_from_slice(&pattern(2, MIB));
    job.transfer(&from, &mut into);
    job.deliver(1, &pattern(3, 5000));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_wrong_access_fails_and_harms_no_memory_and_no_other_peer() {
    let (mut memory, mut previous) = (vec![0; 300], [0; 8]);
    let mut job = Job::star(3, QUICK);
    let (_, hidden) = job.register(1, RawBuf::of_mut(&mut memory[200..]), false);
    let (_, exposed) = job.register(1, RawBuf::of_mut(&mut memory[..100]), true);
    assert_eq!(job.put(1, &[1], hidden).unwrap_err().kind(), ErrorKind::OutOfBounds);
    let odd = Remote { address: exposed.address | 1, ..exposed };
    // SAFETY: the memory outlives the job.
    unsafe { job.0[0].rma().atomic(Rank(1), odd, Atomic::Add(1), RawBuf::of_mut(&mut previous), OpId(0)) };
    assert_eq!(job.result(0, OpId(0)).unwrap_err().kind(), ErrorKind::OutOfBounds);
    job.deliver(1, b"still connected");

    assert_eq!(job.put(1, &[1; 101], exposed).unwrap_err().peer(), Some(Rank(1)));
    assert_eq!(job.0[0].log.lost.len(), 1);
    job.deliver(2, b"unharmed");
    drop(job);
    assert_eq!(memory, [0; 300]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_ticket_that_is_fetched_twice_loses_only_that_peer() {
    let (from, mut into) = (pattern(4, 1000), vec![0; 1000]);
    let mut job = Job::star(3, QUICK);
    // SAFETY: the memory outlives the job.
    let ticket = unsafe { job.0[0].netmod.offer(Rank(1), RawBuf::of(&from), OpId(0)) };
    for op in [OpId(1), OpId(2)] {
        // SAFETY: as above.
        unsafe { job.0[1].netmod.fetch(Rank(0), ticket, Portion::LAST, RawBuf::of_mut(&mut into), op) };
        job.wait("the fetch", |job| job.0[1].log.results.contains_key(&op));
    }
    job.wait("both to part", |job| job.0[..2].iter().all(|member| member.log.lost.len() == 1));
    assert!(job.0[0].log.lost[0].to_string().starts_with("rank 1 named verbs data that"), "{:?}", job.0[0].log.lost);
    job.result(0, OpId(0)).and(job.result(1, OpId(1))).unwrap();
    job.deliver(2, b"unharmed");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_device_that_is_not_there_is_named_with_those_that_are() {
    let error = (nemra_netmod_verbs::FACTORY.open)(&setup(0, 1, &[("verbs_device", "none0")])).err().unwrap();
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("`none0`; set"), "{error}");
    assert!((nemra_netmod_verbs::FACTORY.has_hardware)());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_link_that_one_end_has_reset_breaks_at_the_other_and_is_made_again() {
    let (from, mut into) = (pattern(4, 300_000), vec![0; 300_000]);
    let mut job = Job::star(2, &[]);
    for (round, resetter) in [0, 1, 1, 0].into_iter().enumerate() {
        let other = 1 - resetter;
        // SAFETY: the memory outlives the job.
        unsafe { job.0[other].netmod.offer(Rank(resetter as u32), RawBuf::of(&from), OpId(7)) };
        job.0[resetter].netmod.reset(Rank(other as u32));
        job.dial(resetter, other);
        job.wait("the new link", |job| job.0.iter().all(|member| member.log.connected.len() == round + 2));
        assert!(job.0[other].log.broken.pop().is_some() && job.result(other, OpId(7)).is_err());
        assert!(job.0.iter().all(|member| member.log.broken.is_empty() && member.log.lost.is_empty()));
        job.transfer(&from, &mut into);
    }
}

/// Rank 1 in a child, which makes no call once it is `ready`.
struct Victim(Child);

impl Victim {
    /// Returns a job of only rank 0, the child and its card. The child itself does not return.
    fn start(ready: fn(&Member) -> bool) -> (Job, Self, Vec<u8>) {
        let mut job = Job(vec![Member::open(&setup(child().is_none().into(), 4, &[QUICK, TWO].concat()))]);
        let mut card = job.0[0].netmod.card();
        let Some(mut command) = child() else {
            nix::unistd::write(std::io::stdin(), &card).unwrap();
            job.wait("the parent", |job| ready(&job.0[0]));
            _ = std::io::stdin().read(&mut [0]);
            std::process::exit(1)
        };
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let mut child = command.stdin(OwnedFd::from(theirs)).spawn().unwrap();
        drop(command);
        ours.read_exact(&mut card).unwrap();
        child.stdin = Some(OwnedFd::from(ours).into());
        (job, Self(child), card)
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_watched_peer_is_alive_while_it_computes_and_lost_once_killed() {
    let (mut job, victim, card) = Victim::start(|it| !it.log.connected.is_empty());
    job.0[0].netmod.connect(Rank(1), &card).unwrap();
    job.wait("the connection", |job| !job.0[0].log.connected.is_empty());
    job.0[0].netmod.watch(Rank(1));
    job.idle(PEER_TIMEOUT * 3 / 2);
    assert!(job.0[0].log.lost.is_empty() && job.0[0].count("probes") > 1);
    drop(victim);
    job.wait("the break", |job| !job.0[0].log.broken.is_empty());
    assert!(job.0[0].log.broken[0].to_string().starts_with("rank 1 does not answer"), "{:?}", job.0[0].log.broken);
    job.0[0].netmod.connect(Rank(1), &card).unwrap();
    job.wait("the loss", |job| !job.0[0].log.lost.is_empty());
    assert!(job.0[0].log.lost[0].to_string().starts_with("rank 1 had ended"), "{:?}", job.0[0].log.lost);
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_death_of_a_watched_peer_is_seen_without_a_connection() {
    let (mut job, victim, card) = Victim::start(|it| it.count("connections_closed") > 0);
    job.0[0].netmod.connect(Rank(1), &card).unwrap();
    job.wait("the connection", |job| !job.0[0].log.connected.is_empty());
    job.0[0].netmod.watch(Rank(1));
    for rank in [2, 3] {
        job.0.push(Member::open(&setup(rank, 4, QUICK)));
        let card = job.0.last().unwrap().netmod.card();
        job.0[0].netmod.connect(Rank(rank), &card).unwrap();
    }
    job.wait("its connection to close", |job| job.0[0].log.connected.len() == 3);
    job.idle(PEER_TIMEOUT * 3 / 2);
    assert!(job.0[0].log.lost.is_empty(), "{:?}", job.0[0].log.lost);
    drop(victim);
    job.wait("the loss", |job| !job.0[0].log.lost.is_empty());
    assert!(job.0[0].log.lost[0].to_string().starts_with("rank 1 had ended"), "{:?}", job.0[0].log.lost);
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_queue_pair_for_a_caller_that_has_ended_is_freed() {
    let mut job = Job::new(2, QUICK);
    job.0[0].busy = true;
    job.dial(1, 0);
    job.idle(Duration::from_millis(5));
    // Its goodbye is lost in a queue that is full of another job's hellos.
    let mut flood = Member::open(&nemra_netmod::Setup { key: nemra_base::JobKey::generate(), ..setup(0, 300, &[]) });
    let card = job.0[0].netmod.card();
    (1..40).for_each(|rank| flood.netmod.connect(Rank(rank), &card).unwrap());
    job.0.push(flood);
    job.idle(Duration::from_secs(2));
    job.0.truncate(1);
    job.0[0].busy = false;
    job.wait("the answer", |job| job.0[0].count("queue_pairs") == 1);
    job.wait("its end", |job| job.0[0].count("queue_pairs") == 0);
    assert!(job.0[0].log.unreachable.is_empty() && job.0[0].log.lost.is_empty());
}

#[test]
#[ignore = "needs an RDMA device"]
fn before_first_contact_a_peer_is_waited_for_until_it_is_killed() {
    let (mut job, victim, card) = Victim::start(|_| true);
    job.0[0].netmod.connect(Rank(1), &card).unwrap();
    job.idle(PEER_TIMEOUT * 3 / 2);
    assert!(job.0[0].log.unreachable.is_empty(), "{:?}", job.0[0].log.unreachable);
    drop(victim);
    job.wait("the dial to fail", |job| !job.0[0].log.unreachable.is_empty());
    assert!(job.0[0].log.unreachable[0].to_string().starts_with("rank 1 had ended"), "{:?}", job.0[0].log.unreachable);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_that_was_closed_before_it_dialled_is_told_and_gets_no_connection() {
    let mut job = Job::new(2, QUICK);
    job.0[1].netmod.close_peer(Rank(0));
    job.dial(0, 1);
    job.wait("the dial to fail", |job| !job.0[0].log.lost.is_empty());
    assert_eq!(job.0[0].log.lost[0].to_string(), "rank 1 closed its verbs connection");
    assert!(job.0.iter().all(|member| member.log.connected.is_empty()));
}

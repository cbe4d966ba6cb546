//! Memory from `Job::alloc`, which the ranks of a node map.

mod common;
#[path = "common/seccomp.rs"]
mod seccomp;

use std::fs;
use std::io::{Read, Write, pipe};

use common::{Layout, counter, pattern, ranks};
use nemra::{Job, Registered, raw};
use nix::libc;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use seccomp::deny;

const LONG: usize = (3 << 20) + 5;

fn filled(job: &Job, bytes: &[u8]) -> Registered<u8> {
    let mut memory = job.alloc(bytes.len()).unwrap();
    memory.copy_from_slice(bytes);
    memory
}

/// In KiB, as far as this process has touched it.
fn resident_shared_memory() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

fn deny_copies_by_the_kernel(_rank: usize) {
    deny(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev]);
}

#[test]
fn any_part_of_it_travels_to_and_from_any_memory() {
    ranks(2).run(|job| {
        let (world, peer, mut random) = (job.world(), 1 - job.rank(), fastrand::Rng::with_seed(7));
        for round in 0..48 {
            // Each is new, and may lie where the last one did.
            let (len, lead) = (random.usize(100_000..LONG), random.usize(..5000));
            let (mut allocated, mut plain) = (job.alloc::<u8>(2 * (lead + len)).unwrap(), vec![0; 2 * (lead + len)]);
            assert!(allocated[..] == plain[..]);
            let memory = if round >> job.rank() & 1 == 0 { &mut allocated[..] } else { &mut plain[..] };
            let (outgoing, incoming) = memory[lead..].split_at_mut(len);
            outgoing.copy_from_slice(&pattern(round + job.rank(), len));
            match round / 4 % 3 {
                0 => drop(world.send_recv(peer, 0, outgoing, peer, 0, incoming).unwrap()),
                sender if sender - 1 == job.rank() => {
                    world.send(peer, 0, outgoing).unwrap();
                    continue;
                }
                _ => drop(world.recv(peer, 0, incoming).unwrap()),
            }
            assert!(incoming[..len] == pattern(round + peer, len) && incoming[len..].iter().all(|&byte| byte == 0));
        }
    });
}

#[test]
fn a_message_and_a_put_need_one_copy_and_no_help_from_the_kernel() {
    let said = ranks(2).only(Layout::Shm).prepare(deny_copies_by_the_kernel).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        let (outgoing, mut incoming) = (filled(job, &pattern(job.rank(), LONG)), job.alloc::<u8>(LONG).unwrap());
        world.send_recv(peer, 0, &outgoing[..], peer, 0, &mut incoming[..]).unwrap();
        assert!(incoming[..] == pattern(peer, LONG));

        // SAFETY: the memory outlives the segment, and is next read once that is freed.
        let segment = unsafe { raw::expose(&world, incoming.as_mut_ptr().add(3), LONG - 3) }.unwrap();
        segment.put(peer, 4, &pattern(9, LONG - 7)).unwrap();
        segment.free().unwrap();
        assert!(incoming[..7] == pattern(peer, LONG)[..7] && incoming[7..] == pattern(9, LONG - 7));

        let mut copied = counter(job, "shm", "bytes_copied_once");
        world.allreduce(&mut copied, nemra::Sum).unwrap();
        assert_eq!((copied as usize, counter(job, "shm", "bytes_streamed")), (4 * LONG - 14, 0));
    });
    assert!(!said.contains("cannot reach"), "{said}");
}

#[test]
fn its_pages_leave_a_peer_that_has_read_them_when_their_owner_frees_them() {
    const LEN: usize = 64 << 20;
    ranks(2).only(Layout::Shm).prepare(deny_copies_by_the_kernel).run(|job| {
        let (world, before) = (job.world(), resident_shared_memory());
        if job.rank() == 0 {
            world.send(1, 0, &filled(job, &vec![1; LEN])[..]).unwrap();
            world.barrier().unwrap();
        } else {
            world.recv(0, 0, &mut vec![0u8; LEN]).unwrap();
            assert_eq!(counter(job, "shm", "bytes_copied_once"), LEN as u64);
            world.barrier().unwrap();
        }
        assert!(resident_shared_memory() < before + 4096);
    });
}

#[test]
fn a_forked_child_has_a_copy_of_its_own() {
    ranks(2).only(Layout::Shm).run(|job| {
        let (mut memory, places) = (job.alloc::<u8>(LONG).unwrap(), [0, 4095, 1 << 20, LONG - 1]);
        let (mut has_written, mut tell) = pipe().unwrap();
        places.into_iter().for_each(|at| memory[at] = 1);
        // SAFETY: the child only reads a pipe, uses and drops the memory, and ends.
        let ForkResult::Parent { child } = (unsafe { fork() }).unwrap() else {
            has_written.read_exact(&mut [0]).unwrap();
            let is_unchanged = places.into_iter().all(|at| std::mem::replace(&mut memory[at], 3) == 1);
            let is_right = is_unchanged && memory[1 << 21] == 0;
            drop(memory);
            // SAFETY: it ends the process.
            unsafe { libc::_exit((!is_right).into()) }
        };
        places.into_iter().for_each(|at| memory[at] = 2);
        tell.write_all(&[0]).unwrap();
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        assert_eq!(places.map(|at| memory[at]), [2; 4]);
    });
}

#[test]
fn a_thread_can_fork_while_it_ends() {
    fn fork_and_wait() {
        // SAFETY: the child only ends.
        let ForkResult::Parent { child } = (unsafe { fork() }).unwrap() else { unsafe { libc::_exit(0) } };
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    }
    struct Forking;
    impl Drop for Forking {
        fn drop(&mut self) {
            fork_and_wait();
        }
    }
    thread_local!(static LAST: Forking = const { Forking });
    ranks(2).only(Layout::Shm).run(|job| {
        let _memory = job.alloc::<u8>(LONG).unwrap();
        std::thread::spawn(|| LAST.with(|_| fork_and_wait())).join().unwrap();
    });
}

#[test]
fn a_rank_shares_at_most_256_mib_at_a_time() {
    ranks(2).only(Layout::Shm).run(|job| {
        let is_shared = |memory: &mut Registered<u8>| {
            let before = resident_shared_memory();
            memory[..8 << 20].fill(1);
            resident_shared_memory() > before + 4096
        };
        let [mut first, mut second] = [(); 2].map(|()| job.alloc::<u8>(150 << 20).unwrap());
        assert_eq!((is_shared(&mut first), is_shared(&mut second)), (true, false));
        drop(first);
        assert!(is_shared(&mut job.alloc(150 << 20).unwrap()));
    });
}

#[test]
fn it_outlives_its_job() {
    ranks(2).only(Layout::Shm).run_from_start(|| {
        let job = nemra::init().unwrap();
        let memory = filled(&job, &pattern(1, LONG));
        job.shutdown().unwrap();
        assert!(memory[..] == pattern(1, LONG));
    });
}

//! A rank raises a soft limit that is in its way. Running into a hard one is an error that says which to raise.

use std::fs;
use std::io::{self, Write};

use nemra::{Error, ErrorKind};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::common::{Layout, ranks};

fn limit(resource: Resource, most: usize) {
    setrlimit(resource, most as u64, most as u64).unwrap();
}

fn soft_limit(resource: Resource, most: usize) {
    setrlimit(resource, most as u64, getrlimit(resource).unwrap().1).unwrap();
}

fn leave_descriptors(spare: usize) {
    // The listing has a descriptor of its own.
    limit(Resource::RLIMIT_NOFILE, fs::read_dir("/proc/self/fd").unwrap().count() - 1 + spare);
}

fn leave_memory(spare: usize) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.split_once("VmSize:").unwrap().1.split_whitespace().next().unwrap();
    limit(Resource::RLIMIT_AS, kibibytes.parse::<usize>().unwrap() * 1024 + spare);
}

#[track_caller]
fn assert_names_memory(error: Error) {
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("raise `ulimit -v`"), "{error:?}");
}

/// One job for each number of descriptors, so that each that nemra opens is the one too many in some job.
#[test]
fn too_few_descriptors_at_any_step_name_the_limit_and_hang_nobody() {
    let attempt = |layout, spare| {
        ranks(2).only(layout).run_from_start(|| {
            let is_short = std::env::var("NEMRA_RANK").unwrap() == "1";
            if is_short {
                leave_descriptors(spare);
            }
            match nemra::init().and_then(|job| job.world().barrier().and(job.shutdown())) {
                Ok(()) if is_short => eprintln!("it ran"),
                Ok(()) => {}
                // The peer says it if its dial was turned away. One write, so that the ranks' lines do not mix.
                Err(error) => drop(io::stderr().write_all(format!("{error}\n").as_bytes())),
            }
        })
    };
    let outcomes = [Layout::Shm, Layout::Network].map(|layout| Vec::from_iter((1..14).map(|n| attempt(layout, n))));
    for outcomes in outcomes {
        let refused = outcomes.iter().take_while(|printed| printed.contains("open files; raise `ulimit -n`")).count();
        let is_clear = |printed: &String| printed.contains("it ran") || printed.contains("raise `ulimit -n`");
        assert!(refused > 0 && outcomes.iter().all(is_clear) && outcomes[12].contains("it ran"), "{outcomes:#?}");
    }
}

/// Rank 0 has a connection to each other rank at the meeting, and then one more, which it dials or accepts.
#[test]
fn a_soft_limit_on_open_files_stops_neither_the_job_nor_the_program() {
    for (soft, hub_dials) in [(8, true), (48, true), (48, false), (60, false)] {
        ranks(24).only(Layout::Network).run_from_start(|| {
            soft_limit(Resource::RLIMIT_NOFILE, soft);
            let job = nemra::init().unwrap();
            let peers = if job.rank() == 0 { 1..job.size() } else { 0..1 };
            for peer in peers {
                if hub_dials == (job.rank() == 0) {
                    job.world().send(peer, 0, &[7u8]).unwrap();
                } else {
                    assert_eq!(job.world().recv_vec::<u8>(peer, 0).unwrap().0, [7]);
                }
            }
            let _own_files: Vec<_> = (0..20).map(|_| fs::File::open("/dev/null").unwrap()).collect();
            job.shutdown().unwrap();
        });
    }
}

#[test]
fn a_soft_limit_on_open_files_that_is_not_in_the_way_stays() {
    ranks(2).prepare(|_| soft_limit(Resource::RLIMIT_NOFILE, 256)).run(|job| {
        job.world().barrier().unwrap();
        assert_eq!(getrlimit(Resource::RLIMIT_NOFILE).unwrap().0, 256);
    });
}

#[test]
fn too_little_memory_to_start_names_the_limit() {
    ranks(1).run_from_start(|| {
        leave_memory(0);
        assert_names_memory(nemra::init().unwrap_err());
    });
}

#[test]
fn too_little_memory_for_a_call_names_the_limit_and_the_job_goes_on() {
    // More than the C library reserves for a thread's heap.
    const LEN: usize = 128 << 20;
    ranks(2).run(|job| {
        let (world, mut data) = (job.world(), vec![0u8; LEN]);
        if job.rank() == 0 {
            assert_eq!(world.segment(8).unwrap_err().kind(), ErrorKind::Exhausted);
            return world.send(1, 0, &data).unwrap();
        }
        job.route(0).unwrap();
        leave_memory(8 << 20);
        assert_names_memory(job.alloc::<u8>(LEN).unwrap_err());
        assert_names_memory(world.segment(LEN).unwrap_err());
        assert_names_memory(world.recv_vec::<u8>(0, 0).unwrap_err());
        assert_names_memory(world.send(1, 0, &data).unwrap_err());
        assert_eq!(world.recv(0, 0, &mut data[..1]).unwrap_err().kind(), ErrorKind::Truncated);
    });
}

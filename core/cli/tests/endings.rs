//! How a job ends when a Rust rank returns from `main`.
//!
//! The test harness would run the ranks' code on a thread of its own, so this file has its own `main`.

use std::process::{Command, ExitCode, Output};
use std::time::Duration;
use std::{env, thread};

use libtest_mimic::{Arguments, Trial};
use nemra::{ANY_SOURCE, Sum};

fn rank(scene: &str) -> Result<(), Box<dyn std::error::Error>> {
    let job = nemra::init()?;
    let world = job.world();
    match (scene, job.rank()) {
        ("reduce" | "receive", 1) => return Err("the input is missing".into()),
        ("scope", 1) => {
            let long = vec![0u8; 1 << 20];
            job.scope(|scope| -> Result<_, Box<dyn std::error::Error>> {
                scope.isend(&world, 0, 7, &long)?;
                Err("the input is missing".into())
            })?
        }
        ("segment", rank) => {
            let mut memory = [0u64];
            // SAFETY: the memory outlives the segment.
            unsafe { nemra::raw::expose(&world, memory.as_mut_ptr().cast(), 8) }?.free()?;
            if rank == 1 {
                return Err("the input is missing".into());
            }
            world.recv::<u8>(ANY_SOURCE, 0, &mut [])?;
        }
        ("reduce" | "scope", _) => world.allreduce(&mut [1], Sum)?,
        ("receive", _) => drop(world.recv::<u8>(ANY_SOURCE, 0, &mut [])?),
        (_, 1) => world.send(0, 0, b"early")?,
        (_, 0) => {
            // Longer than a drop waits for the others.
            thread::sleep(Duration::from_millis(600));
            println!("{}", String::from_utf8(world.recv_vec(1, 0)?.0)?);
        }
        _ => {}
    }
    Ok(())
}

fn job(scene: &str, netmods: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nemra"));
    command.args(["run", "-n", "3", "--timeout", "60", "--mca", "netmods", netmods]).arg(env::current_exe().unwrap());
    command.env("TEST_SCENE", scene).output().unwrap()
}

fn an_error_from_main_is_printed_and_its_rank_alone_is_named(netmods: &str) {
    for scene in ["reduce", "receive", "scope", "segment"] {
        let ended = job(scene, netmods);
        let printed = String::from_utf8_lossy(&ended.stderr);
        assert_eq!(ended.status.code(), Some(1), "{printed}");
        assert!(printed.contains("the input is missing"), "{printed}");
        assert!(printed.contains("nemra: rank 1 exited with status 1\n"), "{printed}");
    }
}

fn a_rank_that_drops_its_job_early_still_delivers(netmods: &str) {
    let ended = job("early", netmods);
    assert!(ended.status.success() && ended.stdout == b"early\n" && ended.stderr.is_empty(), "{ended:?}");
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    if let Ok(scene) = env::var("TEST_SCENE") {
        return rank(&scene).map(|()| ExitCode::SUCCESS);
    }
    let trial = |name: &str, test: fn(&str)| {
        Trial::test(name, move || {
            ["shm", "tcp"].into_iter().for_each(test);
            Ok(())
        })
    };
    let trials = vec![
        trial("an_error_from_main_names_its_rank", an_error_from_main_is_printed_and_its_rank_alone_is_named),
        trial("an_early_drop_still_delivers", a_rank_that_drops_its_job_early_still_delivers),
    ];
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

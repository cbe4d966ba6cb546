//! Jobs of real processes, at a meeting address and under other projects' launchers.
//!
//! A test starts copies of itself as its ranks. In those, `as_rank` takes over.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use nemra_base::Settings;
use nemra_base::{ErrorKind, JobKey, Rank, Result};
use nemra_bootstrap::Params;
use nemra_bootstrap::{Bootstrap, MAX_VALUE};

const IS_RANK: &str = "TEST_IS_RANK";
const IS_CHILD: &str = "TEST_IS_CHILD_OF_RANK";

fn as_rank(body: impl FnOnce(Bootstrap) -> Result<()>) {
    if env::var_os(IS_RANK).is_some() {
        let outcome = Settings::load(&[Params::TABLE], []).and_then(|params| Bootstrap::start(&params)).and_then(body);
        process::exit(outcome.inspect_err(|error| eprintln!("{error}")).is_err().into());
    }
}

/// The running test again, behind the words of `launcher`.
fn this_test(launcher: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(launcher).arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--include-ignored", "--nocapture"]);
    command.env(IS_RANK, "1").stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

fn rank_at(address: &str, rank: u32, size: u32) -> Command {
    let mut command = this_test(&[]);
    command.env("NEMRA_MEET", address).env("NEMRA_KEY", "secret");
    command.env("NEMRA_RANK", rank.to_string()).env("NEMRA_SIZE", size.to_string());
    command
}

fn start(address: &str, rank: u32, size: u32) -> Child {
    rank_at(address, rank, size).spawn().unwrap()
}

/// A loopback address of this process's own, so that no other test takes the port.
fn free_address() -> String {
    let [_, a, b, c] = process::id().to_be_bytes();
    TcpListener::bind(format!("127.{}.{b}.{c}:0", a + 1)).unwrap().local_addr().unwrap().to_string()
}

fn connect(address: &str) -> TcpStream {
    loop {
        match TcpStream::connect(address) {
            Ok(link) => return link,
            Err(_) => thread::sleep(Duration::from_millis(5)),
        }
    }
}

#[track_caller]
fn succeeds(rank: Child) {
    let output = rank.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[track_caller]
fn fails_with(rank: Child, code: i32, words: &str) {
    let output = rank.wait_with_output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && message.contains(words), "{}: {message}", output.status);
}

fn card(rank: u32, len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8 ^ rank as u8).collect()
}

fn use_everything(mut job: Bootstrap, name: &str, size: u32) -> Result<()> {
    assert_eq!((job.name(), job.size()), (name, size));
    let (me, lengths) = (job.rank().0, [0, 1, 320, 321, 640, 5000, 40_000]);
    for len in lengths {
        job.publish(&format!("card-{len}"), &card(me, len))?;
    }
    let proof = job.key().prove("test", &[]);
    assert_eq!(job.exchange(&proof)?, vec![proof; size as usize]);
    assert_eq!(job.exchange(&[me as u8])?, Vec::from_iter((0..size).map(|rank| [rank as u8])));
    assert_eq!(job.broadcast(Rank(size - 1), &card(me, 2000))?, card(size - 1, 2000));
    let received = job.all_to_all(&Vec::from_iter((0..size).map(|to| format!("{me} to {to}"))))?;
    assert_eq!(received, Vec::from_iter((0..size).map(|from| format!("{from} to {me}").into_bytes())));
    // Other ranks may have finished by now.
    for rank in 0..size {
        for len in lengths {
            assert_eq!(job.lookup(Rank(rank), &format!("card-{len}"))?, card(rank, len));
        }
        let error = job.lookup(Rank(rank), "absent").unwrap_err();
        assert!(error.to_string().contains("has not published `absent`"), "{error}");
    }
    job.finish()
}

#[test]
fn a_process_without_a_launcher_is_a_job_of_one() {
    use_everything(Bootstrap::start(&Settings::new(&[Params::TABLE])).unwrap(), "none", 1).unwrap();
}

#[test]
fn wrong_arguments_are_errors() {
    let mut job = Bootstrap::start(&Settings::new(&[Params::TABLE])).unwrap();
    job.publish("card", b"").unwrap();
    for name in ["card", "", "two words", "+1", &"n".repeat(33)] {
        assert_eq!(job.publish(name, b"").unwrap_err().kind(), ErrorKind::InvalidArgument, "{name}");
    }
    assert_eq!(job.publish("big", &vec![0; MAX_VALUE + 1]).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(job.all_to_all(&[b"a", b"b"]).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(job.lookup(Rank(1), "card").unwrap_err().kind(), ErrorKind::InvalidRank);
    assert_eq!(job.broadcast(Rank(1), b"").unwrap_err().kind(), ErrorKind::InvalidRank);
    thread::spawn(|| job.finish()).join().unwrap().unwrap();
}

#[test]
fn several_tasks_without_a_pmi_are_an_error_unless_told_to_run_alone() {
    as_rank(|job| use_everything(job, "none", 1));
    fails_with(this_test(&["SLURM_STEP_NUM_TASKS=2"]).spawn().unwrap(), 1, "srun --mpi=pmi2");
    fails_with(this_test(&["FLUX_JOB_SIZE=2", "SLURM_STEP_NUM_TASKS=2"]).spawn().unwrap(), 1, "-o pmi=off");
    fails_with(this_test(&["PALS_RANKID=0", "PMI_SIZE=2"]).spawn().unwrap(), 1, "--pmi=pmix");
    for fd in ["PMI_FD=2", "PMI_FD=77", "PMI_FD=-1"] {
        fails_with(this_test(&[fd, "PMI_RANK=0", "PMI_SIZE=2"]).spawn().unwrap(), 1, "no open connection");
    }
    succeeds(this_test(&["SLURM_STEP_NUM_TASKS=1"]).spawn().unwrap());
    succeeds(this_test(&["SLURM_STEP_NUM_TASKS=2", "NEMRA_SIZE=1"]).spawn().unwrap());
}

#[test]
fn ranks_meet_over_ipv4_and_ipv6_whoever_starts_first() {
    as_rank(|job| use_everything(job, "meeting", 4));
    let ipv6 = || TcpListener::bind("[::1]:0").unwrap().local_addr().unwrap().to_string();
    for address in [free_address as fn() -> String, ipv6] {
        for order in [[0, 1, 2, 3], [3, 2, 1, 0]] {
            let address = address();
            let ranks = order.map(|rank| {
                thread::sleep(Duration::from_millis(20));
                start(&address, rank, 4)
            });
            ranks.into_iter().for_each(succeeds);
        }
    }
}

#[test]
fn a_key_file_holds_the_same_secret_as_the_variable() {
    as_rank(|job| use_everything(job, "meeting", 2));
    let (address, file) = (free_address(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, "secret\n").unwrap();
    let host = start(&address, 0, 2);
    succeeds(rank_at(&address, 1, 2).env_remove("NEMRA_KEY").env("NEMRA_KEY_FILE", file.path()).spawn().unwrap());
    succeeds(host);
}

#[test]
fn strangers_and_other_jobs_do_not_disturb_a_meeting() {
    as_rank(|job| use_everything(job, "meeting", 2));
    let address = free_address();
    let host = start(&address, 0, 2);
    let mut strangers = Vec::from_iter((0..300).map(|_| connect(&address)));
    for (len, stranger) in strangers.iter_mut().rev().take(100).enumerate() {
        stranger.write_all(&card(7, len)).unwrap();
    }
    // The oldest has been dropped to make room.
    assert_eq!(strangers[0].read_to_end(&mut Vec::new()).unwrap(), 24);
    fails_with(rank_at(&address, 1, 2).env("NEMRA_KEY", "other").spawn().unwrap(), 1, "different job keys");
    succeeds(start(&address, 1, 2));
    succeeds(host);
}

#[test]
fn a_replayed_hello_is_refused_and_strangers_leave_no_descriptor_behind() {
    as_rank(|job| {
        let sockets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        assert_eq!(sockets.filter(|target| target.to_string_lossy().starts_with("socket:")).count(), 1);
        job.finish()
    });
    let (address, tap) = (free_address(), TcpListener::bind("127.0.0.1:0").unwrap());
    let host = rank_at(&address, 0, 2).stdin(Stdio::null()).spawn().unwrap();
    let (mut greeting, mut hello) = ([0; 24], [0; 56]);
    let mut silent = connect(&address);
    silent.read_exact(&mut greeting).unwrap();
    // A real rank answers that connection's challenge, and the answer is sent on another.
    let mut overheard = start(&tap.local_addr().unwrap().to_string(), 1, 2);
    let (mut link, _) = tap.accept().unwrap();
    link.write_all(&greeting).unwrap();
    link.read_exact(&mut hello).unwrap();
    overheard.kill().unwrap();
    overheard.wait().unwrap();
    let (mut replay, mut answer) = (connect(&address), Vec::new());
    replay.write_all(&hello).unwrap();
    replay.read_to_end(&mut answer).unwrap();
    assert_eq!(answer[greeting.len()..], [0; 32]);
    succeeds(rank_at(&address, 1, 2).stdin(Stdio::null()).spawn().unwrap());
    succeeds(host);
}

#[test]
fn the_secret_is_in_no_error_or_debug_output() {
    as_rank(|job| {
        // Two keys print alike, so what they print says nothing of either.
        assert_eq!(format!("{:#?}", job.key()), format!("{:#?}", JobKey::generate()));
        eprintln!("{:?}", Settings::load(&[Params::TABLE], [])?);
        job.finish()
    });
    let (address, file) = (free_address(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, "sesame".repeat(20_000)).unwrap();
    let rank =
        |rank, secret| rank_at(&address, rank, 2).env("NEMRA_KEY", secret).env("NEMRA_KEY_FILE", file.path()).spawn();
    let check = |rank: Child, words: &str| {
        let printed = String::from_utf8(rank.wait_with_output().unwrap().stderr).unwrap();
        assert!(printed.contains(words) && !printed.contains("sesame"), "{printed}");
    };
    let host = rank(0, "open sesame").unwrap();
    check(rank(1, "close sesame").unwrap(), "different job keys");
    check(rank(1, "").unwrap(), "is longer than");
    check(rank(1, "open sesame").unwrap(), "key_file");
    check(host, "key_file");
}

#[test]
fn duplicate_ranks_and_differing_sizes_are_reported_to_all() {
    as_rank(Bootstrap::finish);
    let address = free_address();
    for rank in [0, 1, 1].map(|rank| start(&address, rank, 3)) {
        fails_with(rank, 1, "two processes claim to be rank 1");
    }
    for rank in [start(&address, 0, 2), start(&address, 1, 3)] {
        fails_with(rank, 1, "rank 1 expects 3 ranks, but rank 0 expects 2");
    }
}

#[test]
fn missing_ranks_are_named_whoever_gives_up_first() {
    as_rank(Bootstrap::finish);
    let address = free_address();
    let impatient = |rank, size, time| rank_at(&address, rank, size).env("NEMRA_MEET_TIMEOUT", time).spawn().unwrap();
    fails_with(impatient(1, 2, "50ms"), 1, "did not reach rank 0");
    fails_with(impatient(0, 2, "50ms"), 1, "rank 1 has not come");
    fails_with(impatient(0, u32::MAX, "50ms"), 1, "15, 16 and 4294967278 more have not come");

    let host = start(&address, 0, 4);
    connect(&address);
    fails_with(impatient(0, 4, "50ms"), 1, "start only one rank 0");
    for rank in [impatient(2, 4, "2s"), host] {
        fails_with(rank, 1, "ranks 1, 3 have not come");
    }
}

#[test]
fn another_service_at_the_address_is_reported() {
    as_rank(Bootstrap::finish);
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let rank = start(&service.local_addr().unwrap().to_string(), 1, 2);
    let (mut link, _) = service.accept().unwrap();
    link.write_all(b"220 some other service\r\n").unwrap();
    fails_with(rank, 1, "is not rank 0");
}

#[test]
fn incomplete_settings_name_what_is_missing() {
    as_rank(Bootstrap::finish);
    let address = free_address();
    for (variable, value, words) in [
        ("NEMRA_KEY", "", "needs a job key"),
        ("NEMRA_RANK", "", "set NEMRA_RANK"),
        ("NEMRA_RANK", "2", "no rank 2 in a job of 2"),
        ("NEMRA_MEET", "", "set NEMRA_MEET"),
        ("NEMRA_MEET", "127.0.0.1", "expected `host:port`"),
        ("NEMRA_MEET", "127.0.0.1:0", "expected `host:port`"),
    ] {
        fails_with(rank_at(&address, 1, 2).env(variable, value).spawn().unwrap(), 1, words);
    }
}

fn rank_1_aborts(mut job: Bootstrap) -> Result<()> {
    if job.rank() == Rank(1) {
        job.abort(42, "out of cheese");
    }
    job.barrier()
}

#[test]
fn an_abort_fails_the_barrier_of_a_meeting() {
    as_rank(rank_1_aborts);
    let address = free_address();
    for (rank, code) in [0, 1, 2].map(|rank| start(&address, rank, 3)).into_iter().zip([1, 42, 1]) {
        fails_with(rank, code, "out of cheese");
    }
}

#[test]
fn a_death_fails_the_barrier_of_a_meeting() {
    as_rank(|mut job| if job.rank() == Rank(2) { Ok(()) } else { job.barrier() });
    let address = free_address();
    let [first, second, leaver] = [0, 1, 2].map(|rank| start(&address, rank, 3));
    succeeds(leaver);
    fails_with(first, 1, "rank 2 has left the job");
    fails_with(second, 1, "rank 2 has left the job");
}

/// The running test as three ranks under `launcher`, in namespaces that take its daemons and files with them.
fn launched(launcher: &[&str]) -> Command {
    let mut words = vec!["unshare", "--net", "--pid", "--kill-child", "--mount-proc"];
    if !nix::unistd::geteuid().is_root() {
        words.push("--map-root-user");
    }
    words.extend(["sh", "-c", "ip link set lo up && mount -t tmpfs tmpfs /run && TMPDIR=/run \"$@\"", "sh"]);
    this_test(&[&words, launcher, &["-n", "3"]].concat())
}

/// Runs a job to its end and another into an abort, and gives the status of that one.
fn check_launcher(launcher: &[&str], name: &str) -> i32 {
    const ABORT: &str = "TEST_ABORT";
    as_rank(|job| {
        assert!(env::var_os(IS_CHILD).is_none(), "a rank's child has joined the job");
        if env::var_os(ABORT).is_some() {
            // Not in a barrier: if it ends a rank there, Open MPI 4.1's launcher sometimes crashes or hangs.
            while job.rank() != Rank(1) {
                thread::park();
            }
            return rank_1_aborts(job);
        }
        fails_with(this_test(&[]).env(IS_CHILD, "1").spawn().unwrap(), 1, "set NEMRA_SIZE=1");
        use_everything(job, name, 3)
    });
    succeeds(launched(launcher).spawn().unwrap());
    launched(launcher).env(ABORT, "1").output().unwrap().status.code().unwrap()
}

#[test]
#[ignore = "needs MPICH: mpiexec.hydra on PATH, or its path in TEST_MPIEXEC"]
fn ranks_start_under_mpich() {
    let mpiexec = env::var("TEST_MPIEXEC").unwrap_or("mpiexec.hydra".into());
    let launcher = [&mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"];
    assert_eq!(check_launcher(&launcher, "pmi"), 42);
}

#[test]
#[ignore = "needs Open MPI: mpirun.openmpi on PATH, or its path in TEST_MPIRUN"]
fn ranks_start_under_open_mpi() {
    let mpirun = env::var("TEST_MPIRUN").unwrap_or("mpirun.openmpi".into());
    assert_eq!(check_launcher(&[&mpirun, "--allow-run-as-root", "--oversubscribe"], "pmix"), 42);
}

const WITH_SLURM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/with-slurm");

#[test]
#[ignore = "needs root, slurmctld, slurmd, slurm-client and munge"]
fn ranks_start_under_slurm_with_pmi2() {
    assert_ne!(check_launcher(&[WITH_SLURM, "srun", "--mpi=pmi2"], "pmi"), 0);
    fails_with(launched(&[WITH_SLURM, "srun"]).spawn().unwrap(), 1, "srun --mpi=pmi2");
}

#[test]
#[ignore = "needs root, slurmctld, slurmd, slurm-client, munge and libpmix-dev"]
fn ranks_start_under_slurm_with_pmix() {
    assert_ne!(check_launcher(&[WITH_SLURM, "srun", "--mpi=pmix"], "pmix"), 0);
}

#[test]
fn jobs_that_share_a_secret_have_different_keys() {
    let secret = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secret, "the same for both jobs").unwrap();
    let mut params = Settings::new(&[Params::TABLE]);
    for (name, value) in
        [("meet", "127.0.0.1:7700"), ("rank", "0"), ("size", "1"), ("key_file", secret.path().to_str().unwrap())]
    {
        params.set(name, value).unwrap();
    }
    let [first, second] = [(); 2].map(|()| Bootstrap::start(&params).unwrap().key().prove("test", &[]));
    assert_ne!(first, second);
}

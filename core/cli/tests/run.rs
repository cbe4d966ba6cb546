//! `nemra run`, with real processes as ranks: shell scripts, or copies of the running test.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use nemra_base::topology::allowed_cpus;
use nemra_base::{Rank, Settings};
use nemra_bootstrap::{Bootstrap, EXPLAINS, Params};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const NEMRA: &str = env!("CARGO_BIN_EXE_nemra");

/// Lets a script speak PMI. `hang` outlasts any test's time-out.
const PRELUDE: &str = r#"
    pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }
    init() { pmi init pmi_version=1 pmi_subversion=1; }
    is() { [ $PMI_RANK = $1 ]; }
    hang() { sleep 300; }
"#;

fn piped(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn nemra_run(words: &str) -> Command {
    let mut command = piped(NEMRA);
    command.arg("run").args(words.split_whitespace());
    command
}

fn script(options: &str, script: &str) -> Command {
    let mut command = nemra_run(options);
    command.args(["bash", "-c", &format!("{PRELUDE}{script}")]);
    command
}

/// Runs `outer` in a shell, in which `$0` is nemra.
fn from_shell(outer: &str) -> Command {
    let mut command = piped("bash");
    command.args(["-c", outer, NEMRA]);
    command
}

/// The words that start the running test again. In a rank, `as_rank` then takes over.
fn this_test() -> String {
    format!("{} --exact {} --nocapture", env::current_exe().unwrap().display(), thread::current().name().unwrap())
}

fn as_rank(body: impl FnOnce(Bootstrap)) {
    if env::var_os("PMI_RANK").is_some() {
        body(Bootstrap::start(&Settings::load(&[Params::TABLE], []).unwrap()).unwrap());
        process::exit(0);
    }
}

#[derive(Debug)]
struct Ended {
    status: i32,
    out: String,
    err: String,
}

impl Ended {
    fn of(job: Child) -> Self {
        let output = job.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// The sorted lines of a job that succeeded.
    #[track_caller]
    fn lines(&self) -> Vec<&str> {
        assert_eq!(self.status, 0, "{self:?}");
        let mut lines = Vec::from_iter(self.out.lines());
        lines.sort();
        lines
    }

    #[track_caller]
    fn is(&self, status: i32, line: &str) {
        assert_eq!((self.status, &*self.err), (status, &*format!("nemra: {line}\n")));
    }

    #[track_caller]
    fn mentions(&self, status: i32, words: &str) {
        assert!(self.status == status && self.err.contains(words), "{self:?}");
    }
}

fn run(mut command: Command) -> Ended {
    Ended::of(command.spawn().unwrap())
}

/// Starts a job, and waits for that many lines from it.
fn start(mut command: Command, lines: usize) -> (Child, Vec<String>) {
    let mut job = command.spawn().unwrap();
    let reader = BufReader::with_capacity(1, job.stdout.as_mut().unwrap());
    let lines = reader.lines().take(lines).map(Result::unwrap).collect();
    (job, lines)
}

fn signal(job: &Child, signal: Signal) {
    kill(Pid::from_raw(job.id() as i32), signal).unwrap();
}

/// Waits until a process is in one of these states. One that is gone counts as a zombie, `Z`.
fn await_state(pid: &str, states: &str) {
    let state = || fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next();
    while !states.contains(state().unwrap_or('Z')) {
        thread::sleep(Duration::from_millis(5));
    }
}

fn read_through(reader: &mut impl Read, ending: &str) {
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while !seen.ends_with(ending.as_bytes()) {
        reader.read_exact(&mut byte).unwrap_or_else(|_| panic!("no `{ending}` in {}", String::from_utf8_lossy(&seen)));
        seen.extend(byte);
    }
}

#[test]
fn a_program_that_never_uses_pmi_just_runs() {
    assert_eq!(run(script("-n 3", "echo $PMI_RANK/$PMI_SIZE")).lines(), ["0/3", "1/3", "2/3"]);
}

#[test]
fn many_ranks_exchange_values_under_a_low_limit_on_open_files() {
    as_rank(|mut job| {
        let card = |rank: u32| vec![rank as u8; if rank == 5 { 5000 } else { 8 }];
        assert_eq!(job.exchange(&card(job.rank().0)).unwrap(), Vec::from_iter((0..128).map(card)));
        println!("key {:?}", job.key().prove("test", &[]));
        job.finish().unwrap();
    });
    let ended = run(from_shell(&format!("ulimit -n 1024; exec $0 run -n 128 {}", this_test())));
    let keys = Vec::from_iter(ended.lines().into_iter().filter_map(|line| Some(line.split_once("key ")?.1)));
    assert_eq!(keys, [keys[0]; 128]);
}

#[test]
fn too_few_descriptors_name_the_limit_and_ranks_keep_the_soft_one() {
    run(from_shell("ulimit -n 64; exec $0 run -n 64 sleep 300")).mentions(1, "raise `ulimit -n`");
    assert_eq!(run(from_shell("ulimit -Sn 64; exec $0 run -n 32 sh -c 'ulimit -n'")).lines(), ["64"; 32]);
}

#[test]
fn too_many_processes_name_the_limit_and_ranks_keep_the_soft_one() {
    // Root is exempt from the limit, so it takes a user that has no other process. That one may not see the build.
    let as_user = match nix::unistd::getuid().is_root() {
        true => format!("setpriv --reuid {}", 2_000_000_000 + process::id()),
        false => String::new(),
    };
    let limited = |limit: &str, words: &str| {
        run(from_shell(&format!("exec {as_user} prlimit --nproc={limit} /proc/self/fd/9 run {words} 9<$0")))
    };
    // For that user, the first fails at a rank, and the second at the launcher's thread.
    for ranks in [8, 3] {
        limited("4", &format!("-n {ranks} sleep 300")).mentions(1, "limit is 4; raise `ulimit -u`");
    }
    assert_eq!(limited("4:", "-n 8 bash -c 'ulimit -u'").lines(), ["4"; 8]);
}

#[test]
fn too_little_address_space_is_never_blamed_on_another_limit() {
    let limited = |flag: &str, kib: u32| run(from_shell(&format!("ulimit {flag} {kib}; exec $0 run -n 2 true")));
    let (mut fails, mut works) = (0, 1 << 20);
    while works - fails > 16 {
        let middle = (fails + works) / 2;
        // With far too little, the kernel or the loader ends the process.
        let status = from_shell(&format!("ulimit -v {middle}; exec $0 run -n 2 true")).output().unwrap().status;
        *(if status.success() { &mut works } else { &mut fails }) = middle;
    }
    // The thread's stack is the launcher's last large mapping.
    for missing in (20..=160).step_by(4) {
        limited("-v", works - missing).mentions(1, "raise `ulimit -v`");
    }
    limited("-Sv", works - 160).lines();
}

#[test]
fn a_job_leaves_no_file_however_it_ends() {
    if let Ok(ending) = env::var("TEST_ENDING") {
        let job = nemra::init().unwrap();
        job.world().barrier().unwrap();
        match &*ending {
            "rank" => kill(Pid::this(), Signal::SIGKILL).unwrap(),
            "launcher" if job.rank() == 0 => kill(Pid::parent(), Signal::SIGKILL).unwrap(),
            _ => {}
        }
        return job.world().barrier().unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let jobs = format!(
        "mount -t tmpfs none /dev/shm || exit
         for ending in rank launcher well; do $0 run -n 2 -x TEST_ENDING=$ending {} >&2; echo $?; done
         find /dev/shm . -mindepth 1",
        this_test()
    );
    let mut command = piped("unshare");
    command.args(["--mount", "--map-root-user", "bash", "-c", &jobs, NEMRA]).current_dir(&folder);
    command.envs(["TMPDIR", "HOME", "XDG_RUNTIME_DIR"].map(|name| (name, folder.path())));
    assert_eq!(run(command).out, "137\n137\n0\n");
}

#[test]
fn a_ranks_child_neither_inherits_the_socket_nor_joins_the_job() {
    as_rank(|job| {
        assert_eq!(run(from_shell("test -e /proc/self/fd/$PMI_FD")).status, 1);
        run(from_shell(&this_test())).mentions(101, "no open connection");
        assert!(Bootstrap::start(&Settings::new(&[Params::TABLE])).is_err());
        job.finish().unwrap();
    });
    run(nemra_run(&format!("-n 2 {}", this_test()))).lines();
}

#[test]
fn a_script_may_run_one_program_after_another() {
    as_rank(|mut job| {
        let proof = job.key().prove("test", &[]);
        assert_eq!(job.exchange(&proof).unwrap(), [proof; 3]);
        job.barrier().unwrap();
        job.finish().unwrap();
    });
    run(script("-n 3", &format!("{0} && {0}", this_test()))).lines();
}

#[test]
fn options_are_read_in_both_spellings_and_the_programs_are_left_alone() {
    let options =
        "-np 1 -genv A -np -x B=2 -x HOME --mca netmods ^tcp --set Shm-Eager=4k -bind-to none --oversubscribe";
    let mut command = script(options, "echo $A $B $NEMRA_NETMODS $NEMRA_SHM_EAGER $0 $@");
    command.args(["-np", "--help", "-x"]);
    assert_eq!(run(command).lines(), ["-np 2 ^tcp 4k -np --help -x"]);
}

#[test]
fn mistakes_are_reported_before_anything_starts() {
    for (words, status, message) in [
        ("-n 0 echo", 2, "0 is not in 1..="),
        ("-n 2", 2, "no program follows"),
        ("-np x echo", 2, "`-np x`: invalid digit"),
        ("-n 2 -frobnicate echo", 2, "unknown option `-frobnicate`"),
        ("-n 2 -bind-to shelf echo", 2, "`-bind-to shelf`: expected none"),
        ("-n 2 -wdir absent echo", 2, "cannot use `absent` as the working directory"),
        ("-n 1 echo : -n 1 no-such-program", 127, "no such program is on PATH"),
        ("-n 2 --set netmod=tcp echo", 2, "did you mean `netmods`?"),
        ("-n 2 --set netmods echo", 2, "expected NAME=VALUE"),
        ("-n 2 -mca netmods tpc echo", 2, "did you mean `tcp`?"),
        ("-n 2 -x NEMRA_SPIN=soon echo", 2, "NEMRA_SPIN"),
        ("-n 2 -x NEMRA_KEY=secret echo", 2, "other users can read a command line"),
        ("-n 2 --timeout soon echo", 2, "expected a duration"),
        ("-n 2 --lable echo", 2, "--label"),
        ("-n 2 -hostfile hosts echo", 2, "cannot read `hosts`"),
        ("-n 2 no-such-program", 127, "no such program is on PATH"),
        ("-n 2 Cargo.toml", 126, "not an executable file"),
        ("-n 2 ./Cargo.toml", 126, "not an executable file"),
    ] {
        let ended = run(nemra_run(words));
        ended.mentions(status, message);
        assert_eq!(ended.out, "");
    }
    run(from_shell("NEMRA_NETMOD=tcp $0 run -n 2 echo")).mentions(2, "NEMRA_NETMOD: unknown parameter");
}

#[test]
fn variables_that_resemble_no_parameter_are_let_through() {
    let options = "-n 1 -x NEMRA_HOME=/opt -genv NEMRA_VERSION 1";
    let mut command = script(options, "echo $NEMRA_HOME $NEMRA_VERSION $NEMRA_ROOT");
    command.env("NEMRA_ROOT", "/usr");
    assert_eq!(run(command).lines(), ["/opt 1 /usr"]);
    run(nemra_run("-n 1 -x NEMRA_NETMOD=tcp echo")).mentions(2, "did you mean");
}

#[test]
fn an_installed_launcher_adds_its_audit_library_once_and_keeps_the_users_variables() {
    let folder = tempfile::tempdir().unwrap();
    let in_prefix = |prefix: &str| {
        let mut command = from_shell(
            r#"mkdir -p "$PREFIX"/{bin,lib/nemra-redirect}; cp $0 "$PREFIX/bin/mpiexec"; PATH=$PREFIX/bin:$PATH
               LD_LIBRARY_PATH=/other "$PREFIX/bin/mpiexec" -n 1 -x LD_AUDIT=own.so \
                   mpiexec -n 1 printenv LD_AUDIT LD_LIBRARY_PATH"#,
        );
        command.env("PREFIX", folder.path().join(prefix));
        run(command)
    };
    let ours = folder.path().canonicalize().unwrap().join("a b/lib/nemra-redirect/$LIB/audit.so");
    let ended = in_prefix("a b");
    assert_eq!(ended.out, format!("{}:own.so\n/other\n", ours.display()), "{ended:?}");
    for unusable in ["a:b", &"long".repeat(60)] {
        in_prefix(unusable).mentions(2, "the dynamic loader cannot use");
    }
}

#[test]
fn ranks_divide_the_allowed_cpus_when_they_fit() {
    let cpus = allowed_cpus().unwrap();
    let show = "grep Cpus_allowed_list /proc/self/status";
    let mut each = Vec::from_iter(cpus.iter().map(|cpu| format!("Cpus_allowed_list:\t{cpu}")));
    each.sort();
    assert_eq!(run(nemra_run(&format!("-n {} {show}", cpus.len()))).lines(), each);

    let all = run(from_shell(show)).out;
    assert_eq!(run(nemra_run(&format!("-n 1 {show}"))).out, all);
    assert_eq!(run(nemra_run(&format!("-n 2 --bind-to none {show}"))).out, all.repeat(2));
    assert_eq!(run(nemra_run(&format!("-n {} {show}", cpus.len() + 1))).out, all.repeat(cpus.len() + 1));

    let last = cpus.last().unwrap();
    run(from_shell(&format!("taskset -c {last} $0 run -n 1 --report-bindings true")))
        .is(0, &format!("rank 0 is bound to CPU {last}"));
}

#[test]
fn input_goes_to_rank_0_and_a_prompt_appears_before_it() {
    let mut job = script("-n 2 --label", "if is 0; then printf 'name? '; fi; cat").spawn().unwrap();
    read_through(job.stdout.as_mut().unwrap(), "[0] name? ");
    job.stdin.as_mut().unwrap().write_all(b"a\nb\n").unwrap();
    assert_eq!(Ended::of(job).out, "a\n[0] b\n");
}

#[test]
fn a_terminal_gives_input_and_ctrl_c() {
    let pty = nix::pty::openpty(None, None).unwrap();
    let mut command = Command::new("setsid");
    let rank = "if [ -t 0 ]; then printf 'name? '; read name; echo hello $name; fi; sleep 300";
    command.args(["--ctty", NEMRA, "run", "-n", "2", "sh", "-c", rank]);
    command.stdin(pty.slave.try_clone().unwrap()).stdout(pty.slave.try_clone().unwrap()).stderr(pty.slave);
    let (mut job, mut terminal) = (command.spawn().unwrap(), File::from(pty.master));
    for (shown, typed) in [("name? ", "you\n"), ("hello you", "\x03"), ("ending the job on SIGINT", "")] {
        read_through(&mut terminal, shown);
        terminal.write_all(typed.as_bytes()).unwrap();
    }
    assert_eq!(job.wait().unwrap().code(), Some(130));
}

#[test]
fn lines_are_neither_torn_nor_lost() {
    // `tr` and `sed` write in blocks that end in mid-line.
    let ended =
        run(script("-n 4 --label", "seq -f %0100g 20000 | tr 0-9 $PMI_RANK$PMI_RANK | sed s/$/./; echo end >&2"));
    let whole = (0..4).flat_map(|rank| vec![format!("[{rank}] {}.", rank.to_string().repeat(100)); 20000]);
    assert!(ended.lines() == Vec::from_iter(whole));
    assert_eq!(ended.err.matches("] end\n").count(), 4);
}

#[test]
fn output_without_newlines_is_passed_on_unchanged_and_kept_apart() {
    let ended = run(script("-n 2", "if is 0; then head -c 5000000 /dev/zero; else echo note >&2; fi"));
    assert!(ended.out == "\0".repeat(5_000_000));
    assert_eq!(run(script("-n 2", "printf $PMI_RANK")).lines(), ["0", "1"]);
}

#[test]
fn an_unfinished_line_does_not_hold_up_others_for_ever() {
    let ranks = "init; if is 0; then printf 'name? '; read; fi; pmi barrier_in; is 0 || echo news; hang";
    let mut job = script("-n 2", ranks).spawn().unwrap();
    read_through(job.stdout.as_mut().unwrap(), "name? ");
    job.stdin.take();
    read_through(job.stdout.as_mut().unwrap(), "\nnews\n");
    signal(&job, Signal::SIGTERM);
    job.wait().unwrap();
}

#[test]
fn output_and_errors_keep_their_order_in_one_file() {
    let ended = run(from_shell("$0 run -n 1 sh -c 'echo a; echo b >&2; echo c; printf d >&2; exit 3' 2>&1"));
    assert_eq!(ended.out, "a\nb\nc\nd\nnemra: rank 0 exited with status 3\n");
}

#[test]
fn output_that_cannot_be_written_ends_the_job() {
    let ended = run(from_shell("set -o pipefail; $0 run -n 2 yes | head -1"));
    assert_eq!((ended.status, &*ended.out, &*ended.err), (141, "y\n", ""));
    run(from_shell("$0 run -n 2 yes >/dev/full")).mentions(1, "cannot write the job's output");
}

#[test]
fn the_time_out_holds_while_nobody_reads_the_output() {
    let mut job = nemra_run("-n 2 --timeout 200ms yes").spawn().unwrap();
    assert_eq!(job.wait().unwrap().code(), Some(124));
}

#[test]
fn a_failure_ends_the_job_with_its_status_and_one_line() {
    for (failure, status, cause) in [
        ("exit 7", 7, "exited with status 7"),
        ("kill -KILL $$", 137, "was killed by signal 9 (SIGKILL)"),
        ("exit", 1, "exited before it started up, while other ranks wait for it"),
        ("init; exit", 1, "exited without shutting down"),
        (
            "init; exec {PMI_FD}>&-; exec sleep 300",
            1,
            "left the job without shutting down, while other ranks wait for it",
        ),
        ("init; pmi abort exitcode=42", 42, "aborted the job with code 42"),
        ("echo nonsense >&$PMI_FD", 1, "broke the PMI protocol: it sent a line without a command"),
        ("printf %5000s >&$PMI_FD", 1, "broke the PMI protocol: it sent a line that is too long"),
        ("pmi put key=k", 1, "broke the PMI protocol: it sent a request that lacks a field"),
    ] {
        let ranks = format!("if is 1; then {failure}; else init; pmi barrier_in; fi; exec sleep 300");
        run(script("-n 3", &ranks)).is(status, &format!("rank 1 {cause}"));
    }
}

#[test]
fn a_rank_that_panics_or_exits_while_others_are_in_a_barrier_ends_the_job_and_is_named() {
    if let Ok(ending) = env::var("TEST_ENDING") {
        let job = nemra::init().unwrap();
        let world = job.world();
        if job.rank() != 1 {
            let barrier = world.ibarrier().unwrap();
            world.send::<u8>(1, 0, &[]).unwrap();
            barrier.wait().unwrap();
            return println!("the barrier ended");
        }
        (0..2).for_each(|_| world.recv::<u8>(None, 0, &mut []).map(drop).unwrap());
        process::exit(ending.parse().expect("a panic, as the test intends"));
    }
    for netmods in ["shm", "tcp"] {
        for (ending, status, cause) in
            [("panic", 101, "with status 101"), ("3", 3, "with status 3"), ("0", 1, "without shutting down")]
        {
            let options = format!("-n 3 --timeout 60 --set netmods={netmods} -x TEST_ENDING={ending}");
            let ended = run(nemra_run(&format!("{options} {}", this_test())));
            ended.mentions(status, &format!("nemra: rank 1 exited {cause}\n"));
            assert!(!ended.out.contains("the barrier ended"), "{ended:?}");
        }
    }
}

#[test]
fn a_rank_that_ignores_sigterm_is_killed() {
    let ranks = "trap '' TERM; init; pmi barrier_in; is 0 && exit 3; hang";
    run(script("-n 2", ranks)).is(3, "rank 0 exited with status 3");
}

#[test]
fn the_rank_that_failed_first_is_named_even_if_it_exits_last() {
    // Rank 1 has failed, and exits once rank 0 has. It has either hung up, or rank 0 says so.
    for (hang_up, blame) in [("exec {PMI_FD}>&-", ":"), (":", "echo cmd=blame rank=1 >&$PMI_FD")] {
        let folder = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&folder.path().join("link"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let ranks = format!("init; if is 1; then {hang_up}; read <link; exit 9; fi; exec 99>link; {blame}; exit 1");
        let mut command = script("-n 2", &ranks);
        command.current_dir(&folder);
        run(command).is(9, "rank 1 exited with status 9");
    }
}

#[test]
fn a_blame_that_a_rank_has_long_outlived_counts_for_nothing() {
    let folder = tempfile::tempdir().unwrap();
    nix::unistd::mkfifo(&folder.path().join("link"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let blame = "echo cmd=blame rank=1 >&$PMI_FD; pmi get_appnum; sleep 1.1; exec {PMI_FD}>&-; sleep 0.2";
    let mut command =
        script("-n 2", &format!("init; if is 1; then read <link; exit 9; fi; exec 99>link; {blame}; exit 1"));
    command.current_dir(&folder);
    run(command).is(1, "rank 0 exited with status 1");
}

#[test]
fn an_abort_that_blames_a_healthy_peer_stays_the_ranks_own() {
    as_rank(|mut job| {
        if job.rank() == Rank(1) {
            job.blame(Rank(0));
            job.abort(5, "no route");
        }
        job.barrier().unwrap();
    });
    let ended = run(nemra_run(&format!("-n 2 {}", this_test())));
    assert_eq!(ended.err, "nemra: rank 1 aborts: no route\nnemra: rank 1 aborted the job with code 5\n");
    assert_eq!(ended.status, 5);
}

#[test]
fn survivors_keep_going_and_their_barrier_fails() {
    as_rank(|mut job| {
        if job.rank() == Rank(1) {
            process::exit(4);
        }
        println!("{}", job.barrier().unwrap_err());
        job.finish().unwrap();
    });
    let ended = run(nemra_run(&format!("-n 3 --keep-going {}", this_test())));
    ended.is(4, "rank 1 exited with status 4");
    assert_eq!(ended.out.matches("rank 1 has left the job").count(), 2, "{ended:?}");
}

#[test]
fn at_the_time_out_only_ranks_that_explain_get_sigusr1() {
    // Rank 0's program is behind a wrapper, which must not get the signal either.
    let key = nemra_bootstrap::pmi::key(Rank(0), EXPLAINS, 0);
    let program = format!("trap 'echo waiting' USR1; init; pmi put key={key} value=.; hang & wait; wait");
    let ranks = format!("trap 'echo wrong' USR1; if is 0; then ({program}) & else init; hang & fi; wait");
    let ended = run(script("-n 2 --timeout 3", &ranks));
    ended.is(124, "the job timed out after 3s");
    assert_eq!(ended.out, "waiting\n");
}

#[test]
fn signals_are_passed_on() {
    let ranks = "trap 'echo usr2' USR2; trap 'echo term; exit' TERM; hang & echo $$; while :; do wait; done";
    let (mut job, ranks) = start(script("-n 2", ranks), 2);
    signal(&job, Signal::SIGTSTP);
    ranks.iter().chain([&job.id().to_string()]).for_each(|pid| await_state(pid, "T"));
    signal(&job, Signal::SIGCONT);
    signal(&job, Signal::SIGUSR2);
    read_through(job.stdout.as_mut().unwrap(), "usr2\nusr2\n");
    signal(&job, Signal::SIGTERM);
    let ended = Ended::of(job);
    ended.is(143, "ending the job on SIGTERM");
    assert_eq!(ended.out, "term\nterm\n");
}

#[test]
fn under_nohup_a_hang_up_is_ignored() {
    let (job, _) = start(from_shell("exec nohup $0 run -n 1 sh -c 'echo up; cat; echo done'"), 1);
    signal(&job, Signal::SIGHUP);
    assert_eq!(Ended::of(job).lines(), ["done"]);
}

#[test]
fn no_rank_or_child_of_one_outlives_the_launcher() {
    let (mut job, pids) = start(script("-n 3", "hang & echo $!; echo $$; wait"), 6);
    job.kill().unwrap();
    job.wait().unwrap();
    pids.iter().for_each(|pid| await_state(pid, "ZX"));

    run(script("-n 2", "hang & echo $!")).lines().into_iter().for_each(|pid| await_state(pid, "ZX"));
}

#[test]
fn a_program_in_a_group_of_its_own_gets_signals_and_its_time_to_act() {
    let dir = tempfile::tempdir().unwrap();
    let saved = dir.path().join("saved");
    let program =
        format!("trap 'sleep 0.3; touch {}; exit' TERM; init; echo ready; exec >&- 2>&-; hang & wait", saved.display());
    let mut job = script("-n 1", &format!("set -m; ({program}) & exec >&- 2>&-; wait")).spawn().unwrap();
    BufReader::new(job.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill(Pid::from_raw(job.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(Ended::of(job).status, 128 + 15);
    assert!(saved.exists());
}

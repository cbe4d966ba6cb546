//! Whole jobs on hosts that are confined or odd. They need `ip`, and root or `unshare --map-root-user`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const NEMRA: &str = env!("CARGO_BIN_EXE_nemra");

/// Runs a script in new mount and network namespaces, with `$sweep` as a checked exchange between two ranks.
fn confined(script: &str) -> String {
    let prelude = "set -e; ip link set lo up; sweep=\"$0 bench latency --sizes 8,1M --format csv\"";
    let mut command = Command::new("timeout");
    let ended =
        command.args(["100", "unshare", "--mount", "--net", "bash", "-c", &format!("{prelude}; {script}"), NEMRA]);
    let ended = ended.output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    String::from_utf8(ended.stdout).unwrap()
}

#[test]
fn ranks_in_different_pid_namespaces_share_memory_and_use_no_foreign_pid() {
    for hidden in ["1", "0 1"] {
        let wrapper =
            format!("case ' {hidden} ' in *\" $PMI_RANK \"*) exec unshare --pid --fork \"$@\";; esac; exec \"$@\"");
        let printed =
            confined(&format!("read -r wrapper <<'END'\n{wrapper}\nEND\n$0 run -n 2 bash -c \"$wrapper\" _ $sweep"));
        assert!(printed.contains("latency,shm,1048576,"), "{printed}");
    }
}

#[test]
fn ranks_with_one_host_name_in_different_network_namespaces_use_tcp() {
    let printed = confined(
        "mount -t tmpfs none /run; ip netns add other; ip link add near type veth peer name far netns other
         ip address add 10.77.0.1/24 dev near; ip link set near up
         ip -n other address add 10.77.0.2/24 dev far; ip -n other link set far up; ip -n other link set lo up
         $0 run -n 2 bash -c '[ $PMI_RANK = 0 ] || exec ip netns exec other \"$@\"; exec \"$@\"' _ $sweep",
    );
    assert!(printed.contains("latency,tcp,1048576,"), "{printed}");
}

#[test]
fn info_shows_the_rails_of_a_pair_and_the_survey_names_the_slow_one() {
    let printed = confined(
        "mount -t tmpfs none /run; ip netns add other; ip -n other link set lo up
         for n in 1 2; do
             ip link add near$n type veth peer name far$n netns other; ip address add 10.77.$n.1/24 dev near$n
             ip -n other address add 10.77.$n.2/24 dev far$n; ip link set near$n up; ip -n other link set far$n up
         done
         tc qdisc add dev near2 root tbf rate 20mbit burst 16k latency 100ms
         while { ip link; ip -n other link; } | grep -q '[0-9]@.*state [DL]'; do sleep 0.05; done
         apart() { $0 run -n 2 bash -c '[ $PMI_RANK = 0 ] || exec ip netns exec other \"$@\"; exec \"$@\"' _ $0 \"$@\"; }
         apart info; apart info --format json | tr -d ' \\n'; apart bench pairs",
    );
    let rails = r#""rails":[{"first":1,"last":1,"rails":[{"label":"tcpnear1","state":"up"},{"label":"tcpnear2","#;
    for words in ["tcp far1 (up), tcp far2 (spare), tcp any (spare)", rails, "slow rail: tcp far2 of rank 1"] {
        assert!(printed.contains(words), "no `{words}` in {printed}");
    }
    assert_eq!(printed.matches("slow rail").count(), 1, "{printed}");
}

#[test]
fn sixteen_ranks_run_with_a_tiny_dev_shm_and_leave_nothing_in_it() {
    let printed = confined(
        "mount -t tmpfs -o size=1m none /dev/shm
         $0 bench allreduce -n 16 --netmods shm --sizes 256K --format csv; echo \"left: [$(ls -A /dev/shm)]\"",
    );
    assert!(printed.contains("allreduce,shm,262144,") && printed.contains("left: []"), "{printed}");
}

/// A rank that checks sums, short and long, until rank 0's input ends.
fn sum_until_told() {
    let (job, input) = (nemra::init().unwrap(), thread::spawn(|| io::stdin().read(&mut [0])));
    let _segment = job.world().segment(4096).unwrap();
    for round in 0.. {
        let mut sums = vec![round; [2, 50_000][round % 2]];
        sums[0] = usize::from(job.rank() == 0 && input.is_finished());
        job.world().allreduce(&mut sums, nemra::Sum).unwrap();
        assert!(sums[1..].iter().all(|&sum| sum == round * job.size()));
        if sums[0] != 0 {
            return;
        }
        if round == 1 && job.rank() == 0 {
            println!("summing");
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// The processes of this pid namespace that are no zombies, with the names of their programs.
fn processes() -> BTreeSet<(i32, String)> {
    let describe = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (name, state) = stat.split_once('(')?.1.rsplit_once(") ")?;
        Some((entry.file_name().to_str()?.parse().ok()?, name.to_owned())).filter(|_| !state.starts_with(['Z', 'X']))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
}

#[test]
fn killing_a_launcher_or_a_rank_at_any_moment_leaves_nothing_and_spares_a_second_job() {
    let words = ["--exact", thread::current().name().unwrap(), "--nocapture"].map(str::to_owned);
    if env::var_os("PMI_RANK").is_some() {
        return sum_until_told();
    }
    if std::process::id() != 1 {
        // Again, where every process and every new file is this test's.
        let (test, words) = (env::current_exe().unwrap().display().to_string(), words.join(" "));
        let printed = confined(&format!(
            "mount -t tmpfs none /run; touch /run/nemra /run/test; mount --bind $0 /run/nemra
             mount --bind '{test}' /run/test; mount -t tmpfs none /tmp; mount -t tmpfs none /dev/shm; cd /tmp
             TMPDIR=/tmp HOME=/tmp exec unshare --pid --kill-child --mount-proc /run/test {words}"
        ));
        return assert!(printed.contains("1 passed"), "{printed}");
    }
    let launch = |netmods: &str| {
        let mut command = Command::new("/run/nemra");
        command.args(["run", "-n", "3", "--set", &format!("netmods={netmods}"), "/run/test"]).args(&words);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let await_sums = |job: &mut Child| {
        assert!(BufReader::new(job.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap().ends_with("summing")));
    };
    let count_files = || ["/tmp", "/dev/shm", "/run"].map(|folder| fs::read_dir(folder).unwrap().count());
    let files = count_files();
    let mut second = launch("shm");
    await_sums(&mut second);
    let before = processes();
    for round in 0..16 {
        let mut job = launch(["shm", "tcp"][round / 2 % 2]);
        // Most kills fall into start-up, and the last ones into traffic.
        if round >= 12 {
            await_sums(&mut job);
        }
        thread::sleep(Duration::from_micros(200 * (round * round) as u64));
        let mut victim = (round % 2 == 0).then_some(job.id() as i32);
        while victim.is_none() {
            let ranks = Vec::from_iter(&processes() - &before).into_iter().filter(|(_, name)| name == "test");
            victim = ranks.map(|(pid, _)| pid).cycle().nth(round / 2);
        }
        kill(Pid::from_raw(victim.unwrap()), Signal::SIGKILL).unwrap();
        // `wait` would close the input, which tells the ranks to stop.
        let _input = job.stdin.take();
        assert!(!job.wait().unwrap().success());
        while processes() != before {
            assert!(processes().is_superset(&before), "the second job has lost a process");
            thread::sleep(Duration::from_millis(5));
        }
    }
    assert!(second.wait_with_output().unwrap().status.success());
    assert_eq!(count_files(), files);
}

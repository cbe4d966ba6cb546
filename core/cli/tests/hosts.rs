//! Whole jobs on hosts that are confined or odd. They need `ip`, and root or `unshare --map-root-user`.

use std::process::Command;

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
fn sixteen_ranks_run_with_a_tiny_dev_shm_and_leave_nothing_in_it() {
    let printed = confined(
        "mount -t tmpfs -o size=1m none /dev/shm
         $0 bench allreduce -n 16 --netmods shm --sizes 256K --format csv; echo \"left: [$(ls -A /dev/shm)]\"",
    );
    assert!(printed.contains("allreduce,shm,262144,") && printed.contains("left: []"), "{printed}");
}

//! Gives each rank a network namespace of its own, with links to switches that a test can disturb.
//!
//! Rank R has the interfaces `link0`, `link1` and so on, with the addresses 10.L.0.(R+1), and `meet` for start-up.
//! It needs `ip`, and root or `unshare --map-root-user`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::{env, thread};

use nix::sched::{CloneFlags, setns, unshare};

/// Rank 0's address on `meet`.
pub(super) const MEET: &str = "10.99.0.1:20000";

pub(super) struct Wiring {
    /// The namespace of each rank, and last that of the switches.
    namespaces: Vec<File>,
}

impl Wiring {
    pub(super) fn new(size: usize, links: usize) -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("run this test as root, or under `unshare --map-root-user`");
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let this = Self { namespaces: (0..=size).map(|_| thread::spawn(make).join().unwrap()).collect() };
        let (switches, mut script) = (this.path(size), String::new());
        let nets = Vec::from_iter((0..links).map(|net| (format!("link{net}"), net)).chain([("meet".to_owned(), 99)]));
        for (name, _) in &nets {
            script += &format!("ip link add name {name} up type bridge\n");
        }
        shell_in(&switches, &script);
        for rank in 0..size {
            let mut script = "ip link set lo up\n".to_owned();
            for (name, net) in &nets {
                script += &format!(
                    "ip link add name {name} up type veth peer name {name}-{rank} netns {switches}
                     ip address add 10.{net}.0.{}/24 dev {name}
                     nsenter --net={switches} ip link set {name}-{rank} master {name} up\n",
                    rank + 1
                );
            }
            shell_in(&this.path(rank), &script);
        }
        // The kernel takes up to a second to count a link as running.
        let wait = "while ip link | grep -qE '(link|meet).* state [DL]'; do sleep 0.05; done";
        (0..=size).for_each(|index| shell_in(&this.path(index), wait));
        this
    }

    fn path(&self, index: usize) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.namespaces[index].as_raw_fd())
    }

    /// Has `command` start in the namespace of `rank`.
    pub(super) fn place(&self, rank: usize, command: &mut Command) {
        setns(&self.namespaces[rank], CloneFlags::CLONE_NEWNET).unwrap();
        command.env("TEST_SWITCHES", self.path(self.namespaces.len() - 1)).env("NEMRA_TCP_INTERFACES", "^meet");
    }
}

fn shell_in(namespace: &str, script: &str) {
    let status = Command::new("nsenter").args([&format!("--net={namespace}"), "sh", "-ec", script]).status().unwrap();
    assert!(status.success(), "`{script}` ended with {status}");
}

/// Runs a script in this rank's namespace.
pub(crate) fn at_home(script: &str) {
    shell_in("/proc/thread-self/ns/net", script);
}

/// Runs a script among the switches. There `link0` is a switch, and `link0-1` is its port for rank 1.
pub(crate) fn at_switches(script: &str) {
    shell_in(&env::var("TEST_SWITCHES").expect("the job is wired"), script);
}

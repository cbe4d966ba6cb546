//! Other launchers' options that nemra has under another name, or has no use for.

use nemra_base::params::{self, Names};

/// What becomes of such an option.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// It asks for what nemra does anyway.
    Granted,
    /// It tunes or debugs the other library. The user is told.
    PassedOver,
    /// It is this option with this value, in which `{}` stands for the one that was typed.
    Becomes(&'static str, Option<&'static str>),
}

/// The number of values that the option takes, and its meaning.
pub(super) fn option(name: &str) -> Option<(usize, Meaning)> {
    use Meaning::{Becomes, Granted, PassedOver};
    Some(match name {
        "allow-run-as-root" | "genvall" | "q" | "quiet" | "noprefix" | "byslot" | "ordered-output" => (0, Granted),
        "display-map"
        | "display-allocation"
        | "print-rank-map"
        | "print-all-exitcodes"
        | "v"
        | "verbose"
        | "timestamp-output"
        | "nooversubscribe"
        | "enable-x"
        | "disable-x"
        | "report-state-on-timeout"
        | "get-stack-traces"
        | "display-devel-map"
        | "leave-session-attached"
        | "disable-hostname-propagation" => (0, PassedOver),
        "arch" | "am" | "tune" | "prefix" | "rank-by" | "display" | "rmk" | "demux" | "membind" | "topolib"
        | "runtime-options" | "usize" | "tmpdir" | "localhost" => (1, PassedOver),
        "pernode" => (0, Becomes("ppn", Some("1"))),
        "bynode" | "rr" => (0, Becomes("map-by", Some("node"))),
        "bycore" => (0, Becomes("map-by", Some("core"))),
        "bysocket" => (0, Becomes("map-by", Some("socket"))),
        "bind-to-core" => (0, Becomes("bind-to", Some("core"))),
        "bind-to-socket" => (0, Becomes("bind-to", Some("socket"))),
        "bind-to-none" => (0, Becomes("bind-to", Some("none"))),
        "npersocket" => (1, Becomes("map-by", Some("ppr:{}:socket"))),
        "prepend-pattern" => (1, Becomes("label", None)),
        "iface" => (1, Becomes("set", Some("tcp_interfaces={}"))),
        "with-ft" => (1, Becomes("keep-going", None)),
        _ => return None,
    })
}

/// Whether `--mca` with this name is meant for another library. A slip in the name of one of nemra's is not.
pub(super) fn is_foreign_parameter(name: &str, names: &Names) -> bool {
    const FRAMEWORKS: [&str; 12] =
        ["btl", "coll", "hwloc", "io", "mpi", "mtl", "oob", "opal", "orte", "osc", "plm", "pml"];
    let is_open_mpis = name.split('_').next().is_some_and(|framework| FRAMEWORKS.contains(&framework));
    names.find(name).is_err() && (is_open_mpis || matches!(names.for_variable(&params::variable(name)), Ok(None)))
}

/// Whether this parameter of Open MPI's names the program that reaches other nodes.
pub(super) fn is_remote_shell(name: &str) -> bool {
    ["plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"].contains(&name)
}

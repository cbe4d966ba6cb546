//! Every parameter, declared once.

use std::path::PathBuf;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::{Overrides, Param, Selection, Size, Value, algorithm};

macro_rules! params {
    ($($name:ident: $type:ty = $default:literal, $help:literal;)*) => {
        /// The value of every parameter.
        #[derive(Clone, Debug)]
        pub struct Params {
            $(#[doc = $help] pub $name: $type,)*
            pub(super) overrides: Overrides,
        }

        impl Default for Params {
            fn default() -> Self {
                Self { $($name: Value::parse($default).expect("defaults parse"),)* overrides: Overrides::new() }
            }
        }

        /// Every parameter's name, type, default and help.
        pub static TABLE: &[Param] = &[$(Param {
            name: stringify!($name),
            kind: <$type>::KIND,
            default: $default,
            help: $help,
            show: |params| format!("{:?}", params.$name),
            assign: |params, text| Value::parse(text).map(|value| params.$name = value),
        },)*];
    };
}

params! {
    netmods: Selection = "auto",
        "The netmods to use (`shm,tcp`), or those to leave out (`^tcp`). Local peers use `shm` if it is there; \
         between nodes, earlier ones are preferred.";
    node: Option<String> = "",
        "Ranks with different values count as being on different nodes, and share no memory.";
    spin: Duration = "50us",
        "How long a wait spins before it yields the CPU. It does not spin when ranks outnumber CPUs.";
    sleep_after: Duration = "2ms",
        "How long a wait in which nothing moves lasts before the rank sleeps.";
    hang_report: Option<Duration> = "",
        "After this long in one wait, a rank prints what it waits for and the unmatched messages that it holds.";
    peer_timeout: Duration = "10s",
        "How long a peer's kernel or adapter may stay silent before the peer counts as dead.";
    unexpected_bytes: Size = "64 MiB",
        "Memory for messages that arrive before their receive. Past it, the data stays with the senders.";
    unexpected_messages: u32 = "4000000",
        "The most messages that may wait for their receive. Past it, a peer that exceeds an equal share is cut off.";
    reply_bytes: Size = "256 MiB",
        "Memory for what handlers have sent and no netmod has taken yet. Past it, a handler's send is an error.";
    config: PathBuf = "/etc/nemra.toml",
        "The TOML file of site defaults. The default one need not exist.";
    log: LevelFilter = "off",
        "Print events down to this level on standard error: `error`, `warn`, `info`, `debug` or `trace`.";

    rank: Option<u32> = "",
        "Without a launcher: this process's rank.";
    size: Option<u32> = "",
        "Without a launcher: the number of ranks.";
    meet: Option<String> = "",
        "Without a launcher: the `host:port` at which rank 0 listens and the others meet it.";
    meet_timeout: Duration = "60s",
        "Without a launcher: how long ranks wait for each other at the meeting address.";
    key_file: Option<PathBuf> = "",
        "Without a launcher: a file that holds the job's secret, unless `NEMRA_KEY` does.";

    coll_hierarchy: bool = "true",
        "Whether collectives work within nodes before they work between them.";
    coll_piece: Size = "256 KiB",
        "The most that a long reduction receives before it combines it, so that the data stays in the cache.";
    coll_barrier: algorithm::Barrier = "auto",
        "The algorithm of barriers: `dissemination` or `binomial`.";
    coll_broadcast: algorithm::Broadcast = "auto",
        "The algorithm of broadcasts: `binomial` or `scatter_allgather`.";
    coll_reduce: algorithm::Reduce = "auto",
        "The algorithm of reductions to a root: `binomial` or `halving`.";
    coll_allreduce: algorithm::Allreduce = "auto",
        "The algorithm of allreduce: `recursive_doubling`, `halving`, `ring` or `binomial`.";
    coll_reduce_scatter: algorithm::ReduceScatter = "auto",
        "The algorithm of reduce-scatter: `recursive_doubling` or `pairwise`.";
    coll_gather: algorithm::Gather = "auto",
        "The algorithm of gathers and scatters with equal counts: `binomial` or `linear`.";
    coll_allgather: algorithm::Allgather = "auto",
        "The algorithm of allgather: `bruck` or `ring`.";
    coll_all_to_all: algorithm::AllToAll = "auto",
        "The algorithm of all-to-all with equal counts: `bruck` or `pairwise`.";

    shm_eager: Size = "128 KiB",
        "The longest message that goes through shared memory without waiting for its receive.";
    shm_single_copy: bool = "true",
        "Whether longer messages may be copied straight between the processes.";

    tcp_congestion: Option<String> = "",
        "The kernel's congestion control for each connection, such as `cubic` or `dctcp`. Unset, it is the system's, \
         but `reno` in place of BBR.";
    tcp_eager: Size = "512 KiB",
        "The longest message that goes over TCP without waiting for its receive.";
    tcp_interfaces: Option<String> = "",
        "The interfaces or subnets to offer to peers (`eth0,10.1.0.0/16`), or those to leave out (`^docker0`).";
    tcp_socket_buffer: Option<Size> = "",
        "The kernel's send and receive buffer for each connection. Unset, the kernel tunes them.";
    tcp_uring: bool = "true",
        "Whether TCP uses io_uring where the kernel allows it. Otherwise it uses plain sockets.";

    tipc_eager: Size = "63 KiB",
        "The longest message that goes over TIPC without waiting for its receive.";
    tipc_uring: bool = "true",
        "Whether TIPC uses io_uring where the kernel allows it. Otherwise it uses plain sockets.";

    verbs_device: Option<String> = "",
        "The RDMA device, such as `mlx5_0`. Unset, the nearest one with an active port.";
    verbs_port: Option<u8> = "",
        "The device's port. Unset, its first active one.";
    verbs_gid_index: Option<u8> = "",
        "The GID table entry to address by. Unset, the LID on InfiniBand, and a routable entry on RoCE.";
    verbs_mtu: Option<Size> = "",
        "The largest path MTU to use. Unset, the smaller of the two ports' active MTUs.";
    verbs_service_level: u8 = "0",
        "The service level, from 0 to 15.";
    verbs_pkey: Option<u16> = "",
        "The partition key, such as `0x8001`. Unset, the first of which the port is a full member.";
    verbs_traffic_class: u8 = "0",
        "The traffic class of routed packets: on RoCE, the DSCP value times four.";
    verbs_odp: bool = "false",
        "Whether to use on-demand paging for unregistered memory, where the adapter has it. Peers can then read the \
         whole process.";
    verbs_atomics: bool = "true",
        "Whether the adapter does the atomics of segments that span nodes. Off suits large accumulates better.";
    verbs_eager: Size = "16 KiB",
        "The longest message that goes over verbs without waiting for its receive.";
    verbs_receive_memory: Size = "2 MiB",
        "Locked memory for the receive queue that all peers share.";
    verbs_send_memory: Size = "1 MiB",
        "Locked memory for outgoing frames and for copies of unregistered data.";
}

//! The verbs netmod's parameters.

use nemra_base::params::Size;

nemra_base::params! {
    /// The values that one netmod is opened with.
    pub(crate) struct Params {
        verbs_device: Option<String> = "",
            "The RDMA device, such as `mlx5_0`, or several (`mlx5_0,mlx5_2`). Unset, all with an active port.";
        verbs_port: Option<u8> = "",
            "The port of each device. Unset, all active ones.";
        verbs_rails: u8 = "4",
            "The most ports that a rank uses, from 1 to 4, the fastest first. Each needs 4 MiB of the locked-memory limit.";
        verbs_gid_index: Option<u8> = "",
            "The GID table entry to address by. Unset, the LID on InfiniBand, and a routable entry on RoCE.";
        verbs_mtu: Option<Size> = "",
            "The largest path MTU to use. Unset, the smaller of the two ports' active MTUs.";
        verbs_service_level: u8 = "0",
            "The service level, from 0 to 15.";
        verbs_pkey: Option<u16> = "",
            "The partition key, such as `0x8001`. Unset, the first of which the port is a full member.";
        verbs_traffic_class: Option<u8> = "",
            "The traffic class of routed packets: on RoCE, the DSCP value times four. Unset, the site's or else 106 on \
             RoCE v2, and 0 elsewhere.";
        verbs_cache: bool = "true",
            "Whether plain memory stays registered from one transfer to the next.";
        verbs_relaxed_ordering: bool = "true",
            "Whether the adapter may reorder its writes to a receive buffer, which is faster on most processors.";
        verbs_connections: Option<u32> = "",
            "The most connections that a rank keeps on each rail; past it, idle ones are closed. The adapter, the receive queue and \
             the locked-memory limit also bound it.";
        verbs_odp: bool = "false",
            "Whether to use on-demand paging for unregistered memory, where the adapter has it. Peers can then read the \
             whole process.";
        verbs_atomics: bool = "true",
            "Whether the adapter does the atomics of segments that span nodes. Off suits large accumulates better.";
        verbs_eager: Size = "16 KiB",
            "The longest message that goes over verbs without waiting for its receive.";
        verbs_receive_memory: Option<Size> = "",
            "Locked memory on each rail for the receive queue that all peers share. Unset, 2 to 32.5 MiB by the job's size.";
        verbs_send_memory: Size = "1 MiB",
            "Locked memory on each rail for outgoing frames and for copies of unregistered data.";
    }
}

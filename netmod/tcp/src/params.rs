//! The TCP netmod's parameters.

use nemra_base::params::Size;

nemra_base::params! {
    /// The values that one netmod is opened with.
    pub(crate) struct Params {
        tcp_congestion: Option<String> = "",
            "The kernel's congestion control for each connection, such as `cubic` or `dctcp`. Unset, it is the system's, \
             but `reno` in place of BBR.";
        tcp_eager: Size = "512 KiB",
            "The longest message that goes over TCP without waiting for its receive.";
        tcp_interfaces: Option<String> = "",
            "The interfaces or subnets to offer to peers (`eth0,10.1.0.0/16`), or those to leave out (`^docker0`).";
        tcp_rails: u8 = "4",
            "The most interfaces that get a rail of their own, the fastest first. Below 2, a peer gets one connection, on \
             the first address that answers.";
        tcp_socket_buffer: Option<Size> = "",
            "The kernel's send and receive buffer for each connection. Unset, the kernel tunes them.";
        tcp_uring: bool = "true",
            "Whether TCP uses io_uring where the kernel allows it. Otherwise it uses plain sockets.";
    }
}

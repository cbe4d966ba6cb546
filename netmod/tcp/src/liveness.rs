//! Tells a dead link from a peer that only does not read, by what the peer's kernel answers.
//!
//! Keepalive covers an idle connection, but stops while data is outstanding. `TCP_USER_TIMEOUT` would cover that,
//! but also ends a connection whose window merely stays shut. So it limits only the dial, and [`pulse`] does the rest.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nemra_netmod_socket::Pulse;
use socket2::{Socket, TcpKeepalive};

/// From Linux 6.15 on: the longest pause between retransmissions, and between probes of a shut window.
const TCP_RTO_MAX_MS: i32 = 44;
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);

/// Has the kernel end an idle connection whose peer is silent for `timeout`, or for 3 s if that is longer.
pub(crate) fn keep_alive(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let timeout = timeout.as_secs().clamp(3, 32_000);
    let (idle, interval) = (timeout * 2 / 5, timeout.div_ceil(10));
    let probes = ((timeout - idle) / interval - 1).max(2);
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(idle));
    socket.set_tcp_keepalive(&keepalive.with_interval(Duration::from_secs(interval)).with_retries(probes as u32))
}

/// Has the kernel probe often enough for [`pulse`] to notice within `timeout`, if it knows how.
pub(crate) fn limit_backoff(socket: &Socket, timeout: Duration) {
    let millis = (timeout / 5).clamp(Duration::from_secs(1), LONGEST_BACKOFF).as_millis() as i32;
    // SAFETY: the option's value is an `int`.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, TCP_RTO_MAX_MS, (&raw const millis).cast(), 4) };
}

/// How many bytes were sent that the peer's kernel has not acknowledged.
pub(crate) fn unacknowledged(socket: &Socket) -> Option<i32> {
    let mut count = 0i32;
    // SAFETY: the call writes one `int`.
    (unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } == 0).then_some(count)
}

/// How the peer's kernel answers. It is silent a little before `timeout`, since the caller asks twice.
pub(crate) fn pulse(socket: &Socket, timeout: Duration) -> Pulse {
    let (queued, mut len) = (unacknowledged(socket).unwrap_or(0), size_of::<libc::tcp_info>() as libc::socklen_t);
    // SAFETY: all zeroes are a valid `tcp_info`, and the call writes at most the value that it is given.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len);
        info
    };
    let quiet = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    // A long quiet alone means nothing, since the kernel backs off from a peer that answers "no room".
    let unanswered = info.tcpi_probes >= 2 || (info.tcpi_unacked > 0 && info.tcpi_last_data_sent < quiet);
    if queued == 0 {
        Pulse::Settled
    } else if unanswered && Duration::from_millis(quiet.into()) >= timeout.mul_f32(0.75) {
        Pulse::Silent
    } else {
        Pulse::Outstanding
    }
}

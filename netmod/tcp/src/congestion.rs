//! Chooses the connections' congestion control.

use nemra_base::{Error, ErrorKind, Result};
use socket2::{Domain, Socket, Type};

/// The name to set on each socket, or `None` to keep the system's.
///
/// BBR paces packets with timers, which suits long paths, and costs a tenth to a fifth of the bandwidth where the CPU
/// is the limit. Reno is open to every user, and at a cluster's round-trip times it is how Linux's usual CUBIC acts.
pub(crate) fn choose(wanted: Option<&str>) -> Result<Option<String>> {
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None);
    let probe = probe.map_err(|error| Error::system("listen on a tcp port", error))?;
    let Some(name) = wanted else {
        let is_bbr = probe.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr"));
        return Ok((is_bbr && probe.set_tcp_congestion(b"reno").is_ok()).then(|| "reno".to_owned()));
    };
    probe.set_tcp_congestion(name.as_bytes()).map_err(|error| {
        let remedy = "name one from the sysctl `net.ipv4.tcp_allowed_congestion_control`";
        Error::new(
            ErrorKind::Config,
            format!("`tcp_congestion` is `{name}`, which the kernel refuses: {error}; {remedy}"),
        )
    })?;
    Ok(Some(name.to_owned()))
}

//! Opening the netmods that the user has selected.

use nemra_netmod::params::Selection;
use nemra_netmod::{Error, ErrorKind, Netmod, Result, Setup, notice};
use nemra_shm::{Meeting, Shm};

/// Opens any netmod by name, for a job of one rank.
pub(crate) fn open_alone(name: &str, setup: &Setup) -> Result<Box<dyn Netmod>> {
    match name {
        "shm" => Ok(Box::new(Shm::open(Meeting::begin(setup)?.finish()?, &setup.params))),
        _ => open_one(name, setup),
    }
}

/// Opens one of the netmods between nodes, by name.
fn open_one(name: &str, setup: &Setup) -> Result<Box<dyn Netmod>> {
    match name {
        "verbs" => nemra_netmod_verbs::open(setup),
        "tipc" => Ok(Box::new(nemra_netmod_tipc::open(setup)?)),
        "tcp" => Ok(Box::new(nemra_netmod_tcp::open(setup)?)),
        _ => unreachable!("the `netmods` parameter admits no other name"),
    }
}

/// The usable netmods, the preferred first. A job that shared memory covers has none, and listens on no port.
pub(super) fn open(setup: &Setup, needed: bool) -> Result<Vec<Box<dyn Netmod>>> {
    let by_name = matches!(setup.params.netmods, Selection::Only(_));
    let mut netmods = Vec::new();
    for name in setup.params.netmods.chosen().filter(|&name| name != "shm" && (needed || by_name)) {
        match open_one(name, setup) {
            Ok(netmod) => {
                tracing::info!("opened {name}: {}", netmod.describe().join(", "));
                netmods.extend(needed.then_some(netmod));
            }
            Err(cause) if by_name || cause.kind() == ErrorKind::Config => {
                return Err(Error::new(cause.kind(), format!("{} cannot use the netmod {name}: {cause}", setup.rank)));
            }
            // Falling back from an adapter that is there costs the user too much to pass in silence.
            Err(cause)
                if cause.kind() != ErrorKind::Unavailable
                    || (name == "verbs" && nemra_netmod_verbs::device_present()) =>
            {
                notice(setup.rank, format_args!("not using {name}: {cause}; NEMRA_NETMODS=^{name} ends this notice"));
            }
            Err(cause) => tracing::debug!("not using {name}: {cause}"),
        }
    }
    if needed && netmods.is_empty() {
        let remedy = "add one such as `tcp` to NEMRA_NETMODS; `nemra info` lists them";
        let text = format!("{} has no netmod for the ranks that shared memory does not reach; {remedy}", setup.rank);
        return Err(Error::new(ErrorKind::Config, text));
    }
    Ok(netmods)
}

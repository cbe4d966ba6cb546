//! The open adapter: what all peers share of it, and the errors that name it.

use std::fmt::Display;
use std::path::Path;
use std::{fs, io};

use nemra_base::params::Size;
use nemra_base::{Error, ErrorKind, Rank, Result, limits, notice};
use nemra_netmod::Setup;
use nemra_verbs::{
    Access, Attachment, BeaconAddress, Buffer, CompletionQueue, Device, DeviceLimits, Devices, Domain, Gid, GidKind,
    LinkLayer, Pages, QueuePair, Shape, SharedReceiveQueue,
};
use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::choice::{Candidate, Choice, choose, unavailable};
use crate::params::Params;

const NO_DEVICE: &str = "this node has no InfiniBand or RoCE device; load its driver with `modprobe`, or add \
                         soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`";
const NO_PROVIDER: &str = "libibverbs cannot use this node's RDMA device; install `ibverbs-providers`, run \
                           `modprobe ib_uverbs`, and give a container /dev/infiniband";

/// The least share of the locked-memory limit with which a rail's queues are of use.
const LOCKED_PER_RAIL: usize = 4 << 20;

pub(crate) struct Adapter {
    pub(crate) domain: Domain,
    pub(crate) choice: Choice,
}

impl Adapter {
    /// One for each port that is to be a rail, the best first.
    pub(crate) fn open_all(params: &Params, setup: &Setup) -> Result<Vec<Self>> {
        // Every queue locks memory, and the budget for transfers follows from the limit, so it cannot wait for a failure.
        limits::raise(Resource::RLIMIT_MEMLOCK);
        // Each device takes two, and the library reads many files.
        limits::expect_files(32);
        let devices = usable_devices(params, setup.rank)?;
        let (mut candidates, mut broken) = (Vec::new(), None);
        for device in &devices {
            for number in (1..=device.limits().ports).filter(|&it| params.verbs_port.is_none_or(|only| it == only)) {
                let name = device.name();
                match device.port(number) {
                    Ok(port) => candidates.push(Candidate {
                        device: name.to_owned(),
                        port,
                        near: is_near(name).unwrap_or(false),
                        gigabits: gigabits(name, number).unwrap_or(0),
                        site_class: site_class(name, number),
                    }),
                    Err(cause) => broken = Some(Error::system(format!("query port {number} of {name}"), cause)),
                }
            }
        }
        let mut choices = match (choose(candidates, params, setup.on_node.index), broken) {
            (Err(error), Some(broken)) if error.kind() == ErrorKind::Unavailable => return Err(broken),
            (choices, _) => choices?,
        };
        choices.truncate((locked_memory_limit().unwrap_or(usize::MAX) / LOCKED_PER_RAIL).max(1));
        let open = |(index, choice): (usize, &Choice)| {
            let device = devices.iter().find(|device| device.name() == choice.device).expect("it was a candidate");
            // Each rail reads its device's events, so two ports of one device cannot share its context.
            let domain = match choices[..index].iter().any(|earlier| earlier.device == choice.device) {
                true => Devices::list().and_then(|all| Domain::new(&all.open(&choice.device)?)),
                false => Domain::new(device),
            };
            let domain = domain.map_err(|cause| Error::system(format!("use {}", choice.device), cause))?;
            Ok(Self { domain, choice: choice.clone() })
        };
        choices.iter().enumerate().map(open).collect()
    }

    pub(crate) fn label(&self) -> String {
        format!("verbs {}:{}", self.choice.device, self.choice.port.number)
    }

    pub(crate) fn limits(&self) -> &DeviceLimits {
        self.domain.device().limits()
    }

    pub(crate) fn attachment(&self) -> Attachment {
        Attachment { port: self.choice.port.number, pkey_index: self.choice.pkey_index }
    }

    /// The address of a beacon at `gid`, as seen from this port.
    pub(crate) fn beacon_address(&self, gid: Gid) -> Option<BeaconAddress> {
        let Choice { port, pkey_index, gid: local, .. } = &self.choice;
        match local.kind {
            GidKind::InfiniBand => {
                Some(BeaconAddress::InfiniBand { gid, pkey: *port.pkeys.get(*pkey_index as usize)? })
            }
            GidKind::RoceV2 => Some(BeaconAddress::Ip { gid, interface: local.interface }),
            // The connection manager would speak version 2, and its silence would prove nothing.
            GidKind::RoceV1 => None,
        }
    }

    pub(crate) fn buffer(&self, len: usize, access: Access) -> Result<Buffer> {
        let pages = limits::retrying(|| Pages::new(len))
            .map_err(|cause| Error::system(format_args!("allocate {len} bytes for the queues of verbs"), cause))?;
        let failed = |cause| self.failed(format!("register {}", Size(len.next_multiple_of(1024))), cause);
        Buffer::register(&self.domain, pages, access).map_err(failed)
    }

    /// The leanest shape of a queue pair with up to `inline` bytes inline that the adapter makes. No query tells it.
    pub(crate) fn find_shape(
        &self,
        most: Shape,
        completions: &CompletionQueue,
        inbox: &SharedReceiveQueue,
    ) -> Result<Shape> {
        let mut refusal = None;
        for inline in [most.inline, 128, 96, 64, 32, 0] {
            for shape in [true, false].map(|lean| Shape { inline, lean, ..most }) {
                match limits::retrying(|| {
                    QueuePair::reliable(&self.domain, completions, Some(inbox), self.attachment(), shape)
                }) {
                    Ok(_) => return Ok(shape),
                    Err(cause) => refusal = Some(cause),
                }
            }
        }
        Err(self.failed("make a queue pair", refusal.expect("it has tried")))
    }

    /// The error of an `action` that locks memory, as registering and making any queue do.
    #[cold]
    pub(crate) fn failed(&self, action: impl Display, cause: io::Error) -> Error {
        let action = format!("{action} with {}", self.choice.device);
        match (cause.raw_os_error().map(Errno::from_raw), locked_memory_limit()) {
            (Some(Errno::ENOMEM | Errno::EPERM), Some(limit)) => Error::new(
                ErrorKind::Exhausted,
                format!("cannot {action}: the locked-memory limit is {}; raise `ulimit -l`", Size(limit)),
            ),
            _ => Error::system(action, cause),
        }
    }

    pub(crate) fn describe(&self) -> String {
        let Choice { device, port, gid, mtu, global, .. } = &self.choice;
        let address = match (port.link, global) {
            (LinkLayer::InfiniBand, false) => format!("LID {}", port.lid),
            _ => format!("GID {} ({})", gid.index, gid.gid.to_canonical()),
        };
        let fabric = match gid.kind {
            GidKind::InfiniBand => "InfiniBand",
            GidKind::RoceV1 => "RoCE v1",
            GidKind::RoceV2 => "RoCE v2",
        };
        format!("{device} port {}: {fabric}, {address}, MTU {}", port.number, mtu.bytes())
    }
}

/// Whether the kernel has an RDMA device, whatever the libraries can do with it.
pub(crate) fn has_hardware() -> bool {
    fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

/// The limit, if one binds this process.
pub(crate) fn locked_memory_limit() -> Option<usize> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (limit != RLIM_INFINITY && !may_lock_any_amount()).then_some(limit as usize)
}

/// Whether the limit does not bind this process. A capability inside a user namespace does not count.
fn may_lock_any_amount() -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let read = |file| fs::read_to_string(format!("/proc/self/{file}")).unwrap_or_default();
    let status = read("status");
    let capabilities =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    capabilities.is_some_and(|set| set & CAP_IPC_LOCK != 0) && read("uid_map").contains(&u32::MAX.to_string())
}

/// Opens the devices that the parameters allow and that have what the netmod needs: at least one.
fn usable_devices(params: &Params, rank: Rank) -> Result<Vec<Device>> {
    let no_device = || unavailable(if has_hardware() { NO_PROVIDER } else { NO_DEVICE });
    let devices = Devices::list().map_err(|cause| match cause.raw_os_error().map(Errno::from_raw) {
        None if cause.kind() == io::ErrorKind::NotFound => unavailable(format!(
            "cannot load libibverbs ({cause}); install version 35 or later, as with `apt install libibverbs1 \
             ibverbs-providers`"
        )),
        Some(Errno::ENOSYS) => no_device(),
        Some(Errno::EMFILE | Errno::ENFILE) => Error::system("list the RDMA devices", cause),
        _ => unavailable(format!("cannot list the RDMA devices: {cause}; see `ibv_devices`")),
    })?;
    let mut names = devices.names();
    if let Some(wanted) = params.verbs_device.as_ref().filter(|_| !names.is_empty()) {
        let wanted = Vec::from_iter(wanted.split(',').map(str::trim));
        if let Some(wanted) = wanted.iter().find(|wanted| !names.iter().any(|name| name == *wanted)) {
            let known = names.join(", ");
            return Err(unavailable(format!(
                "there is no RDMA device `{wanted}`; set `verbs_device` to one of {known}"
            )));
        }
        names.retain(|name| wanted.contains(&name.as_str()));
    }
    if let Some(Err(cause)) = names.first().map(|_| devices.prepare_for_fork()) {
        notice(
            rank,
            format_args!("must not fork, since libibverbs cannot prepare for it: {cause}; set RDMAV_FORK_SAFE=1"),
        );
    }
    let (mut usable, mut error) = (Vec::new(), no_device());
    for name in names {
        match devices.open(&name) {
            Ok(device) if device.limits().shared_queue_depth > 0 => usable.push(device),
            Ok(_) => error = unavailable(format!("{name} has no shared receive queues; use another device or netmod")),
            Err(cause) if matches!(cause.raw_os_error().map(Errno::from_raw), Some(Errno::EMFILE | Errno::ENFILE)) => {
                error = Error::system(format_args!("open {name}"), cause);
            }
            Err(cause) => {
                let remedy = "check the permissions of /dev/infiniband/uverbs*, and `ulimit -l`";
                error = unavailable(format!("cannot open {name}: {cause}; {remedy}"));
            }
        }
    }
    if usable.is_empty() { Err(error) } else { Ok(usable) }
}

fn is_near(device: &str) -> Option<bool> {
    let node = fs::read_to_string(format!("/sys/class/infiniband/{device}/device/numa_node")).ok()?;
    let cpu = nix::sched::sched_getcpu().ok()?;
    Some(Path::new(&format!("/sys/devices/system/node/node{}/cpu{cpu}", node.trim())).exists())
}

/// The whole part of a rate such as `2.5 Gb/sec (1X SDR)`.
fn gigabits(device: &str, port: u8) -> Option<u32> {
    let rate = fs::read_to_string(format!("/sys/class/infiniband/{device}/ports/{port}/rate")).ok()?;
    rate.split([' ', '.']).next()?.parse().ok()
}

/// The class that the port's driver has been told to use for all RoCE traffic.
fn site_class(device: &str, port: u8) -> Option<u8> {
    let text = fs::read_to_string(format!("/sys/class/infiniband/{device}/tc/{port}/traffic_class")).ok()?;
    text.lines().find_map(|line| line.strip_prefix("Global tclass=")?.trim().parse().ok())
}

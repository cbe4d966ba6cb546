//! Finding and opening adapters.

use std::cell::Cell;
use std::ffi::CStr;
use std::rc::Rc;
use std::{io, mem, ptr};

use crate::imitate::IMITATION;
use crate::sys::*;

/// The node's InfiniBand and RoCE adapters.
pub struct Devices {
    list: Handle<*mut ibv_device>,
    len: usize,
}

impl Devices {
    /// Lists the adapters. The error is `NotFound` without libibverbs, and `ENOSYS` without the kernel's support.
    pub fn list() -> io::Result<Self> {
        let (library, mut len) = (load_verbs()?, 0);
        // SAFETY: the list is new.
        let list = unsafe { handle!((library.ibv_get_device_list)(&mut len), verbs().ibv_free_device_list) }?;
        Ok(Self { list, len: len as usize })
    }

    /// Makes registered memory safe across `fork`. Before Linux 5.13 this fails once any library has registered some.
    pub fn prepare_for_fork(&self) -> io::Result<()> {
        // SAFETY: plain calls.
        unsafe {
            match (verbs().ibv_is_fork_initialized)() {
                IBV_FORK_UNNEEDED => Ok(()),
                _ => check((verbs().ibv_fork_init)()),
            }
        }
    }

    fn entries(&self) -> impl Iterator<Item = (String, *mut ibv_device)> {
        // SAFETY: the list holds `len` devices, which live as long as it does and have terminated names.
        (0..self.len).filter_map(|index| unsafe {
            let device = *self.list.raw().add(index);
            let name = CStr::from_ptr((*device).name.as_ptr()).to_string_lossy().into_owned();
            // iWARP connects its queue pairs in another way.
            ((*device).transport_type == IBV_TRANSPORT_IB).then_some((name, device))
        })
    }

    /// Their names, such as `mlx5_0`.
    pub fn names(&self) -> Vec<String> {
        self.entries().map(|(name, _)| name).collect()
    }

    /// Opens the one called `name`.
    pub fn open(&self, name: &str) -> io::Result<Device> {
        let (name, device) = self.entries().find(|entry| entry.0 == name).ok_or(nix::Error::ENODEV)?;
        // SAFETY: the device is in the list, an open context outlives the list, and zeroes are valid attributes.
        unsafe {
            let context = handle!((verbs().ibv_open_device)(device), verbs().ibv_close_device)?;
            set_nonblocking((*context.raw()).async_fd)?;
            let mut attributes = mem::zeroed();
            let query = extended_operations(context.raw()).query_device_ex;
            check(query(context.raw(), ptr::null_mut(), &mut attributes, size_of::<ibv_device_attr_ex>()))?;
            Ok(Device(Rc::new(Open {
                context,
                name,
                limits: DeviceLimits::of(&attributes),
                queue_pairs: Cell::new(0),
            })))
        }
    }
}

/// What an adapter can do.
#[derive(Clone, Copy, Debug)]
pub struct DeviceLimits {
    /// The number of ports. They count from 1.
    pub ports: u8,
    /// The most queue pairs, of all processes together.
    pub queue_pairs: u32,
    /// The most requests in a queue pair's queue.
    pub queue_depth: u32,
    /// The most requests in a shared receive queue; zero if it has none.
    pub shared_queue_depth: u32,
    /// The most entries in a completion queue.
    pub completions: u32,
    /// The longest region.
    pub region_len: u64,
    /// The most reads and atomics that a queue pair can have outstanding.
    pub reads_issued: u8,
    /// The most reads and atomics that a queue pair can serve at once.
    pub reads_served: u8,
    /// Whether it has 64-bit atomics.
    pub atomics: bool,
    /// Whether [`Domain::register_on_demand`](crate::Domain::register_on_demand) serves reads and writes.
    pub on_demand_paging: bool,
}

impl DeviceLimits {
    fn of(extended: &ibv_device_attr_ex) -> Self {
        let (basic, paging) = (&extended.orig_attr, &extended.odp_caps);
        let transfers = IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE;
        Self {
            ports: basic.phys_port_cnt.max(IMITATION.failing_port.unwrap_or(0) as u8),
            queue_pairs: IMITATION.queue_pairs.unwrap_or(basic.max_qp as u32),
            queue_depth: basic.max_qp_wr as u32,
            shared_queue_depth: if basic.max_srq > 0 { basic.max_srq_wr as u32 } else { 0 },
            completions: IMITATION.completions.unwrap_or(basic.max_cqe as u32),
            region_len: basic.max_mr_size,
            reads_issued: basic.max_qp_init_rd_atom.min(255) as u8,
            reads_served: basic.max_qp_rd_atom.min(255) as u8,
            atomics: basic.atomic_cap != IBV_ATOMIC_NONE,
            on_demand_paging: paging.general_caps & u64::from(IBV_ODP_SUPPORT_IMPLICIT) != 0
                && paging.rc_odp_caps & transfers == transfers,
        }
    }
}

struct Open {
    context: Handle<ibv_context>,
    name: String,
    limits: DeviceLimits,
    queue_pairs: Cell<u32>,
}

/// An open adapter.
#[derive(Clone)]
pub struct Device(Rc<Open>);

impl Device {
    /// Its name, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What it can do.
    pub fn limits(&self) -> &DeviceLimits {
        &self.0.limits
    }

    /// Whether this process is a forked child of the one that opened it, and so must not use it.
    pub fn is_inherited(&self) -> bool {
        self.0.context.is_inherited()
    }

    /// How many queue pairs exist on it.
    pub(crate) fn queue_pairs(&self) -> &Cell<u32> {
        &self.0.queue_pairs
    }

    pub(crate) fn raw(&self) -> *mut ibv_context {
        self.0.context.raw()
    }
}

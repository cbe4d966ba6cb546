//! Finding and opening adapters.

use std::ffi::CStr;
use std::rc::Rc;
use std::{io, mem, ptr};

use rdma_sys::*;

use crate::sys::{Handle, check, handle, set_nonblocking};

/// The node's InfiniBand and RoCE adapters.
pub struct Devices {
    list: Handle<*mut ibv_device>,
    len: usize,
}

impl Devices {
    /// Lists the adapters. The error is `EOPNOTSUPP` without libibverbs, and `ENOSYS` without the kernel's support.
    ///
    /// It also makes registered memory safe across `fork`, which old kernels need done before any registration.
    pub fn list() -> io::Result<Self> {
        let mut len = 0;
        // SAFETY: plain calls; the list is new.
        unsafe {
            let list = handle!(ibv_get_device_list(&mut len), ibv_free_device_list)?;
            if len > 0 && ibv_is_fork_initialized() != IBV_FORK_UNNEEDED {
                check(ibv_fork_init())?;
            }
            Ok(Self { list, len: len as usize })
        }
    }

    fn entries(&self) -> impl Iterator<Item = (String, *mut ibv_device)> {
        // SAFETY: the list holds `len` devices, which live as long as it does and have terminated names.
        (0..self.len).filter_map(|index| unsafe {
            let device = *self.list.raw().add(index);
            let name = CStr::from_ptr(ibv_get_device_name(device)).to_string_lossy().into_owned();
            // iWARP connects its queue pairs in another way.
            ((*device).transport_type == ibv_transport_type::IBV_TRANSPORT_IB).then_some((name, device))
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
            let context = handle!(ibv_open_device(device), ibv_close_device)?;
            set_nonblocking((*context.raw()).async_fd)?;
            let mut attributes = mem::zeroed();
            check(ibv_query_device_ex(context.raw(), ptr::null(), &mut attributes))?;
            Ok(Device(Rc::new(Open { context, name, limits: DeviceLimits::of(&attributes) })))
        }
    }
}

/// What an adapter can do.
#[derive(Clone, Copy, Debug)]
pub struct DeviceLimits {
    /// The number of ports. They count from 1.
    pub ports: u8,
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
        let transfers =
            (ibv_odp_transport_cap_bits::IBV_ODP_SUPPORT_READ | ibv_odp_transport_cap_bits::IBV_ODP_SUPPORT_WRITE).0;
        Self {
            ports: basic.phys_port_cnt,
            queue_depth: basic.max_qp_wr as u32,
            shared_queue_depth: if basic.max_srq > 0 { basic.max_srq_wr as u32 } else { 0 },
            completions: basic.max_cqe as u32,
            region_len: basic.max_mr_size,
            reads_issued: basic.max_qp_init_rd_atom.min(255) as u8,
            reads_served: basic.max_qp_rd_atom.min(255) as u8,
            atomics: basic.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE,
            on_demand_paging: paging.general_caps & u64::from(ibv_odp_general_caps::IBV_ODP_SUPPORT_IMPLICIT.0) != 0
                && paging.per_transport_caps.rc_odp_caps & transfers == transfers,
        }
    }
}

struct Open {
    context: Handle<ibv_context>,
    name: String,
    limits: DeviceLimits,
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

    pub(crate) fn raw(&self) -> *mut ibv_context {
        self.0.context.raw()
    }
}

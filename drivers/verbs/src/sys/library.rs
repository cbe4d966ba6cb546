//! Loading libibverbs and librdmacm on first use, so that neither a build nor a node without adapters needs them.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;
use std::sync::LazyLock;

use libc::sockaddr;
use libloading::Library;

use super::abi::*;

macro_rules! library {
    ($table:ident, $file:literal { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// It lives in a static, and so is never unloaded.
            _library: Library,
        }

        impl $table {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the library's constructors need nothing of the caller, and these are its functions' types.
                unsafe {
                    let library = Library::new($file)?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

library!(Verbs, "libibverbs.so.1" {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_is_fork_initialized() -> u32;
    ibv_fork_init() -> c_int;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    ibv_destroy_ah(*mut ibv_ah) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_wc_status_str(u32) -> *const c_char;
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    // It takes `ibv_qp_init_attr`, with which the extended attributes begin.
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
});

library!(ConnectionManager, "librdmacm.so.1" {
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_destroy_event_channel(*mut rdma_event_channel);
    rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, u32) -> c_int;
    rdma_destroy_id(*mut rdma_cm_id) -> c_int;
    rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    rdma_bind_addr(*mut rdma_cm_id, *mut sockaddr) -> c_int;
    rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
    rdma_resolve_addr(*mut rdma_cm_id, *mut sockaddr, *mut sockaddr, c_int) -> c_int;
    rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
    rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
});

static VERBS: LazyLock<Result<Verbs, libloading::Error>> = LazyLock::new(Verbs::load);
static CONNECTION_MANAGER: LazyLock<Result<ConnectionManager, libloading::Error>> =
    LazyLock::new(ConnectionManager::load);

fn loaded<T>(table: &'static Result<T, libloading::Error>) -> io::Result<&'static T> {
    table.as_ref().map_err(|cause| io::Error::new(io::ErrorKind::NotFound, cause.to_string()))
}

pub(crate) fn load_verbs() -> io::Result<&'static Verbs> {
    loaded(&VERBS)
}

/// For a caller that holds one of the library's objects.
pub(crate) fn verbs() -> &'static Verbs {
    load_verbs().expect("an object came from the library")
}

pub(crate) fn load_manager() -> io::Result<&'static ConnectionManager> {
    loaded(&CONNECTION_MANAGER)
}

/// Like [`verbs`].
pub(crate) fn manager() -> &'static ConnectionManager {
    load_manager().expect("an object came from the library")
}

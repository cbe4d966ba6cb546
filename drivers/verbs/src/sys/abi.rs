// The part of rdma-core's binary interface that the driver uses, under its C names.
//
// `hw-tests/layouts` includes this file too, with macros that compare each line with bindings made from the headers.
// For that, a constant stands under the name of its C enum. A field that those bindings call otherwise has their name
// in brackets, and padding has empty ones. `@start` and `@end` mark the part of a struct that the library allocates.

use std::ffi::{c_char, c_int, c_void};

constants! {
    ibv_transport_type { IBV_TRANSPORT_IB = 0, }
    { IBV_FORK_UNNEEDED = 2, IBV_GID_TYPE_ROCE_V1 = 1, IBV_GID_TYPE_ROCE_V2 = 2, IBV_LINK_LAYER_ETHERNET = 2, }
    ibv_atomic_cap { IBV_ATOMIC_NONE = 0, }
    ibv_odp_general_caps { IBV_ODP_SUPPORT_IMPLICIT = 1 << 1, }
    ibv_odp_transport_cap_bits { IBV_ODP_SUPPORT_WRITE = 1 << 2, IBV_ODP_SUPPORT_READ = 1 << 3, }
    ibv_port_state { IBV_PORT_ACTIVE = 4, }
    ibv_mtu { IBV_MTU_256 = 1, IBV_MTU_4096 = 5, }
    ibv_event_type {
        IBV_EVENT_CQ_ERR = 0,
        IBV_EVENT_QP_FATAL = 1,
        IBV_EVENT_QP_REQ_ERR = 2,
        IBV_EVENT_QP_ACCESS_ERR = 3,
        IBV_EVENT_DEVICE_FATAL = 8,
        IBV_EVENT_PORT_ACTIVE = 9,
        IBV_EVENT_PORT_ERR = 10,
        IBV_EVENT_SRQ_ERR = 14,
    }
    ibv_access_flags {
        IBV_ACCESS_LOCAL_WRITE = 1,
        IBV_ACCESS_REMOTE_WRITE = 1 << 1,
        IBV_ACCESS_REMOTE_READ = 1 << 2,
        IBV_ACCESS_REMOTE_ATOMIC = 1 << 3,
        IBV_ACCESS_ON_DEMAND = 1 << 6,
        IBV_ACCESS_RELAXED_ORDERING = 1 << 20,
    }
    ibv_wc_status { IBV_WC_SUCCESS = 0, IBV_WC_REM_ACCESS_ERR = 10, IBV_WC_RETRY_EXC_ERR = 12, }
    ibv_qp_type { IBV_QPT_RC = 2, IBV_QPT_UD = 4, }
    ibv_qp_state { IBV_QPS_RESET = 0, IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6, }
    ibv_qp_init_attr_mask { IBV_QP_INIT_ATTR_PD = 1, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS = 1 << 6, }
    ibv_qp_create_send_ops_flags {
        IBV_QP_EX_WITH_RDMA_WRITE = 1,
        IBV_QP_EX_WITH_SEND = 1 << 2,
        IBV_QP_EX_WITH_RDMA_READ = 1 << 4,
        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP = 1 << 5,
        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD = 1 << 6,
    }
    ibv_qp_attr_mask {
        IBV_QP_STATE = 1,
        IBV_QP_ACCESS_FLAGS = 1 << 3,
        IBV_QP_PKEY_INDEX = 1 << 4,
        IBV_QP_PORT = 1 << 5,
        IBV_QP_QKEY = 1 << 6,
        IBV_QP_AV = 1 << 7,
        IBV_QP_PATH_MTU = 1 << 8,
        IBV_QP_TIMEOUT = 1 << 9,
        IBV_QP_RETRY_CNT = 1 << 10,
        IBV_QP_RNR_RETRY = 1 << 11,
        IBV_QP_RQ_PSN = 1 << 12,
        IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
        IBV_QP_MIN_RNR_TIMER = 1 << 15,
        IBV_QP_SQ_PSN = 1 << 16,
        IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
        IBV_QP_DEST_QPN = 1 << 20,
    }
    ibv_wr_opcode {
        IBV_WR_RDMA_WRITE = 0,
        IBV_WR_SEND = 2,
        IBV_WR_RDMA_READ = 4,
        IBV_WR_ATOMIC_CMP_AND_SWP = 5,
        IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
    }
    ibv_send_flags { IBV_SEND_SIGNALED = 1 << 1, IBV_SEND_INLINE = 1 << 3, }
    rdma_port_space { RDMA_PS_UDP = 0x111, }
    rdma_cm_event_type {
        RDMA_CM_EVENT_ADDR_RESOLVED = 0,
        RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
        RDMA_CM_EVENT_ROUTE_ERROR = 3,
        RDMA_CM_EVENT_UNREACHABLE = 7,
    }
}

pub(crate) enum ibv_pd {}
pub(crate) enum ibv_ah {}

/// A pointer that the driver never follows.
pub(crate) type Unused = *mut c_void;

structs! {
    struct ibv_device @start { _ops: [Unused; 2], node_type: u32, transport_type: u32, name: [c_char; 64], }

    struct ibv_context_ops {
        _before_poll (): [Unused; 11],
        poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
        req_notify_cq: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
        _before_shared (): [Unused; 7],
        post_srq_recv: unsafe extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
        _before_post (): [Unused; 4],
        post_send: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
        post_recv: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
        _rest (): [Unused; 5],
    }
    struct ibv_context @start {
        device: *mut ibv_device,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
    }
    struct verbs_context @end {
        query_port: unsafe extern "C" fn(*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int,
        _before_query (): [Unused; 26],
        query_device_ex: unsafe extern "C" fn(*mut ibv_context, Unused, *mut ibv_device_attr_ex, usize) -> c_int,
        _before_create (): [Unused; 5],
        create_qp_ex: Option<unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp>,
        _rest (): [Unused; 4],
        _placeholder (_ABI_placeholder3): u64,
        sz: usize,
    }

    struct ibv_device_attr {
        fw_ver: [c_char; 64],
        _guids (): [u64; 2],
        max_mr_size: u64,
        page_size_cap: u64,
        _ids (): [u32; 3],
        max_qp: c_int,
        max_qp_wr: c_int,
        _before_cqe (): [c_int; 4],
        max_cqe: c_int,
        _before_served (): [c_int; 2],
        max_qp_rd_atom: c_int,
        _before_issued (): [c_int; 2],
        max_qp_init_rd_atom: c_int,
        max_ee_init_rd_atom: c_int,
        atomic_cap: u32,
        _before_shared (): [c_int; 11],
        max_srq: c_int,
        max_srq_wr: c_int,
        max_srq_sge: c_int,
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
    }
    struct ibv_odp_caps { general_caps: u64, rc_odp_caps (per_transport_caps.rc_odp_caps): u32, _rest (): [u32; 2], }
    struct ibv_device_attr_ex @start {
        orig_attr: ibv_device_attr,
        comp_mask: u32,
        odp_caps: ibv_odp_caps,
        _rest (): [u64; 32],
    }
    struct ibv_port_attr @start {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        port_cap_flags: u32,
        max_msg_sz: u32,
        _counters (): [u32; 2],
        pkey_tbl_len: u16,
        lid: u16,
        sm_lid: u16,
        _before_link (): [u8; 8],
        link_layer: u8,
        flags: u8,
        _rest (): [u32; 4],
    }
    struct ibv_gid { raw: [u8; 16], _aligned (): [u64; 0], }
    struct ibv_gid_entry { gid: ibv_gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32, }
    union ibv_async_event_element_t { qp: *mut ibv_qp, port_num: c_int, }
    struct ibv_async_event { element: ibv_async_event_element_t, event_type: u32, }

    struct ibv_mr { context: Unused, pd: Unused, addr: Unused, length: usize, handle: u32, lkey: u32, rkey: u32, }
    struct ibv_global_route { dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, }
    struct ibv_ah_attr {
        grh: ibv_global_route,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }

    struct ibv_comp_channel @start { context: Unused, fd: c_int, }
    struct ibv_cq @start { context: *mut ibv_context, channel: Unused, cq_context: Unused, handle: u32, cqe: c_int, }
    struct ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data (imm_data_invalidated_rkey_union): u32,
        qp_num: u32,
        _rest (): [u32; 4],
    }

    struct ibv_srq @start { context: *mut ibv_context, }
    struct ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32, }
    struct ibv_srq_init_attr { srq_context: Unused, attr: ibv_srq_attr, }

    struct ibv_qp @start { context: *mut ibv_context, _parts (): [Unused; 5], handle: u32, qp_num: u32, }
    struct ibv_qp_cap { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32, }
    struct ibv_qp_init_attr_ex {
        qp_context: Unused,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        cap: ibv_qp_cap,
        qp_type: u32,
        sq_sig_all: c_int,
        comp_mask: u32,
        pd: *mut ibv_pd,
        _before_operations (): [u64; 7],
        send_ops_flags: u64,
    }
    struct ibv_qp_attr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr,
        pkey_index: u16,
        _before_reads (): [u8; 4],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _alternative (): [u8; 2],
        rate_limit: u32,
    }

    struct ibv_sge { addr: u64, length: u32, lkey: u32, }
    struct ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int, }
    struct rdma_t { remote_addr: u64, rkey: u32, }
    struct atomic_t { remote_addr: u64, compare_add: u64, swap: u64, rkey: u32, }
    struct ud_t { ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32, }
    union wr_t { rdma: rdma_t, atomic: atomic_t, ud: ud_t, }
    struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data (imm_data_invalidated_rkey_union): u32,
        wr: wr_t,
        _rest (): std::mem::MaybeUninit<[u64; 7]>,
    }

    struct rdma_event_channel { fd: c_int, }
    struct rdma_cm_id @start { _parts (): [Unused; 4], source (route.addr.src_addr_union): libc::sockaddr_storage, }
    struct rdma_cm_event @start { id: Unused, listen_id: Unused, event: u32, status: c_int, }
    struct rdma_conn_param { private_data: Unused, _numbers (): [u8; 7], qp_num: u32, }
}

//! What an adapter reports outside completions.

use std::mem::MaybeUninit;

use crate::Device;
use crate::sys::*;

/// An asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The port with this number has lost its link.
    PortDown(u8),
    /// The port with this number has become active.
    PortUp(u8),
    /// The queue pair with this number has entered the error state, say because its peer made a bad access.
    QueuePairFailed(u32),
    /// The named part, which all queue pairs need, has failed for good.
    Fatal(&'static str),
    /// Any other, by its `ibv_event_type`.
    Other(u32),
}

impl Device {
    /// Takes and acknowledges the next event, without waiting.
    pub fn next_event(&self) -> Option<Event> {
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the device is open. The type says which member is set, and a queue pair lives until its event is
        // acknowledged.
        unsafe {
            if (verbs().ibv_get_async_event)(self.raw(), event) != 0 {
                return None;
            }
            let element = &(*event).element;
            let result = match (*event).event_type {
                IBV_EVENT_PORT_ERR => Event::PortDown(element.port_num as u8),
                IBV_EVENT_PORT_ACTIVE => Event::PortUp(element.port_num as u8),
                IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                    Event::QueuePairFailed((*element.qp).qp_num)
                }
                IBV_EVENT_DEVICE_FATAL => Event::Fatal("the adapter"),
                IBV_EVENT_CQ_ERR => Event::Fatal("a completion queue"),
                IBV_EVENT_SRQ_ERR => Event::Fatal("a shared receive queue"),
                other => Event::Other(other),
            };
            (verbs().ibv_ack_async_event)(event);
            Some(result)
        }
    }
}

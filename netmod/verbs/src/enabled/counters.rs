//! What the netmod has done. These numbers decide its speed on hardware.

macro_rules! counters {
    ($($name:ident)*) => {
        #[derive(Default)]
        pub(super) struct Counters {
            $(pub(super) $name: u64,)*
        }

        impl Counters {
            pub(super) fn list(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name),)*]
            }
        }
    };
}

counters! {
    work_requests doorbells inline_sends signalled_sends probes rdma_reads rdma_writes atomics
    bytes_copied registrations failed_registrations connections greetings rejected_greetings
}

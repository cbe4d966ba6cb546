//! What the netmod has done. These numbers decide its speed on hardware.

macro_rules! counters {
    ($($name:ident)*) => {
        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub(crate) $name: u64,)*
        }

        impl Counters {
            pub(crate) fn list(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name),)*]
            }
        }
    };
}

counters! {
    work_requests doorbells inline_sends signalled_sends grants probes rdma_reads rdma_writes atomics flushes
    bytes_copied registrations failed_registrations cache_hits connections connections_closed greetings
    rejected_greetings
}

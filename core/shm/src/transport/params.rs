//! The parameters of shared memory.

use nemra_base::params::Size;

nemra_base::params! {
    /// The values that it is opened with.
    pub struct Params {
        node: Option<String> = "",
            "Ranks with different values count as being on different nodes, and share no memory.";
        shm_eager: Size = "128 KiB",
            "The longest message that goes through shared memory without waiting for its receive.";
        shm_single_copy: bool = "true",
            "Whether longer messages may be copied straight between the processes.";
    }
}

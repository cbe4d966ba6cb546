//! Internal to nemra: io_uring for sockets

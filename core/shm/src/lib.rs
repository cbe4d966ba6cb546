//! Internal to nemra: the transport between the ranks of one node

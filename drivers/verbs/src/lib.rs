//! Internal to nemra: a safe, owning wrapper on libibverbs

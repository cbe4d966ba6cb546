//! Microbenchmarks, and the scripts that measure nemra. `docs/performance.md` says how to run them.

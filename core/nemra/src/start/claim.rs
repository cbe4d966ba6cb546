//! Keeping two ranks of one node out of one process.
//!
//! A rank shows that it lives by a file lock, which belongs to its process. The first of two ranks to end would drop
//! both locks, and peers would then free memory that the other still writes.

use std::sync::{Mutex, PoisonError};

use nemra_base::{Error, ErrorKind, Proof, Result};
use nemra_netmod::Setup;

/// The nodes that threads of this process are joining.
static JOINING: Mutex<Vec<Proof>> = Mutex::new(Vec::new());

/// It need only last through start-up's barrier, which no rank passes before all have made their claim.
pub(super) struct Claim(Proof);

impl Claim {
    pub(super) fn new(setup: &Setup) -> Result<Self> {
        let node = setup.key.prove(
            "node claim",
            &[nemra_shm::Params::read(&setup.settings).node.as_deref().unwrap_or_default().as_bytes()],
        );
        let mut joining = JOINING.lock().unwrap_or_else(PoisonError::into_inner);
        if setup.size > 1 && joining.contains(&node) {
            let text = format!("{} is in the same process as another rank of its job; give each its own", setup.rank);
            return Err(Error::new(ErrorKind::Bootstrap, text));
        }
        joining.push(node);
        Ok(Self(node))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        JOINING.lock().unwrap_or_else(PoisonError::into_inner).retain(|node| *node != self.0);
    }
}

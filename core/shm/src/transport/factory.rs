//! Shared memory in the list of netmods.

use nemra_base::{Rank, Result};
use nemra_netmod::{Factory, Netmod, Setup};

use super::meeting::Meeting;
use super::params::Params;
use super::shm::Shm;

/// What it opens reaches the rank itself only. Ranks that share memory need a barrier, and go through a [`Meeting`].
pub static FACTORY: Factory<Box<dyn Netmod>> =
    Factory { name: "shm", params: Params::TABLE, open: open_alone, has_hardware: || true };

fn open_alone(setup: &Setup) -> Result<Box<dyn Netmod>> {
    let alone = Setup { rank: Rank(0), size: 1, ..setup.clone() };
    Ok(Box::new(Shm::open(Meeting::begin(&alone, true)?.finish()?, &Params::read(&setup.settings))))
}

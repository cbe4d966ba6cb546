//! The netmod contract, on a bond of two real TCP rails.

use std::time::Instant;

use nemra_base::{Error, ErrorKind, Rank, Result};
use nemra_netmod::{Netmod, Setup, conformance_tests};
use nemra_netmod_bond::{Bond, Host, Tuning};
use nemra_netmod_tcp::FACTORY;

/// The suite hands over a card only to dial.
struct Cardless;

impl Host for Cardless {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn card(&mut self, peer: Rank) -> Result<Vec<u8>> {
        Err(Error::new(ErrorKind::Unavailable, format!("the card of {peer} is not known")))
    }

    fn tell(&mut self, _: &str) {}
}

fn open(setup: &Setup) -> Box<dyn Netmod> {
    let setup = Setup { settings: setup.settings.clone().with(FACTORY.params), ..setup.clone() };
    let rails = [(); 2].map(|()| (FACTORY.open)(&setup).unwrap().pop().unwrap() as _);
    Box::new(Bond::new(setup.size, rails.into(), Tuning::new(setup.peer_timeout()), Box::new(Cardless)).unwrap())
}

conformance_tests!(open);

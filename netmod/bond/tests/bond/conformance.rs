//! A bond keeps the contract of a netmod.

use nemra_netmod::{Netmod, Setup};
use nemra_netmod_bond::Tuning;
use nemra_netmod_sim::Config;

use crate::network::Network;

fn opener(names: &[&'static str], config: Config) -> impl Fn(&Setup) -> Box<dyn Netmod> {
    let network = Network::new(2, names, |_| config).in_real_time();
    move |setup| Box::new(network.open(setup.rank, Tuning::new(setup.peer_timeout())))
}

mod one_calm_rail {
    nemra_netmod::conformance_tests!(super::opener(&["fast"], super::Config::CALM));
}

mod three_stormy_rails {
    nemra_netmod::conformance_tests!(super::opener(&["fast", "fast", "slow"], super::Config::stormy(7)));
}

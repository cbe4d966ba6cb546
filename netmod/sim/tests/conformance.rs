//! The simulated netmod keeps the contract, in calm and in storm.

use nemra_netmod::{Netmod, Setup};
use nemra_netmod_sim::{Config, Fabric, Sim};

fn opener(config: Config) -> impl Fn(&Setup) -> Box<dyn Netmod> {
    let fabric = Fabric::new(config);
    move |setup| Box::new(Sim::open(&fabric, setup.rank))
}

mod calm {
    nemra_netmod::conformance_tests!(super::opener(super::Config::CALM));
}

mod stormy {
    nemra_netmod::conformance_tests!(super::opener(super::Config::stormy(7)));
}

//! The netmod contract, on a real device.

use nemra_netmod::conformance::Scale;
use nemra_netmod::{Setup, conformance_tests};

conformance_tests!(
    #[ignore = "needs an RDMA device"]
    Scale::Small,
    |setup: &Setup| -> Box<dyn nemra_netmod::Netmod> { (nemra_netmod_verbs::FACTORY.open)(setup).unwrap().remove(0) }
);

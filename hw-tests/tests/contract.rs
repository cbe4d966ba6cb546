//! The netmod contract, with the two ranks on different hosts.

use nemra_hw_tests::{Place, SideLink};
use nemra_netmod::conformance::{CASES, Scale};
use nemra_netmod::{Netmod, Params, Rank, Setup};

fn run(name: &str) {
    let place = Place::of_test();
    let open = |setup: &Setup| -> Box<dyn Netmod> {
        // The environment may name the device.
        let mut params = Params::load([]).unwrap();
        params.peer_timeout = setup.params.peer_timeout;
        let setup = Setup { params, ..setup.clone() };
        match place.netmod.as_str() {
            "verbs" => nemra_netmod_verbs::open(&setup).unwrap(),
            "tipc" => Box::new(nemra_netmod_tipc::open(&setup).unwrap()),
            other => panic!("there is no netmod {other} here"),
        }
    };
    let case = CASES.iter().find(|case| case.name == name).unwrap();
    case.run(Rank(place.host as u32), SideLink::of_test().into_stream().into(), Scale::Small, &open);
}

macro_rules! define_tests {
    ({} $($module:ident::$name:ident)*) => {$(
        #[test]
        #[ignore = "needs two hosts"]
        fn $name() {
            run(stringify!($name));
        }
    )*};
}
nemra_netmod::with_conformance_cases!(define_tests {});

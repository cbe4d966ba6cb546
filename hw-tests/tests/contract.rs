//! The netmod contract, with the two ranks on different hosts.

use nemra_base::{Rank, Settings};
use nemra_hw_tests::{Place, SideLink};
use nemra_netmod::conformance::{CASES, Scale};
use nemra_netmod::{Netmod, Setup};

fn run(name: &str) {
    let place = Place::of_test();
    let open = |setup: &Setup| -> Box<dyn Netmod> {
        let factories = [&nemra_netmod_verbs::FACTORY, &nemra_netmod_tipc::FACTORY];
        let factory = factories.into_iter().find(|it| it.name == place.netmod).expect("verbs or tipc");
        // The environment may name the device.
        let timeout = format!("{}ms", setup.peer_timeout().as_millis());
        let settings = Settings::load(&factories.map(|it| it.params), [("peer_timeout", &*timeout)]).unwrap();
        (factory.open)(&Setup { settings, ..setup.clone() }).unwrap().remove(0)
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

//! The netmod contract, in each of TCP's modes.

use nemra_netmod::{Netmod, Setup, conformance_tests};
use nemra_netmod_tcp::FACTORY;

fn open(setup: &Setup, settings: &[(&str, &str)]) -> Box<dyn Netmod> {
    let mut setup = Setup { settings: setup.settings.clone().with(FACTORY.params), ..setup.clone() };
    settings.iter().for_each(|(name, text)| setup.settings.set(name, text).unwrap());
    let netmod = (FACTORY.open)(&setup).unwrap().pop().unwrap();
    let (modes, is_plain) = (netmod.describe(), settings.contains(&("tcp_uring", "false")));
    assert_eq!(modes.iter().any(|line| line == "io_uring"), !is_plain, "{modes:?}");
    netmod
}

mod uring {
    use super::*;
    conformance_tests!(|setup: &Setup| open(setup, &[]));
}

mod plain {
    use super::*;
    conformance_tests!(|setup: &Setup| open(setup, &[("tcp_uring", "false")]));
}

mod small_buffers {
    use nemra_netmod::conformance::Scale;

    use super::*;
    conformance_tests!(Scale::Small, |setup: &Setup| open(setup, &[("tcp_socket_buffer", "4K")]));
}

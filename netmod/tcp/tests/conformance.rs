//! The netmod contract, in each of TCP's modes.

use nemra_netmod::{Netmod, Setup, conformance_tests};

fn open(setup: &Setup, settings: &[(&str, &str)]) -> Box<dyn Netmod> {
    let mut setup = setup.clone();
    settings.iter().for_each(|(name, text)| setup.params.set(name, text).unwrap());
    let netmod = nemra_netmod_tcp::open(&setup).unwrap();
    let modes = netmod.describe();
    assert_eq!(modes.iter().any(|line| line == "io_uring"), setup.params.tcp_uring, "{modes:?}");
    Box::new(netmod)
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

//! Shared memory keeps the netmod contract, with and without single copy.
#![cfg(not(loom))]

use std::sync::Barrier;

use nemra_netmod::{Netmod, Setup};
use nemra_shm::{Meeting, Params, Shm};

fn opener(single_copy: bool) -> impl Fn(&Setup) -> Box<dyn Netmod> {
    let barrier = Barrier::new(2);
    move |setup| {
        let meeting = Meeting::begin(setup, true).unwrap();
        barrier.wait();
        let params = Params { shm_single_copy: single_copy, ..Params::default() };
        Box::new(Shm::open(meeting.finish().unwrap(), &params))
    }
}

mod single_copy {
    nemra_netmod::conformance_tests!(super::opener(true));
}

mod two_copies {
    nemra_netmod::conformance_tests!(super::opener(false));
}

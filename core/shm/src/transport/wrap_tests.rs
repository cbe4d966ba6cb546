//! The netmod contract on links whose counters start just before they wrap.

use std::sync::Barrier;

use nemra_base::Rank;
use nemra_netmod::conformance::{CASES, Scale};
use nemra_netmod::{Netmod, Setup};

use super::{Meeting, Params, Shm};
use crate::claims::MAX_TURN;

#[test]
fn frames_and_transfers_keep_their_order_while_positions_and_turns_wrap() {
    let names = ["a_late_receiver_loses_nothing", "offers_of_every_length", "both_sides_fetch_at_once"];
    let cases = names.map(|name| CASES.iter().find(|case| case.name.starts_with(name)).unwrap());
    // The wrap falls in the first frames, and among blocks that are lent.
    for (start, single_copy) in [(u32::MAX - 2, true), (u32::MAX - 40, false)] {
        let barrier = Barrier::new(2);
        let open = |setup: &Setup| -> Box<dyn Netmod> {
            let meeting = Meeting::begin(setup, true).unwrap();
            barrier.wait();
            let mut shm = Shm::open(meeting.finish().unwrap(), &Params::default());
            shm.common.single_copy = single_copy;
            shm.open_link(Rank(1 - setup.rank.0)).unwrap();
            for link in shm.links.iter_mut().flatten() {
                link.outgoing.skip_to(start);
                link.incoming.skip_to(start);
                link.bulk.skip_to(MAX_TURN - 1);
            }
            barrier.wait();
            Box::new(shm)
        };
        cases.iter().for_each(|case| case.run_on_threads(Scale::Small, &open));
    }
}

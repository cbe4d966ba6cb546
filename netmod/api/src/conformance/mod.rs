//! The suite that every netmod passes: the contract of [`Netmod`], as tests.
//!
//! A case is one function that two ranks run. They may be threads ([`conformance_tests!`](crate::conformance_tests))
//! or processes on different hosts ([`Case::run`]). A case fails by panicking.

mod bulk;
mod counting;
mod frames;
mod loss;
mod party;
mod remote;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

pub use counting::Counting;
use party::Party;

use crate::{Netmod, Setup};
use nemra_base::Rank;

/// Opens the netmod under test.
pub type Open<'a> = &'a (dyn Fn(&Setup) -> Box<dyn Netmod> + Sync);

/// How much the cases send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// Enough to fill every buffer of a real machine.
    Full,
    /// For emulated machines.
    Small,
}

/// One test of the contract.
pub struct Case {
    /// The behaviour that it checks.
    pub name: &'static str,
    body: fn(&mut Party),
}

impl Case {
    /// Runs one side, rank 0 or 1. `link` is a stream socket to the other side, apart from the netmod.
    pub fn run(&self, rank: Rank, link: OwnedFd, scale: Scale, open: Open<'_>) {
        let mut party = Party::new(rank, link, scale, open);
        (self.body)(&mut party);
        party.finish();
    }

    /// Runs both sides, each on its own thread.
    pub fn run_on_threads(&self, scale: Scale, open: Open<'_>) {
        let (first, second) = UnixStream::pair().expect("a socket pair");
        std::thread::scope(|scope| {
            scope.spawn(|| self.run(Rank(1), second.into(), scale, open));
            self.run(Rank(0), first.into(), scale, open);
        });
    }
}

/// Calls a macro with the list of cases, so that the list is written once.
#[doc(hidden)]
#[macro_export]
macro_rules! with_conformance_cases {
    ($($then:ident)::+ { $($arguments:tt)* }) => {
        $($then)::+! { { $($arguments)* }
            frames::frames_of_every_length_arrive_intact
            frames::packed_frames_keep_their_place_among_others
            frames::two_dials_at_once_give_one_connection
            frames::a_late_receiver_loses_nothing_and_keeps_the_order
            frames::a_completed_frame_arrives_without_another_call
            frames::a_run_of_flushed_frames_arrives_without_another_call
            frames::lent_data_keeps_its_place_among_frames_where_it_is_taken
            frames::an_armed_descriptor_wakes_for_a_frame
            frames::a_peer_that_is_busy_at_first_contact_is_waited_for
            frames::a_garbled_card_is_refused
            bulk::offers_of_every_length_arrive_intact
            bulk::a_short_fetch_takes_the_start_and_ends_the_offer
            bulk::an_offer_is_fetched_in_any_ranges_and_ends_only_with_the_last
            bulk::many_offers_are_fetched_in_reverse
            bulk::both_sides_fetch_at_once_among_frames
            bulk::a_forged_ticket_fails_the_fetch
            loss::a_dropped_peer_is_lost_after_its_last_frame
            loss::operations_fail_when_their_peer_is_lost
            loss::closing_a_peer_fences_its_transfers
            loss::a_dropped_peer_is_unreachable
            remote::remote_memory_works_where_it_is_offered
        }
    };
}

macro_rules! list_cases {
    ({} $($module:ident::$name:ident)*) => {
        /// Every case.
        pub static CASES: &[Case] = &[$(Case { name: stringify!($name), body: $module::$name },)*];
    };
}
with_conformance_cases!(list_cases {});

#[doc(hidden)]
#[macro_export]
macro_rules! define_conformance_tests {
    ({ $attributes:tt $scale:expr, $open:expr } $($module:ident::$name:ident)*) => {
        $($crate::define_conformance_tests!($name $attributes $scale, $open);)*
    };
    ($name:ident [$(#[$attribute:meta])*] $scale:expr, $open:expr) => {
        #[test]
        $(#[$attribute])*
        fn $name() {
            let case = $crate::conformance::CASES.iter().find(|case| case.name == stringify!($name));
            case.expect("the case is listed").run_on_threads($scale, &$open);
        }
    };
}

/// Defines one test for each case. `open` is a `Fn(&Setup) -> Box<dyn Netmod>`, evaluated once for each test.
///
/// The forms are `conformance_tests!(open)` and `conformance_tests!(#[ignore = "why"] Scale::Small, open)`, in which
/// the attribute is optional.
#[macro_export]
macro_rules! conformance_tests {
    ($(#[$attribute:meta])+ $scale:expr, $open:expr $(,)?) => {
        $crate::with_conformance_cases!(nemra_netmod::define_conformance_tests { [$(#[$attribute])*] $scale, $open });
    };
    ($scale:expr, $open:expr $(,)?) => {
        $crate::with_conformance_cases!(nemra_netmod::define_conformance_tests { [] $scale, $open });
    };
    ($open:expr $(,)?) => {
        $crate::conformance_tests!($crate::conformance::Scale::Full, $open);
    };
}

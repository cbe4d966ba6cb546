//! The interleavings of the locks and the wake-up, with up to three or four preemptions. Loom reports an access to a cell
//! that is not ordered, and a thread that sleeps for ever.

use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::{Gate, Lendable, Seat};

/// Shares what the lock under test is to protect.
struct Shared<T: 'static>(&'static T);

// SAFETY: that is what the tests check.
unsafe impl<T> Send for Shared<T> {}

impl<T> Shared<T> {
    fn get(&self) -> &'static T {
        self.0
    }
}

fn leak<T: 'static>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn count(cell: &UnsafeCell<u32>) -> u32 {
    // SAFETY: loom checks it.
    cell.with_mut(|count| unsafe {
        *count += 1;
        *count
    })
}

fn model(preemptions: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(test);
}

fn pass_through(gate: &Gate, cell: &UnsafeCell<u32>, times: u32) {
    let seat = leak(Seat::default());
    for _ in 0..times {
        assert!(gate.enter(seat));
        count(cell);
        assert!(!gate.enter(seat));
        gate.leave(seat);
    }
}

#[test]
fn threads_that_take_the_favour_from_each_other_are_never_inside_together() {
    model(3, || {
        let (gate, cell) = (leak(Gate::default()), leak(UnsafeCell::new(0)));
        let shared = Shared(cell);
        let other = thread::spawn(move || pass_through(gate, shared.get(), 2));
        pass_through(gate, cell, 2);
        other.join().unwrap();
        assert_eq!(count(cell), 5);
    });
}

#[test]
fn the_favourite_of_two_gates_keeps_others_out_of_both() {
    model(3, || {
        let (gates, cell) = ([leak(Gate::default()), leak(Gate::default())], leak(UnsafeCell::new(0)));
        let (seat, shared) = (leak(Seat::default()), Shared(cell));
        for gate in gates {
            assert!(gate.enter(seat));
            gate.leave(seat);
        }
        let other = thread::spawn(move || pass_through(gates[1], shared.get(), 1));
        assert!(gates[0].enter(seat) && gates[1].enter(seat));
        gates[0].leave(seat);
        assert!(!gates[1].enter(seat));
        count(cell);
        gates[1].leave(seat);
        other.join().unwrap();
    });
}

#[test]
fn a_visit_excludes_the_owner_which_then_hears_of_it() {
    struct Value {
        count: UnsafeCell<u32>,
        is_lent: bool,
    }

    for has_light_fences in [true, false] {
        model(4, move || {
            let value = Value { count: UnsafeCell::new(0), is_lent: false };
            let lendable = leak(Lendable::with_fences(value, has_light_fences));
            let shared = Shared(lendable);
            let helper = thread::spawn(move || {
                // SAFETY: it is leaked.
                let visits = (0..2).filter_map(|_| unsafe { Lendable::visit(shared.get()) });
                visits.map(|mut value| value.is_lent = count(&value.count) > 0).count()
            });
            let hold = || {
                let on_return = |value: &mut Value| {
                    value.is_lent = false;
                    false
                };
                let value = lendable.hold(on_return).unwrap();
                assert!(lendable.hold(on_return).is_none());
                (count(&value.count), assert!(!value.is_lent)).0
            };
            hold();
            hold();
            let visits = helper.join().unwrap();
            assert_eq!(hold(), 3 + visits as u32);
        });
    }
}

/// As a wait does: it looks inside the gate, clears its seat there, and parks outside.
#[test]
fn a_thread_that_parks_for_a_change_inside_the_gate_is_woken() {
    model(3, || {
        let (gate, is_done, seat) = (leak(Gate::default()), leak(UnsafeCell::new(false)), leak(Seat::default()));
        let shared = Shared(is_done);
        let poller = thread::spawn(move || {
            let own = leak(Seat::default());
            assert!(gate.enter(own));
            // SAFETY: loom checks it.
            shared.get().with_mut(|is_done| unsafe { *is_done = true });
            seat.signal();
            gate.leave(own);
        });
        assert!(gate.enter(seat));
        // SAFETY: loom checks it.
        while !is_done.with(|is_done| unsafe { *is_done }) {
            seat.clear();
            gate.leave(seat);
            seat.park(Duration::MAX);
            assert!(gate.enter(seat));
        }
        gate.leave(seat);
        poller.join().unwrap();
    });
}

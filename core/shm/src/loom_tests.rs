//! Loom explores every interleaving of the real ring, doorbell and claim code.

use loom::thread;

use crate::bell::Bell;
use crate::claims::Claims;
use crate::ring::{Consumer, Producer, Ring, Slot};
use crate::sync::{UnsafeCell, heavy_fence, light_fence, patient_fence};

fn leak<T: Default>() -> &'static T {
    Box::leak(Box::default())
}

fn ring() -> (Producer<'static>, Consumer<'static>) {
    let ring = Ring::new(leak(), leak::<[Slot; 2]>());
    (Producer::new(ring), Consumer::new(ring))
}

fn bell() -> Bell<'static> {
    Bell { asleep: leak(), sleepers: leak(), words: leak::<[_; 1]>() }
}

#[test]
fn slots_arrive_whole_and_in_order_across_laps() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring();
        let sender = thread::spawn(move || {
            for index in 0..3 {
                while !producer.push(index, |contents| contents.word = index.into()) {
                    thread::yield_now();
                }
            }
        });
        for index in 0..3 {
            while consumer.peek(|label, contents| assert_eq!((label, contents.word), (index, index.into()))).is_none() {
                thread::yield_now();
            }
            consumer.advance();
            consumer.release(|| ());
        }
        sender.join().unwrap();
    });
}

#[test]
fn a_rung_doorbell_leads_to_a_visible_slot() {
    loom::model(|| {
        let ((mut producer, consumer), bell) = (ring(), bell());
        let sender = thread::spawn(move || {
            assert!(producer.push(0, |_| ()));
            bell.ring(5);
        });
        bell.take(|member| assert!(member == 5 && consumer.is_ready()));
        sender.join().unwrap();
    });
}

#[test]
fn a_closed_ring_shows_its_last_slot() {
    loom::model(|| {
        let (mut producer, consumer) = ring();
        let sender = thread::spawn(move || {
            assert!(producer.push(0, |_| ()));
            producer.close();
        });
        while !consumer.is_closed() {
            thread::yield_now();
        }
        assert!(consumer.is_ready());
        sender.join().unwrap();
    });
}

#[test]
fn a_receiver_never_sleeps_through_a_frame() {
    for watched in [true, false] {
        loom::model(move || {
            let ((mut producer, consumer), bell) = (ring(), bell());
            consumer.set_watched(watched);
            let sender = thread::spawn(move || producer.push(0, |_| ()) && !producer.is_watched() && bell.ring(0));
            bell.fall_asleep();
            consumer.set_watched(false);
            patient_fence();
            let seen = watched && consumer.is_ready();
            let sleeps = !seen && !bell.is_rung();
            let woken = sender.join().unwrap();
            assert!(woken || !sleeps);
        });
    }
}

#[test]
fn a_ring_that_goes_back_to_the_doorbell_hides_no_frame() {
    loom::model(|| {
        let ((mut producer, consumer), bell) = (ring(), bell());
        consumer.set_watched(true);
        let sender = thread::spawn(move || producer.push(0, |_| ()) && !producer.is_watched() && bell.ring(0));
        consumer.set_watched(false);
        heavy_fence();
        let seen = consumer.is_ready();
        sender.join().unwrap();
        assert!(seen || bell.is_rung());
    });
}

#[test]
fn a_sender_never_sleeps_through_room() {
    loom::model(|| {
        let ((mut producer, mut consumer), bell) = (ring(), bell());
        while producer.push(0, |_| ()) {}
        let receiver = thread::spawn(move || {
            consumer.advance();
            consumer.release(light_fence) && bell.claim_wake()
        });
        bell.fall_asleep();
        producer.stall();
        patient_fence();
        let sleeps = !producer.has_room();
        let woken = receiver.join().unwrap();
        assert!(woken || !sleeps);
    });
}

/// The receiver's memory, with a count of writes in each unit.
#[derive(Default)]
struct Target([UnsafeCell<u32>; 3]);

// SAFETY: loom fails the test if two threads race on a unit.
unsafe impl Sync for Target {}

impl Target {
    fn write(&self, units: std::ops::Range<u32>) {
        // SAFETY: as above.
        units.for_each(|unit| self.0[unit as usize].with_mut(|count| unsafe { *count += 1 }));
    }

    fn counts(&self) -> [u32; 3] {
        // SAFETY: as above.
        self.0.each_ref().map(|unit| unit.with(|count| unsafe { *count }))
    }
}

fn help(claims: &'static Claims, target: &'static Target, fails: bool) -> thread::JoinHandle<()> {
    thread::spawn(move || {
        if let Some(units) = claims.claim_back(1, |_| 1) {
            if !fails {
                target.write(units);
            }
            claims.finish_help(fails.into());
        }
    })
}

#[test]
fn every_unit_is_copied_once_even_if_the_helper_fails() {
    for fails in [false, true] {
        loom::model(move || {
            let (claims, target) = (leak::<Claims>(), leak::<Target>());
            claims.begin(1, 3);
            let helper = help(claims, target, fails);
            while !claims.is_finished() {
                claims.claim_front(|_| 1).map_or_else(thread::yield_now, |units| target.write(units));
            }
            assert_eq!(target.counts(), [1; 3]);
            helper.join().unwrap();
        });
    }
}

#[test]
fn a_helper_writes_only_after_the_receivers_own_use_of_the_memory() {
    loom::model(|| {
        let (claims, target) = (leak::<Claims>(), leak::<Target>());
        let helper = help(claims, target, false);
        target.write(0..3);
        claims.begin(1, 3);
        helper.join().unwrap();
    });
}

#[test]
fn no_helper_writes_after_a_revoked_copy_has_drained() {
    loom::model(|| {
        let (claims, target) = (leak::<Claims>(), leak::<Target>());
        claims.begin(1, 3);
        let helper = help(claims, target, false);
        claims.revoke();
        while claims.is_helping() {
            thread::yield_now();
        }
        let drained = target.counts();
        helper.join().unwrap();
        assert_eq!(target.counts(), drained);
    });
}

#[test]
fn a_proposal_is_withdrawn_only_when_nothing_is_promised() {
    loom::model(|| {
        let claims = leak::<Claims>();
        claims.begin(1, 3);
        let sender = thread::spawn(move || (0..2).filter(|_| claims.promise(1, 1)).count());
        let withdrawn = claims.withdraw(3);
        assert_eq!(sender.join().unwrap(), if withdrawn { 0 } else { 2 });
    });
}

//! Jobs on several rails between two guests. They need root: they disturb `$LINK`, and add an adapter on
//! `$CONTROL_LINK`.

#[path = "../../core/nemra/tests/common/mod.rs"]
mod common;

use std::thread;
use std::time::Duration;

use common::{Layout, Ranks, exchange, exchange_until, exchange_until_on, network, pattern, rail_counter, ranks};
use nemra::Job;
use nemra_hw_tests::soak::{Soak, Usage};
use nemra_hw_tests::{Finally, Place, shell};

const LONG: usize = 1 << 20;
const ADAPTERS: [&str; 2] = ["verbs rxe0:1", "verbs rxe1:1"];
const DOWN: &str = r#"ip link set "$LINK" down"#;
const UP: &str = r#"ip link set "$LINK" up; await_links"#;

fn pair() -> Ranks {
    Place::of_test();
    ranks(2).only(Layout::Network)
}

fn with_second_adapter(job: Ranks, body: impl FnOnce(&Job)) -> String {
    let _restore = Finally(r#"rdma link delete rxe1; ip link set "$LINK" up; await_links"#);
    let add = |_| shell(r#"rdma link add rxe1 type rxe netdev "$CONTROL_LINK"; require rxe1 rxe_is_active rxe1"#);
    job.prepare(add).run(body)
}

/// Has rank 1 run a script while the two swap messages of `len` bytes.
fn amid_traffic(job: &Job, len: usize, script: &'static str) {
    let thread = (job.rank() == 1).then(|| thread::spawn(|| shell(script)));
    exchange_until(job, len, || thread.as_ref().is_none_or(|thread| thread.is_finished()));
    thread.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
#[ignore = "needs two hosts, and root"]
fn long_messages_puts_and_gets_are_striped_over_two_adapters() {
    with_second_adapter(pair(), |job| {
        let (peer, segment) = (1 - job.rank(), job.world().segment(LONG).unwrap());
        let (data, mut read) = (pattern(job.rank(), LONG), vec![0; LONG]);
        let assert_striped = |counter: &str, transfer: &mut dyn FnMut()| {
            let counts = || ADAPTERS.map(|rail| rail_counter(job, rail, counter));
            let before = counts();
            (0..8).for_each(|_| transfer());
            let shares = [0, 1].map(|index| counts()[index] - before[index]);
            assert!(shares.iter().all(|&share| share >= LONG as u64 / 2), "{counter}: {shares:?}");
            job.world().barrier().unwrap();
        };
        assert_striped("rail_bytes_received", &mut || exchange(job, LONG));
        assert_striped("rail_bytes_sent", &mut || {
            segment.put(peer, 0, &data).and_then(|()| segment.flush(peer)).unwrap()
        });
        assert_striped("rail_bytes_received", &mut || segment.get(peer, 0, &mut read).unwrap());
        assert!(read == data);
    });
}

fn soak_through(job: Ranks, script: &'static str, lost: &str) {
    with_second_adapter(job, |job| {
        exchange_until_on(job, LONG / 4, ADAPTERS[1]);
        let thread = (job.rank() == 1).then(|| thread::spawn(|| shell(script)));
        let slack = Usage { memory: 0, descriptors: 2 };
        Soak { time: Duration::from_secs(20), longest: LONG / 2, seed: 0, victim: None, slack }.run(job);
        thread.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(rail_counter(job, lost, "rail_breaks") >= 1);
        exchange_until_on(job, LONG / 4, lost);
    });
}

#[test]
#[ignore = "needs two hosts, and root"]
fn the_soak_outlives_the_loss_of_the_second_adapter() {
    let script = r#"sleep 6; tc qdisc add dev "$CONTROL_LINK" root netem loss 100%
                    sleep 9; tc qdisc del dev "$CONTROL_LINK" root"#;
    soak_through(pair(), script, ADAPTERS[1]);
}

#[test]
#[ignore = "needs two hosts, and root"]
fn the_soak_outlives_the_loss_of_the_first_adapter_if_that_does_no_atomics() {
    let script = r#"sleep 6; ip link set "$LINK" down; sleep 9; ip link set "$LINK" up"#;
    soak_through(pair().set("verbs_atomics", "false"), script, ADAPTERS[0]);
}

#[test]
#[ignore = "needs two hosts, and root"]
fn a_lone_rail_is_connected_anew_after_an_outage() {
    let _up = Finally(UP);
    pair().run(|job| {
        exchange(job, 8);
        amid_traffic(job, 200_000, r#"ip link set "$LINK" down; sleep 7; ip link set "$LINK" up"#);
        assert!(rail_counter(job, job.rails(1 - job.rank()).unwrap()[0].label(), "rail_breaks") >= 1);
    });
}

#[test]
#[ignore = "needs two hosts, and root"]
fn a_job_goes_to_tcp_and_back() {
    let _up = Finally(UP);
    let printed = pair().set("netmods", &format!("{},tcp", network())).run(|job| {
        let (peer, segment) = (1 - job.rank(), job.world().segment(LONG).unwrap());
        for (round, (script, route)) in [("", &*network()), (DOWN, "tcp"), (UP, &network())].into_iter().enumerate() {
            amid_traffic(job, 200_000, script);
            exchange_until(job, 200_000, || job.route(peer).unwrap() == route);
            let (data, mut read) = (pattern(round, LONG), vec![0; LONG]);
            segment.put(peer, 0, &data).and_then(|()| segment.flush(peer)).unwrap();
            segment.get(peer, 0, &mut read).unwrap();
            assert!(read == data);
            // Until a further dial has failed too, which is when the user is told.
            amid_traffic(job, 8, if route == "tcp" { "sleep 8" } else { "" });
        }
    });
    let told =
        |end| printed.lines().filter(|it| it.contains(&format!("the rail {}", network())) && it.contains(end)).count();
    assert_eq!([told(" is lost"), told(" is back")], [1, 1], "{printed}");
}

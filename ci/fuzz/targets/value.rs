//! The bytes of a `serde` value, as a peer might send them.
#![no_main]

use std::collections::BTreeMap;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    JOB.with(|job| {
        let world = job.world();
        (0..2).for_each(|_| world.send(0, 0, bytes).unwrap());
        let _ = world.recv_value::<BTreeMap<String, (Option<i128>, Result<Vec<f64>, char>)>>(0, 0);
        if let Ok((lists, _)) = world.recv_value::<Vec<Vec<String>>>(0, 0) {
            world.send_value(0, 0, &lists).unwrap();
            assert_eq!(world.recv_value::<Vec<Vec<String>>>(0, 0).unwrap().0, lists);
        }
    });
});

thread_local!(static JOB: nemra::Job = nemra::init().unwrap());

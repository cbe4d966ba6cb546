//! Single values, `bool`s, boxed slices and `serde` values.

mod common;

use std::collections::BTreeMap;

use common::{Layout, ranks};
use nemra::{ANY_SOURCE, Custom, ErrorKind, LogicalAnd, LogicalOr, Max, Sum};
use serde::{Deserialize, Serialize};

#[test]
fn single_numbers_and_bools_go_where_slices_do() {
    ranks(3).run(|job| {
        let (world, rank) = (job.world(), job.rank());
        let (mut total, mut highest, mut last) = (0.5, 0, rank as u8);
        world.allreduce(&mut total, Sum).unwrap();
        world.allreduce((&rank, &mut highest), Max).unwrap();
        world.allreduce(&mut last, &Custom::new(|_, right: u8| right)).unwrap();
        assert_eq!((total, highest, last), (1.5, 2, 2));

        let (mut all, mut own) = ([false; 3], 0);
        world.allgather((&(rank == 1), &mut all)).unwrap();
        world.scatter(0, (&[5, 6, 7], &mut own)).unwrap();
        assert_eq!((all, own), ([false, true, false], 5 + rank));

        let (mut everywhere, mut anywhere) = (rank > 0, vec![rank == 2, false]);
        world.allreduce(&mut everywhere, LogicalAnd).unwrap();
        world.allreduce(&mut anywhere, LogicalOr).unwrap();
        assert_eq!((everywhere, anywhere), (false, vec![true, false]));

        let (mut letter, mut corner) = (['a', 'b', 'c'][rank], [rank; 2]);
        world.broadcast_one(1, &mut letter).and(world.broadcast_one(2, &mut corner)).unwrap();
        assert_eq!((letter, corner), ('b', [2, 2]));
    });
}

#[test]
fn bytes_that_are_no_bool_never_become_one() {
    ranks(2).only(Layout::Shm).run(|job| {
        let world = job.world();
        if job.rank() == 0 {
            [&[1u8, 2][..], &[2], &[], &[1, 0]].into_iter().for_each(|bytes| world.send(1, 0, bytes).unwrap());
            world.broadcast_one(0, &mut 2u8).unwrap();
            return world.allgather(&mut [200u8, 0]).unwrap();
        }
        let mut flags = [false, true];
        let error = world.recv(0, 0, &mut flags).unwrap_err();
        assert_eq!((error.to_string(), flags), ("element 1 of what arrived is no valid `bool`".into(), [false, true]));
        for len in [1, 0] {
            assert_eq!(
                world.recv_one::<bool>(0, 0).unwrap_err().to_string(),
                format!("a message of {len} bytes is no valid `bool`")
            );
        }
        world.recv(0, 0, &mut flags).unwrap();
        assert!(flags == [true, false] && world.broadcast_one(0, &mut flags[0]).is_err());
        assert!(world.allgather(&mut flags).is_err() && flags == [true, false]);
    });
}

#[test]
fn a_boxed_slice_is_a_buffer_in_every_form() {
    ranks(2).only(Layout::Shm).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        let boxed = |value| Box::<[usize]>::from([value; 3]);
        let mut receive = world.recv_init(peer, 0, boxed(9)).unwrap();
        receive.start().unwrap();
        let sent = world.isend(peer, 0, boxed(job.rank())).unwrap().wait().unwrap();
        let heard = receive.into_buffer().unwrap();
        assert_eq!(heard, boxed(peer));
        assert_eq!(world.iallreduce((sent, heard), Sum).unwrap().wait().unwrap().1, boxed(1));
    });
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Either {
    Number(i64),
    Text(String),
}

/// It has what formats that do not describe themselves get wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Awkward {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skipped: Option<u128>,
    #[serde(flatten)]
    rest: BTreeMap<String, Either>,
}

type Value = (Awkward, serde_json::Value, Result<Vec<f64>, ()>);

fn value(rank: usize) -> Value {
    let rest =
        [("n".to_owned(), Either::Number(-(rank as i64))), ("t".to_owned(), Either::Text("é".repeat(rank * 40_000)))];
    let awkward = Awkward { skipped: (rank % 2 == 1).then_some(7), rest: rest.into() };
    (awkward, serde_json::json!({ "rank": [rank, null] }), Ok(vec![0.1; rank]))
}

#[test]
fn any_value_travels_in_messages_and_collectives() {
    for size in [1, 4] {
        ranks(size).run(|job| {
            let (world, rank, all) = (job.world(), job.rank(), Vec::from_iter((0..size).map(value)));
            let sent = world.isend_value((rank + 1) % size, 5, &all[rank]).unwrap();
            let (heard, status) = world.recv_value::<Value>(ANY_SOURCE, 5).unwrap();
            assert!(heard == all[(rank + size - 1) % size] && heard == all[status.source()] && sent.wait().is_ok());
            for root in 0..size {
                let is_root = rank == root;
                assert!(world.broadcast_value(root, is_root.then_some(&all[rank])).unwrap() == all[root]);
                assert!(world.gather_values(root, &all[rank]).unwrap() == all[..if is_root { size } else { 0 }]);
                assert!(world.scatter_values(root, is_root.then_some(&all[..])).unwrap() == all[rank]);
            }
            assert!(world.allgather_values(&all[rank]).unwrap() == all);
        });
    }
}

#[test]
fn collectives_of_values_pair_in_the_order_of_their_calls_however_they_are_awaited() {
    ranks(3).run_shared(|job| {
        let (world, rank, all) = (job.world(), job.rank(), Vec::from_iter((0..3).map(value)));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let [first, second] = [0, 1].map(|root| world.ibroadcast_value(root, Some(&all[rank])));
        let (scattered, gathered) = (world.iscatter_values(2, Some(&all[..])), world.igather_values(1, &rank));
        let everywhere = world.iallgather_values(&rank);
        world.barrier().unwrap();
        let sent = world.isend_value((rank + 1) % 3, 0, "text").unwrap();
        let heard = world.irecv_value::<String>(ANY_SOURCE, 0);
        let outcome =
            runtime.block_on(async { tokio::try_join!(everywhere, heard, gathered, scattered, second, first) });
        let (everywhere, (heard, _), gathered, scattered, second, first) = outcome.unwrap();
        assert!([first, second] == all[..2] && scattered == all[rank] && sent.wait().is_ok());
        assert_eq!((&*heard, &*everywhere, gathered.len()), ("text", &[0, 1, 2][..], [0, 3, 0][rank]));
    });
}

#[test]
fn a_value_that_cannot_go_is_an_error_at_all_who_need_it_and_the_group_goes_on() {
    ranks(3).only(Layout::Shm).set("value_bytes", "1KiB").run(|job| {
        let (world, rank) = (job.world(), job.rank());
        let text = "x".repeat(if rank == 1 { 2000 } else { 10 });
        let outcomes = [
            world.broadcast_value(1, Some(&text)).map(drop),
            world.allgather_values(&text).map(drop),
            world.scatter_values(1, Some(&[0u8; 2][..])).map(drop),
            world.broadcast_value::<u8>(1, None).map(drop),
        ];
        let own = ["raise NEMRA_VALUE_BYTES", "raise NEMRA_VALUE_BYTES", "2 values for 3 ranks", "must give a value"];
        for (outcome, own) in outcomes.into_iter().zip(own) {
            let expected = if rank == 1 { own } else { "rank 1 of the group could not encode its value" };
            assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(expected)), "{outcome:?}");
        }
        assert_eq!(world.gather_values(0, &text).is_err(), rank < 2);
        assert_eq!(world.allgather_values(&rank).unwrap(), [0, 1, 2]);
    });
}

#[test]
fn a_message_that_is_too_long_or_of_another_type_is_used_up_with_a_clear_error() {
    ranks(2).set_for(1, "value_bytes", "1KiB").run(|job| {
        let world = job.world();
        if job.rank() == 0 {
            let endless = std::iter::repeat(0u64);
            struct Endless<I>(I);
            impl<I: Iterator<Item = u64> + Clone> Serialize for Endless<I> {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    serializer.collect_seq(self.0.clone().map(|_| u64::MAX))
                }
            }
            assert_eq!(world.send_value(1, 0, &Endless(endless)).unwrap_err().kind(), ErrorKind::Exhausted);
            let error = world.send_value(1, 0, &[(1, Some(None::<u8>))]).unwrap_err();
            assert!(error.to_string().contains("would arrive as `None`"), "{error}");
            world.send_value(1, 0, &"x".repeat(1 << 20)).and(world.send_value(1, 0, "text")).unwrap();
            world.send(1, 0, &[0x81u8; 1000]).and(world.send(1, 0, &[1u8, 2])).unwrap();
            return world.send_value(1, 0, &Some(vec![None, Some(1u8)])).unwrap();
        }
        let refusal = |error: nemra::Error, expected| assert!(error.to_string().contains(expected), "{error}");
        refusal(world.recv_value::<String>(0, 0).unwrap_err(), "but the limit is 1024");
        refusal(world.recv_value::<u32>(0, 0).unwrap_err(), "what rank 0 has sent is no `u32`");
        refusal(world.recv_value::<serde_json::Value>(0, 0).unwrap_err(), "nested too deeply");
        refusal(world.recv_value::<u8>(0, 0).unwrap_err(), "not sent as a value");
        assert_eq!(world.recv_value::<Option<Vec<Option<u8>>>>(0, 0).unwrap().0, Some(vec![None, Some(1)]));
    });
}

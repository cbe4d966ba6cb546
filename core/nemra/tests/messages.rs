//! Tagged messages between real processes.

mod common;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use common::{Layout, counter, network, pattern, ranks, scaled};
use nemra::{ANY_SOURCE, ANY_TAG, ErrorKind, MAX_TAG, Pending};

const SHORT_WAIT: Duration = Duration::from_millis(20);

/// Around every length at which a protocol changes.
fn lengths() -> Vec<usize> {
    let edges = [8, 16, 40, 48, 512, 8192, 16_448, 32_768, 64_512, 65_024, 65_536, 131_072, 262_144, 524_288];
    let around = edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]);
    [0, 1].into_iter().chain(around).chain([scaled(5 << 20, 600_000) + 3]).collect()
}

#[test]
fn messages_of_every_length_arrive_whether_or_not_their_receive_came_first() {
    ranks(2).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        for len in lengths() {
            let early = world.irecv(peer, 1, vec![0u8; len + 5]).unwrap();
            let unexpected = world.isend(peer, 2, pattern(len + 1, len)).unwrap();
            world.send_recv::<u8, u8>(peer, 3, &[], peer, 3, &mut []).unwrap();
            world.send(peer, 1, &pattern(len, len)).unwrap();

            let (buffer, status) = early.wait().unwrap();
            assert_eq!((status.source(), status.tag(), status.bytes()), (peer, 1, len));
            assert!(buffer == [pattern(len, len), vec![0; 5]].concat(), "{len} bytes");
            assert!(world.recv_vec::<u8>(peer, 2).unwrap().0 == pattern(len + 1, len), "{len} bytes");
            unexpected.wait().unwrap();
        }
    });
}

#[test]
fn a_rank_sends_to_itself_at_any_length_even_without_shm() {
    ranks(1).set("netmods", "tcp").run(|job| {
        let world = job.world();
        assert_eq!(job.route(0).unwrap(), "self");
        for len in lengths() {
            world.send(0, 0, &pattern(len, len)).unwrap();
            assert!(world.recv_vec::<u8>(0, 0).unwrap().0 == pattern(len, len));
        }
    });
}

#[test]
fn every_pair_of_a_mixed_job_talks_by_its_own_route() {
    ranks(4).only(Layout::Mixed).run(|job| {
        let (world, rank) = (job.world(), job.rank());
        for step in 1..4 {
            let (peer, mut heard) = (rank ^ step, vec![0u8; 200_000]);
            world.send_recv(peer, 0, &pattern(rank, 200_000), peer, 0, &mut heard).unwrap();
            assert!(heard == pattern(peer, 200_000));
            assert_eq!(job.route(peer).unwrap(), if step == 1 { "shm".to_owned() } else { network() });
        }
    });
}

#[test]
fn selecting_tcp_alone_makes_local_ranks_use_it_on_one_host() {
    for (first, second) in [("tcp", "tcp"), ("^shm,verbs,tipc", "shm,tcp")] {
        ranks(2).only(Layout::Shm).set_for(0, "netmods", first).set_for(1, "netmods", second).run(|job| {
            assert_eq!(job.route(1 - job.rank()).unwrap(), "tcp");
        });
    }
}

#[test]
fn order_is_kept_across_protocols_and_wildcards() {
    let count = scaled(600, 60);
    let len = |index: usize| [4, 150_000, 20_000, 64, 4, 3000][index % 6];
    ranks(3).run(|job| {
        let world = job.world();
        if job.rank() != 0 {
            let send = |index| world.isend(0, index as u32 % 5, pattern(index + job.rank(), len(index))).unwrap();
            return (0..count).map(send).collect::<Vec<_>>().into_iter().for_each(|sent| drop(sent.wait().unwrap()));
        }
        let (mut next, mut buffer) = ([0; 3], vec![0u8; 150_000]);
        for _ in 0..2 * count {
            let status = world.recv(ANY_SOURCE, ANY_TAG, &mut buffer).unwrap();
            let index = next[status.source()];
            assert_eq!(status.tag(), index as u32 % 5);
            assert!(buffer[..status.bytes()] == pattern(index + status.source(), len(index)));
            next[status.source()] += 1;
        }
    });
}

#[test]
fn truncation_is_an_error_that_uses_up_the_message_and_spares_its_sender() {
    ranks(2).run(|job| {
        let world = job.world();
        for len in [10, 30_000, 300_000, 600_000] {
            if job.rank() == 0 {
                world.send(1, 0, &pattern(0, len)).unwrap();
                continue;
            }
            let mut buffer = vec![0u8; len];
            let error = world.recv(0, 0, &mut buffer[..len / 2]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Truncated);
            assert!(error.to_string().contains(&format!("{len} bytes from rank 0")), "{error}");
            assert!(buffer == [&pattern(0, len)[..len / 2], &vec![0; len / 2]].concat());
        }
    });
}

#[test]
fn a_synchronous_send_finishes_only_once_it_is_matched() {
    ranks(2).run(|job| {
        let world = job.world();
        if job.rank() == 0 {
            let sent = world.issend(1, 0, vec![7u8]).unwrap();
            world.recv::<u8>(1, 1, &mut []).unwrap();
            assert!(!sent.wait_for(SHORT_WAIT));
            world.ssend::<u8>(1, 2, &[]).unwrap();
            sent.wait().unwrap();
        } else {
            assert_eq!(world.probe(ANY_SOURCE, ANY_TAG).unwrap().bytes(), 1);
            world.send::<u8>(0, 1, &[]).unwrap();
            world.recv::<u8>(0, 2, &mut []).unwrap();
            assert_eq!(world.recv_vec::<u8>(0, 0).unwrap().0, [7]);
            assert_eq!(world.try_probe(ANY_SOURCE, ANY_TAG, Duration::ZERO).unwrap(), None);
        }
    });
}

#[test]
fn a_synchronous_send_to_oneself_fails_unless_a_receive_is_left_for_it() {
    ranks(1).run(|job| {
        let world = job.world();
        let refused = || world.ssend(0, 0, &[2u8]).unwrap_err().to_string().contains("would wait for ever");
        assert!(refused());
        let receive = world.irecv(0, 0, vec![0u8]).unwrap();
        world.send(0, 0, &[1u8]).unwrap();
        assert!(refused());
        assert_eq!(receive.wait().unwrap().0, [1]);
        let receive = world.irecv(ANY_SOURCE, ANY_TAG, vec![0u8]).unwrap();
        world.ssend(0, 0, &[3u8]).unwrap();
        assert_eq!(receive.wait().unwrap().0, [3]);
    });
}

#[test]
fn persistent_requests_run_many_times_and_guard_their_buffers() {
    ranks(2).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        for len in [1, 50_000] {
            let mut send = world.send_init(peer, 0, job.alloc::<u32>(len).unwrap()).unwrap();
            let mut receive = world.recv_init(ANY_SOURCE, 0, vec![0u32; len]).unwrap();
            for round in 0..5 {
                send.buffer_mut().unwrap().fill(round);
                receive.start().and(send.start()).unwrap();
                assert_eq!(receive.start().unwrap_err().kind(), ErrorKind::InvalidArgument);
                assert!(send.buffer_mut().is_err() && send.cancel().is_err());
                assert!(job.wait_all(&[&send as &dyn Pending, &receive], None));
                assert_eq!(send.wait().and(receive.wait()).unwrap().source(), peer);
                assert!(receive.buffer().unwrap().iter().all(|&value| value == round));
            }
            assert_eq!(receive.into_buffer().unwrap().len(), len);
        }
    });
}

#[test]
fn waits_for_any_and_all_time_out_and_leave_their_requests_pending() {
    ranks(2).run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            for tag in [2, 0, 1] {
                world.recv::<u8>(0, 9, &mut []).unwrap();
                world.send(0, tag, &[tag]).unwrap();
            }
            return;
        }
        let mut receives = [0, 1, 2].map(|tag| world.irecv(1, tag, vec![9u32]).ok());
        for expected in [2, 0, 1] {
            assert!(!job.wait_all(&receives, Some(SHORT_WAIT)) && !job.test_all(&receives));
            assert_eq!((job.wait_any(&receives, Some(SHORT_WAIT)), job.test_any(&receives)), (None, None));
            world.send::<u8>(1, 9, &[]).unwrap();
            assert_eq!(job.wait_any(&receives, None), Some(expected));
            assert_eq!(receives[expected].take().unwrap().wait().unwrap().0, [expected as u32]);
        }
        assert_eq!(job.wait_any(&receives, None), None);
    });
}

#[test]
fn a_wait_for_some_names_all_that_have_finished() {
    ranks(2).run(|job| {
        let world = job.world();
        if job.rank() == 1 {
            for tags in [&[3, 0, 9][..], &[1]] {
                world.recv::<u8>(0, 9, &mut []).unwrap();
                tags.iter().for_each(|&tag| world.send::<u8>(0, tag, &[]).unwrap());
            }
            // Leaving would end the receive that is left.
            return world.barrier().unwrap();
        }
        let mut receives = [0, 1, 2, 3].map(|tag| world.irecv(1, tag, vec![0u8]).ok());
        assert_eq!(job.wait_some(&receives, Some(Duration::ZERO)), []);
        world.send_recv::<u8, u8>(1, 9, &[], 1, 9, &mut []).unwrap();
        assert_eq!(job.wait_some(&receives, None), [0, 3]);
        [0, 3].into_iter().for_each(|index| drop(receives[index].take().unwrap().wait().unwrap()));
        assert_eq!(job.wait_some(&receives, Some(SHORT_WAIT)), []);
        world.send::<u8>(1, 9, &[]).unwrap();
        assert_eq!(job.wait_some(&receives, None), [1]);
        assert_eq!(job.wait_some(&receives[..1], None), []);
        world.barrier().unwrap();
    });
}

#[test]
fn a_wildcard_receive_that_is_cancelled_while_messages_race_in_loses_none() {
    let count = scaled(2000, 100) as u32;
    ranks(3).only(Layout::Mixed).run(|job| {
        let world = job.world();
        if job.rank() != 0 {
            // Senders that ran ahead would leave nothing to cancel.
            world.recv::<u8>(0, 1, &mut []).unwrap();
            return (0..count)
                .for_each(|index| world.send(0, 0, &vec![index; if index % 50 == 0 { 20_000 } else { 1 }]).unwrap());
        }
        let (mut next, mut buffer, mut cancelled) = ([count, 0, 0], vec![0u32; 20_000], 0);
        while next != [count; 3] {
            let receive = world.irecv(ANY_SOURCE, 0, buffer).unwrap();
            if fastrand::bool() {
                receive.test();
            }
            let in_time = receive.cancel();
            buffer = match receive.wait() {
                Ok((buffer, status)) => {
                    assert_eq!((in_time, buffer[0]), (false, next[status.source()]));
                    next[status.source()] += 1;
                    buffer
                }
                Err(failure) => {
                    assert_eq!((in_time, failure.error().kind()), (true, ErrorKind::Cancelled));
                    if cancelled == 0 {
                        (1..3).for_each(|peer| world.send::<u8>(peer, 1, &[]).unwrap());
                    }
                    cancelled += 1;
                    failure.into_buffer()
                }
            };
        }
        assert_eq!([1, 2].map(|peer| job.route(peer).unwrap()), ["shm", &network()]);
    });
}

#[test]
fn a_rank_that_sends_and_shuts_down_at_once_reaches_a_late_receiver() {
    ranks(2).run(|job| {
        let world = job.world();
        if job.rank() == 0 {
            return [8, 40_000, 500_000, 600_000]
                .into_iter()
                .for_each(|len| drop(world.isend(1, 0, pattern(len, len)).unwrap()));
        }
        std::thread::sleep(Duration::from_millis(300));
        for len in [8, 40_000, 500_000, 600_000] {
            assert!(world.recv_vec::<u8>(0, 0).unwrap().0 == pattern(len, len));
        }
        let error = world.recv::<u8>(0, 0, &mut []).unwrap_err();
        assert_eq!((error.to_string().as_str(), error.peer()), ("rank 0 has shut down", Some(0)));
    });
}

#[test]
fn shutdown_does_not_wait_for_messages_that_nobody_receives() {
    ranks(2).run(|job| {
        let unwanted = job.world().isend(1 - job.rank(), 0, vec![0u8; 600_000]).unwrap();
        assert!(job.route(1 - job.rank()).is_ok() || unwanted.test());
    });
}

#[test]
fn bad_arguments_are_errors_that_hand_the_buffer_back() {
    ranks(1).run(|job| {
        let world = job.world();
        let error = world.send(1, 0, &[0u8]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidRank);
        assert_eq!(error.to_string(), "there is no rank 1: the group has ranks 0 to 0");
        assert_eq!(world.recv::<u8>(usize::MAX, 0, &mut []).unwrap_err().kind(), ErrorKind::InvalidRank);
        assert_eq!(world.recv::<u8>(0, u32::MAX, &mut []).unwrap_err().kind(), ErrorKind::InvalidTag);
        let failure = world.isend(0, MAX_TAG + 1, vec![5u8]).unwrap_err();
        assert!(failure.to_string().contains("reserved"));
        assert_eq!(failure.into_buffer(), [5]);
        assert_eq!(job.alloc::<u64>(usize::MAX).unwrap_err().kind(), ErrorKind::Exhausted);

        world.send(0, MAX_TAG, &[0u8; 3]).unwrap();
        assert_eq!(world.recv_vec::<u16>(0, MAX_TAG).unwrap_err().kind(), ErrorKind::InvalidArgument);
        assert_eq!(world.recv_vec::<u8>(0, MAX_TAG).unwrap().0.len(), 3);
        assert!(world.recv::<u8>(0, 0, &mut []).unwrap_err().to_string().contains("for ever"));
    });
    for (name, value, hint) in [("netmod", "tcp", "`netmods`"), ("netmods", "tpc", "`tcp`"), ("spin", "fast", "50us")] {
        let error = nemra::Builder::new().set(name, value).init().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(hint), "{error}");
    }
}

#[test]
fn nodes_with_no_netmod_between_them_say_so_at_start_on_one_host() {
    ranks(2).only(Layout::Network).set("netmods", "shm").run_from_start(|| {
        assert!(nemra::init().unwrap_err().to_string().contains("no netmod"));
    });
}

#[test]
fn more_local_peers_than_are_polled_directly_are_all_served_on_one_host() {
    ranks(20).only(Layout::Shm).run(|job| {
        let (world, rank) = (job.world(), job.rank());
        for round in 0..60 {
            for step in 1..20 {
                let (to, from, len) = ((rank + step) % 20, (rank + 20 - step) % 20, [8, 20_000][round % 2]);
                let mut heard = vec![0u8; len];
                world.send_recv(to, 0, &vec![rank as u8; len], from, 0, &mut heard).unwrap();
                assert!(heard.iter().all(|&byte| byte == from as u8));
            }
        }
    });
}

#[test]
fn a_netmod_connects_on_first_use_and_to_that_peer_only_on_one_host() {
    ranks(2).only(Layout::Network).run(|job| {
        assert_eq!(counter(job, "tcp", "connections"), 0);
        job.world().send_recv::<u8, u8>(1 - job.rank(), 0, &[], 1 - job.rank(), 0, &mut []).unwrap();
        assert_eq!(counter(job, "tcp", "connections"), 1);
    });
}

#[test]
fn acknowledgements_share_the_packets_of_replies_on_one_host() {
    ranks(2).only(Layout::Network).run(|job| {
        let (world, peer, mut data) = (job.world(), 1 - job.rank(), vec![0u8; 16 << 10]);
        world.barrier().unwrap();
        let (before, began) = (counter(job, "tcp", "send_syscalls"), std::time::Instant::now());
        for turn in 0..1200 {
            if turn % 2 == job.rank() {
                world.send(peer, 0, &data).unwrap();
            } else {
                world.recv(peer, 0, &mut data).unwrap();
            }
        }
        // Alone, they would add 100 calls. A timer sends one every 100 ms in any case.
        let most = 630 + began.elapsed().as_millis() as u64 / 100;
        let calls = counter(job, "tcp", "send_syscalls") - before;
        assert!(calls <= most, "{calls} calls");
    });
}

#[test]
#[ignore = "takes 8 GiB of memory"]
fn a_message_of_over_4_gib_arrives_whole_on_one_host() {
    const LEN: usize = (1 << 32) + 1;
    let block = pattern(0, (1 << 20) + 1);
    ranks(2).run(|job| {
        let (world, mut buffer) = (job.world(), vec![0u8; LEN]);
        if job.rank() == 0 {
            buffer.chunks_mut(block.len()).for_each(|chunk| chunk.copy_from_slice(&block[..chunk.len()]));
            return world.send(1, 0, &buffer).unwrap();
        }
        assert_eq!(world.recv(0, 0, &mut buffer).unwrap().bytes(), LEN);
        assert!(buffer.chunks(block.len()).all(|chunk| block.starts_with(chunk)));
    });
}

#[test]
fn a_launcher_that_offers_pmi_only_on_a_port_is_an_error_on_one_host() {
    if std::env::var_os("PMI_PORT").is_some() {
        return assert!(nemra::init().unwrap_err().to_string().contains("-pmi-port"));
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env("PMI_PORT", "localhost:1");
    assert!(again.output().unwrap().status.success());
}

#[test]
fn the_two_halves_of_an_exchange_have_their_own_tags() {
    ranks(2).run(|job| {
        let (rank, peer, mut heard) = (job.rank(), 1 - job.rank(), [9usize]);
        let status = job.world().send_recv(peer, rank as u32, &[rank], peer, ANY_TAG, &mut heard).unwrap();
        assert_eq!((status.tag(), heard), (peer as u32, [peer]));
    });
}

#[test]
fn a_receive_ends_wherever_the_sender_stops_testing_on_one_host() {
    ranks(2).only(Layout::Shm).run(|job| {
        // The sender waits for the receive outside nemra.
        let address = SocketAddr::from_abstract_name(std::env::var("NEMRA_KEY").unwrap()).unwrap();
        let socket = if job.rank() == 0 { UnixDatagram::bind_addr(&address) } else { UnixDatagram::unbound() }.unwrap();
        let world = job.world();
        world.barrier().unwrap();
        for len in [200_000, 500_000, 3_000_000] {
            let mut data = pattern(1, len);
            for tests in 0..100 {
                if job.rank() == 1 {
                    assert!(world.recv_vec::<u8>(0, 0).unwrap().0 == data);
                    socket.send_to_addr(&[0], &address).unwrap();
                    continue;
                }
                let send = world.isend(1, 0, data).unwrap();
                (0..tests).for_each(|_| _ = send.test());
                socket.recv(&mut [0]).unwrap();
                data = send.wait().unwrap();
            }
        }
    });
}

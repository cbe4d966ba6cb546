//! The one-way latency of 8 bytes on a bare TIPC connection, in microseconds: `tipc_ping_pong HOST ADDRESS ROUNDS`.
//!
//! It measures both a sleeping and a spinning receiver, and host 0 prints the better.

use std::env;
use std::io::{ErrorKind, Read};
use std::time::Instant;

use nemra_hw_tests::SideLink;
use nemra_tipc::Port;
use socket2::Socket;

fn connect(host: usize, link: &mut SideLink) -> Socket {
    let listener = nemra_tipc::listen().unwrap();
    let Port { number, node } = nemra_tipc::port_of(&listener).unwrap();
    let theirs = link.swap(&format!("{number} {node}"));
    let (number, node) = theirs.split_once(' ').unwrap();
    if host == 1 {
        return nemra_tipc::connect(Port { number: number.parse().unwrap(), node: node.parse().unwrap() }).unwrap();
    }
    listener.set_nonblocking(false).unwrap();
    listener.accept().unwrap().0
}

fn latency(mut socket: &Socket, host: usize, rounds: u32) -> f64 {
    let start = Instant::now();
    for turn in 0..2 * rounds as usize {
        if turn % 2 == host {
            socket.send(&[0; 8]).unwrap();
        } else {
            while let Err(error) = socket.read_exact(&mut [0; 8]) {
                assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}");
            }
        }
    }
    start.elapsed().as_secs_f64() * 1e6 / f64::from(2 * rounds)
}

fn main() {
    let [_, host, address, rounds] = &env::args().collect::<Vec<_>>()[..] else { panic!("give HOST ADDRESS ROUNDS") };
    let (host, rounds): (usize, u32) = (host.parse().unwrap(), rounds.parse().unwrap());
    let mut link = SideLink::open(host, address, 19_002);
    let socket = connect(host, &mut link);
    link.barrier();
    let [sleeping, spinning] = [false, true].map(|spin| {
        socket.set_nonblocking(spin).unwrap();
        latency(&socket, host, rounds / 10 + 1);
        latency(&socket, host, rounds)
    });
    link.barrier();
    if host == 0 {
        println!("{:.1}", sleeping.min(spinning));
    }
}

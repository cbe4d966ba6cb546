//! The two hosts of a test, and a connection between them that does not depend on nemra.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Longer than any test.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Where this process is: the contents of `TEST_PLACE`.
#[derive(Clone, Debug)]
pub struct Place {
    /// The netmod under test.
    pub netmod: String,
    /// 0 or 1.
    pub host: usize,
    /// Host 0's address, on a link that no test impairs.
    pub address: String,
}

impl Place {
    /// The place that the runner gave this test.
    pub fn of_test() -> Self {
        let text = env::var("TEST_PLACE").expect("TEST_PLACE is set, as by ci/hw");
        let [netmod, host, address] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("bad TEST_PLACE") };
        Self { netmod: netmod.to_owned(), host: host.parse().unwrap(), address: address.to_owned() }
    }
}

/// A TCP connection to the process on the other host.
pub struct SideLink(BufReader<TcpStream>);

impl SideLink {
    /// Connects the two sides of a test.
    pub fn of_test() -> Self {
        let place = Place::of_test();
        Self::open(place.host, &place.address, 19_001)
    }

    /// Host 0 listens at `address`, and host 1 dials until it does.
    pub fn open(host: usize, address: &str, port: u16) -> Self {
        let deadline = Instant::now() + TIMEOUT;
        let stream = if host == 0 {
            let listener = TcpListener::bind((address, port)).unwrap();
            let mut caller = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            assert_eq!(poll(&mut caller, PollTimeout::try_from(TIMEOUT).unwrap()), Ok(1), "host 1 did not call");
            listener.accept().unwrap().0
        } else {
            loop {
                match TcpStream::connect((address, port)) {
                    Ok(stream) => break stream,
                    Err(error) => assert!(Instant::now() < deadline, "cannot reach host 0 at {address}: {error}"),
                }
                thread::sleep(Duration::from_millis(20));
            }
        };
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends a line, and returns the other host's.
    pub fn swap(&mut self, line: &str) -> String {
        self.0.get_mut().write_all(format!("{line}\n").as_bytes()).unwrap();
        (&mut self.0).lines().next().expect("the other host has gone").unwrap()
    }

    /// Returns once the other host has come here too.
    pub fn barrier(&mut self) {
        self.swap("");
    }

    /// The connection itself, before any line was swapped.
    pub fn into_stream(self) -> TcpStream {
        self.0.into_inner()
    }
}

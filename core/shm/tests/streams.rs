//! Two ranks in one thread, polled in an awkward order.
#![cfg(not(loom))]

use nemra_netmod::{Error, Frame, Header, JobKey, Netmod, OpId, Params, Rank, RawBuf, Result, Setup, Sink, nonce};
use nemra_shm::{Meeting, Node, Shm};

#[derive(Default)]
struct Completions(usize);

impl Sink for Completions {
    fn connected(&mut self, _: Rank) {}

    fn unreachable(&mut self, _: Rank, cause: Error) {
        panic!("{cause}");
    }

    fn frame(&mut self, _: Rank, _: Header, _: &[u8]) {}

    fn completed(&mut self, _: OpId, result: Result<()>) {
        result.unwrap();
        self.0 += 1;
    }

    fn lost(&mut self, _: Rank, cause: Error) {
        panic!("{cause}");
    }
}

struct Fresh(Node);

// SAFETY: a node that nothing has used yet holds the only counts of its references.
unsafe impl Send for Fresh {}

fn pair() -> [Shm; 2] {
    let key = JobKey::from_secret(&nonce());
    let setups = [0, 1].map(|rank| Setup {
        rank: Rank(rank),
        size: 2,
        key: key.clone(),
        params: Params::default(),
        roaming: false,
    });
    let meetings = setups.each_ref().map(|setup| Meeting::begin(setup).unwrap());
    let threads = meetings.map(|meeting| std::thread::spawn(|| Fresh(meeting.finish().unwrap())));
    threads.map(|thread| Shm::open(thread.join().unwrap().0, &Params::default()))
}

#[test]
fn a_proposal_does_not_overtake_a_request_to_stream_that_waits_for_room() {
    let (from, mut into) = ([1u8, 2].map(|value| vec![value; 100_000]), [(); 2].map(|()| vec![0u8; 100_000]));
    let ([mut sender, mut receiver], mut sink) = (pair(), Completions::default());
    sender.connect(Rank(1), &[]).and(receiver.connect(Rank(0), &[])).unwrap();
    while sender.poll(&mut sink) | receiver.poll(&mut sink) {}
    while receiver.push(Rank(0), Frame::new(Header { handler: 0, word: 0 }, &[])) {}

    // SAFETY: the buffers outlive both ranks, and are read only once their operations have completed.
    unsafe {
        // An open offer makes the receiver take its fetches for an exchange.
        receiver.offer(Rank(0), RawBuf::EMPTY, OpId(9));
        for (index, (from, into)) in (0..).zip(from.iter().zip(&mut into)) {
            let [offer, ..] = sender.offer(Rank(1), RawBuf::of(from), OpId(index));
            // Without the address, the single copy fails.
            receiver.fetch(Rank(0), [offer, 0, 0, 0], RawBuf::of_mut(into), OpId(index));
        }
    }
    receiver.poll(&mut sink);
    while sender.poll(&mut sink) {}
    while sink.0 < 4 {
        receiver.poll(&mut sink);
        sender.poll(&mut sink);
    }
    assert!(into == from);
}

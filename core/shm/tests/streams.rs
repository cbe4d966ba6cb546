//! Two ranks in one thread, polled in an awkward order.
#![cfg(not(loom))]

use nemra_base::params::Common;
use nemra_base::{CpuTuning, Error, JobKey, OpId, Rank, RawBuf, Result, Settings, nonce};
use nemra_netmod::{Frame, Header, Local, Netmod, Portion, Setup, Sink};
use nemra_shm::{Meeting, Node, Params, Shm};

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

/// The environment may choose the tuning.
fn settings() -> Settings {
    Settings::load(&[], []).unwrap()
}

fn pair() -> [Shm; 2] {
    let key = JobKey::from_secret(&nonce());
    let settings = settings();
    let setups = [0, 1].map(|rank| Setup { settings: settings.clone(), ..Setup::new(Rank(rank), 2, key.clone()) });
    let meetings = setups.each_ref().map(|setup| Meeting::begin(setup, true).unwrap());
    let threads = meetings.map(|meeting| std::thread::spawn(|| Fresh(meeting.finish().unwrap())));
    let [mut a, mut b] = threads.map(|thread| Shm::open(thread.join().unwrap().0, &Params::default()));
    a.connect(Rank(1), &[]).and(b.connect(Rank(0), &[])).unwrap();
    while a.poll(&mut Completions(0)) | b.poll(&mut Completions(0)) {}
    [a, b]
}

#[test]
fn a_proposal_does_not_overtake_a_request_to_stream_that_waits_for_room() {
    let (from, mut into) = ([1u8, 2].map(|value| vec![value; 100_000]), [(); 2].map(|()| vec![0u8; 100_000]));
    let ([mut sender, mut receiver], mut sink) = (pair(), Completions::default());
    while receiver.push(Rank(0), Frame::new(Header { handler: 0, word: 0 }, &[])) {}

    // SAFETY: the buffers outlive both ranks, and are read only once their operations have completed.
    unsafe {
        // An open offer makes the receiver take its fetches for an exchange.
        receiver.offer(Rank(0), RawBuf::EMPTY, OpId(9));
        for (index, (from, into)) in (0..).zip(from.iter().zip(&mut into)) {
            let [offer, ..] = sender.offer(Rank(1), RawBuf::of(from), OpId(index));
            // Without the address, the single copy fails.
            receiver.fetch(Rank(0), [offer, 0, 0, 0], Portion::LAST, RawBuf::of_mut(into), OpId(index));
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

fn streamed(sender: &Shm) -> usize {
    sender.counters().into_iter().find(|&(name, _)| name == "bytes_streamed").unwrap().1 as usize
}

#[test]
fn a_receive_ends_although_the_sender_stops_in_the_middle_of_its_stream() {
    // Without the address, the single copy of the rest fails, and that is streamed too.
    for can_copy in [true, false] {
        let from: Vec<u8> = (0..500_001).map(|at| (at % 251) as u8).collect();
        let mut into = vec![0; from.len() - 7];
        let ([mut sender, mut receiver], mut sink) = (pair(), Completions::default());
        // SAFETY: the buffers outlive both ranks, and are read only once their operations have completed.
        unsafe {
            let [offer, address, ..] = sender.offer(Rank(1), RawBuf::of(&from), OpId(0));
            receiver.fetch(
                Rank(0),
                [offer, if can_copy { address } else { 0 }, 0, 0],
                Portion::LAST,
                RawBuf::of_mut(&mut into),
                OpId(0),
            );
        }
        receiver.poll(&mut sink);
        // These leave room for only a part of the stream.
        (0..22).for_each(|_| assert!(sender.push(Rank(1), Frame::new(Header { handler: 0, word: 0 }, &[0; 100]))));
        sender.poll(&mut sink);
        let part = streamed(&sender);
        assert!((1..into.len()).contains(&part), "{part} bytes were streamed");

        while receiver.poll(&mut sink) {}
        assert_eq!(sink.0, usize::from(can_copy));
        while sink.0 < 2 {
            sender.poll(&mut sink);
            receiver.poll(&mut sink);
        }
        assert_eq!(streamed(&sender), if can_copy { part } else { into.len() });
        assert!(into == from[..into.len()]);
    }
}

#[test]
fn a_long_message_is_streamed_only_on_amd_and_up_to_8_mib() {
    let is_amd = Common::read(&settings()).cpu_tuning == CpuTuning::AMD;
    for (len, is_streamed) in [(300_000, true), (3_000_000, is_amd), ((8 << 20) + 1, false)] {
        let from: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        let mut into = vec![0; len];
        let ([mut sender, mut receiver], mut sink) = (pair(), Completions::default());
        // SAFETY: the buffers outlive both ranks, and are read only once their operations have completed.
        unsafe {
            let ticket = sender.offer(Rank(1), RawBuf::of(&from), OpId(0));
            receiver.fetch(Rank(0), ticket, Portion::LAST, RawBuf::of_mut(&mut into), OpId(0));
        }
        while sink.0 < 2 {
            receiver.poll(&mut sink);
            sender.poll(&mut sink);
        }
        assert_eq!(streamed(&sender), if is_streamed { len } else { 0 });
        assert!(into == from);
    }
}

#[test]
fn a_rank_in_an_exchange_sends_before_it_has_read_all_that_waits() {
    let (from, mut into) = (vec![7u8; 256 << 10], [(); 2].map(|()| vec![0u8; 256 << 10]));
    let ([mut a, mut b], mut sink) = (pair(), Completions::default());
    // SAFETY: the buffers outlive both ranks, and are read only once their operations have completed.
    unsafe {
        let tickets = [a.offer(Rank(1), RawBuf::of(&from), OpId(0)), b.offer(Rank(0), RawBuf::of(&from), OpId(0))];
        a.fetch(Rank(1), tickets[1], Portion::LAST, RawBuf::of_mut(&mut into[0]), OpId(1));
        b.fetch(Rank(0), tickets[0], Portion::LAST, RawBuf::of_mut(&mut into[1]), OpId(1));
    }
    // Each asks for a stream. Then only `b` goes on, until it has sent all that it can.
    a.poll(&mut sink);
    (0..8).for_each(|_| _ = b.poll(&mut sink));
    a.poll(&mut sink);
    assert_eq!(sink.0, 1, "only `b` has finished sending, and `a` has left some of that unread");
    while sink.0 < 4 {
        a.poll(&mut sink);
        b.poll(&mut sink);
    }
    assert!(into[0] == from && into[1] == from);
}

#[test]
fn an_exchange_is_cut_into_even_frames() {
    // Each with the bytes in its first two frames, which one poll sends.
    for (len, first_turn) in [(65_537, 43_776), (131_072, 65_536), (140_000, 56_064)] {
        let from: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        let mut into = vec![0; len];
        let ([mut sender, mut receiver], mut sink) = (pair(), Completions::default());
        // SAFETY: the buffers outlive both ranks, and are read only once their operations have completed.
        unsafe {
            receiver.offer(Rank(0), RawBuf::EMPTY, OpId(9));
            receiver.fetch(
                Rank(0),
                sender.offer(Rank(1), RawBuf::of(&from), OpId(0)),
                Portion::LAST,
                RawBuf::of_mut(&mut into),
                OpId(0),
            );
        }
        receiver.poll(&mut sink);
        sender.poll(&mut sink);
        assert_eq!(streamed(&sender), 0, "a poll is left for the sender's own fetch, whose request must go first");
        sender.poll(&mut sink);
        assert_eq!(streamed(&sender), first_turn);
        while sink.0 < 2 {
            receiver.poll(&mut sink);
            sender.poll(&mut sink);
        }
        assert!(streamed(&sender) == len && into == from);
    }
}

#[test]
fn bursts_of_short_frames_do_not_spread_long_ones_over_the_whole_pool() {
    let ([mut a, mut b], mut places) = (pair(), std::collections::HashSet::new());
    let data = vec![0; Shm::LONGEST_PUSH];
    for (round, len) in [100, data.len()].into_iter().cycle().take(200).enumerate() {
        for _ in 0..20 + round % 11 {
            assert!(a.push(Rank(1), Frame::new(Header { handler: 0, word: 0 }, &data[..len])));
        }
        while let Some(place) = b.take_frame(Rank(0), |_, body, _| Some(body.as_ptr())) {
            places.extend((len == data.len()).then_some(place));
        }
        a.poll(&mut Completions(0));
    }
    assert!((30..=64).contains(&places.len()), "long frames lay in {} blocks", places.len());
}

#[test]
fn the_long_and_the_short_frame_of_a_message_go_back_in_their_own_blocks() {
    let ([mut a, mut b], data) = (pair(), [0; 16_000]);
    let pass = |from: &mut Shm, to: &mut Shm, receiver: u32| {
        let frames = [16_000, 3000].map(|len| Frame::new(Header { handler: 0, word: 0 }, &data[..len]));
        assert!(frames.into_iter().all(|frame| from.push(Rank(receiver), frame)));
        // The two mappings differ by whole pages, and blocks start at different places in a page.
        [(); 2].map(|()| to.take_frame(Rank(1 - receiver), |_, body, _| Some(body.as_ptr().addr() % 4096)).unwrap())
    };
    for round in 0..20 {
        let (there, back) = (pass(&mut a, &mut b, 1), pass(&mut b, &mut a, 0));
        assert!(round < 10 || there == back, "in round {round}: {there:?} and {back:?}");
    }
}

#[test]
fn a_frame_is_answered_where_it_lies_only_in_a_gift_and_only_if_it_is_the_one_expected() {
    let ([mut a, mut b], header) = (pair(), Header { handler: 3, word: 4 });
    let answered = (0..40u8).filter(|&round| {
        let len = Shm::LONGEST_PUSH - usize::from(round);
        assert!(a.push(Rank(1), Frame::new(header, &vec![round; len])));
        for (header, len) in [(header, len - 1), (Header { word: 5, ..header }, len)] {
            assert!(!b.answer_frame(Rank(0), header, &[], len, |_, _| panic!("that is another frame")));
        }
        let other_prefix = b.answer_frame(Rank(0), header, &[!round], len - 1, |_, _| panic!("that is another frame"));
        assert!(!other_prefix);
        let answered = b.answer_frame(Rank(0), header, &[], len, |body, _| body.iter_mut().for_each(|byte| *byte += 1));
        if !answered {
            assert!(b.poll(&mut Completions(0)), "the frame has stayed");
            assert!(b.push(Rank(0), Frame::new(header, &vec![round + 1; len])));
        }
        let answer = a.take_frame(Rank(1), |header, body, _| Some((header, body.to_vec())));
        assert!(answer == Some((header, vec![round + 1; len])), "in round {round}");
        answered
    });
    assert_eq!(answered.collect::<Vec<_>>(), Vec::from_iter(2..40));
}

#[test]
fn blocks_go_back_before_the_end_of_a_batch() {
    /// Has the sender try another frame for each that arrives.
    struct Refill(Shm, usize);

    impl Sink for Refill {
        fn connected(&mut self, _: Rank) {}
        fn unreachable(&mut self, _: Rank, _: Error) {}
        fn completed(&mut self, _: OpId, _: Result<()>) {}
        fn lost(&mut self, _: Rank, _: Error) {}

        fn frame(&mut self, _: Rank, header: Header, body: &[u8]) {
            self.1 += usize::from(self.0.push(Rank(1), Frame::new(header, body)));
        }
    }

    let [mut sender, mut receiver] = pair();
    while sender.push(Rank(1), Frame::new(Header { handler: 0, word: 0 }, &[0; 1000])) {}
    let mut refill = Refill(sender, 0);
    receiver.poll(&mut refill);
    assert!(refill.1 > 0);
}

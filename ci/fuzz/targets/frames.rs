//! Whatever frames a member sends, the channel neither panics nor writes outside its buffers.
#![no_main]

use nemra_channel::{Channel, Context, Directory, Key, Traffic, Transports};
use nemra_netmod::{Error, Frame, Header, Netmod, OpId, Params, Rank, RawBuf, Result, Sink};
use nemra_netmod_sim::{Config, Fabric, Sim};

struct Nobody;

impl Directory for Nobody {
    fn card(&mut self, _: Rank, _: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

impl Sink for Nobody {
    fn connected(&mut self, _: Rank) {}
    fn unreachable(&mut self, _: Rank, _: Error) {}
    fn frame(&mut self, _: Rank, _: Header, _: &[u8]) {}
    fn completed(&mut self, _: OpId, _: Result<()>) {}
    fn lost(&mut self, _: Rank, _: Error) {}
}

libfuzzer_sys::fuzz_target!(|frames: Vec<(u8, u8, Vec<u8>)>| {
    let (fabric, ranks) = (Fabric::new(Config::CALM), [0, 1, 2].map(Rank));
    let mut buffers = [vec![0u8; 16], vec![0; 100], vec![0; 24]];
    let transports =
        Transports { shm: None, netmods: vec![Box::new(Sim::open(&fabric, Rank(0)))], directory: Box::new(Nobody) };
    let mut channel = Channel::new(Rank(0), 3, &Params::default(), transports);
    let mut member = Sim::open(&fabric, Rank(1));
    member.connect(Rank(0), &0u32.to_le_bytes()).unwrap();
    channel.progress();
    member.poll(&mut Nobody);

    // Something for every kind of frame to hit: a handler, receives, a segment and a get.
    channel.open_context(Context(0), ranks.into(), Traffic::Messages);
    channel.register(0, Box::new(|mut replies, from, payload| drop(replies.send(from, 1, payload)))).unwrap();
    let exposure = channel.expose_new(60).unwrap();
    let segment = channel.join_segment(&exposure, &ranks[..2], &[exposure.card(); 2]).unwrap();
    let any = Key::new(Context(0), Key::ANY_SOURCE, Key::ANY_TAG);
    // SAFETY: the buffers outlive the channel.
    unsafe {
        channel.receive(any, RawBuf::of_mut(&mut buffers[0]));
        channel.receive(Key::new(Context(0), Rank(1), 1), RawBuf::of_mut(&mut buffers[1]));
        channel.get(&segment, 1, 0, RawBuf::of_mut(&mut buffers[2])).unwrap();
    }
    for (handler, word, body) in frames.iter().filter(|(.., body)| body.len() <= 1024) {
        let _ = member.try_send(Rank(0), Frame::new(Header { handler: *handler, word: (*word).into() }, body), None);
        channel.progress();
        member.poll(&mut Nobody);
    }
    channel.begin_shutdown();
    channel.progress();
});

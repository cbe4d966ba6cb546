//! Whatever frames a member sends, the channel neither panics nor writes outside its buffers.
#![no_main]

use std::rc::Rc;

use nemra_base::{Error, OpId, Rank, RawBuf, Result};
use nemra_channel::{
    Channel, Context, Directory, Guards, Key, Params, Source, Traffic, Transports, USER_HANDLERS, Vote,
};
use nemra_layout::{Data, DataLayout};
use nemra_netmod::{Frame, Header, Local, Netmod, Sink};
use nemra_netmod_sim::{Config, Fabric, Sim, SimLocal};

struct Nobody;

impl Directory for Nobody {
    fn card(&mut self, _: Rank) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}

impl Sink for Nobody {
    fn connected(&mut self, _: Rank) {}
    fn unreachable(&mut self, _: Rank, _: Error) {}
    fn frame(&mut self, _: Rank, _: Header, _: &[u8]) {}
    fn completed(&mut self, _: OpId, _: Result<()>) {}
    fn lost(&mut self, _: Rank, _: Error) {}
}

/// The last of the users' handlers. The library's follow it.
const HANDLER: u8 = *USER_HANDLERS.end();

static SENT: [u8; 30] = [0; _];

/// One field of a frame. Even noise gives the values that get past checks, and any other can be spelt out.
fn field(input: &mut &[u8]) -> Option<u64> {
    let tag = *input.split_off_first()?;
    let mut take = |len| Some(input.split_off(..len)?.iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte)));
    Some(match tag {
        ..0x60 => u64::from(tag % 3),
        0x60..0xc0 => u64::from(tag - 0x60),
        0xc0..0xd0 => take(4)? & 0x0f0f_0307,
        0xd0..0xe0 => take(4)? & 0x0f0f_0307 | u64::MAX << 32,
        0xe0..0xf0 => u64::MAX - u64::from(tag - 0xe0),
        0xf0.. => take(8)?,
    })
}

fn frame(input: &mut &[u8]) -> Option<(Header, Vec<u8>)> {
    let &[handler, fields, data] = input.split_off(..3)? else { return None };
    let header = Header { handler: HANDLER - 1 + handler % 25, word: field(input)? };
    let mut body = Vec::new();
    for _ in 0..fields % 8 {
        body.extend(field(input)?.to_le_bytes());
    }
    body.resize(body.len() + usize::from(data % 128), data);
    Some((header, body))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (fabric, ranks) = (Fabric::new(Config::CALM), [0, 1, 2].map(Rank));
    let mut buffers = [vec![0u8; 16], vec![0; 100], vec![0; 24], vec![0; 30], vec![0; 12]];
    let transports =
        Transports::new(SimLocal::alone(Rank(0)), Some(Box::new(Sim::open(&fabric, Rank(0)))), Box::new(Nobody));
    let mut channel = Channel::new(Rank(0), 3, &Params::default(), transports);
    let mut member = Sim::open(&fabric, Rank(1));
    member.connect(Rank(0), &0u32.to_le_bytes()).unwrap();
    channel.progress();
    member.poll(&mut Nobody);

    // Something for every kind of frame to hit: a handler, receives, a send, a segment, a get and an agreement.
    channel.open_context(Context(0), ranks.into(), Traffic::Messages);
    channel.register(HANDLER, Box::new(|mut replies, from, payload| drop(replies.send(from, 1, payload)))).unwrap();
    let piece = Rc::new(channel.transports().local().allocate(Guards::BYTES_EACH + 64).unwrap());
    // SAFETY: the piece is new.
    let exposure = unsafe {
        let guards = channel.guards(piece.clone(), vec![Rank(0)]);
        channel.expose(Source::Shared { piece, offset: Guards::BYTES_EACH, len: 60 }, guards, true)
    };
    let spaced = DataLayout::contiguous(2).unwrap().repeated(10, 3).unwrap();
    let gaps = Data::new(buffers[3].as_mut_ptr(), spaced.clone());
    let segment = channel.join_segment(&exposure, &ranks[..2], &[exposure.card(); 2]).unwrap();
    let any = Key::new(Context(0), Key::ANY_SOURCE, Key::ANY_TAG);
    // SAFETY: the buffers outlive the channel.
    unsafe {
        channel.receive(any, RawBuf::of_mut(&mut buffers[0]));
        channel.receive(Key::new(Context(0), Rank(1), 1), RawBuf::of_mut(&mut buffers[1]));
        channel.receive_data(Key::new(Context(0), Rank(1), 2), &gaps);
        channel.send_synchronous(Key::new(Context(0), Rank(1), 0), Data::new(SENT.as_ptr().cast_mut(), spaced));
        channel.get(&segment, 1, 0, RawBuf::of_mut(&mut buffers[2])).unwrap();
        let parts = RawBuf::of_mut(&mut buffers[4]).into();
        let partitioned = channel.partitioned_receive(Key::new(Context(0), Rank(1), 0), parts, 3).unwrap();
        channel.start_partitioned(partitioned);
    }
    channel.agree(Context(0), &ranks[..2], Vote::default());
    let mut input = input;
    while let Some((header, body)) = frame(&mut input) {
        let _ = member.try_send(Rank(0), Frame::new(header, &body), None);
        channel.progress();
        member.poll(&mut Nobody);
    }
    channel.begin_shutdown();
    channel.progress();
});

//! Receives one message on a reliable queue pair, and sends it back reversed.
//!
//! Its arguments are a device and a GID index. On its standard streams it swaps a line of `QUEUE_PAIR LID GID` with
//! the other side, and then writes an empty line once it can receive.

use std::error::Error;
use std::net::Ipv6Addr;
use std::{env, io};

use ibverbs::{CompletionQueue, QueuePairEndpoint, ibv_qp_type, ibv_wc};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROOM: usize = 1 << 20;
/// The code for 1,024 bytes, which every port can carry.
const MTU: u32 = 3;

fn main() -> Result<()> {
    let [_, name, gid_index] = &env::args().collect::<Vec<_>>()[..] else { return Err("give DEVICE GID_INDEX".into()) };
    let devices = ibverbs::devices()?;
    let device = devices.iter().find(|device| device.name().is_some_and(|it| it.to_bytes() == name.as_bytes()));
    let context = device.ok_or("no such device")?.open()?;
    let (completions, domain) = (context.create_cq(4, 0)?, context.alloc_pd()?);
    let mut memory = domain.allocate::<u8>(ROOM)?;
    let mut builder = domain.create_qp(&completions, &completions, ibv_qp_type::IBV_QPT_RC);
    let prepared = builder.set_gid_index(gid_index.parse()?).set_path_mtu(MTU).set_timeout(18).build()?;

    let QueuePairEndpoint { num, lid, gid } = prepared.endpoint();
    let mut gid = gid.ok_or("no GID")?;
    println!("{num} {lid} {}", Ipv6Addr::from(u128::from(gid.subnet_prefix()) << 64 | u128::from(gid.interface_id())));
    let line = io::stdin().lines().next().ok_or("the other side has gone")??;
    let [num, lid, theirs] = line.split(' ').collect::<Vec<_>>()[..] else { return Err("a malformed line".into()) };
    gid.as_mut().raw = theirs.parse::<Ipv6Addr>()?.octets();
    let mut pair = prepared.handshake(QueuePairEndpoint { num: num.parse()?, lid: lid.parse()?, gid: Some(gid) })?;

    // SAFETY: the memory is not touched until the completion.
    unsafe { pair.post_receive(&mut memory, .., 0) }?;
    println!();
    let len = next(&completions)?.len();
    memory[..len].reverse();
    // SAFETY: as above.
    unsafe { pair.post_send(&mut memory, ..len, 1) }?;
    next(&completions).map(drop)
}

fn next(completions: &CompletionQueue<'_>) -> Result<ibv_wc> {
    loop {
        if let [completion] = completions.poll(&mut [ibv_wc::default()])? {
            return completion.error().map_or(Ok(*completion), |error| Err(format!("{error:?}").into()));
        }
        std::thread::yield_now();
    }
}

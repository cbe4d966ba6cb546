//! A socket's handshake succeeds exactly if none of its messages was changed on the way.
#![no_main]

use nemra_base::{JobKey, Rank};
use nemra_netmod_socket::handshake::{ConnectionId, Transcript, begins_challenge, begins_hello};

/// How many bytes a message loses at its end, and the bits that flip in it. Flips past its end lengthen it.
type Damage<'a> = (u8, &'a [u8]);

libfuzzer_sys::fuzz_target!(|damage: [Damage<'_>; 3]| {
    let key = JobKey::from_secret(b"unknown to the input");
    let mut intact = true;
    let mut carry = |message: &[u8], (lost, flips): Damage<'_>| {
        let mut carried = message[..message.len().saturating_sub(lost.into())].to_vec();
        carried.resize(carried.len().max(flips.len()), 0);
        carried.iter_mut().zip(flips).for_each(|(byte, flip)| *byte ^= flip);
        intact &= carried == message;
        carried
    };
    let mut run = || {
        let (dialler, hello) = Transcript::hello(Rank(0), Rank(1), ConnectionId::NONE, [1; 16]);
        let hello = carry(&hello, damage[0]);
        let (acceptor, challenge) = Transcript::challenge(&key, Rank(1), [2; 16], &hello)?;
        let challenge = carry(&challenge, damage[1]);
        let response = dialler.respond(&key, &challenge)?;
        assert!(begins_hello(&hello) && begins_challenge(&challenge));
        acceptor.admits(&key, &carry(&response, damage[2])).then_some(())
    };
    assert_eq!(run().is_some(), intact);
});

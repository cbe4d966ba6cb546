//! The case for remote memory in hardware.

use super::party::{Party, pattern};
use crate::{Atomic, Remote, Rma};
use nemra_base::{OpId, Rank};

fn run(party: &mut Party, start: impl FnOnce(&mut dyn Rma, Rank, OpId)) {
    let (peer, op) = (party.peer, party.new_op());
    start(party.netmod().rma().expect("it was there before"), peer, op);
    party.result(op).expect("the access succeeds");
}

fn update(party: &mut Party, at: Remote, update: Atomic) -> u64 {
    let previous = party.lend(vec![0; 8]);
    // SAFETY: lent memory outlives the netmod.
    run(party, |rma, peer, op| unsafe { rma.atomic(peer, at, update, previous, op) });
    bytemuck::pod_read_unaligned(&party.read(previous))
}

pub(super) fn remote_memory_works_where_it_is_offered(party: &mut Party) {
    const LEN: usize = 300_000;
    party.connect();
    let area = party.lend(vec![0; LEN + 16]);
    let area = area.skip(area.as_ptr().align_offset(8)).first(LEN + 8);
    let offered = party.netmod().rma().is_some();
    assert_eq!(party.swap(&[offered.into()]), [offered.into()], "only one side has remote memory");
    let Some(rma) = party.netmod().rma() else { return };
    let has_atomics = rma.has_atomics();
    // SAFETY: lent memory outlives the netmod.
    let region = unsafe { rma.register(area, true) }.expect("the area registers");
    let address = bytemuck::pod_read_unaligned(&party.swap(bytemuck::bytes_of(&area.address())));
    let key = bytemuck::pod_read_unaligned(&party.swap(bytemuck::bytes_of(&region.key)));

    // The second rank makes no call while the first works on its memory.
    if party.is_first() {
        let word = Remote { address, key };
        let data = Remote { address: word.address + 8, key };
        for len in [0, 8, 5000, LEN] {
            let (from, into) = (party.lend(pattern(len, len)), party.lend(vec![0; len]));
            // SAFETY: lent memory outlives the netmod.
            run(party, |rma, peer, op| unsafe { rma.put(peer, from, data, op) });
            // SAFETY: as above.
            run(party, |rma, peer, op| unsafe { rma.get(peer, data, into, op) });
            assert!(party.read(into) == pattern(len, len), "{len} bytes came back corrupt");
        }
        run(party, |rma, peer, op| rma.confirm_puts(peer, op));
        if has_atomics {
            assert_eq!(update(party, word, Atomic::Add(5)), 0);
            assert_eq!(update(party, word, Atomic::CompareSwap { expected: 4, new: 1 }), 5);
            assert_eq!(update(party, word, Atomic::CompareSwap { expected: 5, new: 9 }), 5);
            assert_eq!(update(party, word, Atomic::Add(0)), 9);
        }
    }
    party.swap_idle(&[]);
    assert!(party.is_first() || party.read(area.skip(8)) == pattern(LEN, LEN));
    party.netmod().rma().expect("it was there before").deregister(region);
}

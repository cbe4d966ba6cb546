//! A peer's description of a layout gives none, or one whose blocks lie within its bounds and survive being described.
#![no_main]

use nemra_layout::{DataLayout, decode, encode, encoded_len};

/// The blocks at both ends.
fn ends(layout: &DataLayout) -> Vec<(isize, usize)> {
    let mut blocks = Vec::new();
    for start in [0, layout.len().saturating_sub(1000)] {
        layout.for_each_block(start..start + 1000, &mut |offset, _, len| blocks.push((offset, len)));
    }
    blocks
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(layout) = decode(bytes) else { return };
    let bounds = layout.bounds();
    assert!(
        ends(&layout).into_iter().all(|(offset, len)| bounds.start <= offset && offset + len as isize <= bounds.end)
    );
    if encoded_len(&layout) < 1 << 20 {
        assert_eq!(decode(&encode(&layout)).map(|again| ends(&again)), Some(ends(&layout)));
    }
});

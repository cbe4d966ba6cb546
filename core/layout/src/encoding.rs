//! A layout as bytes, for a peer. It is a list of records of 64-bit words, in which parts come before what holds them.
//!
//! | Kind | Then, after its offset | Its parts |
//! |---|---|---|
//! | 0, a block | its length | none |
//! | 1, strided | the count, and the stride | one |
//! | 2, indexed | the count, and so many offsets | one |
//! | 3, mixed | the count | so many |
#![forbid(unsafe_code)]

use crate::layout::{DataLayout, Parts};

const BLOCK: i64 = 0;
const STRIDED: i64 = 1;
const INDEXED: i64 = 2;
const MIXED: i64 = 3;

/// At most how many bytes `encode` gives. A part that is shared counts each time, so this may be vast.
pub fn encoded_len(layout: &DataLayout) -> usize {
    layout.weight().saturating_mul(4 * size_of::<i64>())
}

/// The bytes of a layout.
pub fn encode(layout: &DataLayout) -> Vec<u8> {
    let (mut records, mut unseen) = (Vec::new(), vec![layout]);
    while let Some(next) = unseen.pop() {
        records.push(next);
        match next.node.as_ref().map(|node| &node.parts) {
            None => {}
            Some(Parts::Strided { part, .. } | Parts::Indexed { part, .. }) => unseen.push(part),
            Some(Parts::Mixed { parts, .. }) => unseen.extend(parts),
        }
    }
    let mut bytes = Vec::new();
    for record in records.into_iter().rev() {
        let (kind, count, rest) = match record.node.as_ref().map(|node| &node.parts) {
            None => (BLOCK, record.len, &[][..]),
            Some(Parts::Strided { count, stride, .. }) => (STRIDED, *count, std::slice::from_ref(stride)),
            Some(Parts::Indexed { offsets, .. }) => (INDEXED, offsets.len(), &offsets[..]),
            Some(Parts::Mixed { parts, .. }) => (MIXED, parts.len(), &[][..]),
        };
        bytes.extend(bytemuck::bytes_of(&[kind, record.offset as i64, count as i64]));
        bytes.extend(bytemuck::cast_slice(rest));
    }
    bytes
}

/// The layout that `encode` has made `bytes` of, unless they are malformed.
pub fn decode(bytes: &[u8]) -> Option<DataLayout> {
    let (words, []) = bytes.as_chunks() else { return None };
    let (mut words, mut parts) = (words.iter().map(|&word| isize::from_ne_bytes(word)), Vec::<DataLayout>::new());
    while let Some(kind) = words.next() {
        let (offset, count) = (words.next()?, usize::try_from(words.next()?).ok()?);
        let layout = match kind as i64 {
            BLOCK => DataLayout::contiguous(count),
            STRIDED => parts.pop()?.repeated(count, words.next()?),
            INDEXED if count <= words.len() => {
                let part = parts.pop()?;
                let copies = words.by_ref().take(count).map(|offset| part.clone().shifted(offset));
                DataLayout::joined(copies.collect::<Option<Vec<_>>>()?)
            }
            MIXED => DataLayout::joined(parts.split_off(parts.len().checked_sub(count)?)),
            _ => None,
        };
        parts.push(layout?.shifted(offset)?);
    }
    parts.pop().filter(|_| parts.is_empty())
}

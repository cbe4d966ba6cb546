//! A bond's card, and which of a peer's rails each of this rank's dials.
//!
//! A card is the number of rails in one byte, and then each rail's name and card, each after its length in two bytes.

use std::cmp::Reverse;

use nemra_netmod::Rail;

/// One rail on a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The name of its netmod.
    pub name: &'a [u8],
    /// Its own card.
    pub card: &'a [u8],
}

/// The card as it travels.
pub fn to_bytes(entries: &[Entry<'_>]) -> Vec<u8> {
    let mut bytes = vec![u8::try_from(entries.len()).expect("a bond has few rails")];
    for field in entries.iter().flat_map(|entry| [entry.name, entry.card]) {
        bytes.extend(u16::try_from(field.len()).expect("a card is short").to_le_bytes());
        bytes.extend(field);
    }
    bytes
}

/// The rails on the card in `bytes`, if they are one.
pub fn parse(bytes: &[u8]) -> Option<Vec<Entry<'_>>> {
    let (&count, mut rest) = bytes.split_first()?;
    let mut field = || {
        let len = u16::from_le_bytes(rest.split_off(..2)?.try_into().ok()?);
        rest.split_off(..usize::from(len))
    };
    let entries = (0..count).map(|_| Some(Entry { name: field()?, card: field()? })).collect();
    if rest.is_empty() { entries } else { None }
}

/// What one of this rank's rails has at a peer.
pub(crate) enum Partner {
    /// The card of the rail to dial, and its place among the peer's rails of that netmod.
    Rail {
        card: Vec<u8>,
        place: usize,
    },
    /// The peer has that netmod, but no rail that suits this one and is free.
    Unsuited,
    LacksNetmod,
}

/// The partner of each of `rails` among `theirs`.
pub(crate) fn pair(rails: &[Box<dyn Rail>], theirs: &[Entry<'_>]) -> Vec<Partner> {
    let affinity = |rail: &dyn Rail, entry: &Entry<'_>| {
        if entry.name == rail.name().as_bytes() { rail.affinity(entry.card) } else { None }
    };
    let affinities = rails.iter().map(|rail| theirs.iter().map(|entry| affinity(&**rail, entry)).collect());
    let partners = partners(&affinities.collect::<Vec<_>>());
    let describe = |(rail, partner): (&dyn Rail, Option<usize>)| {
        let count = |entries: &[Entry<'_>]| entries.iter().filter(|it| it.name == rail.name().as_bytes()).count();
        match partner {
            Some(other) => Partner::Rail { card: theirs[other].card.to_vec(), place: count(&theirs[..other]) },
            None if count(theirs) > 0 => Partner::Unsuited,
            None => Partner::LacksNetmod,
        }
    };
    rails.iter().map(|rail| &**rail).zip(partners).map(describe).collect()
}

/// For each own rail, the index of its partner, given its affinity to each of the peer's.
///
/// A rail holds one connection to a peer, so no two may share a partner, and both ends must choose alike. The best
/// suited pairs come first. Of two equal ones that share a rail, both ends take that whose other rail is earlier.
fn partners(affinities: &[Vec<Option<u8>>]) -> Vec<Option<usize>> {
    let mut candidates = Vec::new();
    for (own, row) in affinities.iter().enumerate() {
        candidates.extend((0..).zip(row).filter_map(|(other, affinity)| Some((Reverse((*affinity)?), own, other))));
    }
    candidates.sort_unstable();
    let mut partners = vec![None; affinities.len()];
    for (_, own, other) in candidates {
        if partners[own].is_none() && !partners.contains(&Some(other)) {
            partners[own] = Some(other);
        }
    }
    partners
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_suited_rails_are_paired_whatever_their_order() {
        let affinities = [vec![Some(1), Some(2)], vec![Some(2), Some(1)], vec![Some(1), None]];
        assert_eq!(partners(&affinities), [Some(1), Some(0), None]);
    }

    #[test]
    fn both_ends_choose_the_same_pairs() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (own, other) = (random.usize(1..6), random.usize(1..6));
            let mut row = |_| (0..other).map(|_| random.u8(..3).checked_sub(1)).collect();
            let here: Vec<Vec<_>> = (0..own).map(&mut row).collect();
            let there: Vec<Vec<_>> = (0..other).map(|rail| here.iter().map(|row| row[rail]).collect()).collect();
            let (here, there) = (partners(&here), partners(&there));
            assert!((0..own).all(|a| (0..other).all(|b| (here[a] == Some(b)) == (there[b] == Some(a)))));
        }
    }
}

//! Random nested layouts, cut at random places, against a plain list of offsets.

use fastrand::Rng;
use nemra_layout::{Data, DataLayout, decode, encode, encoded_len};

/// A layout, and the offset of each of its bytes.
#[derive(Clone)]
struct Model {
    layout: DataLayout,
    offsets: Vec<isize>,
}

impl Model {
    fn shifted(self, by: isize) -> Self {
        Self { layout: self.layout.shifted(by).unwrap(), offsets: self.offsets.iter().map(|it| it + by).collect() }
    }

    fn joined(parts: Vec<Self>) -> Self {
        let offsets = parts.iter().flat_map(|part| part.offsets.clone()).collect();
        Self { layout: DataLayout::joined(parts.into_iter().map(|part| part.layout)).unwrap(), offsets }
    }

    /// From its lowest offset to just past its highest.
    fn reach(&self) -> (isize, isize) {
        (*self.offsets.iter().min().unwrap_or(&0), self.offsets.iter().max().map_or(0, |last| last + 1))
    }

    /// No two of its bytes have the same offset.
    fn random(random: &mut Rng, depth: u32) -> Self {
        let gap = |random: &mut Rng| random.choice([0, 0, 1, 8, 13]).unwrap();
        if depth == 0 {
            let len = if random.u8(..40) == 0 { random.usize(500..700) } else { random.usize(..70) };
            let len = random.choice([len, len, 1, 2, 4, 8, 16]).unwrap();
            return Self { layout: DataLayout::contiguous(len).unwrap(), offsets: (0..len as isize).collect() };
        }
        let part = Self::random(random, depth - 1).shifted(random.isize(-20..20));
        let (low, high) = part.reach();
        let most = (20_000 / part.offsets.len().max(1)).min(random.choice([4, 4, 200]).unwrap());
        let count = random.usize(..=most.max(2));
        match random.u8(..3) {
            0 => {
                let stride = (high - low + gap(random)) * random.choice([1, 1, -1]).unwrap();
                let offsets =
                    (0..count as isize).flat_map(|index| part.offsets.iter().map(move |it| it + index * stride));
                Self { offsets: offsets.collect(), layout: part.layout.repeated(count, stride).unwrap() }
            }
            kind => {
                let (mut parts, mut end) = (Vec::new(), 0);
                for _ in 0..if kind == 1 { count } else { count.min(5) } {
                    let below = random.u32(..depth);
                    let next = if kind == 1 { part.clone() } else { Self::random(random, below) };
                    let (low, high) = next.reach();
                    parts.push(next.shifted(end - low));
                    end += high - low + gap(random);
                }
                if random.bool() {
                    random.shuffle(&mut parts);
                }
                Self::joined(parts)
            }
        }
    }

    /// Random memory that holds it, and its place in that.
    fn place(&self, random: &mut Rng) -> (Vec<u8>, Data) {
        let (low, high) = self.reach();
        let mut memory = vec![0; (high - low) as usize];
        random.fill(&mut memory);
        let data = Data::new(memory.as_mut_ptr().wrapping_offset(-low), self.layout.clone());
        (memory, data)
    }

    fn indices(&self) -> impl Iterator<Item = usize> {
        let low = self.reach().0;
        self.offsets.iter().map(move |offset| (offset - low) as usize)
    }
}

fn offsets_of(layout: &DataLayout) -> Vec<isize> {
    let mut offsets = Vec::new();
    layout.for_each_block(0..usize::MAX, &mut |offset, position, len| {
        assert_eq!(position, offsets.len());
        offsets.extend(offset..offset + len as isize);
    });
    offsets
}

fn for_each_model(test: impl Fn(Model, &mut Rng)) {
    for seed in 0..1500 {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let depth = random.u32(..5);
        test(Model::random(random, depth), random);
    }
}

#[test]
fn a_layout_its_excerpts_and_its_encoding_have_the_bytes_that_it_was_built_from() {
    for_each_model(|model, random| {
        let (Model { layout, offsets }, (low, high)) = (&model, model.reach());
        assert_eq!((layout.len(), layout.bounds()), (offsets.len(), low..high));
        assert!(offsets_of(layout) == *offsets);
        let start = random.usize(..=offsets.len());
        let range = start..random.usize(start..=offsets.len());
        assert!(offsets_of(&layout.excerpt(range.clone())) == offsets[range]);
        let bytes = encode(layout);
        assert!(bytes.len() <= encoded_len(layout) && offsets_of(&decode(&bytes).unwrap()) == *offsets);
    });
}

#[test]
fn packing_and_unpacking_in_pieces_moves_every_byte_and_leaves_the_gaps() {
    for_each_model(|model, random| {
        let ((source, from), (target, into)) = (model.place(random), model.place(random));
        let (mut expected, packed) = (target.clone(), Vec::from_iter(model.indices().map(|index| source[index])));
        model.indices().for_each(|index| expected[index] = source[index]);
        let mut cuts: Vec<_> = (0..random.usize(..6)).map(|_| random.usize(..=packed.len())).collect();
        cuts.extend([0, packed.len()]);
        cuts.sort();
        for cut in cuts.windows(2).rev() {
            let mut piece = vec![0; cut[1] - cut[0]];
            // SAFETY: both lie in this test's own memory.
            unsafe {
                from.part(cut[0] / 2, usize::MAX).pack(cut[0] - cut[0] / 2, &mut piece);
                into.unpack(cut[0], &piece);
            }
            assert!(piece == packed[cut[0]..cut[1]]);
        }
        assert!(target == expected);
    });
}

#[test]
fn a_copy_between_two_layouts_goes_as_far_as_both_reach() {
    for_each_model(|model, random| {
        let other = Model::random(random, 2);
        let ((source, from), (target, into)) = (model.place(random), other.place(random));
        let mut expected = target.clone();
        model.indices().zip(other.indices()).for_each(|(from, to)| expected[to] = source[from]);
        // SAFETY: both lie in this test's own memory.
        unsafe { from.copy_to(&into) };
        assert!(target == expected);
    });
}

#[test]
fn a_layout_that_is_nested_a_million_deep_needs_no_stack() {
    let byte = |at| DataLayout::contiguous(1).and_then(|it| it.shifted(at)).unwrap();
    let deep = (1..1_000_000).fold(byte(0), |inner, level| DataLayout::joined([inner, byte(2 * level)]).unwrap());
    assert!(offsets_of(&decode(&encode(&deep)).unwrap()).into_iter().eq((0..2_000_000).step_by(2)));
}

#[test]
fn seeking_in_a_vast_layout_does_not_pass_what_comes_before() {
    let vast = DataLayout::contiguous(3).and_then(|it| it.repeated(1 << 25, 4)?.repeated(1 << 25, 1 << 28)).unwrap();
    let last = vast.bounds().end - 1;
    assert_eq!(offsets_of(&vast.excerpt(vast.len() - 4..vast.len())), [last - 4, last - 2, last - 1, last]);
}

#[test]
fn lengths_and_offsets_that_overflow_are_refused() {
    let word = || DataLayout::contiguous(8).unwrap();
    assert!(DataLayout::contiguous(usize::MAX).is_none() && word().shifted(isize::MAX - 7).is_none());
    assert!(word().repeated(1 << 60, 0).is_none() && word().repeated(3, isize::MAX / 2).is_none());
    assert!(DataLayout::joined([(); 2].map(|()| word().repeated(1 << 59, 0).unwrap())).is_none());
}

#[test]
fn damaged_encodings_give_a_consistent_layout_or_none() {
    for_each_model(|model, random| {
        let mut bytes = encode(&model.layout);
        let word = random.choice([0, 1, 2, 3, -1, 1 << 62, i64::MAX, i64::MIN]).unwrap();
        let at = random.usize(..bytes.len() / 8) * 8;
        bytes[at..at + 8].copy_from_slice(&word.to_ne_bytes());
        if let Some(layout) = decode(&bytes) {
            let tail = layout.excerpt(layout.len().saturating_sub(100)..layout.len());
            assert!(offsets_of(&tail).iter().all(|offset| layout.bounds().contains(offset)));
        }
        assert!(decode(&bytes[..bytes.len() - 1]).is_none());
    });
}

//! Building layouts. Each constructor merges what it can, so that the result is as few loops as possible.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

// Public: `nemra` re-exports it, so its `pub` items and trait impls must stay.
/// Where the bytes of data with gaps lie, as offsets from an origin, and in which order they travel.
///
/// Clones share their memory, and so do the layouts that are built from one. A constructor gives `None` if a length or
/// an offset would pass `isize::MAX`.
#[derive(Clone, Default)]
pub struct DataLayout {
    pub(crate) offset: isize,
    pub(crate) len: usize,
    /// Absent if it is one block.
    pub(crate) node: Option<Arc<Node>>,
}

/// Two or more parts, none of which is empty.
pub(crate) struct Node {
    pub(crate) parts: Parts,
    pub(crate) len: usize,
    pub(crate) bounds: Range<isize>,
    /// At most how many blocks it has.
    pub(crate) blocks: usize,
    /// How many offsets and parts it takes to write it out in full.
    pub(crate) weight: usize,
}

pub(crate) enum Parts {
    /// One layout, `count` times.
    Strided { part: DataLayout, count: usize, stride: isize },
    /// One layout, at each of `offsets`.
    Indexed { part: DataLayout, offsets: Box<[isize]> },
    /// `ends` has the position after each part.
    Mixed { parts: Vec<DataLayout>, ends: Box<[usize]> },
}

impl Parts {
    fn layouts_mut(&mut self) -> &mut [DataLayout] {
        match self {
            Self::Strided { part, .. } | Self::Indexed { part, .. } => std::slice::from_mut(part),
            Self::Mixed { parts, .. } => parts,
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let (mut orphans, mut parts) = (Vec::new(), &mut self.parts);
        let mut next: Node;
        loop {
            orphans.extend(parts.layouts_mut().iter_mut().filter_map(|part| Arc::into_inner(part.node.take()?)));
            let Some(orphan) = orphans.pop() else { return };
            next = orphan;
            parts = &mut next.parts;
        }
    }
}

impl DataLayout {
    /// `len` bytes in a row, from the origin on.
    #[inline]
    pub fn contiguous(len: usize) -> Option<Self> {
        isize::try_from(len).is_ok().then_some(Self { offset: 0, len, node: None })
    }

    /// The same bytes, `offset` further on.
    #[inline]
    pub fn shifted(self, offset: isize) -> Option<Self> {
        if self.len == 0 {
            return Some(self);
        }
        let bounds = self.bounds();
        bounds.start.checked_add(offset).and(bounds.end.checked_add(offset))?;
        Some(Self { offset: self.offset.checked_add(offset)?, ..self })
    }

    /// It `count` times, each `stride` bytes after the one before.
    #[inline]
    pub fn repeated(self, count: usize, stride: isize) -> Option<Self> {
        if count == 1 { Some(self) } else { self.repeated_often(count, stride) }
    }

    fn repeated_often(self, count: usize, stride: isize) -> Option<Self> {
        let len = Self::contiguous(self.len.checked_mul(count)?)?.len;
        if len == 0 {
            return Some(Self::default());
        }
        let offset = self.offset;
        let (part, count, stride) = match self.node.as_deref().map(|node| &node.parts) {
            None if stride == self.len as isize => return Self::contiguous(len)?.shifted(offset),
            Some(Parts::Strided { part, count: inner, stride: step })
                if step.checked_mul(*inner as isize) == Some(stride) =>
            {
                (part.clone(), count * inner, *step)
            }
            _ => (Self { offset: 0, ..self }, count, stride),
        };
        let last = stride.checked_mul(count as isize - 1)?;
        let bounds = part.bounds_between(last.min(0), last.max(0))?;
        let (blocks, weight) = (part.blocks() * count, part.weight().saturating_add(1));
        Self::of(Node { parts: Parts::Strided { part, count, stride }, len, bounds, blocks, weight }).shifted(offset)
    }

    /// Several, one after the other. They have the same origin.
    pub fn joined(layouts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let (mut parts, mut len) = (Vec::<Self>::new(), 0usize);
        for next in layouts.into_iter().filter(|next| next.len != 0) {
            len = Self::contiguous(len + next.len)?.len;
            match parts.last_mut() {
                Some(last) if last.node.is_none() && next.node.is_none() && last.bounds().end == next.offset => {
                    last.len += next.len;
                }
                _ => parts.push(next),
            }
        }
        let [first, second, ..] = &parts[..] else { return Some(parts.pop().unwrap_or_default()) };
        let address = |part: &Self| part.node.as_ref().map(Arc::as_ptr);
        let is_uniform = parts.iter().all(|part| part.len == first.len && address(part) == address(first));
        if let Some(stride) = second.offset.checked_sub(first.offset).filter(|_| is_uniform)
            && parts.windows(2).all(|pair| pair[1].offset.checked_sub(pair[0].offset) == Some(stride))
        {
            return first.clone().repeated(parts.len(), stride);
        }
        let bounds = parts.iter().map(Self::bounds).reduce(|all, it| all.start.min(it.start)..all.end.max(it.end))?;
        let blocks = parts.iter().map(Self::blocks).sum();
        let (parts, weight) = if is_uniform {
            let (part, offsets) = (Self { offset: 0, ..first.clone() }, parts.iter().map(|it| it.offset).collect());
            (Parts::Indexed { part, offsets }, first.weight().saturating_add(parts.len()))
        } else {
            let ends = parts.iter().scan(0, |end, part| Some(*end + part.len).inspect(|next| *end = *next)).collect();
            let weight = parts.iter().map(Self::weight).fold(1, usize::saturating_add);
            (Parts::Mixed { parts, ends }, weight)
        };
        Some(Self::of(Node { parts, len, bounds, blocks, weight }))
    }

    fn of(node: Node) -> Self {
        Self { offset: 0, len: node.len, node: Some(Arc::new(node)) }
    }

    /// How many bytes of data it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The offsets that its bytes lie within.
    #[inline]
    pub fn bounds(&self) -> Range<isize> {
        let Range { start, end } = self.node.as_ref().map_or(0..self.len as isize, |node| node.bounds.clone());
        self.offset + start..self.offset + end
    }

    /// Whether it is more than one block.
    #[inline]
    pub fn has_gaps(&self) -> bool {
        self.node.is_some()
    }

    /// At most how many blocks it has.
    #[doc(hidden)]
    #[inline]
    pub fn blocks(&self) -> usize {
        self.node.as_ref().map_or(1, |node| node.blocks)
    }

    pub(crate) fn weight(&self) -> usize {
        self.node.as_ref().map_or(1, |node| node.weight)
    }

    /// The bounds of its copies, if their origins lie from `lowest` to `highest`.
    fn bounds_between(&self, lowest: isize, highest: isize) -> Option<Range<isize>> {
        let Range { start, end } = self.bounds();
        Some(start.checked_add(lowest)?..end.checked_add(highest)?)
    }
}

impl std::fmt::Debug for DataLayout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataLayout").field("len", &self.len).field("bounds", &self.bounds()).finish_non_exhaustive()
    }
}

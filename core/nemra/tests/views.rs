//! Data with gaps, and the ways of remote memory that it shares with long updates.

mod common;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use common::{Layout, die, ranks, scaled};
use ndarray::{Array2, s};
use nemra::{ErrorKind, Sum, View, ViewMut, raw};

const UNTOUCHED: u32 = u32::MAX;

/// Rows of `width` elements, each followed by `gap` others.
#[derive(Clone, Copy, Debug)]
struct Shape {
    rows: usize,
    width: usize,
    gap: usize,
}

impl Shape {
    /// No gaps, a column, short rows, and rows that are long enough to go one by one.
    fn all(count: usize) -> [Self; 4] {
        [(count, 0), (1, 1), (5, 3), (count / 2, 1)].map(|(width, gap)| Self { rows: count / width, width, gap })
    }

    fn pairs() -> impl Iterator<Item = (Self, Self)> {
        let counts = [10, 5000, scaled(600_000, 140_000)];
        counts
            .into_iter()
            .flat_map(|count| Self::all(count).into_iter().flat_map(move |from| Self::all(count).map(|to| (from, to))))
    }

    fn grid(self) -> [usize; 2] {
        [self.rows, self.width + self.gap]
    }

    fn empty(self) -> Vec<u32> {
        vec![UNTOUCHED; self.rows * (self.width + self.gap)]
    }

    /// Its elements count up from `first`.
    fn filled(self, first: usize) -> Vec<u32> {
        let mut cells = self.empty();
        let own = cells.chunks_mut(self.width + self.gap).flat_map(|row| &mut row[..self.width]);
        own.zip(first as u32..).for_each(|(cell, value)| *cell = value);
        cells
    }

    fn view(self, cells: &[u32]) -> View<'_, u32, 2> {
        View::new(cells, self.grid()).unwrap().slice(1, ..self.width)
    }

    fn view_mut(self, cells: &mut [u32]) -> ViewMut<'_, u32, 2> {
        ViewMut::new(cells, self.grid()).unwrap().slice(1, ..self.width)
    }
}

#[test]
fn messages_and_collectives_go_between_any_two_shapes() {
    ranks(2).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        for (from, to) in Shape::pairs() {
            let (sent, mut received) = (from.filled(job.rank()), to.empty());
            job.scope(|scope| {
                scope.isend_view(&world, peer, 0, from.view(&sent))?;
                scope.irecv_view(&world, peer, 0, to.view_mut(&mut received))
            })
            .unwrap();
            assert!(received == to.filled(peer), "{from:?} to {to:?}");
            world.allreduce((from.view(&sent), to.view_mut(&mut received)), nemra::Min).unwrap();
            assert!(received == to.filled(0), "{from:?} to {to:?}");
            let (shape, mut cells) = if job.rank() == 1 { (from, sent) } else { (to, received) };
            world.broadcast_view(1, shape.view_mut(&mut cells)).unwrap();
            assert!(cells == shape.filled(1), "{from:?} to {to:?}");
        }
    });
}

#[test]
fn puts_and_gets_go_between_any_two_shapes() {
    ranks(2).run(|job| {
        let (world, peer) = (job.world(), 1 - job.rank());
        for (shape, other) in Shape::pairs().filter(|(from, to)| from.width == to.width || from.gap * to.gap == 0) {
            // The target has the view's rows, with the other's gaps.
            let target = Shape { gap: other.gap, ..shape };
            let (strides, mut got) = ([target.grid()[1] as isize, 1], shape.empty());
            let mut own = target.empty();
            // SAFETY: the memory outlives the segment, and is read only after that.
            let segment = unsafe { raw::expose(&world, own.as_mut_ptr().cast(), size_of_val(&*own)) }.unwrap();
            segment.put_view(peer, 0, strides, shape.view(&shape.filled(job.rank()))).unwrap();
            segment.fence().unwrap();
            segment.get_view(peer, 0, strides, shape.view_mut(&mut got)).unwrap();
            let beyond = segment.put_view(peer, 4 * (target.gap + 1), strides, shape.view(&got)).unwrap_err();
            segment.free().unwrap();
            assert!(own == target.filled(peer) && got == shape.filled(job.rank()), "{shape:?} to {target:?}");
            assert_eq!(beyond.kind(), ErrorKind::OutOfBounds);
        }
    });
}

#[test]
fn updates_of_arrays_and_words_exclude_each_other() {
    ranks(4).run_shared(|job| {
        let (rounds, ones) = (scaled(400, 20), vec![1u64; 2000]);
        let board = job.world().segment(size_of_val(&*ones)).unwrap();
        for round in 0..rounds {
            // Words come first, so that an adapter has some in hand when the first array does.
            if round >= rounds / 2 && (round + job.rank()) % 2 == 0 {
                board.accumulate(1, 0, &ones, Sum).unwrap();
            } else {
                board.fetch_add(1, 0, 1).unwrap();
            }
        }
        board.fence().unwrap();
        let counts = [0, 8].map(|offset| board.fetch_add(1, offset, 0).unwrap() as usize);
        assert_eq!(counts, [4 * rounds, rounds]);
        board.free().unwrap();
    });
}

#[test]
fn a_neighbours_own_memory_is_reached_while_it_makes_no_call_on_one_host() {
    ranks(2).only(Layout::Shm).set("background_progress", "false").run(|job| {
        let (words, peer) = ([0, job.rank() as u64 + 10].map(AtomicU64::new), 1 - job.rank());
        // SAFETY: the words outlive the segment, and are used atomically.
        let segment = unsafe { raw::expose(&job.world(), words.as_ptr().cast_mut().cast(), 16) }.unwrap();
        if job.rank() == 0 {
            let mut word = [0u64];
            segment.get(peer, 8, &mut word).unwrap();
            segment.put(peer, 0, &word).and(segment.flush(peer)).unwrap();
        }
        let deadline = Instant::now() + Duration::from_secs(60);
        while job.rank() == 1 && words[0].load(Ordering::Acquire) != 11 {
            assert!(Instant::now() < deadline, "the put waits for its owner");
            std::thread::yield_now();
        }
        segment.free().unwrap();
    });
}

#[test]
fn a_death_fails_the_transfers_with_gaps_in_both_directions() {
    ranks(2).set("peer_timeout", "3s").doomed(1).run(|job| {
        let (world, peer, column) = (job.world(), 1 - job.rank(), Shape::all(600_000)[1]);
        let (sent, mut received) = (column.filled(0), column.empty());
        let outcome = job.scope(|scope| -> nemra::Result<()> {
            scope.isend_view(&world, peer, 0, column.view(&sent))?;
            world.probe(peer, 0)?;
            if job.rank() == 1 {
                die();
            }
            assert_eq!(world.recv_view(peer, 0, column.view_mut(&mut received)).unwrap_err().peer(), Some(1));
            Ok(())
        });
        assert_eq!(outcome.unwrap_err().peer(), Some(1));
    });
}

#[test]
fn arrays_travel_in_their_logical_order() {
    ranks(1).run(|job| {
        let (world, array) = (job.world(), Array2::from_shape_fn((4, 6), |(row, column)| (10 * row + column) as u32));
        let (picked, mut copy) = (array.slice(s![..;-1, 1..;2]), Array2::<u32>::zeros((3, 4)));
        world.send_view(0, 0, picked).unwrap();
        world.recv_view(0, 0, copy.view_mut().reversed_axes()).unwrap();
        assert_eq!(copy.t(), picked);
        let mut all = vec![0; 4];
        world.allgather((View::from(array.column(2)), &mut all)).unwrap();
        assert_eq!(all, [2, 12, 22, 32]);
    });
}

#[test]
fn a_view_stays_within_its_slice() {
    let cells = [0u8, 1, 2, 3, 4, 5];
    for shape in [[2, 2], [7, 1], [usize::MAX, 2], [1 << 63, 0]] {
        assert_eq!(View::new(&cells, shape).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    let view = View::new(&cells, [2, 3]).unwrap();
    let corners = view.step_by(1, 2).step_by(0, usize::MAX);
    assert_eq!((corners.shape(), corners[[0, 1]]), ([1, 2], 2));
    let misuses: [fn(View<'_, u8, 2>); 4] =
        [|it| _ = it.slice(1, 2..4), |it| _ = it.slice(2, ..), |it| _ = it[[0, 3]], |it| _ = it.split_at(0, 3)];
    for misuse in misuses {
        assert!(std::panic::catch_unwind(|| misuse(view)).is_err());
    }
}

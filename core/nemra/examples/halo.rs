//! Heat spreads over a grid whose columns are divided among the ranks: `nemra run -n 4 target/release/examples/halo`.
//!
//! In each step, a rank swaps its edge columns with its neighbours while it updates its inner ones. The grid lies row by
//! row, so a column has gaps, and travels as a view.

use nemra::{Sum, View, ViewMut};

const ROWS: usize = 100;
const COLUMNS: usize = 100;
/// The first and last columns are ghosts: copies of the neighbours' edges.
const SHAPE: [usize; 2] = [ROWS, COLUMNS + 2];
const STEPS: usize = 200;
const RIGHTWARD: u32 = 0;
const LEFTWARD: u32 = 1;

/// Updates the columns of `new` from `old`, which has one more on each side. The rows form a ring.
fn relax(old: View<'_, f64, 2>, mut new: ViewMut<'_, f64, 2>) {
    for row in 0..ROWS {
        let (above, below) = ((row + ROWS - 1) % ROWS, (row + 1) % ROWS);
        for left in 0..new.shape()[1] {
            let around = old[[above, left + 1]] + old[[below, left + 1]] + old[[row, left]] + old[[row, left + 2]];
            new[[row, left]] = 0.5 * old[[row, left + 1]] + 0.125 * around;
        }
    }
}

fn main() -> nemra::Result<()> {
    let job = nemra::init()?;
    let world = job.world();
    let (rank, size) = (world.rank(), world.size());
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);

    let (mut cells, mut next) = (vec![0.0; SHAPE[0] * SHAPE[1]], vec![0.0; SHAPE[0] * SHAPE[1]]);
    cells[1] = 1.0;
    for _ in 0..STEPS {
        let (mut old, mut new) = (ViewMut::new(&mut cells, SHAPE)?, ViewMut::new(&mut next, SHAPE)?);
        let (left_ghost, rest) = old.view_mut().split_at(1, 1);
        let (own, right_ghost) = rest.split_at(1, COLUMNS);
        job.scope(|scope| -> nemra::Result<()> {
            scope.irecv_view(&world, left, RIGHTWARD, left_ghost)?;
            scope.irecv_view(&world, right, LEFTWARD, right_ghost)?;
            scope.isend_view(&world, right, RIGHTWARD, own.view().slice(1, COLUMNS - 1..))?;
            scope.isend_view(&world, left, LEFTWARD, own.view().slice(1, ..1))?;
            relax(own.view(), new.view_mut().slice(1, 2..COLUMNS));
            Ok(())
        })?;
        for edge in [1, COLUMNS] {
            relax(old.view().slice(1, edge - 1..=edge + 1), new.view_mut().slice(1, edge..=edge));
        }
        std::mem::swap(&mut cells, &mut next);
    }

    let mut total: f64 = cells.chunks(SHAPE[1]).flat_map(|row| &row[1..=COLUMNS]).sum();
    world.allreduce(&mut total, Sum)?;
    assert!((total - size as f64).abs() < 1e-9, "heat was lost");
    if rank == 0 {
        println!("after {STEPS} steps the heat is {total:.6}, as at the start, and its peak is {:.6}", cells[1]);
    }
    Ok(())
}

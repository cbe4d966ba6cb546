//! Heat spreads along a ring of cells that is divided among the ranks: `nemra run -n 4 target/release/examples/halo`.
//!
//! In each step, a rank swaps its edge cells with its neighbours while it updates its inner ones.

const CELLS: usize = 1000;
const STEPS: usize = 500;
const RIGHTWARD: u32 = 0;
const LEFTWARD: u32 = 1;
const TOTAL: u32 = 2;

fn relax(left: f64, middle: f64, right: f64) -> f64 {
    middle + 0.25 * (left - 2.0 * middle + right)
}

fn main() -> nemra::Result<()> {
    let job = nemra::init()?;
    let world = job.world();
    let (rank, size) = (world.rank(), world.size());
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);

    // The first and last cells are ghosts: copies of the neighbours' edges.
    let (mut cells, mut next) = (vec![0.0; CELLS + 2], vec![0.0; CELLS + 2]);
    cells[1] = 1.0;
    for _ in 0..STEPS {
        let (left_ghost, rest) = cells.split_at_mut(1);
        let (own, right_ghost) = rest.split_at_mut(CELLS);
        job.scope(|scope| -> nemra::Result<()> {
            scope.irecv(&world, left, RIGHTWARD, left_ghost)?;
            scope.irecv(&world, right, LEFTWARD, right_ghost)?;
            scope.isend(&world, right, RIGHTWARD, &own[CELLS - 1..])?;
            scope.isend(&world, left, LEFTWARD, &own[..1])?;
            next[2..].iter_mut().zip(own.windows(3)).for_each(|(new, old)| *new = relax(old[0], old[1], old[2]));
            Ok(())
        })?;
        for edge in [1, CELLS] {
            next[edge] = relax(cells[edge - 1], cells[edge], cells[edge + 1]);
        }
        std::mem::swap(&mut cells, &mut next);
    }

    world.send(0, TOTAL, &[cells[1..=CELLS].iter().sum::<f64>()])?;
    if rank == 0 {
        let (mut total, mut part) = (0.0, [0.0f64]);
        for _ in 0..size {
            world.recv(nemra::ANY_SOURCE, TOTAL, &mut part)?;
            total += part[0];
        }
        assert!((total - size as f64).abs() < 1e-9, "heat was lost");
        println!("after {STEPS} steps the heat is {total:.6}, as at the start, and its peak is {:.6}", cells[1]);
    }
    Ok(())
}

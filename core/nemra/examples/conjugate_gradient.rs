//! Solves Poisson's equation on a grid by conjugate gradients:
//! `nemra run -n 4 target/release/examples/conjugate_gradient`.
//!
//! Each rank holds a strip of rows. All communication is set up once, and only started in the loop.

use nemra::{Group, Max, Persistent, Result, Sum};

const WIDTH: usize = 64;
/// On each rank.
const ROWS: usize = 32;
const CELLS: usize = ROWS * WIDTH;

type Row<'job> = Persistent<'job, Vec<f64>>;

/// The five-point Laplacian, with zeros around the grid.
struct Laplacian<'job> {
    /// For each neighbour: where the row next to it starts, that row's send, and the receive of the neighbour's.
    edges: Vec<(usize, Row<'job>, Row<'job>)>,
}

impl<'job> Laplacian<'job> {
    fn new(world: &Group<'job>) -> Result<Self> {
        let mut edges = Vec::new();
        for (peer, start) in [(world.rank().wrapping_sub(1), 0), (world.rank() + 1, CELLS - WIDTH)] {
            if peer < world.size() {
                let row = || vec![0.0; WIDTH];
                edges.push((start, world.send_init(peer, 0, row())?, world.recv_init(peer, 0, row())?));
            }
        }
        Ok(Self { edges })
    }

    /// Works on this rank's own cells while the edges travel.
    fn apply(&mut self, x: &[f64], result: &mut [f64]) -> Result<()> {
        for (start, send, receive) in &mut self.edges {
            send.buffer_mut()?.copy_from_slice(&x[*start..][..WIDTH]);
            receive.start()?;
            send.start()?;
        }
        let at = |row: usize, column: usize| if row < ROWS && column < WIDTH { x[row * WIDTH + column] } else { 0.0 };
        for (cell, result) in result.iter_mut().enumerate() {
            let (row, column) = (cell / WIDTH, cell % WIDTH);
            let vertical = at(row.wrapping_sub(1), column) + at(row + 1, column);
            *result = 4.0 * x[cell] - vertical - at(row, column.wrapping_sub(1)) - at(row, column + 1);
        }
        for (start, send, receive) in &mut self.edges {
            send.wait()?;
            receive.wait()?;
            result[*start..].iter_mut().zip(receive.buffer()?).for_each(|(result, ghost)| *result -= ghost);
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let job = nemra::init()?;
    let world = job.world();
    let mut laplacian = Laplacian::new(&world)?;
    let mut sum = world.allreduce_init(vec![0.0], Sum)?;
    let mut dot = |a: &[f64], b: &[f64]| -> Result<f64> {
        sum.buffer_mut()?[0] = a.iter().zip(b).map(|(a, b)| a * b).sum();
        sum.start()?;
        sum.wait()?;
        Ok(sum.buffer()?[0])
    };

    // The right-hand side comes from a known solution, so that the answer can be checked.
    let exact: Vec<_> = (0..CELLS).map(|cell| ((world.rank() * CELLS + cell) as f64 * 0.01).sin()).collect();
    let (mut x, mut residual, mut image) = (vec![0.0; CELLS], vec![0.0; CELLS], vec![0.0; CELLS]);
    laplacian.apply(&exact, &mut residual)?;
    let (mut direction, mut square, mut steps) = (residual.clone(), dot(&residual, &residual)?, 0);
    // Every rank gets the same bits from the sum, so all leave the loop together.
    while square > 1e-20 {
        laplacian.apply(&direction, &mut image)?;
        let length = square / dot(&direction, &image)?;
        x.iter_mut().zip(&direction).for_each(|(x, direction)| *x += length * direction);
        residual.iter_mut().zip(&image).for_each(|(residual, image)| *residual -= length * image);
        let next = dot(&residual, &residual)?;
        direction.iter_mut().zip(&residual).for_each(|(old, residual)| *old = residual + next / square * *old);
        (square, steps) = (next, steps + 1);
    }

    let mut error = [x.iter().zip(&exact).map(|(x, exact)| (x - exact).abs()).fold(0.0, f64::max)];
    world.reduce(0, &mut error, Max)?;
    if world.rank() == 0 {
        assert!(error[0] < 1e-6, "the solution is wrong");
        println!("converged in {steps} steps, to within {:.1e} of the exact solution", error[0]);
    }
    Ok(())
}

//! Every algorithm against a sequential reference, on 1 to 33 ranks, with seeded layouts, gaps, counts and delays.

use bytemuck::{cast_slice, cast_slice_mut};
use fastrand::Rng;
use nemra_collective::{Block, Collective, Layout, Pace, Reducer};
use nemra_layout::{Data, DataLayout};
use nemra_netmod_sim::Config;
use nemra_reduce::Scalar;

use crate::sum;
use crate::world::{World, address};

/// Composes the maps `x -> high * x + low`, which is associative and not commutative.
fn compose(left: u64, right: u64) -> u64 {
    let ([a, b], [c, d]) = ([(left >> 32) as u32 | 1, left as u32], [(right >> 32) as u32 | 1, right as u32]);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

fn on_bytes(op: Operator) -> impl Fn(&[u8], &mut [u8]) -> Result<(), String> {
    move |left, right| {
        cast_slice_mut(right).iter_mut().zip(cast_slice(left)).for_each(|(right, left)| *right = op(*left, *right));
        Ok(())
    }
}

/// One trial's choices. A check gives each member its buffers, and says what all of its output must be afterwards.
struct Trial<'a> {
    world: &'a mut World,
    random: &'a mut Rng,
    label: String,
    size: usize,
    root: usize,
    count: usize,
    in_place: bool,
    even: bool,
    reducer: Reducer<'a>,
    op: Operator,
}

type Buffers = Vec<Vec<u64>>;
type Operator = fn(u64, u64) -> u64;

/// A buffer's copy that has a gap in the middle of each element.
struct Spread {
    memory: Vec<[u32; 3]>,
    data: Data,
}

impl Spread {
    fn sometimes(elements: &[u64], random: &mut Rng) -> Option<Self> {
        let mut memory = Vec::from_iter(elements.iter().map(|&it| [it as u32, 0, (it >> 32) as u32]));
        let layout = DataLayout::contiguous(4).and_then(|half| half.repeated(2, 8)?.repeated(elements.len(), 12));
        (random.u8(..3) == 0).then(|| Self { data: Data::new(address(&mut memory), layout.unwrap()), memory })
    }

    fn gather(self) -> Vec<u64> {
        assert!(self.memory.iter().all(|element| element[1] == 0), "a gap was written");
        self.memory.iter().map(|&[low, _, high]| u64::from(high) << 32 | u64::from(low)).collect()
    }
}

impl Trial<'_> {
    fn buffers(&mut self, len: impl Fn(usize) -> usize) -> Buffers {
        (0..self.size).map(|rank| (0..len(rank)).map(|_| self.random.u64(..)).collect()).collect()
    }

    fn counts(&mut self) -> Vec<usize> {
        let mut count =
            || if self.even { self.count } else { self.random.usize(..=self.count) * self.random.usize(..2) };
        (0..self.size).map(|_| count()).collect()
    }

    /// Blocks of `counts` elements and the room for them. Unequal ones are shuffled, with gaps.
    fn place(&mut self, counts: &[usize]) -> (Vec<Block>, usize) {
        let (mut order, mut end): (Vec<_>, _) = ((0..self.size).collect(), 0);
        let mut blocks = vec![Block { offset: 0, len: 0 }; self.size];
        if !self.even {
            self.random.shuffle(&mut order);
        }
        for rank in order {
            blocks[rank] = Block { offset: end as isize * 8, len: counts[rank] * 8 };
            end += counts[rank] + usize::from(!self.even);
        }
        (blocks, end)
    }

    fn layout<'b>(&self, blocks: &'b [Block]) -> Layout<'b> {
        if self.even { Layout::Even(self.count * 8) } else { Layout::Blocks(blocks) }
    }

    fn fold(&self, inputs: &[Vec<u64>]) -> Vec<u64> {
        (0..inputs[0].len()).map(|index| inputs.iter().map(|input| input[index]).reduce(self.op).unwrap()).collect()
    }

    fn check<'b>(
        &mut self,
        (inputs, mut outputs): (&Buffers, Buffers),
        describe: impl Fn(usize, Option<*const u8>, *mut u8) -> Collective<'b>,
        expect: impl Fn(usize, &mut Vec<u64>),
    ) {
        let (mut lent, mut expected) = (inputs.clone(), outputs.clone());
        let in_place = self.in_place;
        let mut spread =
            |buffers: &Buffers| Vec::from_iter(buffers.iter().map(|it| Spread::sometimes(it, self.random)));
        let (spread_inputs, spread_outputs) = (spread(&lent), spread(&outputs));
        self.world.run(|rank| {
            let input = (!in_place).then_some(address(&mut lent[rank]).cast_const());
            let plain = describe(rank, input, address(&mut outputs[rank]));
            let input = spread_inputs[rank].as_ref().filter(|_| !in_place);
            let collective = input.map_or(plain, |it| plain.with_input(&it.data));
            spread_outputs[rank].as_ref().map_or(collective, |it| collective.with_output(&it.data))
        });
        for (plain, spread) in lent.iter_mut().zip(spread_inputs).chain(outputs.iter_mut().zip(spread_outputs)) {
            spread.into_iter().for_each(|spread| *plain = spread.gather());
        }
        expected.iter_mut().enumerate().for_each(|(rank, output)| expect(rank, output));
        assert!(outputs == expected && lent == *inputs && self.world.is_tidy(), "{}", self.label);
    }

    /// Inputs of `len` elements, and outputs that hold them if the trial is in place.
    fn operands(&mut self, len: usize) -> (Buffers, Buffers) {
        let inputs = self.buffers(|_| len);
        let outputs = if self.in_place { inputs.clone() } else { self.buffers(|_| len) };
        (inputs, outputs)
    }
}

fn range(block: Block) -> std::ops::Range<usize> {
    block.offset as usize / 8..(block.offset as usize + block.len) / 8
}

fn for_all(parameter: &str, algorithms: &[&str], check: impl Fn(&mut Trial<'_>)) {
    let (added, composed) = (on_bytes(u64::wrapping_add), on_bytes(compose));
    let reducers: [(_, Operator); 3] = [
        (sum(Scalar::U64), u64::wrapping_add),
        (Reducer::custom(8, false, &composed), compose),
        (Reducer::custom(8, true, &added), u64::wrapping_add),
    ];
    let algorithms = algorithms.iter().chain(&["auto"]);
    let jobs = algorithms.flat_map(|name| (1..=33).flat_map(move |size| (0..3).map(move |kind| (name, size, kind))));
    for (seed, (algorithm, size, arrangement)) in (0..).zip(jobs) {
        let mut random = Rng::with_seed(seed);
        let width = random.u32(2..6);
        let nodes: Vec<_> = (0..size).map(|rank| [0, rank / width, random.u32(..width)][arrangement]).collect();
        let piece = ["200", "1k", "256k"][random.usize(..3)];
        let hierarchy = if random.u8(..8) == 0 { "off" } else { "on" };
        let settings = [(parameter, *algorithm), ("coll_piece", piece), ("coll_hierarchy", hierarchy)];
        let config = Config { limits: nemra_netmod::Limits { frame: 256, eager: 400 }, ..Config::stormy(seed) };
        // The tags wrap between the trials.
        let mut world = World::new(config, &nodes, &settings, i32::MAX as u32 - 1);
        for number in 0..4 {
            let ((reducer, op), size) = (reducers[random.usize(..3)], size as usize);
            let (root, count) = (random.usize(..size), [0, 1, 2, 7, 33, 70][random.usize(..6)]);
            let (in_place, even, label) =
                (number % 2 == 0, random.bool(), format!("{algorithm}, seed {seed}/{number}"));
            let (world, random) = (&mut world, &mut random);
            check(&mut Trial { world, random, label, size, root, count, in_place, even, reducer, op });
        }
    }
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_entered() {
    for_all("coll_barrier", &["dissemination", "binomial"], |trial| {
        let late = trial.world.members[trial.root].take();
        let mut ops = trial.world.start(|_| Collective::barrier());
        (0..60).for_each(|_| trial.world.round());
        assert!(ops.iter().all(|&(rank, op)| !trial.world.at(rank).channel.is_finished(op)), "{}", trial.label);
        let it = trial.world.members[trial.root].insert(late.unwrap());
        // SAFETY: a barrier has no memory.
        let op = unsafe { it.engine.start(&mut it.channel, it.team, &Collective::barrier(), Pace::Post, None) };
        ops.push((trial.root, op.unwrap()));
        trial.world.finish(ops).0.into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn broadcast_copies_the_root() {
    for_all("coll_broadcast", &["binomial", "scatter_allgather", "shared"], |trial| {
        let Trial { root, count, .. } = *trial;
        trial.in_place = true;
        let data = trial.buffers(|_| count);
        let describe = |_, _, output| Collective::broadcast(root, output, count * 8);
        trial.check((&data, data.clone()), describe, |_, output| output.clone_from(&data[root]));
    });
}

#[test]
fn reduce_combines_in_rank_order_at_the_root_only() {
    for_all("coll_reduce", &["binomial", "halving", "shared"], |trial| {
        let Trial { root, count, reducer, .. } = *trial;
        let (inputs, outputs) = trial.operands(count);
        let result = trial.fold(&inputs);
        let describe = |_, input, output| Collective::reduce(root, input, output, count * 8, reducer);
        trial.check((&inputs, outputs), describe, |rank, output| {
            if rank == root {
                output.clone_from(&result);
            }
        });
    });
}

#[test]
fn allreduce_combines_in_rank_order() {
    for_all("coll_allreduce", &["recursive_doubling", "halving", "ring", "binomial", "shared"], |trial| {
        let Trial { count, reducer, .. } = *trial;
        let (inputs, outputs) = trial.operands(count);
        let result = trial.fold(&inputs);
        let describe = |_, input, output| Collective::allreduce(input, output, count * 8, reducer);
        trial.check((&inputs, outputs), describe, |_, output| output.clone_from(&result));
    });
}

#[test]
fn scans_combine_the_ranks_before() {
    for_all("coll_reduce", &["auto"], |trial| {
        let Trial { count, reducer, size, even: inclusive, .. } = *trial;
        let (inputs, outputs) = trial.operands(count);
        let results: Vec<_> = (1..=size).map(|end| trial.fold(&inputs[..end])).collect();
        let scan = if inclusive { Collective::scan } else { Collective::exclusive_scan };
        trial.check(
            (&inputs, outputs),
            |_, input, output| scan(input, output, count * 8, reducer),
            |rank, output| {
                rank.checked_sub(usize::from(!inclusive))
                    .into_iter()
                    .for_each(|last| output.clone_from(&results[last]));
            },
        );
    });
}

#[test]
fn reduce_scatter_gives_each_its_block_of_the_result() {
    for_all("coll_reduce_scatter", &["recursive_doubling", "pairwise"], |trial| {
        trial.count = if trial.size > 8 { trial.count % 8 } else { trial.count };
        let (counts, reducer) = (trial.counts(), trial.reducer);
        let (inputs, outputs) = trial.operands(counts.iter().sum());
        let (result, layout) = (trial.fold(&inputs), Layout::Counts { counts: &counts, size: 8 });
        let describe = |_, input, output| Collective::reduce_scatter(input, layout, output, reducer);
        trial.check((&inputs, outputs), describe, |rank, output| {
            output[..counts[rank]].copy_from_slice(&result[counts[..rank].iter().sum()..][..counts[rank]]);
        });
    });
}

/// To the root, or to all.
fn check_gather(trial: &mut Trial<'_>, root: Option<usize>) {
    let counts = trial.counts();
    let ((blocks, room), gets) = (trial.place(&counts), |rank| root.is_none_or(|root| root == rank));
    let (inputs, mut outputs, layout) =
        (trial.buffers(|rank| counts[rank]), trial.buffers(|_| room), trial.layout(&blocks));
    for rank in (0..trial.size).filter(|_| trial.in_place) {
        outputs[rank][if gets(rank) { range(blocks[rank]) } else { 0..counts[rank] }].copy_from_slice(&inputs[rank]);
    }
    let describe = |rank: usize, input, output| match root {
        Some(root) => Collective::gather(root, input, counts[rank] * 8, output, layout),
        None => Collective::allgather(input, counts[rank] * 8, output, layout),
    };
    trial.check((&inputs, outputs), describe, |rank, output| {
        let all = blocks.iter().zip(&inputs).filter(|_| gets(rank));
        all.for_each(|(block, input)| output[range(*block)].copy_from_slice(input));
    });
}

#[test]
fn gather_fills_the_roots_blocks() {
    for_all("coll_gather", &["binomial", "linear"], |trial| check_gather(trial, Some(trial.root)));
}

#[test]
fn allgather_fills_everybodys_blocks() {
    for_all("coll_allgather", &["bruck", "ring", "shared"], |trial| check_gather(trial, None));
}

#[test]
fn scatter_hands_out_the_roots_blocks() {
    for_all("coll_gather", &["binomial", "linear"], |trial| {
        let (counts, root, in_place) = (trial.counts(), trial.root, trial.in_place);
        let (blocks, room) = trial.place(&counts);
        let ((inputs, outputs), layout) = (trial.operands(room), trial.layout(&blocks));
        let describe = |rank: usize, input: Option<_>, output: *mut u8| {
            Collective::scatter(
                root,
                input.unwrap_or(output.cast_const()),
                layout,
                input.map(|_| output),
                counts[rank] * 8,
            )
        };
        trial.check((&inputs, outputs), describe, |rank, output| {
            if !(in_place && rank == root) {
                output[..counts[rank]].copy_from_slice(&inputs[root][range(blocks[rank])]);
            }
        });
    });
}

#[test]
fn all_to_all_transposes_the_blocks() {
    for_all("coll_all_to_all", &["bruck", "pairwise", "shared"], |trial| {
        let (size, in_place) = (trial.size, trial.in_place);
        let table: Vec<_> = (0..size).map(|_| trial.counts()).collect();
        let count = |from: usize, to: usize| if in_place { table[from.min(to)][from.max(to)] } else { table[from][to] };
        let mut place = |count: &dyn Fn(usize, usize) -> usize| -> Vec<_> {
            (0..size).map(|me| trial.place(&(0..size).map(|peer| count(me, peer)).collect::<Vec<_>>())).collect()
        };
        let sent = place(&count);
        let received = if in_place { sent.clone() } else { place(&|me, peer| count(peer, me)) };
        let inputs = trial.buffers(|rank| sent[rank].1);
        let outputs = if in_place { inputs.clone() } else { trial.buffers(|rank| received[rank].1) };
        let layouts: Vec<_> =
            (0..size).map(|rank| [&sent, &received].map(|side| trial.layout(&side[rank].0))).collect();
        let describe = |rank: usize, input: Option<_>, output| {
            Collective::all_to_all(input.map(|input| (input, layouts[rank][0])), output, layouts[rank][1])
        };
        trial.check((&inputs, outputs), describe, |me, output| {
            for peer in 0..size {
                output[range(received[me].0[peer])].copy_from_slice(&inputs[peer][range(sent[peer].0[me])]);
            }
        });
    });
}

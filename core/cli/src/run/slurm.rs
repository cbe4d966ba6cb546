//! The Slurm allocation that the command runs in.

use std::env;

#[derive(Clone, Copy)]
pub(super) struct Allocation {
    pub(super) nodes: u32,
    pub(super) tasks: u32,
    /// Whether it is just the node that this process runs on.
    pub(super) is_here: bool,
}

fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}

impl Allocation {
    /// There is none for one of several tasks: each of those starts its job on its own node.
    pub(super) fn find() -> Option<Self> {
        env::var_os("SLURM_JOB_ID").filter(|_| number("SLURM_STEP_NUM_TASKS").unwrap_or(1) == 1)?;
        let nodes = number("SLURM_JOB_NUM_NODES")?;
        let on_nodes = || env::var("SLURM_TASKS_PER_NODE").ok()?.split(',').map(tasks_of_run).sum();
        let tasks = number("SLURM_NTASKS").or_else(on_nodes).unwrap_or(nodes);
        Some(Self { nodes, tasks, is_here: nodes == 1 && env::var_os("SLURMD_NODENAME").is_some() })
    }
}

/// Reads `8`, or `8(x3)` for three such nodes.
fn tasks_of_run(run: &str) -> Option<u32> {
    let (tasks, nodes) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
    tasks.parse::<u32>().ok()?.checked_mul(nodes.parse().ok()?)
}

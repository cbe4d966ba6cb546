//! Works out from the environment which launcher, if any, started this process.

use std::env;

use nemra_base::{Error, ErrorKind, Rank, Result};

use crate::params::Params;
use crate::{Membership, Store, failure, pmi, pmix};

/// The remedy for a process that only inherited a launcher's variables.
pub(crate) const RUN_ALONE: &str = "to run as a job of one rank, set NEMRA_SIZE=1";

/// Variables in which launchers count their tasks, and what it means to find one without a PMI.
const TASK_COUNTS: [(&str, &str); 4] = [
    (
        "PMI_SIZE",
        "PMI_FD names no open connection to it. Either a wrapper closed the descriptor and must keep it open, or a rank \
         started this process, or this process has joined the job before",
    ),
    ("OMPI_COMM_WORLD_SIZE", "it offers no PMIx. Use Open MPI 4 or later"),
    // Before Slurm's, since Flux often runs inside a Slurm step.
    ("FLUX_JOB_SIZE", "it offers no PMI. Leave out `-o pmi=off`"),
    ("SLURM_STEP_NUM_TASKS", "it offers no PMI. Use `srun --mpi=pmi2` or `srun --mpi=pmix`"),
];

pub(crate) fn launcher(params: &Params) -> Result<Membership> {
    if let Some(socket) = pmi::inherited_socket() {
        return pmi::join(socket);
    }
    match (params.rank, params.size) {
        (None | Some(0), Some(1)) => return Ok(alone()),
        (None, None) => {}
        _ => {
            let message = "`rank` and `size` need a meeting address; set NEMRA_MEET to a `host:port` on rank 0's node";
            return Err(Error::new(ErrorKind::Config, message));
        }
    }
    if env::var_os("PMIX_NAMESPACE").is_some() {
        return pmix::join();
    }
    if env::var_os("PMI_PORT").is_some() {
        return Err(failure(format!(
            "the launcher offers PMI only on a port; start it without `-pmi-port`; {RUN_ALONE}"
        )));
    }
    // PALS does not tell the number of tasks.
    if env::var_os("PALS_RANKID").is_some() {
        return Err(failure(format!(
            "PALS started this process (PALS_RANKID), but it offers no PMIx. Use `mpiexec --pmi=pmix`; {RUN_ALONE}"
        )));
    }
    for (variable, problem) in TASK_COUNTS {
        if let Some(tasks @ 2..) = number(variable) {
            return Err(failure(format!("a launcher started {tasks} tasks ({variable}), but {problem}; {RUN_ALONE}")));
        }
    }
    Ok(alone())
}

/// The number in an environment variable.
pub(crate) fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}

fn alone() -> Membership {
    Membership { rank: Rank(0), size: 1, store: Box::new(Singleton) }
}

/// The store of a job in which nobody else could read it.
struct Singleton;

impl Store for Singleton {
    fn name(&self) -> &'static str {
        "none"
    }

    fn put(&mut self, _name: &str, _value: &[u8]) -> Result<()> {
        Ok(())
    }

    fn barrier(&mut self) -> Result<()> {
        Ok(())
    }

    fn get(&mut self, _rank: Rank, _name: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

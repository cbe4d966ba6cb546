//! One of a job's programs, and the command that starts a rank of it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, io};

use nemra_bootstrap::PROGRAM_VARIABLE;
use nix::unistd::{AccessFlags, access};

use super::environment::{self, Variables};
use super::{JobRank, LaunchError, RunOptions, limits};

/// Ranks inherit variables that begin with these whatever the options say, since start-up needs them.
const ALWAYS_INHERITED: [&str; 5] = ["NEMRA_", "PMI", "SLURM_", "PATH", "HOME"];

/// Where the C library looks if there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

#[derive(Default)]
pub(super) struct Program {
    pub(super) ranks: u32,
    /// The program's name, and its arguments.
    pub(super) command: Vec<OsString>,
    pub(super) folder: Option<PathBuf>,
    pub(super) search_path: Option<OsString>,
    /// They override the job's.
    pub(super) variables: Variables,
    /// The variables that it inherits, if not all.
    pub(super) inherits: Option<Vec<OsString>>,
}

/// A rank's place among the ranks of its node.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) local_rank: u32,
    pub(super) local_ranks: u32,
}

/// A program that has been found on this machine, with its variables checked.
pub(super) struct Prepared<'a> {
    program: &'a Program,
    file: PathBuf,
    folder: Option<PathBuf>,
    variables: Variables,
}

impl Program {
    pub(super) fn prepare(&self, options: &RunOptions) -> Result<Prepared<'_>, LaunchError> {
        let variables = environment::variables(options, self)?;
        let enter = |folder: &PathBuf| {
            // With `/.` added, this fails for anything but a directory that may be entered.
            folder.join(".").metadata().and_then(|_| path::absolute(folder)).map_err(|cause| {
                LaunchError::usage(format!("cannot use `{}` as the working directory: {cause}", folder.display()))
            })
        };
        let folder = self.folder.as_ref().map(enter).transpose()?;
        let file = self.find(folder.as_deref(), &variables)?;
        Ok(Prepared { program: self, file, folder, variables })
    }

    /// What to execute. As with Open MPI, a bare name that is not on `PATH` may be in the working directory.
    fn find(&self, folder: Option<&Path>, variables: &Variables) -> Result<PathBuf, LaunchError> {
        let name = Path::new(&self.command[0]);
        let executable_in = |folder: &Path| {
            let file = path::absolute(folder.join(name)).ok()?;
            (file.is_file() && access(&file, AccessFlags::X_OK).is_ok()).then_some(file)
        };
        let search = |list: Option<OsString>| env::split_paths(&list?).find_map(|folder| executable_in(&folder));
        let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
        let on_paths = || {
            let path = environment::value(variables, "PATH").or(Some(DEFAULT_PATH.into()));
            search(self.search_path.clone()).or_else(|| search(path))
        };
        let nearby = || folder.and_then(executable_in).or_else(|| executable_in(Path::new(".")));
        is_bare.then(on_paths).flatten().or_else(nearby).ok_or_else(|| {
            match name.exists() || folder.is_some_and(|folder| folder.join(name).exists()) {
                true => self.cannot_start(126, "it is not an executable file"),
                false if is_bare => self.cannot_start(127, "no such program is on PATH"),
                false => self.cannot_start(127, "no such file exists"),
            }
        })
    }

    fn cannot_start(&self, status: u8, why: &str) -> LaunchError {
        LaunchError { status, message: format!("cannot start `{}`: {why}", self.command[0].display()) }
    }
}

impl Prepared<'_> {
    pub(super) fn command(
        &self,
        JobRank { rank, ranks, .. }: JobRank,
        Place { local_rank, local_ranks }: Place,
    ) -> Command {
        let mut command = Command::new(&self.file);
        // Python, for one, finds its libraries by `argv[0]`. So that is as typed only if it leads to the same file.
        if self.program.folder.is_none() && self.program.search_path.is_none() {
            command.arg0(&self.program.command[0]);
        }
        command.args(&self.program.command[1..]);
        if let Some(listed) = &self.program.inherits {
            let is_needed = |name: &OsString| ALWAYS_INHERITED.iter().any(|it| name.to_string_lossy().starts_with(it));
            command.env_clear().envs(env::vars_os().filter(|(name, _)| listed.contains(name) || is_needed(name)));
        }
        if let Some(folder) = &self.folder {
            command.current_dir(folder).env("PWD", folder);
        }
        // Wrapper scripts read these, to choose a GPU or a file. OMPI_COMM_WORLD_SIZE is left out, since mpi4py and
        // others take it for a sign that the library is Open MPI.
        let places = [
            ("MPI_LOCALRANKID", local_rank),
            ("MPI_LOCALNRANKS", local_ranks),
            ("OMPI_COMM_WORLD_RANK", rank),
            ("OMPI_COMM_WORLD_LOCAL_RANK", local_rank),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", local_ranks),
        ];
        command.envs(places.map(|(name, number)| (name, number.to_string()))).env_remove(PROGRAM_VARIABLE);
        command.envs(self.variables.iter().cloned());
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", ranks.to_string());
        command
    }

    pub(super) fn cannot_start(&self, rank: u32, cause: io::Error) -> LaunchError {
        match cause.kind() {
            io::ErrorKind::NotFound => self.program.cannot_start(127, "its interpreter does not exist"),
            io::ErrorKind::PermissionDenied => self.program.cannot_start(126, "it is not an executable file"),
            _ => limits::no_process(&format!("start rank {rank} of `{}`", self.program.command[0].display()), cause),
        }
    }
}

//! Sends the ranks' output to files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::str::FromStr;

use super::{JobRank, LaunchError};
use crate::identity::host_name;

/// What is to be done with standard output and error.
#[derive(Clone, Default)]
pub(crate) struct Files {
    /// For each of the two. `%r` is the rank, `%w` the same with as many digits as the last has, `%h` the host, `%g` the
    /// program's number, and `%%` itself.
    pub(super) patterns: [Option<String>; 2],
    /// Whether the launcher prints the output too.
    pub(super) copies: bool,
    pub(super) merges: bool,
}

impl Files {
    /// With the names that Open MPI gives them.
    pub(super) fn in_folder(self, folder: &str) -> Self {
        self.named(folder, ["/1/rank.%w/stdout", "/1/rank.%w/stderr"])
    }

    fn named(self, stem: &str, endings: [&str; 2]) -> Self {
        Self { patterns: endings.map(|ending| Some(stem.replace('%', "%%") + ending)), ..self }
    }

    pub(super) fn with_patterns(mut self, patterns: [&Option<String>; 2]) -> Result<Self, String> {
        for (own, pattern) in self.patterns.iter_mut().zip(patterns) {
            let Some(pattern) = pattern else { continue };
            if pattern.replace("%%", "").split('%').skip(1).any(|rest| !rest.starts_with(['r', 'w', 'h', 'g'])) {
                return Err(format!("`{pattern}` has an unknown `%`; use %r, %h, %g, or %% for the sign itself"));
            }
            (*own, self.copies) = (Some(pattern.clone()), false);
        }
        Ok(self)
    }

    /// Whether standard output and error must stay apart on their way out of a rank.
    pub(super) fn are_used(&self) -> bool {
        self.patterns != [None, None]
    }

    fn paths(&self, JobRank { rank, ranks, program }: JobRank) -> [Option<PathBuf>; 2] {
        let width = (ranks - 1).to_string().len();
        let expand = |text: &str| {
            let text = text.replace("%r", &rank.to_string()).replace("%w", &format!("{rank:0width$}"));
            text.replace("%g", &program.to_string()).replace("%h", &host_name())
        };
        let path = |pattern: &String| Vec::from_iter(pattern.split("%%").map(expand)).join("%").into();
        [self.patterns[0].as_ref().map(path), self.patterns[1].as_ref().filter(|_| !self.merges).map(path)]
    }

    /// Empties the files that earlier jobs have left. Ranks only append, since several may share a file.
    pub(super) fn empty(&self, job_ranks: impl Iterator<Item = JobRank>) -> Result<(), LaunchError> {
        let job_ranks = job_ranks.take_while(|_| self.are_used());
        let paths = HashSet::<_>::from_iter(job_ranks.flat_map(|job_rank| self.paths(job_rank)).flatten());
        // A name such as /dev/stdout may lead to a log that the launcher appends to.
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let own = ["/proc/self/fd/1", "/proc/self/fd/2"].map(|stream| identity(Path::new(stream)));
        let mut old = paths.iter().filter(|path| path.is_file() && !own.contains(&identity(path)));
        old.try_for_each(|path| File::create(path).map(drop).map_err(|cause| cannot_write(path, cause)))
    }

    /// Empties the files that are this rank's alone, for a node whose files the first launcher could not see.
    pub(super) fn empty_own(&self, job_rank: JobRank) -> Result<(), LaunchError> {
        let is_own = |pattern: &String| pattern.split("%%").any(|text| text.contains("%r") || text.contains("%w"));
        let patterns = self.patterns.clone().map(|pattern| pattern.filter(is_own));
        Self { patterns, ..*self }.empty([job_rank].into_iter())
    }

    /// Where a rank's standard output and error go, given where they would go without files.
    pub(super) fn open(&self, job_rank: JobRank, mut streams: [OwnedFd; 2]) -> Result<[OwnedFd; 2], LaunchError> {
        for (stream, path) in streams.iter_mut().zip(self.paths(job_rank)) {
            let Some(path) = path else { continue };
            *stream = self.open_one(&path, stream).map_err(|cause| cannot_write(&path, cause))?;
        }
        if self.merges {
            streams[1] = streams[0].try_clone().map_err(|cause| LaunchError::system("merge the output", cause))?;
        }
        Ok(streams)
    }

    fn open_one(&self, path: &Path, stream: &OwnedFd) -> io::Result<OwnedFd> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let file = File::options().append(true).create(true).open(path)?;
        if !self.copies {
            return Ok(file.into());
        }
        // `tee` makes the copy, since under another launcher no process of nemra's stays beside the rank.
        let mut tee = Command::new("tee");
        tee.args(["-a", "-i", "--"]).arg(path).stdin(Stdio::piped()).stdout(stream.try_clone()?);
        Ok(tee.spawn()?.stdin.expect("it is piped").into())
    }
}

fn cannot_write(path: &Path, cause: io::Error) -> LaunchError {
    LaunchError::system(&format!("write `{}`", path.display()), cause)
}

/// The value of Open MPI's `--output`.
#[derive(Clone)]
pub(crate) struct OutputForm {
    pub(super) label: bool,
    pub(super) files: Files,
}

impl FromStr for OutputForm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut label, mut files) = (false, Files { copies: true, ..Files::default() });
        for word in text.split([',', ':']) {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            match (&*key.to_ascii_lowercase(), value) {
                ("tag" | "tag-detailed" | "tag-fullname" | "rank", "") => label = true,
                ("merge" | "merge-stderr-to-stdout", "") => files.merges = true,
                ("nocopy", "") => files.copies = false,
                ("copy" | "raw" | "timestamp" | "", "") => {}
                ("dir" | "directory", _) if !value.is_empty() => files = files.in_folder(value),
                ("file" | "filename", _) if !value.is_empty() => files = files.named(value, [".%w.out", ".%w.err"]),
                _ => return Err(format!("`{word}` is unknown; expected tag, merge, dir=DIR, file=NAME or nocopy")),
            }
        }
        Ok(Self { label, files })
    }
}

//! A folder in which scripts run as a user's would, with `nemra`, `mpiexec` and `mpirun` on the PATH.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

use super::{Ended, NEMRA};

pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.0.path().join("bin")).unwrap();
        for name in ["nemra", "mpiexec", "mpirun"] {
            symlink(NEMRA, site.0.path().join("bin").join(name)).unwrap();
        }
        site
    }

    /// Writes a file, which may also be run.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
        fs::set_permissions(self.0.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub(crate) fn run(&self, script: &str) -> Ended {
        let path = format!("{}/bin:{}", self.0.path().display(), env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-ec", script]).current_dir(&self.0).env("PATH", path).env("NEMRA_CONFIG", "/dev/null");
        Ended::of(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))
    }

    /// The sorted lines of a script that succeeds.
    #[track_caller]
    pub(crate) fn lines(&self, script: &str) -> Vec<String> {
        let mut lines = Vec::from_iter(self.run(script).output().lines().map(str::to_owned));
        lines.sort();
        lines
    }
}

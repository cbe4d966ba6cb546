//! Scripts that change a guest's links.

use std::process::Command;

/// Runs a script that may use the functions of `ci/guest/links`.
pub fn shell(script: &str) {
    let functions = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/guest/links");
    let status = Command::new("bash").args(["-ec", &format!(". \"$0\"; {script}"), functions]).status().unwrap();
    assert!(status.success(), "`{script}` ended with {status}");
}

/// Runs a script when the test ends, however it does.
pub struct Finally(pub &'static str);

impl Drop for Finally {
    fn drop(&mut self) {
        // A rank runs the test too, but must leave the link to the process that started it.
        if std::env::var_os("TEST_JOB").is_none() {
            shell(self.0);
        }
    }
}

//! Reads the small files that users write for a job.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::LaunchError;

const MOST_BYTES: u64 = 16 << 20;

/// The file's text, with `\n` at the end of each line. Bytes that are not UTF-8, as in an old comment, are replaced.
pub(super) fn read(path: &Path) -> Result<String, LaunchError> {
    let refuse = |why: String| LaunchError::usage(format!("cannot read `{}`: {why}", path.display()));
    let mut bytes = Vec::new();
    let length = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if length.map_err(|cause| refuse(cause.to_string()))? as u64 > MOST_BYTES {
        return Err(refuse(format!("it is longer than the limit of {} MiB", MOST_BYTES >> 20)));
    }
    let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    match text.lines().position(|line| line.contains('\0')) {
        Some(index) => {
            Err(LaunchError::usage(origin(path, index + 1) + "this is not plain text; save the file as UTF-8"))
        }
        None => Ok(text),
    }
}

/// How a message about a line begins.
pub(super) fn origin(path: &Path, line: usize) -> String {
    format!("{}, line {line}: ", path.display())
}

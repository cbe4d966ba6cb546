//! Makes ranks load nemra's MPI library in place of MPICH's, through the audit library in `core/cli/redirect`.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::LaunchError;

const VARIABLE: &str = "LD_AUDIT";
/// glibc skips a longer entry, and says nothing.
const LONGEST_ENTRY: usize = 254;
/// With an audit library, glibc's optional clean-up at exit frees memory that is not from `malloc`, and Valgrind would
/// blame the program.
const FOR_VALGRIND: (&str, &str) = ("VALGRIND_OPTS", "--run-libc-freeres=no");

/// The variables that redirect ranks, if the MPI library is installed beside this executable.
///
/// They keep the user's own values, which `user_value` gives.
pub(super) fn variables(
    user_value: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<(OsString, OsString)>, LaunchError> {
    let lib = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.join("lib")));
    // Without the audit library, a `libmpi.so.12` there is another MPI's.
    let Some(lib) = lib.filter(|lib| lib.join("nemra-redirect").exists()) else { return Ok(Vec::new()) };
    // The loader expands `$LIB`, differently for 32-bit and 64-bit programs.
    let mut list = lib.join("nemra-redirect/$LIB/audit.so").into_os_string();
    if list.len() > LONGEST_ENTRY || list.as_bytes().contains(&b':') {
        let remedy = "install nemra under a path of at most 220 bytes that has no colon";
        return Err(LaunchError::usage(format!("the dynamic loader cannot use `{}`; {remedy}", lib.display())));
    }

    let user_value = |name| user_value(name).unwrap_or_default();
    let others = user_value(VARIABLE);
    // An outer job, or the user's shell, may have named a copy already.
    let is_foreign = |entry: &std::path::PathBuf| entry.iter().all(|part| part != "nemra-redirect");
    for entry in env::split_paths(&others).filter(is_foreign).filter(|entry| !entry.as_os_str().is_empty()) {
        list.extend([":".as_ref(), entry.as_os_str()]);
    }
    let options = OsString::from_iter([FOR_VALGRIND.1.into(), " ".into(), user_value(FOR_VALGRIND.0)]);
    Ok(vec![(VARIABLE.into(), list), (FOR_VALGRIND.0.into(), options)])
}

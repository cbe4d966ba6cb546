//! Requests to Valgrind, which cannot see what another process writes into this one. Outside it, they do nothing.

use nemra_base::RawBuf;

/// The numbers of the requests, which Valgrind keeps stable.
const IS_RUNNING: usize = 0x1001;
const MAKE_DEFINED: usize = 0x4d43_0002;

pub(super) fn is_running() -> bool {
    request(&[IS_RUNNING, 0, 0, 0, 0, 0]) != 0
}

/// Tells memcheck that a peer has written `memory`.
pub(super) fn mark_written(memory: RawBuf) {
    request(&[MAKE_DEFINED, memory.address() as usize, memory.len(), 0, 0, 0]);
}

/// Valgrind takes four rotations and an idle move for a call, and answers in a register that otherwise stays zero.
#[allow(unused_mut, unused_variables, reason = "other architectures make no request")]
fn request(words: &[usize; 6]) -> usize {
    let mut answer = 0;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the rotations add up to two full turns, so only the flags change. Valgrind only reads `words`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") answer, options(nostack),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the rotations add up to two full turns, so nothing changes. Valgrind only reads `words`.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") answer, options(nostack),
        );
    }
    answer
}

//! The calls that libibverbs does not export. They go straight to the provider, through the tables of its context.

use super::abi::*;

/// # Safety
/// The context is open for as long as the result is used.
#[inline]
pub(crate) unsafe fn operations<'a>(context: *mut ibv_context) -> &'a ibv_context_ops {
    // SAFETY: promised by the caller. libibverbs fills every entry that is called here, if need be with a refusal.
    unsafe { &(*context).ops }
}

/// # Safety
/// As for [`operations`].
pub(crate) unsafe fn extended_operations<'a>(context: *mut ibv_context) -> &'a verbs_context {
    // SAFETY: this table lies right before the context, and grows at its start. Every version of libibverbs that has
    // the symbols which `library` loads has all of it, and fills the entries that are no `Option`.
    unsafe { &*context.cast::<verbs_context>().sub(1) }
}

//! Statuses: how they are filled, and what can be asked of them.

use crate::abi::*;
use crate::error::Result;
use crate::export::Arg;

/// What an `MPI_Status` says, but for its error.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    source: int,
    tag: int,
    pub(crate) bytes: usize,
    cancelled: bool,
}

impl Status {
    pub(crate) const EMPTY: Self = Self { source: MPI_ANY_SOURCE, tag: MPI_ANY_TAG, bytes: 0, cancelled: false };
    pub(crate) const FROM_NOBODY: Self = Self { source: MPI_PROC_NULL, ..Self::EMPTY };
    pub(crate) const CANCELLED: Self = Self { cancelled: true, ..Self::EMPTY };
}

impl From<nemra::Status> for Status {
    #[inline(always)]
    fn from(status: nemra::Status) -> Self {
        Self { source: status.source() as int, tag: status.tag() as int, bytes: status.bytes(), cancelled: false }
    }
}

impl Arg<*mut MPI_Status> {
    /// A null pointer is taken as `MPI_STATUS_IGNORE`, which it is in other ABIs.
    #[inline(always)]
    fn wanted(self) -> bool {
        self.raw() > MPI_STATUS_IGNORE
    }

    /// The status at `index` of an array that may be `MPI_STATUSES_IGNORE`.
    #[inline(always)]
    pub(crate) fn nth(self, index: usize) -> Self {
        if self.wanted() { self.at(index) } else { self }
    }

    /// Like `nth` and `report`, with the one check outside a caller's loop.
    #[inline(always)]
    pub(crate) fn report_nth(self, index: usize, status: Status) {
        if self.wanted() {
            self.at(index).report(status);
        }
    }

    #[inline(always)]
    pub(crate) fn report(self, status: Status) {
        if self.wanted() {
            let (place, high) = (self.raw(), high_half(status.bytes) | int::from(status.cancelled));
            // SAFETY: by the contract, it is writable.
            unsafe {
                ((*place).count_lo, (*place).count_hi_and_cancelled) = (status.bytes as int, high);
                ((*place).MPI_SOURCE, (*place).MPI_TAG) = (status.source, status.tag);
            }
        }
    }

    pub(crate) fn report_error(self, code: int) {
        if self.wanted() {
            // SAFETY: by the contract, it is writable.
            unsafe { (*self.raw()).MPI_ERROR = code };
        }
    }

    /// The status of a request that is null or inactive.
    #[inline]
    pub(crate) fn report_empty(self) {
        self.report(Status::EMPTY);
        self.report_error(MPI_SUCCESS);
    }

    fn given(self) -> Result<*mut MPI_Status> {
        if self.wanted() {
            Ok(self.raw())
        } else {
            Err(self.error(MPI_ERR_ARG, "is a null pointer or MPI_STATUS_IGNORE"))
        }
    }

    /// The word that holds the count's high half and whether it was cancelled.
    fn shared_word(self) -> Result<int> {
        // SAFETY: by the contract, it is readable. A program may have set only one part of the word, or none yet, so
        // the read is volatile, and callers use only the bits of their own part.
        self.given().map(|place| unsafe { (&raw const (*place).count_hi_and_cancelled).read_volatile() })
    }

    fn bytes(self) -> Result<usize> {
        // SAFETY: by the contract, a status that is asked for its count has one.
        let low = unsafe { (*self.given()?).count_lo };
        Ok((self.shared_word()? as u32 as usize) >> 1 << 32 | low as u32 as usize)
    }

    fn set_bytes(self, bytes: usize) -> Result<()> {
        let (place, high) = (self.given()?, high_half(bytes) | self.shared_word()? & 1);
        // SAFETY: by the contract, it is writable.
        unsafe { ((*place).count_lo, (*place).count_hi_and_cancelled) = (bytes as int, high) };
        Ok(())
    }

    fn set_cancelled(self, cancelled: bool) -> Result<()> {
        // SAFETY: by the contract, it is writable.
        unsafe { (*self.given()?).count_hi_and_cancelled = self.shared_word()? & !1 | int::from(cancelled) };
        Ok(())
    }
}

#[inline(always)]
fn high_half(bytes: usize) -> int {
    (bytes >> 32 << 1) as int
}

fn elements(status: Arg<*const MPI_Status>, datatype: Arg<MPI_Datatype>) -> Result<Option<usize>> {
    Ok(datatype.datatype()?.elements_in(status.cast_mut().bytes()?))
}

functions! {
    fn MPI_Get_count(status: *const MPI_Status, datatype: MPI_Datatype, count: *mut int) {
        let (bytes, size) = (status.cast_mut().bytes()?, datatype.datatype()?.size);
        if bytes.is_multiple_of(size) { count.set_size(bytes / size.max(1)) } else { count.set(MPI_UNDEFINED) }
    }

    fn MPI_Get_elements(status: *const MPI_Status, datatype: MPI_Datatype, count: *mut int) {
        count.set_size(elements(status, datatype)?.unwrap_or(usize::MAX))
    }

    fn MPI_Get_elements_x(status: *const MPI_Status, datatype: MPI_Datatype, count: *mut MPI_Count) {
        count.set(elements(status, datatype)?.map_or(MPI_UNDEFINED.into(), |elements| elements as MPI_Count))
    }

    fn MPI_Test_cancelled(status: *const MPI_Status, flag: *mut int) {
        flag.set_flag(status.cast_mut().shared_word()? & 1 != 0)
    }

    fn MPI_Status_set_elements(status: *mut MPI_Status, datatype: MPI_Datatype, count: int) {
        status.set_bytes(datatype.datatype()?.bytes_in(count.count()?))
    }

    fn MPI_Status_set_elements_x(status: *mut MPI_Status, datatype: MPI_Datatype, count: MPI_Count) {
        let elements = usize::try_from(count.raw()).map_err(|_| count.error(MPI_ERR_COUNT, "is negative"))?;
        status.set_bytes(datatype.datatype()?.bytes_in(elements))
    }

    fn MPI_Status_set_cancelled(status: *mut MPI_Status, flag: int) {
        status.set_cancelled(flag.raw() != 0)
    }
}

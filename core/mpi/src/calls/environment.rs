//! Memory, time, and facts about the library.

use std::ffi::c_void;
use std::time::Duration;

use nix::time::ClockId;

use crate::argument::{Arg, Buffer, Int, Out, Unused};
use crate::constants::ErrorClass::{MPI_ERR_ABI, MPI_ERR_ARG, MPI_ERR_BASE, MPI_ERR_OTHER};
use crate::constants::{VERSION, limits};
use crate::error::{Error, Result};
use crate::handle::InfoHandle;
use crate::hardware::RESOURCES;
use crate::info::Info;
use crate::library::Library;

/// The sizes of Fortran's default kinds, as every compiler for Linux has them.
const FORTRAN_SIZES: [(&str, usize); 4] =
    [("mpi_logical_size", 4), ("mpi_integer_size", 4), ("mpi_real_size", 4), ("mpi_double_precision_size", 8)];
/// The optional Fortran types, and whether they can be reduced.
const FORTRAN_TYPES: [(&str, bool); 19] = [
    ("mpi_logical1_supported", true),
    ("mpi_logical2_supported", true),
    ("mpi_logical4_supported", true),
    ("mpi_logical8_supported", true),
    ("mpi_logical16_supported", true),
    ("mpi_integer1_supported", true),
    ("mpi_integer2_supported", true),
    ("mpi_integer4_supported", true),
    ("mpi_integer8_supported", true),
    ("mpi_integer16_supported", true),
    ("mpi_real2_supported", false),
    ("mpi_real4_supported", true),
    ("mpi_real8_supported", true),
    ("mpi_real16_supported", true),
    ("mpi_complex4_supported", false),
    ("mpi_complex8_supported", true),
    ("mpi_complex16_supported", true),
    ("mpi_complex32_supported", true),
    ("mpi_double_complex_supported", true),
];

fn fortran_is_fixed() -> Error {
    Error::new(MPI_ERR_ABI, "the library knows Fortran's types already, and they cannot be set again")
}

impl Library {
    /// It is -1 unless this is the standard's ABI.
    pub fn abi_get_version(&self, abi_major: Out<isize>, abi_minor: Out<isize>) -> Result<()> {
        let [major, minor] = self.abi.version.map_or([-1; 2], |version| version.map(|part| part as isize));
        abi_major.set(major).and(abi_minor.set(minor))
    }

    pub fn abi_get_info(&self, info: Out<InfoHandle>) -> Result<()> {
        let sizes =
            ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, size_of::<isize>().to_string()));
        info.set_with(|| Ok(self.infos.insert(Info::of(sizes))))
    }

    pub fn abi_get_fortran_info(&self, info: Out<InfoHandle>) -> Result<()> {
        let sizes = FORTRAN_SIZES.map(|(key, size)| (key, size.to_string()));
        let types = FORTRAN_TYPES.map(|(key, is_supported)| (key, is_supported.to_string()));
        info.set_with(|| Ok(self.infos.insert(Info::of(sizes.into_iter().chain(types)))))
    }

    pub fn abi_set_fortran_info(&self, _info: Unused) -> Result<()> {
        Err(fortran_is_fixed())
    }

    pub fn abi_get_fortran_booleans(
        &self,
        logical_size: Int,
        logical_true: Arg<Buffer>,
        logical_false: Arg<Buffer>,
        is_set: Out<bool>,
    ) -> Result<()> {
        let len = logical_size.below(size_of::<u128>() + 1, MPI_ERR_ARG)?;
        logical_true.bytes_mut(len)?.copy_from_slice(&1u128.to_le_bytes()[..len]);
        logical_false.bytes_mut(len)?.fill(0);
        is_set.set(true)
    }

    pub fn abi_set_fortran_booleans(
        &self,
        _logical_size: Unused,
        _logical_true: Unused,
        _logical_false: Unused,
    ) -> Result<()> {
        Err(fortran_is_fixed())
    }

    /// No buffer may lie in a GPU's memory.
    pub fn gpu_query_support(&self, _gpu_type: Unused, is_supported: Out<bool>) -> Result<()> {
        is_supported.set(self.supports_gpus())
    }

    pub fn supports_gpus(&self) -> bool {
        false
    }

    pub fn get_hw_resource_info(&self, hw_info: Out<InfoHandle>) -> Result<()> {
        let confined = RESOURCES.map(|resource| (resource.name, resource.own().is_some().to_string()));
        hw_info.set_with(|| Ok(self.infos.insert(Info::of(confined))))
    }

    pub fn get_version(&self, version: Out<usize>, subversion: Out<usize>) -> Result<()> {
        version.set(VERSION[0])?;
        subversion.set(VERSION[1])
    }

    pub fn get_library_version(&self, version: Out<u8>, resultlen: Out<usize>) -> Result<()> {
        let verbs = if cfg!(feature = "verbs") { "with" } else { "without" };
        let text = format!("nemra {}, {} ABI, built {verbs} verbs", env!("CARGO_PKG_VERSION"), self.abi.name);
        resultlen.set(version.set_text(text, limits::LIBRARY_VERSION)?)
    }

    pub fn get_processor_name(&self, name: Out<u8>, resultlen: Out<usize>) -> Result<()> {
        let host = nix::unistd::gethostname().map_err(|cause| Error::new(MPI_ERR_OTHER, cause.desc()))?;
        resultlen.set(name.set_text(host.as_encoded_bytes(), limits::PROCESSOR_NAME)?)
    }

    #[inline]
    pub fn wtime(&self) -> f64 {
        Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock")).as_secs_f64()
    }

    pub fn wtick(&self) -> f64 {
        Duration::from(ClockId::CLOCK_MONOTONIC.res().expect("Linux has this clock")).as_secs_f64()
    }

    /// Only profilers give it a meaning.
    pub fn pcontrol(&self, _level: Unused) -> Result<()> {
        Ok(())
    }

    pub fn alloc_mem(&self, size: Int, info: Arg<InfoHandle>, baseptr: Out<*mut c_void>) -> Result<()> {
        let len = size.natural(MPI_ERR_ARG)?;
        baseptr.set_with(|| Ok(self.allocations.allocate(len, self.hints(info)?.alignment(), || self.job())?.cast()))
    }

    pub fn free_mem(&self, base: Arg<Buffer>) -> Result<()> {
        let is_known = self.allocations.free(base.start()) || base.start().is_null();
        if is_known { Ok(()) } else { Err(base.error(MPI_ERR_BASE, "is not from MPI_Alloc_mem, or has been freed")) }
    }
}

//! Info objects.

use crate::argument::{Arg, Buffer, InOut, Int, Out, Text, Unused};
use crate::constants::ErrorClass::{self, MPI_ERR_ARG, MPI_ERR_INFO_KEY, MPI_ERR_INFO_NOKEY, MPI_ERR_INFO_VALUE};
use crate::constants::limits;
use crate::error::Result;
use crate::handle::InfoHandle;
use crate::info::Info;
use crate::library::Library;

fn limited<'call>(text: Arg<Text>, least: usize, most: usize, class: ErrorClass) -> Result<&'call [u8]> {
    let bytes = text.bytes()?;
    let fits = (least..=most).contains(&bytes.len());
    if fits { Ok(bytes) } else { Err(text.error(class, format_args!("must have {least} to {most} characters"))) }
}

fn checked_key<'call>(key: Arg<Text>) -> Result<&'call [u8]> {
    limited(key, 1, limits::INFO_KEY, MPI_ERR_INFO_KEY)
}

impl Library {
    pub fn info_create(&self, info: Out<InfoHandle>) -> Result<()> {
        info.set_with(|| Ok(self.infos.insert(Info::default())))
    }

    pub fn info_create_env(&self, _argc: Unused, _argv: Unused, info: Out<InfoHandle>) -> Result<()> {
        info.set_with(|| Ok(self.infos.insert(Info::of_process())))
    }

    /// The value is the bytes in hexadecimal.
    pub fn info_set_hex(
        &self,
        info: Arg<InfoHandle>,
        key: Arg<Text>,
        value: Arg<Buffer>,
        value_size: Int,
    ) -> Result<()> {
        let bytes = value.bytes(value_size.below(limits::INFO_VALUE / 2 + 1, MPI_ERR_INFO_VALUE)?)?;
        let text = String::from_iter(bytes.iter().map(|byte| format!("{byte:02X}")));
        self.infos.get(info)?.set(checked_key(key)?, text.as_bytes());
        Ok(())
    }

    pub fn info_dup(&self, info: Arg<InfoHandle>, newinfo: Out<InfoHandle>) -> Result<()> {
        newinfo.set_with(|| Ok(self.infos.insert(Info::clone(&*self.info(info)?))))
    }

    pub fn info_free(&self, info: InOut<InfoHandle>) -> Result<()> {
        self.infos.free(info).map(drop)
    }

    pub fn info_set(&self, info: Arg<InfoHandle>, key: Arg<Text>, value: Arg<Text>) -> Result<()> {
        let (info, value) = (self.infos.get(info)?, limited(value, 0, limits::INFO_VALUE, MPI_ERR_INFO_VALUE)?);
        checked_key(key).map(|key| info.set(key, value))
    }

    pub fn info_delete(&self, info: Arg<InfoHandle>, key: Arg<Text>) -> Result<()> {
        let was_set = self.infos.get(info)?.delete(checked_key(key)?);
        if was_set { Ok(()) } else { Err(key.error(MPI_ERR_INFO_NOKEY, "is not set")) }
    }

    pub fn info_get(
        &self,
        info: Arg<InfoHandle>,
        key: Arg<Text>,
        valuelen: Int,
        value: Out<u8>,
        flag: Out<bool>,
    ) -> Result<()> {
        let room = valuelen.natural(MPI_ERR_ARG)? + 1;
        self.look_up(info, key, flag)?.map_or(Ok(()), |text| value.set_text(text, room).map(drop))
    }

    pub fn info_get_string(
        &self,
        info: Arg<InfoHandle>,
        key: Arg<Text>,
        buflen: InOut<isize>,
        value: Out<u8>,
        flag: Out<bool>,
    ) -> Result<()> {
        self.look_up(info, key, flag)?.map_or(Ok(()), |text| value.set_counted_text(text, buflen))
    }

    pub fn info_get_valuelen(
        &self,
        info: Arg<InfoHandle>,
        key: Arg<Text>,
        valuelen: Out<usize>,
        flag: Out<bool>,
    ) -> Result<()> {
        self.look_up(info, key, flag)?.map_or(Ok(()), |text| valuelen.set(text.len()))
    }

    pub fn info_get_nkeys(&self, info: Arg<InfoHandle>, nkeys: Out<usize>) -> Result<()> {
        nkeys.set(self.info(info)?.len())
    }

    pub fn info_get_nthkey(&self, info: Arg<InfoHandle>, n: Int, key: Out<u8>) -> Result<()> {
        let info = self.info(info)?;
        key.set_text(info.key_at(n.below(info.len(), MPI_ERR_ARG)?), limits::INFO_KEY + 1).map(drop)
    }

    fn look_up(&self, info: Arg<InfoHandle>, key: Arg<Text>, flag: Out<bool>) -> Result<Option<Vec<u8>>> {
        let value = self.info(info)?.get(checked_key(key)?);
        flag.set(value.is_some()).map(|()| value)
    }
}

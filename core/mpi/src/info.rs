//! Info objects. The library stores them for the program, and reads the hints that it knows.

use std::cell::RefCell;
use std::rc::Rc;

use crate::abi::*;
use crate::environment::job;
use crate::error::Result;
use crate::export::Arg;
use crate::table::Table;

/// Keys and values, in the order in which they were first set.
type Info = RefCell<Vec<(Vec<u8>, Vec<u8>)>>;

pub(crate) const ALIGNMENT: &str = "mpi_minimum_memory_alignment";

static INFOS: Table<Info> = Table::new(MPI_INFO_ENV + 1, "an info object", MPI_ERR_INFO);

pub(crate) fn empty() -> MPI_Info {
    INFOS.insert(Info::default())
}

pub(crate) fn of(hints: impl IntoIterator<Item = (&'static str, String)>) -> MPI_Info {
    INFOS.insert(Info::new(hints.into_iter().map(|(key, value)| (key.into(), value.into())).collect()))
}

impl Arg<MPI_Info> {
    fn info(self) -> Result<Rc<Info>> {
        if self.raw() == MPI_INFO_ENV {
            return Ok(Rc::new(vec![("maxprocs".into(), job()?.size().to_string().into())].into()));
        }
        INFOS.get(self)
    }

    /// Checks an argument that holds hints or is `MPI_INFO_NULL`.
    pub(crate) fn hints(self) -> Result<()> {
        if self.raw() == MPI_INFO_NULL { Ok(()) } else { self.info().map(drop) }
    }

    /// The value of a hint, if it is given.
    pub(crate) fn hint(self, key: &str) -> Result<Option<String>> {
        if self.raw() == MPI_INFO_NULL {
            return Ok(None);
        }
        let info = self.info()?;
        let entries = info.borrow();
        let found = entries.iter().find(|(known, _)| known == key.as_bytes());
        Ok(found.map(|(_, value)| String::from_utf8_lossy(value).trim().to_owned()))
    }

    /// The alignment that is asked of new memory, or 1. As the standard says, it must be a power of two to count.
    pub(crate) fn alignment(self) -> Result<usize> {
        let asked = self.hint(ALIGNMENT)?.and_then(|text| text.parse::<usize>().ok());
        Ok(asked.filter(|asked| asked.is_power_of_two()).unwrap_or(1))
    }
}

fn limited<'call>(text: Arg<*const c_char>, least: usize, most: int, class: int) -> Result<&'call [u8]> {
    let bytes = text.text()?;
    let fits = (least..=most as usize).contains(&bytes.len());
    if fits { Ok(bytes) } else { Err(text.error(class, format_args!("must have {least} to {most} characters"))) }
}

fn position(info: &Info, key: Arg<*const c_char>) -> Result<Option<usize>> {
    let key = limited(key, 1, MPI_MAX_INFO_KEY, MPI_ERR_INFO_KEY)?;
    Ok(info.borrow().iter().position(|(known, _)| known == key))
}

fn look_up(
    info: Arg<MPI_Info>,
    key: Arg<*const c_char>,
    flag: Arg<*mut int>,
    found: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let info = info.info()?;
    let index = position(&info, key)?;
    flag.set_flag(index.is_some())?;
    index.map_or(Ok(()), |index| found(&info.borrow()[index].1))
}

functions! {
    fn MPI_Info_create(info: *mut MPI_Info) {
        info.set_with(|| Ok(empty()))
    }

    fn MPI_Info_dup(info: MPI_Info, newinfo: *mut MPI_Info) {
        newinfo.set_with(|| Ok(INFOS.insert(Info::clone(&*info.info()?))))
    }

    fn MPI_Info_free(info: *mut MPI_Info) {
        INFOS.free(info, MPI_INFO_NULL).map(drop)
    }

    fn MPI_Info_set(info: MPI_Info, key: *const c_char, value: *const c_char) {
        let (info, value) = (INFOS.get(info)?, limited(value, 0, MPI_MAX_INFO_VAL, MPI_ERR_INFO_VALUE)?.to_vec());
        match position(&info, key)? {
            Some(index) => info.borrow_mut()[index].1 = value,
            None => info.borrow_mut().push((key.text()?.to_vec(), value)),
        }
        Ok(())
    }

    fn MPI_Info_delete(info: MPI_Info, key: *const c_char) {
        let info = INFOS.get(info)?;
        let index = position(&info, key)?.ok_or_else(|| key.error(MPI_ERR_INFO_NOKEY, "is not set"))?;
        info.borrow_mut().remove(index);
        Ok(())
    }

    fn MPI_Info_get(info: MPI_Info, key: *const c_char, valuelen: int, value: *mut c_char, flag: *mut int) {
        valuelen.natural(MPI_ERR_ARG)?;
        look_up(info, key, flag, |text| value.set_text(text, valuelen.raw().saturating_add(1)).map(drop))
    }

    fn MPI_Info_get_string(info: MPI_Info, key: *const c_char, buflen: *mut int, value: *mut c_char, flag: *mut int) {
        look_up(info, key, flag, |text| {
            if let room @ 1.. = buflen.get()?.raw() {
                value.set_text(text, room)?;
            }
            buflen.set_size(text.len() + 1)
        })
    }

    fn MPI_Info_get_valuelen(info: MPI_Info, key: *const c_char, valuelen: *mut int, flag: *mut int) {
        look_up(info, key, flag, |text| valuelen.set_size(text.len()))
    }

    fn MPI_Info_get_nkeys(info: MPI_Info, nkeys: *mut int) {
        nkeys.set_size(info.info()?.borrow().len())
    }

    fn MPI_Info_get_nthkey(info: MPI_Info, n: int, key: *mut c_char) {
        let info = info.info()?;
        let entries = info.borrow();
        key.set_text(&entries[n.below(entries.len(), MPI_ERR_ARG)?].0, MPI_MAX_INFO_KEY + 1).map(drop)
    }
}

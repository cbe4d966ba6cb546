//! How a file holds basic elements, and converting to and from that.

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use nemra_mpi_io::{Direction, Stream};

use crate::argument::{Arg, Text};
use crate::callback::{ConversionFunction, ExtentFunction};
use crate::constants::ErrorClass::{MPI_ERR_CONVERSION, MPI_ERR_DUP_DATAREP, MPI_ERR_UNSUPPORTED_DATAREP};
use crate::constants::PredefinedType;
use crate::data::{Region, data_at};
use crate::datatype::{Conversion, Datatype, external_size, native_size};
use crate::error::{Code, Error, Result};
use crate::handle::Handle;

/// How many basic elements are converted at a time.
const BATCH: usize = 4096;

#[derive(Clone)]
pub(crate) enum Representation {
    Native,
    /// The same, under the standard's other name.
    Internal,
    External32,
    Custom(Rc<Custom>),
}

/// One that the program has registered. With no function for a direction, the bytes are copied.
pub(crate) struct Custom {
    pub(crate) name: Vec<u8>,
    pub(crate) read: Option<ConversionFunction>,
    pub(crate) write: Option<ConversionFunction>,
    pub(crate) extent: ExtentFunction,
    pub(crate) state: *mut c_void,
}

pub(crate) struct Representations(RefCell<Vec<Representation>>);

impl Representations {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    pub(crate) fn named(&self, name: Arg<Text>) -> Result<Representation> {
        let (text, registered) = (name.bytes()?, self.0.borrow());
        let mut all = [Representation::Native, Representation::Internal, Representation::External32]
            .into_iter()
            .chain(registered.clone());
        let unknown = || name.error(MPI_ERR_UNSUPPORTED_DATAREP, "is not native, internal, external32 or registered");
        // Fortran programs often write the standard names in capitals.
        all.find(|known| known.name() == text || (known.is_builtin() && known.name().eq_ignore_ascii_case(text)))
            .ok_or_else(unknown)
    }

    pub(crate) fn register(&self, name: Arg<Text>, custom: Custom) -> Result<()> {
        if self.named(name).is_ok() {
            return Err(name.error(MPI_ERR_DUP_DATAREP, "is the name of a representation already"));
        }
        self.0.borrow_mut().push(Representation::Custom(Rc::new(custom)));
        Ok(())
    }
}

fn refused(code: Code) -> Error {
    Error::new(MPI_ERR_CONVERSION, format!("a function of the data representation returned {code}"))
}

impl Representation {
    pub(crate) fn name(&self) -> &[u8] {
        match self {
            Self::Native => b"native",
            Self::Internal => b"internal",
            Self::External32 => b"external32",
            Self::Custom(custom) => &custom.name,
        }
    }

    fn is_builtin(&self) -> bool {
        !matches!(self, Self::Custom(_))
    }

    pub(crate) fn is_native(&self) -> bool {
        matches!(self, Self::Native | Self::Internal)
    }

    /// A datatype as it lies in a file.
    pub(crate) fn stored(&self, datatype: &Rc<Datatype>) -> Result<Rc<Datatype>> {
        if self.is_native() { Ok(datatype.clone()) } else { datatype.stored(|basic| self.size_of(basic)) }
    }

    fn size_of(&self, basic: PredefinedType) -> Result<usize> {
        let Self::Custom(custom) = self else { return Ok(external_size(basic)) };
        let size = custom.extent.call((Handle::Predefined(basic), custom.state)).map_err(refused)?;
        let senseless =
            || Error::new(MPI_ERR_CONVERSION, format!("the data representation gives {basic:?} {size} bytes"));
        if (1..=1 << 16).contains(&size) { Ok(size as usize) } else { Err(senseless()) }
    }

    /// Moves the program's elements through `stream`, and returns their length in its memory.
    pub(super) fn convert(
        &self,
        direction: Direction,
        region: Region,
        datatype: &Datatype,
        stream: &mut Stream<'_, '_>,
    ) -> Result<usize> {
        let count = region.count.count()?;
        let data = data_at(region.buffer.start(), datatype.layout_of(count)?);
        let (mut native, mut stored, mut elements, mut position) = (Vec::new(), Vec::new(), 0, 0);
        let mut convert_batch = |basic, mut count| {
            let size = self.size_of(basic)?;
            stored.resize(count * size, 0);
            if direction == Direction::Read {
                count = stream.take(&mut stored)? / size;
            }
            native.resize(count * native_size(basic), 0);
            match self.function(direction) {
                _ if count == 0 => {}
                Some((function, state)) => {
                    let arguments =
                        (region.buffer.start(), region.datatype.value(), count, stored.as_mut_ptr(), elements, state);
                    function.call(arguments).map_err(refused)?;
                }
                None if direction == Direction::Read => {
                    self.decode(basic, &stored[..count * size], &mut native)?;
                    // SAFETY: by the contract, the buffer is writable.
                    unsafe { data.unpack(position, &native) };
                }
                None => {
                    // SAFETY: by the contract, the buffer is readable.
                    unsafe { data.pack(position, &mut native) };
                    self.encode(basic, &native, &mut stored)?;
                }
            }
            (elements, position) = (elements + count, position + native.len());
            Ok(if direction == Direction::Write { stream.put(&stored) } else { Ok(()) }?)
        };
        datatype.for_each_basic(count, &mut |basic, count| {
            (0..count).step_by(BATCH).try_for_each(|done| convert_batch(basic, BATCH.min(count - done)))
        })?;
        Ok(position)
    }

    fn function(&self, direction: Direction) -> Option<(ConversionFunction, *mut c_void)> {
        let Self::Custom(custom) = self else { return None };
        Some((if direction == Direction::Read { custom.read } else { custom.write }?, custom.state))
    }

    fn encode(&self, basic: PredefinedType, native: &[u8], stored: &mut [u8]) -> Result<()> {
        if self.is_builtin() { Conversion::of(basic).write(native, stored) } else { copy(native, stored) }
    }

    fn decode(&self, basic: PredefinedType, stored: &[u8], native: &mut [u8]) -> Result<()> {
        if !self.is_builtin() {
            return copy(stored, native);
        }
        Conversion::of(basic).read(stored, native);
        Ok(())
    }
}

fn copy(from: &[u8], to: &mut [u8]) -> Result<()> {
    if from.len() != to.len() {
        return Err(Error::new(
            MPI_ERR_CONVERSION,
            "the data representation changes sizes, and has no function to convert",
        ));
    }
    to.copy_from_slice(from);
    Ok(())
}

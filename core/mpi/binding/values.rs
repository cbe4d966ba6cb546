//! Converts the values that the generated tables do not: numbers, ranks, tags, addresses and error codes.

use std::collections::BTreeMap;
use std::sync::Mutex;

use nemra_mpi::constants::{Assertions, BSEND_OVERHEAD, ErrorClass, SplitType, VERSION, limits};
use nemra_mpi::{AttributeValue, Buffer, Choice, Code, Darg, Displacement, Integer, Mode, Peer, Root, Tag, Text};

use super::convert::{Decode, Encode, unlikely};
use super::types::*;
use crate::abi;
use crate::constants::*;

const _: () = {
    assert!(VERSION[0] == MPI_VERSION as usize && VERSION[1] == MPI_SUBVERSION as usize);
    assert!(BSEND_OVERHEAD <= MPI_BSEND_OVERHEAD as usize);
    assert!(limits::ERROR_STRING <= MPI_MAX_ERROR_STRING as usize);
    assert!(limits::INFO_KEY <= MPI_MAX_INFO_KEY as usize);
    assert!(limits::INFO_VALUE <= MPI_MAX_INFO_VAL as usize);
    assert!(limits::LIBRARY_VERSION <= MPI_MAX_LIBRARY_VERSION_STRING as usize);
    assert!(limits::OBJECT_NAME <= MPI_MAX_OBJECT_NAME as usize);
    assert!(limits::PROCESSOR_NAME <= MPI_MAX_PROCESSOR_NAME as usize);
    assert!(limits::DATAREP <= MPI_MAX_DATAREP_STRING as usize);
    assert!(Code::SERIALS << CLASS_BITS == CODES as u32);
};

/// The library's error codes have their class in the lowest bits, and a serial number above.
const CLASS_BITS: u32 = 8;
/// How many numbers those take, from the ABI's first on.
const CODES: c_int = 1 << 30;

/// In the order of [`Mode::flags`].
const MODES: [c_int; 9] = [
    MPI_MODE_RDONLY,
    MPI_MODE_RDWR,
    MPI_MODE_WRONLY,
    MPI_MODE_CREATE,
    MPI_MODE_EXCL,
    MPI_MODE_DELETE_ON_CLOSE,
    MPI_MODE_UNIQUE_OPEN,
    MPI_MODE_SEQUENTIAL,
    MPI_MODE_APPEND,
];

macro_rules! decode {
    ($($c:ty => $core:ty: |$value:ident| $body:expr;)*) => {$(
        impl Decode<$core> for $c {
            #[inline(always)]
            fn decode(self) -> $core {
                let $value = self;
                $body
            }
        }
    )*};
}

macro_rules! encode {
    ($($core:ty => $c:ty: |$value:ident| $body:expr;)*) => {$(
        impl Encode<$core> for $c {
            #[inline(always)]
            fn encode($value: $core) -> Self {
                $body
            }
        }
    )*};
}

decode! {
    c_int => isize: |number| number as isize;
    MPI_Aint => isize: |number| number;
    MPI_Count => isize: |number| number as isize;
    c_int => bool: |flag| flag != 0;
    [c_int; 3] => [isize; 3]: |range| range.map(Decode::decode);
    c_int => Option<isize>: |number| (number != MPI_UNDEFINED).then(|| number.decode());
    c_int => Option<Choice<SplitType>>: |number| (number != MPI_UNDEFINED).then(|| number.decode());
    c_int => Peer: |rank| match rank {
        0.. => Peer::Rank(rank as isize),
        _ => other_peer(rank),
    };
    c_int => Tag: |tag| match tag {
        0.. => Tag::Given(tag),
        _ => other_tag(tag),
    };
    c_int => Root: |rank| match rank {
        MPI_ROOT => Root::Here,
        MPI_PROC_NULL => Root::OnThisSide,
        _ => Root::Rank(rank as isize),
    };
    MPI_Offset => Displacement: |disp| match disp == MPI_DISPLACEMENT_CURRENT.into() {
        true => Displacement::Current,
        false => Displacement::Given(disp as isize),
    };
    c_int => Choice<Mode>: |bits| mode(bits);
    c_int => Darg: |darg| if darg == MPI_DISTRIBUTE_DFLT_DARG { Darg::Default } else { Darg::Given(darg as isize) };
    c_int => Choice<Assertions>: |bits| assertions(bits);
    c_int => Code: |number| code(number);
    *const c_char => Text: |text| Text(text);
    *const c_void => Buffer: |start| abi::buffer(start.cast_mut());
    *mut c_void => Buffer: |start| abi::buffer(start);
    *mut c_void => *mut c_void: |pointer| pointer;
}

encode! {
    usize => c_int: |number| number.try_into().unwrap_or(MPI_UNDEFINED);
    usize => MPI_Aint: |number| number.try_into().unwrap_or(MPI_UNDEFINED as MPI_Aint);
    usize => MPI_Count: |number| number.try_into().unwrap_or(MPI_UNDEFINED.into());
    isize => c_int: |number| number.try_into().unwrap_or(MPI_UNDEFINED);
    isize => MPI_Aint: |number| number;
    isize => MPI_Count: |number| number as MPI_Count;
    Option<usize> => MPI_Count: |number| number.map_or(MPI_UNDEFINED.into(), Self::encode);
    bool => c_int: |flag| flag.into();
    u8 => c_char: |byte| byte as c_char;
    *mut c_void => *mut c_void: |pointer| pointer;
    Buffer => *mut c_void: |buffer| if buffer == Buffer::AUTOMATIC { abi::BUFFER_AUTOMATIC } else { buffer.0.cast() };
    Mode => c_int: |mode| { mode }.flags().into_iter().zip(MODES).map(|(is_set, bit)| c_int::from(*is_set) * bit).sum();
    Peer => c_int: |peer| match peer {
        Peer::Rank(rank) => rank as c_int,
        Peer::Any => MPI_ANY_SOURCE,
        Peer::Nobody => MPI_PROC_NULL,
    };
    Tag => c_int: |tag| if let Tag::Given(tag) = tag { tag } else { MPI_ANY_TAG };
    Code => c_int: |code| match code {
        Code::Library(class, 0) => c_int::encode(class),
        Code::Library(class, serial) => abi::FIRST_CODE + ((serial << CLASS_BITS) as c_int | c_int::encode(class)),
        Code::Added(number) => MPI_ERR_LASTCODE + number as c_int,
        Code::Foreign { number, .. } => number,
    };
    Integer => c_int: |integer| match integer {
        Integer::Number(number) | Integer::Darg(Darg::Given(number)) => Self::encode(number),
        Integer::Darg(Darg::Default) => MPI_DISTRIBUTE_DFLT_DARG,
        Integer::Order(order) => Self::encode(order),
        Integer::Distribution(distribution) => Self::encode(distribution),
    };
    AttributeValue => *mut c_void: |value| match value {
        AttributeValue::Pointer(pointer) => pointer,
        AttributeValue::Number(number) => lasting(c_int::encode(number)),
        AttributeValue::Peer(peer) => lasting(c_int::encode(peer)),
        AttributeValue::Flavor(flavor) => lasting(c_int::encode(flavor)),
        AttributeValue::Model(model) => lasting(c_int::encode(model)),
        AttributeValue::Code(code) => lasting(c_int::encode(code)),
    };
}

impl<T> Encode<Option<T>> for c_int
where
    c_int: Encode<T>,
{
    #[inline(always)]
    fn encode(value: Option<T>) -> Self {
        value.map_or(MPI_UNDEFINED, <Self as Encode<T>>::encode)
    }
}

/// It is apart, so that a plain rank costs one test.
#[inline(always)]
fn other_peer(number: c_int) -> Peer {
    unlikely();
    match number {
        MPI_ANY_SOURCE => Peer::Any,
        MPI_PROC_NULL => Peer::Nobody,
        _ => Peer::Rank(number as isize),
    }
}

#[inline(always)]
fn other_tag(number: c_int) -> Tag {
    unlikely();
    if number == MPI_ANY_TAG { Tag::Any } else { Tag::Given(number) }
}

fn assertions(bits: c_int) -> Choice<Assertions> {
    const KNOWN: c_int = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
    if bits & !KNOWN != 0 {
        return Err(bits as isize);
    }
    Ok(Assertions { no_check: bits & MPI_MODE_NOCHECK != 0, no_succeed: bits & MPI_MODE_NOSUCCEED != 0 })
}

fn mode(bits: c_int) -> Choice<Mode> {
    let mut mode = Mode::default();
    mode.flags().into_iter().zip(MODES).for_each(|(is_set, bit)| *is_set = bits & bit != 0);
    if c_int::encode(mode) == bits { Ok(mode) } else { Err(bits as isize) }
}

fn code(number: c_int) -> Code {
    let named = |number: c_int| Decode::<Choice<ErrorClass>>::decode(number).ok();
    let (own, class) = (number.wrapping_sub(abi::FIRST_CODE), number & ((1 << CLASS_BITS) - 1));
    match (named(number), named(class)) {
        (Some(class), _) => Code::Library(class, 0),
        _ if number < 0 => Code::Foreign { number, class: None },
        (_, Some(class)) if (0..CODES).contains(&own) => Code::Library(class, own as u32 >> CLASS_BITS),
        _ if number <= MPI_ERR_LASTCODE => Code::Foreign { number, class: Some(class) },
        _ => Code::Added((number - MPI_ERR_LASTCODE) as u32),
    }
}

/// The address of an `int` with this value, which the program may keep for as long as it likes.
fn lasting(number: c_int) -> *mut c_void {
    static NUMBERS: Mutex<BTreeMap<c_int, &c_int>> = Mutex::new(BTreeMap::new());
    let mut numbers = NUMBERS.lock().expect("a panic ends the job");
    std::ptr::from_ref(*numbers.entry(number).or_insert_with(|| Box::leak(Box::new(number)))).cast_mut().cast()
}

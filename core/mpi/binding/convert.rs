//! How a value is converted between C's type and the core's, and the macros that do that for the generated tables.

/// A C type that can stand for the core's `T`.
pub(crate) trait Decode<T> {
    fn decode(self) -> T;
}

/// A C type that can hold the core's `T`.
pub(crate) trait Encode<T> {
    fn encode(value: T) -> Self;
}

/// A C type of handle.
pub(crate) trait Nullable {
    fn null() -> Self;
}

/// Finds a predefined handle in one look-up, by its lowest byte. Of those that share that byte it knows the first.
pub(crate) struct ByLowestByte<P>([(u32, P); 256]);

impl<P: Copy> ByLowestByte<P> {
    pub(crate) const fn new(handles: &[(u32, P)]) -> Self {
        // No number finds the first handle in another's slot, since their lowest bytes differ.
        let (mut slots, mut left) = ([handles[0]; 256], handles.len());
        while left > 0 {
            left -= 1;
            slots[handles[left].0 as u8 as usize] = handles[left];
        }
        Self(slots)
    }

    #[inline(always)]
    pub(crate) fn find(&self, number: u32) -> Option<P> {
        let (known, name) = self.0[number as u8 as usize];
        (known == number).then_some(name)
    }
}

/// Tells the compiler that the path through it is rare.
#[cold]
pub(crate) fn unlikely() {}

macro_rules! numbers {
    ($($name:ident = $number:literal,)*) => {
        $(#[allow(dead_code, reason = "some are only for the header")] pub(crate) const $name: c_int = $number;)*
    };
}

macro_rules! choices {
    ($($choice:ident { $($name:ident = $number:literal,)* })*) => {$(
        impl Decode<Choice<constants::$choice>> for c_int {
            fn decode(self) -> Choice<constants::$choice> {
                match self {
                    $($number => Ok(constants::$choice::$name),)*
                    other => Err(other as isize),
                }
            }
        }

        impl Encode<constants::$choice> for c_int {
            #[inline]
            #[allow(unreachable_patterns, reason = "an ABI may lack one of MPICH's extensions")]
            fn encode(value: constants::$choice) -> Self {
                match value {
                    $(constants::$choice::$name => $number,)*
                    _ => MPI_UNDEFINED,
                }
            }
        }
    )*};
}

/// Any number that is neither null nor predefined names a place in the kind's table. That of a handle of another kind
/// lies far beyond the table's end. The first places may have `fixed` numbers.
macro_rules! handles {
    ($($handle:ident($c:ty): null $null:literal, first $first:literal, fixed $fixed:tt $predefined:ident $names:tt)*) => {
        $(handles!(@one $handle $c, $null $first $fixed $predefined $names);)*
    };
    (@one $handle:ident $c:ty, $null:literal $first:literal { $($place:literal = $fixed:literal,)* }
        $predefined:ident { $($name:ident = $number:literal,)* }) => {
        impl Decode<handle::$handle> for $c {
            #[inline(always)]
            fn decode(self) -> handle::$handle {
                let number = c_int::from(self) as u32;
                handles!(@look_up number $predefined $($name $number)*);
                match number {
                    $($fixed => Handle::Created($place),)*
                    $null => {
                        unlikely();
                        Handle::Null
                    }
                    $($number => Handle::Predefined(constants::$predefined::$name),)*
                    _ => Handle::Created(number.wrapping_sub($first)),
                }
            }
        }

        impl Encode<handle::$handle> for $c {
            #[inline(always)]
            #[allow(unreachable_patterns, reason = "an ABI may lack a predefined object")]
            fn encode(handle: handle::$handle) -> Self {
                let number: u32 = match handle {
                    $(Handle::Predefined(constants::$predefined::$name) => $number,)*
                    $(Handle::Created($place) => $fixed,)*
                    Handle::Created(place) => place.wrapping_add($first),
                    _ => $null,
                };
                Self::from(number as c_int)
            }
        }

        impl Nullable for $c {
            fn null() -> Self {
                Self::encode(handle::$handle::Null)
            }
        }
    };
    // Datatypes are many, and every message has one.
    (@look_up $found:ident PredefinedType $($name:ident $number:literal)*) => {
        static TABLE: ByLowestByte<constants::PredefinedType> =
            ByLowestByte::new(&[$(($number, constants::PredefinedType::$name)),*]);
        if let Some(name) = TABLE.find($found) {
            return Handle::Predefined(name);
        }
        unlikely();
    };
    (@look_up $($others:tt)*) => {};
}

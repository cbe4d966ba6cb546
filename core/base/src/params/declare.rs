//! Declaring parameters.

use std::path::PathBuf;
use std::time::Duration;

use crate::CpuTuning;

/// One row of a crate's table.
#[derive(Debug)]
pub struct Param {
    /// The name, in lower case.
    pub name: &'static str,
    /// What sort of value it takes.
    pub kind: &'static str,
    /// The default, as a user would type it. Empty means unset.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    /// Gives a value in a form that is the same however it was typed, or says what was expected.
    pub canonical: fn(&str) -> Result<String, String>,
}

/// Declares a struct with a field for each parameter, as `name: Type = "default", "help";`.
///
/// The struct gets `TABLE`, which describes the parameters, and `read`, which takes their values from [`Settings`].
///
/// [`Settings`]: crate::Settings
#[macro_export]
macro_rules! params {
    ($(#[$doc:meta])* $vis:vis struct $params:ident { $($name:ident: $type:ty = $default:literal, $help:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        $vis struct $params {
            $(#[doc = $help] $vis $name: $type,)*
        }

        impl $params {
            /// Each parameter's name, type, default and help.
            $vis const TABLE: &[$crate::params::Param] = &[$($crate::params::Param {
                name: stringify!($name),
                kind: <$type as $crate::params::Value>::KIND,
                default: $default,
                help: $help,
                canonical: |text| <$type as $crate::params::Value>::parse(text).map(|value| format!("{value:?}")),
            },)*];

            /// The values in `settings`, and the defaults for the rest.
            $vis fn read(settings: &$crate::Settings) -> Self {
                Self { $($name: settings.value(stringify!($name), $default),)* }
            }
        }

        impl Default for $params {
            fn default() -> Self {
                Self::read(&$crate::Settings::new(&[]))
            }
        }
    };
}

params! {
    /// The parameters that several layers read. Every [`Settings`](crate::Settings) has them.
    pub struct Common {
        peer_timeout: Duration = "60s",
            "How long every rail to a peer must be silent, at least, before this rank gives it up.";
        cpu_tuning: CpuTuning = "auto",
            "The make of processor that copies through shared memory are tuned for: `intel` or `amd`.";
        config: PathBuf = "/etc/nemra.toml",
            "The TOML file of site defaults. The default one need not exist.";
    }
}

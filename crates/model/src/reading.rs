//! A value with its source, or the reason that there is none.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::ThrottleReasons;

pub type Reading = Result<Measured, Missing>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    pub value: Value,
    pub source: Source,
    pub at: MonoTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// Kept apart from `Number` so that 64-bit counters stay exact.
    Integer(u64),
    Number(f64),
    Flag(bool),
    /// A short one is held in place, so copying a row need not visit the heap for each.
    Text(SmolStr),
    Throttle(ThrottleReasons),
    /// One number per CPU core.
    Series(Arc<[Option<f64>]>),
}

impl Value {
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Number(number) => Some(number),
            _ => None,
        }
    }
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),* $(,)?) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    u64 => Integer,
    u32 => Integer,
    f64 => Number,
    bool => Flag,
    &str => Text,
    String => Text,
    Arc<str> => Text,
    ThrottleReasons => Throttle,
    Vec<Option<f64>> => Series,
}

/// Microseconds on the monotonic clock, which all processes of one machine share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MonoTime(pub u64);

impl MonoTime {
    /// The time that has passed since `earlier`; zero if that lies ahead.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl std::ops::Add<Duration> for MonoTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

/// Declares an enum whose variants each have one name, used by JSON and by the screen alike.
macro_rules! named_enum {
    (
        $(#[doc = $about:literal])*
        pub enum $name:ident { $($(#[doc = $doc:literal])+ $variant:ident = $text:literal,)* }
    ) => {
        $(#[doc = $about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        pub enum $name { $($(#[doc = $doc])+ #[serde(rename = $text)] $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| it.name() == name)
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => concat!($($doc),+).trim_start(),)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.name())
            }
        }
    };
}
pub(crate) use named_enum;

named_enum! {
    /// Where a value came from.
    pub enum Source {
        /// NVIDIA's management library.
        Nvml = "nvml",
        /// NVML's performance monitor, on Hopper and later.
        Gpm = "gpm",
        /// NVIDIA's Data Center GPU Manager.
        Dcgm = "dcgm",
        /// Intel's management library for Gaudi.
        Hlml = "hlml",
        /// Huawei's management library for Ascend.
        Dcmi = "dcmi",
        /// A device's files under /sys.
        Sysfs = "sysfs",
        /// What a kernel driver says of each client, in /proc/PID/fdinfo.
        Fdinfo = "fdinfo",
        /// A kernel driver's performance counters.
        Pmu = "pmu",
        /// A query on the device's node in /dev.
        Ioctl = "ioctl",
        /// The kernel's log.
        Kmsg = "kmsg",
        /// A process's files under /proc.
        Procfs = "procfs",
        /// The operating system's counters for the whole machine.
        Host = "host",
        /// The API server, or the kubelet's log folders.
        Kubernetes = "kubernetes",
        /// The cgroups and the environment that Slurm sets up.
        Slurm = "slurm",
        /// Computed by xpulse from other values.
        Derived = "derived",
        /// Made up by --demo; never hardware.
        Simulated = "simulated",
    }
}

named_enum! {
    /// Why a value is absent.
    pub enum Missing {
        /// The device or its driver does not offer it.
        Unsupported = "unsupported",
        /// This user, container or job may not read it.
        Denied = "denied",
        /// The device is powered down, or left alone so that it can be.
        Asleep = "asleep",
        /// Its source has not answered in time.
        TimedOut = "timed_out",
        /// The device is gone.
        Lost = "lost",
        /// The source gave a placeholder or an impossible value.
        Invalid = "invalid",
        /// It has not been read yet, or it is a rate that needs a second reading.
        WarmingUp = "warming_up",
        /// Reading it failed.
        Error = "error",
    }
}

impl From<std::io::Error> for Missing {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{InvalidData, NotFound, PermissionDenied, Unsupported};
        match error.kind() {
            NotFound | Unsupported => Self::Unsupported,
            PermissionDenied => Self::Denied,
            InvalidData => Self::Invalid,
            _ => Self::Error,
        }
    }
}

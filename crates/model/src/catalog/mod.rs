//! Every metric, declared once. JSON, the schema, CSV, tables, `explain` and the reference page
//! all loop over these declarations.

mod device;
mod host;
mod rows;
mod vendors;

use std::fmt::Debug;
use std::ops::RangeInclusive;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::device::{DeviceMetric, SystemMetric};
pub use self::host::{
    CollectorMetric, DiskMetric, FilesystemMetric, HostMetric, InterfaceMetric, PortMetric,
};
pub use self::rows::{JobMetric, LinkMetric, PartitionMetric, ProcessMetric};
pub use self::vendors::{Origin, VendorDescription, Vendors};
use crate::{Accelerator, Measured, Missing, MonoTime, Reading, Source, Value};

/// The metrics of one [`Scope`].
pub trait Metric: Copy + Eq + Debug + Serialize + DeserializeOwned + 'static {
    const SCOPE: Scope;
    const ALL: &[Self];

    /// The metric's place in [`Self::ALL`].
    fn position(self) -> usize;

    fn spec(self) -> &'static Spec;

    fn published() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|metric| metric.spec().kind != Kind::Internal)
    }
}

/// What a record describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Device,
    Link,
    Partition,
    Process,
    Job,
    System,
    Host,
    Filesystem,
    Disk,
    Interface,
    Port,
    Collector,
}

impl Scope {
    /// What stands before a metric's key in its full name.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Device => "",
            Self::Link => "links.",
            Self::Partition => "partitions.",
            Self::Process => "processes.",
            Self::Job => "jobs.",
            Self::System => "system.",
            Self::Host => "host.",
            Self::Filesystem => "host.filesystems.",
            Self::Disk => "host.block_devices.",
            Self::Interface => "host.network.",
            Self::Port => "host.infiniband.",
            Self::Collector => "collectors.",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Identity or a fixed limit.
    Info,
    Gauge,
    /// Only grows, until the device or the machine is reset.
    Counter,
    /// An input of a derived value, which no output shows.
    Internal,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Gauge => "gauge",
            Self::Counter => "counter",
            Self::Internal => "internal",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Text,
    /// RFC 3339 text.
    Time,
    Flag,
    Reasons,
    Count,
    Ratio,
    Percent,
    PercentPerCore,
    Bytes,
    BytesPerSecond,
    PerSecond,
    Celsius,
    Watts,
    Joules,
    Megahertz,
    Rpm,
    Nanoseconds,
    Milliseconds,
    Seconds,
}

impl Unit {
    /// For programs.
    pub fn code(self) -> &'static str {
        self.words().0
    }

    /// For people.
    pub fn name(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Text => ("text", "text"),
            Self::Time => ("time", "time"),
            Self::Flag => ("flag", "true or false"),
            Self::Reasons => ("reasons", "list of reasons"),
            Self::Count => ("count", "count"),
            Self::Ratio => ("number", "number"),
            Self::Percent => ("percent", "%"),
            Self::PercentPerCore => ("percent_per_core", "% per core"),
            Self::Bytes => ("bytes", "bytes"),
            Self::BytesPerSecond => ("bytes_per_second", "bytes/s"),
            Self::PerSecond => ("per_second", "per second"),
            Self::Celsius => ("celsius", "°C"),
            Self::Watts => ("watts", "W"),
            Self::Joules => ("joules", "J"),
            Self::Megahertz => ("megahertz", "MHz"),
            Self::Rpm => ("rpm", "RPM"),
            Self::Nanoseconds => ("nanoseconds", "ns"),
            Self::Milliseconds => ("milliseconds", "ms"),
            Self::Seconds => ("seconds", "s"),
        }
    }

    /// Whether values in this unit are numbers, which tables align to the right.
    pub fn is_numeric(self) -> bool {
        !matches!(self, Self::Text | Self::Time | Self::Flag | Self::Reasons | Self::PercentPerCore)
    }

    /// What real hardware can report, with room to spare.
    const fn plausible(self) -> RangeInclusive<f64> {
        match self {
            Self::Percent => 0.0..=100.0,
            Self::Celsius => -60.0..=200.0,
            Self::Watts => 0.0..=20_000.0,
            Self::Megahertz | Self::Rpm => 0.0..=50_000.0,
            _ => 0.0..=f64::MAX,
        }
    }
}

/// The kinds of device that some rules treat specially. A new vendor is `Other` until it needs that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceFamily {
    Any,
    Nvidia,
    Amd,
    Intel,
    Gaudi,
    Ascend,
    /// Any other DRM or accel device.
    Other,
}

impl DeviceFamily {
    pub fn of(device: &Accelerator) -> Self {
        let text = |metric| device.readings.text(metric).unwrap_or_default();
        match (text(DeviceMetric::Vendor), text(DeviceMetric::Class)) {
            _ if text(DeviceMetric::KernelDriver) == "nouveau" => Self::Other,
            ("nvidia", _) => Self::Nvidia,
            ("amd", "gpu") => Self::Amd,
            ("intel", "gpu") => Self::Intel,
            (_, "hpu") => Self::Gaudi,
            ("huawei", _) => Self::Ascend,
            _ => Self::Other,
        }
    }
}

#[derive(Debug)]
pub struct Spec {
    /// The name within its scope. A dot is nesting in JSON.
    pub key: &'static str,
    pub label: &'static str,
    pub kind: Kind,
    pub unit: Unit,
    pub plausible: RangeInclusive<f64>,
    pub description: &'static str,
    /// What is read to get the value, if that is the same for all vendors. Everything else is in
    /// each [`VendorDescription`].
    pub origin: Option<&'static str>,
}

impl Spec {
    const fn new(kind: Kind, key: &'static str, label: &'static str, unit: Unit) -> Self {
        Self { key, label, kind, unit, plausible: unit.plausible(), description: "", origin: None }
    }

    const fn within(self, low: f64, high: f64) -> Self {
        Self { plausible: low..=high, ..self }
    }

    /// Makes a reading of a value, unless the value is impossible.
    pub fn check(&self, value: Result<Value, Missing>, source: Source, at: MonoTime) -> Reading {
        let value = value?;
        match value.as_number() {
            Some(number) if !self.plausible.contains(&number) => Err(Missing::Invalid),
            _ => Ok(Measured { value, source, at }),
        }
    }
}

/// A published metric of any scope.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub scope: Scope,
    /// The place of its reading in a record of that scope.
    pub position: usize,
    pub spec: &'static Spec,
}

impl Entry {
    pub fn of<M: Metric>(metric: M) -> Self {
        Self { scope: M::SCOPE, position: metric.position(), spec: metric.spec() }
    }

    /// The full name, such as `sample.power_w` or `host.cpu.load1`.
    pub fn name(&self) -> String {
        format!("{}{}", self.scope.prefix(), self.spec.key)
    }
}

/// Every published metric, devices first.
pub fn entries() -> impl Iterator<Item = Entry> {
    fn of<M: Metric>() -> impl Iterator<Item = Entry> {
        M::published().map(Entry::of)
    }
    of::<DeviceMetric>()
        .chain(of::<LinkMetric>())
        .chain(of::<PartitionMetric>())
        .chain(of::<ProcessMetric>())
        .chain(of::<JobMetric>())
        .chain(of::<SystemMetric>())
        .chain(of::<HostMetric>())
        .chain(of::<FilesystemMetric>())
        .chain(of::<DiskMetric>())
        .chain(of::<InterfaceMetric>())
        .chain(of::<PortMetric>())
        .chain(of::<CollectorMetric>())
}

/// Declares the metrics of a scope. A metric's doc comment is its description for users, and
/// metrics that share a dotted prefix must stand together.
macro_rules! catalog {
    (
        pub enum $name:ident in $scope:ident {$(
            $(#[doc = $doc:literal])+
            $variant:ident = $kind:ident($key:literal, $label:literal, $unit:ident)
                $(within $low:literal..=$high:literal)?
                $(, Any: $origin:literal)?;
        )*}
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[doc = $doc])+ $variant,)* }

        impl $crate::Metric for $name {
            const SCOPE: super::Scope = super::Scope::$scope;
            const ALL: &[Self] = &[$(Self::$variant),*];

            fn position(self) -> usize {
                self as usize
            }

            fn spec(self) -> &'static super::Spec {
                use super::{Kind, Spec, Unit};
                static SPECS: &[Spec] = &[$(
                    Spec {
                        description: concat!($($doc),+).trim_ascii_start(),
                        $(origin: Some($origin),)?
                        ..Spec::new(Kind::$kind, $key, $label, Unit::$unit)
                            $(.within($low, $high))?
                    },
                )*];
                &SPECS[self as usize]
            }
        }
    };
}
use catalog;

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_unique() {
        let mut seen = HashSet::new();
        for entry in entries() {
            assert!(seen.insert(entry.name()), "{} is declared twice", entry.name());
        }
    }

    #[test]
    fn a_name_ends_in_its_unit() {
        for entry in entries() {
            let suffix = match entry.spec.unit {
                Unit::Percent | Unit::PercentPerCore => "_percent",
                Unit::Bytes => "_bytes",
                Unit::BytesPerSecond => "_bps",
                Unit::PerSecond => "_per_s",
                Unit::Celsius => "_c",
                Unit::Watts => "_w",
                Unit::Joules => "_j",
                Unit::Megahertz => "_mhz",
                Unit::Rpm => "_rpm",
                Unit::Nanoseconds => "_ns",
                Unit::Milliseconds => "_ms",
                Unit::Seconds => "_s",
                _ => "",
            };
            assert!(entry.name().ends_with(suffix), "{} should end in {suffix}", entry.name());
        }
    }

    #[test]
    fn metrics_of_one_group_stand_together() {
        let names: Vec<_> = entries().map(|entry| (entry.scope, entry.spec.key)).collect();
        for (position, &(scope, key)) in names.iter().enumerate() {
            for group in key.match_indices('.').map(|(dot, _)| &key[..=dot]) {
                let inside = |other: &(Scope, &str)| other.0 == scope && other.1.starts_with(group);
                let mut later = names[position..].iter().skip_while(|other| inside(other));
                assert!(!later.any(inside), "{group} is split");
            }
        }
    }
}

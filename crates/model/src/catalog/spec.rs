//! What the catalog says about one metric.

use std::ops::RangeInclusive;

use super::Unit;
use crate::{Measured, Missing, MonoTime, Reading, Source, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Part of an identity, or a fixed limit.
    Info,
    /// A value that goes up and down.
    Gauge,
    /// A value that only grows, until the device or the machine is reset.
    Counter,
    /// An input of a derived value. No output shows it.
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

/// Who may get a metric from the agent, from the widest audience to the narrowest.
///
/// A command that reads the machine itself shows whatever the operating system lets its user read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privacy {
    /// Every reader.
    Public,
    /// Every reader from whom /proc would not hide the process.
    UnlessHidden,
    /// The same, but only if the reader has a token or uses the Unix socket.
    Trusted,
    /// No reader. This is the default.
    Private,
}

#[derive(Debug)]
pub struct Spec {
    /// The metric's name within its scope. A dot stands for nesting in JSON.
    pub key: &'static str,
    pub label: &'static str,
    pub kind: Kind,
    pub unit: Unit,
    pub privacy: Privacy,
    pub plausible: RangeInclusive<f64>,
    pub description: &'static str,
    /// What is read to get the value, if that is the same for all vendors. Everything else is in
    /// each [`VendorDescription`](super::VendorDescription).
    pub origin: Option<&'static str>,
}

impl Spec {
    pub(super) const fn new(
        kind: Kind,
        key: &'static str,
        label: &'static str,
        unit: Unit,
    ) -> Self {
        Self {
            key,
            label,
            kind,
            unit,
            privacy: Privacy::Private,
            plausible: unit.plausible(),
            description: "",
            origin: None,
        }
    }

    /// Makes a reading of a value. An impossible value becomes [`Missing::Invalid`].
    pub fn check(&self, value: Result<Value, Missing>, source: Source, at: MonoTime) -> Reading {
        let value = value?;
        match value.as_number() {
            Some(number) if !self.plausible.contains(&number) => Err(Missing::Invalid),
            _ => Ok(Measured { value, source, at }),
        }
    }
}

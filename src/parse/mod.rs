//! Parses the values that people type, in flags and in the configuration file.

mod choice;
pub(crate) mod duration;
mod error;
pub(crate) mod hosts;
mod values;

pub(crate) use self::choice::{choose, suggest};
pub(crate) use self::error::ParseError;
pub(crate) use self::values::*;

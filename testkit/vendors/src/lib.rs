//! A stand-in for NVML, HLML and DCMI that answers from a scenario file, for tests and benchmarks.
//!
//! `README.md` beside this package describes the file. Structs are written by byte offset, not
//! through the bindings that xpulse uses, so that the two cannot share a mistake.

#[macro_use]
mod export;

mod call;
mod dcmi;
mod hlml;
mod nvml;
mod out;
mod scenario;

/// The environment variable that holds the scenario's path.
pub const SCENARIO_VARIABLE: &str = "STANDIN_SCENARIO";

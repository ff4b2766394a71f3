//! A stand-in for `libnvidia-ml.so.1` that answers from a scenario file, for tests and benchmarks.
//!
//! `README.md` beside this package describes the file. Structs are written by byte offset, not
//! through the bindings that xpulse uses, so that the two cannot share a mistake.

mod call;
mod exports;
mod lists;
mod out;
mod scenario;

/// The environment variable that holds the scenario's path.
pub const SCENARIO_VARIABLE: &str = "STANDIN_NVML_SCENARIO";

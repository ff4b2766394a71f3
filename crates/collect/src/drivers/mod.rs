//! One folder for each vendor. Everything here runs in a worker process.

pub(crate) mod ascend;
pub(crate) mod demo;
pub(crate) mod gaudi;
pub(crate) mod jetson;
pub(crate) mod kernel;
pub(crate) mod nvml;

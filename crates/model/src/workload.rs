//! The kinds of work that profiling counters tell apart.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reading::named_enum;

named_enum! {
    /// The first class that fits counts. All figures are percentages.
    pub enum Workload {
        /// Real utilization, engine and DRAM are all below 5, and there is no I/O.
        Idle = "idle",
        /// Tensor is at least 50, and SM at least 60.
        TensorHeavy = "tensor_heavy",
        /// Tensor is at least 15, and SM at least 40.
        TensorCompute = "tensor_compute",
        /// FP64 is at least 20, and SM at least 50.
        Fp64Compute = "fp64_compute",
        /// There is I/O, which is 1 GB/s over PCIe in either direction, and SM is below 30.
        Io = "io",
        /// DRAM is at least 50, and SM is below 50.
        MemoryBound = "memory_bound",
        /// SM is at least 80.
        ComputeHeavy = "compute_heavy",
        /// SM is at least 50.
        ComputeActive = "compute_active",
        /// DRAM is at least 40.
        MemoryActive = "memory_active",
        /// The engine is at least 40, and SM is below 25.
        BusyLowSm = "busy_low_sm",
        /// The engine, SM and DRAM are all below 15.
        LowUtilization = "low_utilization",
        /// Anything else.
        Mixed = "mixed",
    }
}

impl Workload {
    /// In at most twelve letters.
    pub fn words(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::TensorHeavy => "tensor-heavy",
            Self::TensorCompute => "tensor",
            Self::Fp64Compute => "FP64",
            Self::Io => "loading data",
            Self::MemoryBound => "memory-bound",
            Self::ComputeHeavy => "SM-heavy",
            Self::ComputeActive => "computing",
            Self::MemoryActive => "memory-busy",
            Self::BusyLowSm => "few SMs busy",
            Self::LowUtilization => "light load",
            Self::Mixed => "mixed",
        }
    }
}

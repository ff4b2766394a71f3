//! The kinds of work that profiling counters tell apart.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reading::named_enum;

named_enum! {
    /// The kind of work that a device is doing. A device gets the first class whose condition it
    /// meets.
    pub enum Workload {
        /// Real utilization, engine activity and DRAM activity are all below 5%, and PCIe traffic
        /// is below 1 GB/s.
        Idle = "idle",
        /// Tensor activity is at least 50%, and SM activity is at least 60%.
        TensorHeavy = "tensor_heavy",
        /// Tensor activity is at least 15%, and SM activity is at least 40%.
        TensorCompute = "tensor_compute",
        /// FP64 activity is at least 20%, and SM activity is at least 50%.
        Fp64Compute = "fp64_compute",
        /// PCIe traffic is at least 1 GB/s in either direction, and SM activity is below 30%.
        Io = "io",
        /// DRAM activity is at least 50%, and SM activity is below 50%.
        MemoryBound = "memory_bound",
        /// SM activity is at least 80%.
        ComputeHeavy = "compute_heavy",
        /// SM activity is at least 50%.
        ComputeActive = "compute_active",
        /// DRAM activity is at least 40%.
        MemoryActive = "memory_active",
        /// Engine activity is at least 40%, and SM activity is below 25%.
        BusyLowSm = "busy_low_sm",
        /// Engine, SM and DRAM activity are all below 15%.
        LowUtilization = "low_utilization",
        /// None of the other classes applies.
        Mixed = "mixed",
    }
}

impl Workload {
    /// A label of at most twelve characters.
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

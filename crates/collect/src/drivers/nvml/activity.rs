//! The profiling figures that both GPM and DCGM report.

use xpulse_model::{DeviceMetric as Device, Missing, Partition, PartitionMetric as Part, Source};

use crate::clock;
use crate::driver::Batch;

pub(super) struct ProfilingField {
    pub(super) of_device: Device,
    /// Only the shares of time have one, and not the traffic rates.
    pub(super) of_partition: Option<Part>,
    pub(super) gpm: u32,
    pub(super) dcgm: &'static str,
}

const fn figure(
    of_device: Device,
    of_partition: Option<Part>,
    gpm: u32,
    dcgm: &'static str,
) -> ProfilingField {
    ProfilingField { of_device, of_partition, gpm, dcgm }
}

#[rustfmt::skip]
pub(super) const FIGURES: [ProfilingField; 12] = [
    figure(Device::SmActive, Some(Part::SmActive), 2, "PROF_SM_ACTIVE"),
    figure(Device::EngineActive, Some(Part::EngineActive), 1, "PROF_GR_ENGINE_ACTIVE"),
    figure(Device::SmOccupancy, Some(Part::SmOccupancy), 3, "PROF_SM_OCCUPANCY"),
    figure(Device::TensorActive, Some(Part::TensorActive), 5, "PROF_PIPE_TENSOR_ACTIVE"),
    figure(Device::DramActive, Some(Part::DramActive), 10, "PROF_DRAM_ACTIVE"),
    figure(Device::Fp64Active, Some(Part::Fp64Active), 11, "PROF_PIPE_FP64_ACTIVE"),
    figure(Device::Fp32Active, Some(Part::Fp32Active), 12, "PROF_PIPE_FP32_ACTIVE"),
    figure(Device::Fp16Active, Some(Part::Fp16Active), 13, "PROF_PIPE_FP16_ACTIVE"),
    figure(Device::NvlinkTx, None, 61, "PROF_NVLINK_TX_BYTES"),
    figure(Device::NvlinkRx, None, 60, "PROF_NVLINK_RX_BYTES"),
    figure(Device::PcieTx, None, 20, "PROF_PCIE_TX_BYTES"),
    figure(Device::PcieRx, None, 21, "PROF_PCIE_RX_BYTES"),
];

#[derive(Clone, Copy)]
pub(super) struct Activity {
    pub(super) source: Source,
    /// In our units, and in the order of [`FIGURES`].
    pub(super) values: [Result<f64, Missing>; FIGURES.len()],
}

impl Activity {
    pub(super) fn absent(source: Source, reason: Missing) -> Self {
        Self { source, values: [Err(reason); FIGURES.len()] }
    }

    pub(super) fn has_values(&self) -> bool {
        self.values.iter().any(Result::is_ok)
    }

    pub(super) fn has_pcie(&self) -> bool {
        self.values.last_chunk().is_some_and(|[sent, received]| sent.and(*received).is_ok())
    }

    /// Reports the figures. If PCIe traffic is not among them, another probe reads it.
    pub(super) fn report(&self, batch: &mut Batch) {
        let count = FIGURES.len() - if self.has_pcie() { 0 } else { 2 };
        for (figure, value) in FIGURES.iter().zip(self.values).take(count) {
            batch.set_aside(self.source, figure.of_device, value);
        }
    }

    pub(super) fn describe(&self, partition: &mut Partition) {
        for (figure, value) in FIGURES.iter().zip(self.values) {
            if let Some(metric) = figure.of_partition {
                partition.set(metric, value, self.source, clock::now());
            }
        }
    }
}

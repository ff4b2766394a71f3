//! The integrated GPU of NVIDIA's Jetson boards, read from sysfs.
//!
//! NVML may list the same GPU. On Orin it then gives little more than a name, and on Thor it gives
//! the load and the processes but no clock. This driver supplements it, and works without it.

mod device;
mod discover;
mod nvmap;
mod probes;
mod sensors;
mod sources;

use self::device::JetsonDevice;
use crate::driver::{Context, DeviceSink, Driver, WorkerSpec};
use crate::ipc::{DriverError, DriverStatus};

const NAME: &str = "jetson";

pub(crate) const WORKER: WorkerSpec = WorkerSpec {
    vendors: &[sources::DESCRIPTION],
    suits_machine: discover::is_tegra,
    supplements: Some("nvml"),
    ..WorkerSpec::new(NAME, &[NAME], create)
};

fn create(context: Context) -> Box<dyn Driver> {
    Box::new(JetsonDriver { context })
}

struct JetsonDriver {
    context: Context,
}

impl Driver for JetsonDriver {
    fn scan(&mut self, devices: &mut DeviceSink) -> Result<String, DriverStatus> {
        const METHOD: &str = "The Jetson's integrated GPU is read from sysfs.";
        // Thor is on the PCI bus, where the NVML driver has already counted it.
        devices.expect(Vec::new());
        if devices.len() > 0 {
            return Ok(METHOD.into());
        }
        let root = &self.context.root;
        if let Some(gpu) = discover::find_gpu(root) {
            devices.report_on(NAME, DriverStatus::Working(METHOD.into()));
            devices.add(JetsonDevice::new(self.context.clone(), gpu));
            return Ok(METHOD.into());
        }
        let absent = DriverStatus::Absent(DriverError::new(
            "There is no Jetson GPU in /sys/class/devfreq.",
            "On a Jetson, the GPU appears there once its driver has started. If it does not, look in dmesg.",
        ));
        if !discover::is_tegra(root) {
            return Err(absent);
        }
        // The GPU can appear late in the boot, so the worker stays and looks again.
        devices.report_on(NAME, absent);
        Ok(METHOD.into())
    }
}

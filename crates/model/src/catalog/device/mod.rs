//! Metrics of a whole device, and of the software that drives it.
//!
//! A device's metrics are one enum. Each group's macro adds its own, and hands them to the next.

#[macro_use]
mod counters;
#[macro_use]
mod derived;
#[macro_use]
mod identity;
#[macro_use]
mod samples;

use super::catalog;

macro_rules! declare {
    ($($metrics:tt)*) => { catalog! { pub enum DeviceMetric in Device { $($metrics)* } } };
}

identity! {}

catalog! {
    pub enum SystemMetric in System {
        /// The version of the kernel driver.
        DriverVersion = Info("driver_version", "Driver", Text);
        /// The version of the management library.
        LibraryVersion = Info("library_version", "Library", Text);
        /// The newest CUDA version that the driver can run, which need not be the one installed.
        RuntimeVersion = Info("runtime_version", "CUDA", Text);
    }
}

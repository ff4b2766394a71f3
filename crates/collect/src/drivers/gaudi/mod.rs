//! Intel Gaudi, through libhlml. xpulse never opens a compute node: that would lock a job out.

mod device;
mod hlml;
mod naming;
mod probes;
mod processes;
pub(crate) mod sensors;
mod sources;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use xpulse_model::Source;

use self::device::GaudiDevice;
use self::hlml::{ALREADY_INITIALIZED, Hlml, ask};
use crate::driver::{
    Context, DeviceSink, Driver, MAX_DEVICES, Priority, SerialExecutor, WorkerSpec,
};
use crate::hardware::ffi;
use crate::hardware::pci::{self, PciCard};
use crate::hardware::pci_names::PciNames;
use crate::ipc::{DriverError, DriverStatus, Identity, PciDevice, PciInfo};
use crate::process::holders::Scanner;
use crate::root;

const PCI_VENDOR: u32 = 0x1da3;

/// HLML's temperature call leaks about 260 bytes. After this many calls, which is a megabyte, the
/// worker is restarted.
const MAX_LEAKS: u32 = 4096;

pub(crate) const WORKER: WorkerSpec =
    WorkerSpec { vendors: &[sources::DESCRIPTION], ..WorkerSpec::new("gaudi", &["gaudi"], create) };

fn create(context: Context) -> Box<dyn Driver> {
    Box::new(GaudiDriver { context, gaudi: None, cards: Vec::new(), names: PciNames::default() })
}

struct GaudiDriver {
    context: Context,
    gaudi: Option<Arc<GaudiShared>>,
    cards: Vec<PciCard>,
    names: PciNames,
}

/// What the cards of one machine share.
struct GaudiShared {
    context: Context,
    hlml: &'static Hlml,
    executor: SerialExecutor,
    scanner: Scanner,
    leaks: AtomicU32,
}

impl Driver for GaudiDriver {
    fn scan(&mut self, devices: &mut DeviceSink) -> Result<String, DriverStatus> {
        let root = &self.context.root;
        let cards = pci::cards(root, PCI_VENDOR);
        let expected =
            |card: &PciCard| PciDevice::of(card, identity(), self.names.of_card(root, card));
        devices.expect(cards.iter().map(expected).collect());
        match &self.gaudi {
            Some(gaudi) if gaudi.leaks.load(Relaxed) > MAX_LEAKS => {
                return Err(DriverStatus::Outdated);
            }
            Some(_) if cards.iter().any(|card| !self.cards.contains(card)) => {
                return Err(DriverStatus::Outdated);
            }
            Some(_) => {}
            None => {
                self.cards = cards;
                self.start(devices)?;
            }
        }
        Ok("Gaudi cards are read through libhlml.so.".into())
    }
}

impl GaudiDriver {
    fn start(&mut self, devices: &mut DeviceSink) -> Result<(), DriverStatus> {
        let failed = |message: &str, cure| DriverStatus::Failed(DriverError::new(message, cure));
        if !root::exists(&self.context.root.join("/sys/module/habanalabs")) {
            let problem = DriverError::broken(
                "The habanalabs kernel module is not loaded.",
                "If there is a Gaudi card, run modprobe habanalabs.",
            );
            return Err(DriverStatus::unusable(problem, !self.cards.is_empty()));
        }
        self.context.check_library("Intel's", "gaudi")?;
        let executor = SerialExecutor::start().map_err(DriverStatus::no_thread)?;
        let hlml: &Hlml = executor
            .run(Priority::Sample, || {
                Ok(&*Box::leak(Box::new(Hlml::find(ffi::load(
                    "libhlml.so",
                    &["/usr/lib/habanalabs"],
                )?))))
            })
            .map_err(|error: ffi::LoadError| {
                failed(
                    &format!("Intel's libhlml.so cannot be loaded ({error})."),
                    "Install habanalabs-firmware-tools, or add its folder to LD_LIBRARY_PATH.",
                )
            })?;
        match executor.run(Priority::Sample, || hlml.hlml_init.map(|init| init())) {
            Some(0 | ALREADY_INITIALIZED) => {}
            Some(code) => {
                // HLML has no error code for a missing permission.
                let nodes = self.context.root.join("/dev/accel");
                let is_broken = root::list(&nodes).iter().any(|it| root::may_open(&nodes.join(it)));
                let problem = DriverError::new(
                    format!("Intel's libhlml.so could not start (HLML error {code})."),
                    "Look in dmesg, and check the permissions in /dev/accel.",
                );
                return Err(DriverStatus::Failed(DriverError { is_broken, ..problem }));
            }
            None => {
                return Err(failed(
                    "libhlml.so lacks hlml_init.",
                    "Check LD_LIBRARY_PATH for a stub.",
                ));
            }
        }
        let context = self.context.clone();
        let scanner = Scanner::start(&self.context.root);
        let gaudi = self.gaudi.insert(Arc::new(GaudiShared {
            context,
            hlml,
            executor,
            scanner,
            leaks: 0.into(),
        }));
        let count = gaudi
            .executor
            .run(Priority::Sample, || ask(hlml.hlml_device_get_count, |get, out| get(out)));
        let count = count.ok().filter(|&count| count > 0).ok_or_else(|| {
            let problem = DriverError::new(
                "Intel's driver lists no Gaudi card.",
                "In a container, pass the cards in. Otherwise, look in dmesg.",
            );
            DriverStatus::unusable(problem, !self.cards.is_empty())
        })?;
        (0..count.min(MAX_DEVICES)).for_each(|index| devices.add(GaudiDevice::new(gaudi, index)));
        Ok(())
    }
}

impl Drop for GaudiShared {
    fn drop(&mut self) {
        let shutdown = self.hlml.hlml_shutdown;
        self.executor.run(Priority::Background, move || shutdown.map(|shutdown| shutdown()));
    }
}

fn identity() -> Identity {
    Identity {
        driver: "gaudi".into(),
        vendor: "intel".into(),
        class: "hpu".into(),
        uuid: None,
        pci: None,
        vendor_index: None,
        model: PciInfo::default(),
        source: Source::Hlml,
    }
}

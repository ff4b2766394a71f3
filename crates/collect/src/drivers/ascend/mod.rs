//! Huawei Ascend, through libdcmi. A card can hold several chips, and each chip is a device.

mod chip;
mod dcmi;
mod device;
mod probes;
mod sources;

use xpulse_model::Source;

use self::chip::Chip;
use self::dcmi::{Cards, Dcmi, NOT_SUPPORTED, ask};
use self::device::AscendDevice;
use crate::driver::{Context, DeviceSink, Driver, Priority, SerialExecutor, WorkerSpec};
use crate::hardware::ffi;
use crate::hardware::pci::{self, PciCard};
use crate::hardware::pci_names::PciNames;
use crate::ipc::{DriverError, DriverStatus, Identity, PciDevice, PciInfo};
use crate::root::{self, Root};

/// Huawei's other hardware has the same vendor id, but a different PCI class.
const PCI_VENDOR: u32 = 0x19e5;
const ACCELERATOR_CLASS: u32 = 0x12;

const FOLDERS: &[&str] =
    &["/usr/local/dcmi", "/usr/local/Ascend/driver/lib64/driver", "/usr/lib64"];

pub(crate) const WORKER: WorkerSpec = WorkerSpec {
    vendors: &[sources::DESCRIPTION],
    ..WorkerSpec::new("ascend", &["ascend"], create)
};

fn create(context: Context) -> Box<dyn Driver> {
    Box::new(AscendDriver { context, cards: None, names: PciNames::default() })
}

struct AscendDriver {
    context: Context,
    /// The cards that were on the bus when the library started. It never lists any later ones.
    cards: Option<Vec<PciCard>>,
    names: PciNames,
}

impl Driver for AscendDriver {
    fn scan(&mut self, devices: &mut DeviceSink) -> Result<String, DriverStatus> {
        let root = &self.context.root;
        let mut cards = pci::cards(root, PCI_VENDOR);
        cards.retain(|card| card.class() == Some(ACCELERATOR_CLASS));
        let expected =
            |card: &PciCard| PciDevice::of(card, identity(), self.names.of_card(root, card));
        devices.expect(cards.iter().map(expected).collect());
        match &self.cards {
            Some(known) if cards.iter().any(|card| !known.contains(card)) => {
                return Err(DriverStatus::Outdated);
            }
            Some(_) => {}
            None => {
                self.context.check_library("Huawei's", "ascend")?;
                let executor = SerialExecutor::start().map_err(DriverStatus::no_thread)?;
                let has_cards = !cards.is_empty();
                let root = self.context.root.clone();
                let chips = executor.run(Priority::Sample, move || start(&root, has_cards))?;
                chips.into_iter().for_each(|chip| {
                    devices.add(AscendDevice::new(chip, devices.len(), &executor, &self.context))
                });
                self.cards = Some(cards);
            }
        }
        Ok("Ascend chips are read through libdcmi.so.".into())
    }
}

/// The library has no call to shut it down.
fn start(root: &Root, has_cards: bool) -> Result<Vec<Chip>, DriverStatus> {
    let library = ffi::load("libdcmi.so", FOLDERS).map_err(|error| {
        let message = match has_cards {
            true => format!("Huawei's libdcmi.so cannot be loaded ({error})."),
            false => "There is no Ascend card on the PCI bus, and no usable libdcmi.so.".into(),
        };
        let cure = "Install the Ascend driver, and add its lib64/driver and lib64/common to LD_LIBRARY_PATH.";
        DriverStatus::unusable(DriverError::new(message, cure), has_cards)
    })?;
    let dcmi: &Dcmi = Box::leak(Box::new(Dcmi::find(library)));
    match dcmi.dcmi_init.map(|init| init()) {
        Some(0) => {}
        Some(NOT_SUPPORTED) | None if dcmi.dcmiv2_init.is_some() => {
            let message = "This is an Ascend 950 or later, which xpulse does not support yet.";
            return Err(DriverStatus::Failed(DriverError::new(message, "Use npu-smi.")));
        }
        code => {
            let why = code.map_or("it lacks dcmi_init".into(), |code| format!("DCMI error {code}"));
            let cure = "Check that this user may open /dev/davinci_manager, and look in dmesg.";
            let problem =
                DriverError::new(format!("Huawei's libdcmi.so could not start ({why})."), cure);
            let is_broken = code.is_some() && root::may_open(&root.join("/dev/davinci_manager"));
            return Err(DriverStatus::unusable(DriverError { is_broken, ..problem }, has_cards));
        }
    }

    let mut count = 0;
    let cards = ask(dcmi.dcmi_get_card_list, |list, out| list(&mut count, out, Cards::CAPACITY));
    let mut chips = Vec::new();
    for card in cards.and_then(|cards| cards.first(count)).unwrap_or_default() {
        // A card that does not report its number of chips still gets one row.
        let count = ask(dcmi.dcmi_get_device_num_in_card, |get, out| get(card, out))
            .unwrap_or(1)
            .clamp(1, 4);
        chips.extend((0..count).map(|number| Chip::new(dcmi, card, number, count == 1)));
    }
    // If any chip has no logical id, all are numbered by position, because a mix could repeat a
    // number.
    if chips.iter().any(|chip| chip.logical_id.is_none()) {
        chips.iter_mut().for_each(|chip| chip.logical_id = None);
    }
    chips.sort_by_key(|chip| chip.logical_id);
    if chips.is_empty() {
        let problem = DriverError::new(
            "Huawei's driver lists no Ascend card.",
            "In a container, pass the chips in. Otherwise, look in dmesg.",
        );
        return Err(DriverStatus::unusable(problem, has_cards));
    }
    Ok(chips)
}

fn identity() -> Identity {
    Identity {
        driver: "ascend".into(),
        vendor: "huawei".into(),
        class: "npu".into(),
        uuid: None,
        pci: None,
        vendor_index: None,
        model: PciInfo::default(),
        source: Source::Dcmi,
    }
}

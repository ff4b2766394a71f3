//! Marketing names, from the system's pci.ids.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use super::pci::{self, PciCard};
use crate::ipc::PciInfo;
use crate::{CapturedContent, Root, capture};

const FILES: [&str; 3] =
    ["/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids"];

/// Caches the names that have been looked up, because the file is over a megabyte.
#[derive(Default)]
pub(crate) struct PciNames(BTreeMap<(u16, u16), PciInfo>);

impl PciNames {
    pub(crate) fn of_card(&mut self, root: &Root, card: &PciCard) -> PciInfo {
        let info = pci::id_of(&card.folder).map(|id| self.by_id(root, id)).unwrap_or_default();
        PciInfo { kernel_driver: card.driver().map(Into::into), ..info }
    }

    pub(crate) fn by_id(&mut self, root: &Root, (vendor, device): (u16, u16)) -> PciInfo {
        let look_up = || {
            // A captured root has no such file, and any machine's copy names the same cards.
            let paths = FILES.iter().map(|file| root.join(file)).chain(FILES.map(Into::into));
            let file = paths.into_iter().find_map(|path| File::open(path).ok());
            let name = file.and_then(|file| find(BufReader::new(file), vendor, device));
            if let Some(name) = &name {
                let lines =
                    || CapturedContent::Lines(format!("{vendor:04x}  -\n\t{device:04x}  {name}\n"));
                capture::note(&root.join(FILES[0]), lines);
            }
            PciInfo {
                name,
                device_id: Some(format!("{vendor:04x}:{device:04x}").into()),
                kernel_driver: None,
            }
        };
        self.0.entry((vendor, device)).or_insert_with(look_up).clone()
    }
}

/// Finds a device's name. For an entry such as `Navi 21 [Radeon RX 6900 XT]`, that is the part in
/// brackets.
fn find(mut file: impl BufRead, vendor: u16, device: u16) -> Option<Arc<str>> {
    let vendor = format!("{vendor:04x} ");
    let device = format!("\t{device:04x} ");
    let starts = |line: &[u8], id: &str| {
        line.get(..id.len()).is_some_and(|it| it.eq_ignore_ascii_case(id.as_bytes()))
    };
    let mut line = Vec::new();
    let mut is_under_vendor = false;
    loop {
        line.clear();
        file.read_until(b'\n', &mut line).ok().filter(|&length| length > 0)?;
        if line[0].is_ascii_alphanumeric() {
            is_under_vendor = starts(&line, &vendor);
        } else if is_under_vendor && starts(&line, &device) {
            let name = String::from_utf8_lossy(&line[device.len()..]);
            let marketed = name.trim().strip_suffix(']').and_then(|name| name.split_once('['));
            return Some(marketed.map_or(name.trim(), |(_, marketed)| marketed).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_device_is_found_under_its_own_vendor_only(end in "\r?\n(# note\n)?\n?", id in "73bf|73BF") {
            let lines = ["1001  Other", "\t73bf  Wrong", "1002  AMD", "\t\t73bf 0001  Board", &format!("\t{id}  Navi 21 [Radeon RX 6900 XT]"), "\t15bf  Phoenix1", "8086  Intel", "\t56a5  DG2"];
            let file = lines.join(&end);
            let name = |vendor, device| find(file.as_bytes(), vendor, device);
            prop_assert_eq!(name(0x1002, 0x73bf), Some("Radeon RX 6900 XT".into()));
            prop_assert_eq!(name(0x1002, 0x15bf), Some("Phoenix1".into()));
            prop_assert_eq!(name(0x1002, 0x56a5), None);
        }
    }
}

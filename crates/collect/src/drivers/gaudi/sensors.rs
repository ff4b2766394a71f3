//! Finds the hwmon channels that are on the die. They have no labels in sysfs, but the driver's
//! lm-sensors configuration names them.

use std::collections::BTreeSet;

use xpulse_model::Missing;

use crate::Root;
use crate::hardware::sysfs::{Folder, Hwmon};
use crate::root::read_text;

/// HLML ignores the other files there, so their labels say nothing about its choice.
const CONFIGURATION: &str = "/etc/sensors.d/hl_sensors.conf";

pub(super) struct DieSensors {
    folder: Folder,
    channels: BTreeSet<u32>,
}

impl DieSensors {
    /// `None` unless the file names as many channels as HLML reads, and the card has them all.
    pub(super) fn of(root: &Root, device: &Folder) -> Option<Self> {
        let folder = Hwmon::of(device).folder;
        let chip = chip_name(&folder.text("name").ok()?, &device.text("pci_addr").ok()?)?;
        let channels = on_chip(&read_text(root.join(CONFIGURATION)).ok()?, &chip);
        let is_whole = match device.text("device_type").unwrap_or_default() {
            kind if kind.starts_with("GAUDI2") => channels.len() == 8,
            kind if kind.starts_with("GAUDI3 HL-338") => channels.len() == 12,
            kind if kind.starts_with("GAUDI3") => channels.len() == 16,
            _ => !channels.is_empty(),
        };
        let exists = |channel: &u32| folder.child(format!("temp{channel}_input")).0.exists();
        (is_whole && channels.iter().all(exists)).then_some(Self { folder, channels })
    }

    /// The highest temperature in whole degrees, as HLML gives it. It is absent if any channel
    /// cannot be read.
    pub(super) fn hottest(&self) -> Result<u64, Missing> {
        let read = |channel| Ok(self.folder.scaled(&format!("temp{channel}_input"), 1e3)? as u64);
        self.channels
            .iter()
            .try_fold(0, |hottest, channel| read(channel).map(|degrees| degrees.max(hottest)))
    }
}

/// The chip's name in the format of lm-sensors, such as `HL225-pci-b300`.
fn chip_name(name: &str, address: &str) -> Option<String> {
    let parts: Vec<_> = address
        .split([':', '.'])
        .map(|part| u32::from_str_radix(part, 16).ok().map(u64::from))
        .collect::<Option<_>>()?;
    let [domain, bus, slot, function] = parts[..] else { return None };
    Some(format!("{name}-pci-{:04x}", (domain << 16) + (bus << 8) + (slot << 3) + function))
}

fn on_chip(configuration: &str, chip: &str) -> BTreeSet<u32> {
    let mut labelled = BTreeSet::new();
    let mut ignored = BTreeSet::new();
    let mut applies = false;
    let chip = chip.to_lowercase();
    let channel = |word: &str| word.strip_prefix("temp")?.parse::<u32>().ok();
    for line in configuration.trim_start_matches('\u{feff}').to_lowercase().lines() {
        let words = shlex::split(line).unwrap_or_default();
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["chip", ref patterns @ ..] => {
                applies = patterns.iter().any(|it| wildmatch::WildMatch::new(it).matches(&chip))
            }
            ["label", feature, text] if applies && text.starts_with("on chip") => {
                labelled.extend(channel(feature))
            }
            // The last label counts.
            ["label", feature, _] if applies => {
                labelled.retain(|&known| Some(known) != channel(feature))
            }
            ["ignore", feature] if applies => ignored.extend(channel(feature)),
            _ => {}
        }
    }
    &labelled - &ignored
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    _ = (on_chip(&text, "HL225-pci-b300"), chip_name("HL225", &text));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_chip_is_named_by_its_address() {
        assert_eq!(chip_name("HL225", "0000:b3:00.0").unwrap(), "HL225-pci-b300");
        assert_eq!(chip_name("HL225", "0001:03:1f.7").unwrap(), "HL225-pci-103ff");
        assert_eq!(chip_name("HL225", "0000:03:00.0").unwrap(), "HL225-pci-0300");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_this_chips_blocks_count_however_the_file_was_saved(mark in "\u{feff}?", end in "( # note)?\r?\n(\r?\n)?[ \t]*", label in "(?i-u:label)") {
            let file = [
                "chip \"HL205-*\" \"HL225-*\"", "ignore temp3", "label temp1 \"On Chip #0\"", "label temp3 \"On Chip 2\"",
                "label temp4 \"On Board\"", "label temp5 \"On Chip 4\"", "set temp1_max 90", "# label temp6 \"On Chip\"",
                "chip \"HL325-*\"", "label temp7 \"On Chip 6\"", "ignore temp1",
                "chip \"HL225-pci-b300\"", "label temp2 \"On Chip 1\"", "label temp5 \"HBM\"",
            ];
            let file = mark + &file.join(&end).replace("label", &label);
            prop_assert_eq!(on_chip(&file, "HL225-pci-b300"), [1, 2].into());
            prop_assert_eq!(on_chip(&file, "HL225-pci-b400"), [1, 5].into());
        }

        #[test]
        fn no_channel_comes_from_outside_a_block(text in "((label|ignore|temp1|On Chip|[\"'\\\\#é ]){0,6}\n){0,4}") {
            prop_assert!(on_chip(&text, "HL225-pci-b300").is_empty());
        }
    }
}

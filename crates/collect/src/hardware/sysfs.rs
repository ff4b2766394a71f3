//! A device's folder of attribute files, and its hwmon sensors.

use std::fs;
use std::path::{Path, PathBuf};

use xpulse_model::{DeviceMetric, Missing};

use crate::driver::Batch;
use crate::root::{self, list, parse};

/// An attribute is at most a page, and `gpu_metrics` is no larger.
const MAX_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Folder {
    pub(crate) fn child(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    /// The real parent folders of this one, the nearest first, with symbolic links resolved.
    pub(crate) fn ancestors(&self) -> Vec<Self> {
        let path = fs::canonicalize(&self.0).unwrap_or_default();
        path.ancestors().skip(1).map(|folder| Self(folder.into())).collect()
    }

    /// The `/sys` that a device's folder is in, which is another folder under `--root`.
    pub(crate) fn sysfs_root(&self) -> Option<Self> {
        self.ancestors().into_iter().find(|folder| folder.0.ends_with("sys"))
    }

    /// The subfolders whose names are `prefix` and a number, in the order of those numbers.
    pub(crate) fn numbered(&self, prefix: &str) -> Vec<(u32, Self)> {
        let number =
            |name: String| Some((name.strip_prefix(prefix)?.parse().ok()?, self.child(&name)));
        list(&self.0).into_iter().filter_map(number).collect()
    }

    pub(crate) fn bytes(&self, file: &str) -> Result<Vec<u8>, Missing> {
        root::read_bytes(&self.0.join(file), MAX_BYTES).map_err(|error| {
            match error.raw_os_error() {
                // amdgpu's answer during a reset, which has nothing to do with permission.
                Some(libc::EPERM) => Missing::Error,
                Some(libc::EINVAL | libc::ENODATA) => Missing::Unsupported,
                _ => error.into(),
            }
        })
    }

    pub(crate) fn text(&self, file: &str) -> Result<String, Missing> {
        root::trimmed(&self.bytes(file)?)
    }

    /// A count or a sensor's value, unless it is one of the placeholders of firmware.
    pub(crate) fn number(&self, file: &str) -> Result<u64, Missing> {
        match parse(Some(&self.text(file)?))? {
            0x7fff_fff0 | 0xffff_ffff | 0x8000_0000_0000 | 0x7fff_ffff_ffff_fff0.. => {
                Err(Missing::Invalid)
            }
            number => Ok(number),
        }
    }

    /// A sensor's value, divided by `parts` to convert it to the metric's unit.
    pub(crate) fn scaled(&self, file: &str, parts: f64) -> Result<f64, Missing> {
        match self.number(file)? {
            0xffff => Err(Missing::Invalid),
            number => Ok(number as f64 / parts),
        }
    }

    /// The number after `key` on a line of a file, as in `ue: 3`.
    pub(crate) fn entry(text: &str, key: &str) -> Result<u64, Missing> {
        parse(root::words_after(text, key).and_then(|mut words| words.next()))
    }
}

/// A device's hwmon sensors. If it has none, every reading is unsupported.
pub(crate) struct Hwmon {
    pub(crate) folder: Folder,
    pub(crate) exists: bool,
    /// Each temperature's label, which may be empty, and its channel.
    temperatures: Vec<(String, u32)>,
    /// The file of each fan's speed.
    fans: Vec<String>,
}

impl Hwmon {
    pub(crate) fn of(device: &Folder) -> Self {
        let mut all = device.child("hwmon").numbered("hwmon").into_iter().map(|(_, folder)| folder);
        // i915 adds one for each tile beside that of the card.
        let found = all.find(|folder| !folder.text("name").is_ok_and(|name| name.contains("_gt")));
        let exists = found.is_some();
        let folder = found.unwrap_or_else(|| device.child("hwmon"));
        let channel =
            |file: &String| file.strip_prefix("temp")?.strip_suffix("_input")?.parse().ok();
        let labelled =
            |channel| (folder.text(&format!("temp{channel}_label")).unwrap_or_default(), channel);
        let files = list(&folder.0);
        let temperatures = files.iter().filter_map(channel).map(labelled).collect();
        let is_fan = |file: &String| file.starts_with("fan") && file.ends_with("_input");
        Self { folder, exists, temperatures, fans: files.into_iter().filter(is_fan).collect() }
    }

    /// The `input`, `crit` or `emergency` of the first of these labels that the device has.
    pub(crate) fn celsius(&self, labels: &[&str], kind: &str) -> Result<f64, Missing> {
        let find = |wanted: &&str| self.temperatures.iter().find(|(label, _)| label == wanted);
        let (_, channel) = labels.iter().find_map(find).ok_or(Missing::Unsupported)?;
        match parse::<i32>(Some(&self.folder.text(&format!("temp{channel}_{kind}"))?))? {
            // A sensor that is not connected stays at 0.
            0 | 0xffff => Err(Missing::Invalid),
            millidegrees => Ok(f64::from(millidegrees) / 1e3),
        }
    }

    /// The power in the first of these files that the device has.
    pub(crate) fn watts(&self, files: &[&str]) -> Result<f64, Missing> {
        let mut readings = files.iter().map(|file| self.folder.scaled(file, 1e6));
        readings
            .find(|reading| *reading != Err(Missing::Unsupported))
            .unwrap_or(Err(Missing::Unsupported))
    }

    pub(crate) fn report_fan(&self, batch: &mut Batch) {
        let duty = self
            .folder
            .number("pwm1")
            .and_then(|duty| u8::try_from(duty).or(Err(Missing::Invalid)));
        batch.set(DeviceMetric::Fan, duty.map(|duty| f64::from(duty) / 2.55));
        batch.set(DeviceMetric::FanRpm, self.fastest_fan());
    }

    /// A channel with no fan connected reads 0, and that can be any of them.
    fn fastest_fan(&self) -> Result<f64, Missing> {
        let speeds: Vec<_> = self.fans.iter().map(|file| self.folder.scaled(file, 1.0)).collect();
        let fastest = speeds.iter().flatten().copied().reduce(f64::max);
        fastest.map_or_else(|| speeds.first().copied().unwrap_or(Err(Missing::Unsupported)), Ok)
    }
}

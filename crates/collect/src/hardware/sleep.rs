//! Keeps xpulse from waking a laptop's GPU, and from keeping an idle one awake.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use xpulse_model::{MonoTime, State};

use super::sysfs::Folder;
use crate::ipc::DeviceError;
use crate::root::{list, read_number, read_text};

/// An idle device is read for this long, so that a one-shot command gets its samples.
const MIN_HOLD: Duration = Duration::from_secs(2);

/// How long a released device is left alone so that it can suspend. If it stays awake, it is
/// probably in use and is read again. If it then proves to be idle, the next release is twice as
/// long.
const FIRST_RELEASE_TIME: Duration = Duration::from_secs(10);
const MAX_RELEASE_TIME: Duration = Duration::from_secs(80);

/// How long a device is read before the next release, if it has never suspended and stayed awake
/// during the last one.
const HOLD_IF_NEVER_SLEPT: Duration = Duration::from_secs(600);

/// The SMBIOS chassis types portable, laptop, notebook, handheld, subnotebook, tablet, convertible
/// and detachable.
const PORTABLE_CHASSIS_TYPES: [u64; 8] = [8, 9, 10, 11, 14, 30, 31, 32];

/// A client with less memory than this does not count as using the GPU. A display server keeps a
/// few MiB on a laptop's GPU, which still suspends.
pub(crate) const IDLE_CLIENT_BYTES: u64 = 16 << 20;

/// A device's runtime power management. Reading these files does not wake it.
pub(crate) struct RuntimePower {
    device: Folder,
    folder: PathBuf,
    is_laptops_second_gpu: OnceLock<bool>,
}

impl RuntimePower {
    pub(crate) fn of(device_folder: &Path) -> Self {
        Self {
            device: Folder(device_folder.into()),
            folder: device_folder.join("power"),
            is_laptops_second_gpu: OnceLock::new(),
        }
    }

    pub(crate) fn is_suspended(&self) -> bool {
        let status = read_text(self.folder.join("runtime_status"));
        matches!(status.as_deref(), Ok("suspended" | "suspending"))
    }

    /// How long the device must be left alone before it sleeps.
    pub(crate) fn autosuspend_delay(&self) -> Duration {
        Duration::from_millis(
            read_number::<u32>(self.folder.join("autosuspend_delay_ms")).unwrap_or(0).into(),
        )
    }

    /// Whether the kernel may suspend the device when it is idle.
    pub(crate) fn is_automatic(&self) -> bool {
        read_text(self.folder.join("control")).is_ok_and(|control| control == "auto")
    }

    fn has_slept(&self) -> bool {
        read_number(self.folder.join("runtime_suspended_time")).is_ok_and(|ms: u64| ms > 0)
    }

    /// Whether the device would suspend if it were left alone. The setting `auto` is not enough,
    /// because servers have it too, so the device must also have suspended before. A laptop's
    /// second GPU is assumed to be able to, since xpulse itself may have kept it awake since the
    /// boot.
    pub(crate) fn can_sleep(&self) -> bool {
        let is_laptops_second_gpu = || {
            self.device.sysfs_root().is_some_and(|sys| is_laptop(&sys))
                && self.device.number("boot_vga") != Ok(1)
        };
        self.is_automatic()
            && (self.has_slept() || *self.is_laptops_second_gpu.get_or_init(is_laptops_second_gpu))
    }
}

fn is_laptop(sys: &Folder) -> bool {
    let supplies = sys.child("class/power_supply");
    // The battery of a mouse or of a UPS has the scope "Device".
    let is_own_battery = |supply: Folder| {
        supply.text("type").as_deref() == Ok("Battery")
            && supply.text("scope").as_deref() != Ok("Device")
    };
    sys.number("class/dmi/id/chassis_type").is_ok_and(|it| PORTABLE_CHASSIS_TYPES.contains(&it))
        || list(&supplies.0).iter().map(|name| supplies.child(name)).any(is_own_battery)
}

enum Phase {
    Asleep,
    Held { since: MonoTime },
    Released { since: MonoTime },
}

pub(crate) struct SleepGuard {
    power: RuntimePower,
    phase: Phase,
    release_time: Duration,
    has_been_released: bool,
}

impl SleepGuard {
    pub(crate) fn new(device_folder: &Path) -> Self {
        Self {
            power: RuntimePower::of(device_folder),
            phase: Phase::Asleep,
            release_time: FIRST_RELEASE_TIME,
            has_been_released: false,
        }
    }

    /// A device that stayed awake while it was released may be unable to suspend, so it is read for
    /// much longer before the next attempt.
    fn hold_time(&self) -> Duration {
        if self.has_been_released && !self.power.has_slept() {
            HOLD_IF_NEVER_SLEPT
        } else {
            MIN_HOLD
        }
    }

    /// Whether the device may be touched now. `idle` is whether its last reading showed no client.
    pub(crate) fn permit(&mut self, idle: bool, now: MonoTime) -> Result<(), DeviceError> {
        if self.power.is_suspended() {
            self.phase = Phase::Asleep;
            self.release_time = FIRST_RELEASE_TIME;
            let detail = "The device is powered down, and reading it would wake it.";
            return Err(DeviceError::new(State::Asleep, detail));
        }
        match self.phase {
            Phase::Asleep => self.phase = Phase::Held { since: now },
            Phase::Held { since } => {
                if idle && self.power.can_sleep() && now.since(since) >= self.hold_time() {
                    self.phase = Phase::Released { since: now };
                    self.has_been_released = true;
                }
            }
            Phase::Released { since } => {
                if now.since(since) >= self.release_time.max(self.power.autosuspend_delay() * 2) {
                    self.phase = Phase::Held { since: now };
                    self.release_time = (self.release_time * 2).min(MAX_RELEASE_TIME);
                }
            }
        }
        match self.phase {
            Phase::Released { .. } => Err(DeviceError::new(
                State::Released,
                "The device is idle, so xpulse stops reading it to let it sleep.",
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_device_that_stays_awake_is_looked_at_less_and_less() {
        let folder = tempfile::tempdir().unwrap();
        let power = folder.path().join("power");
        fs::create_dir(&power).unwrap();
        fs::write(power.join("runtime_status"), "active\n").unwrap();
        fs::write(power.join("control"), "auto\n").unwrap();
        fs::write(power.join("runtime_suspended_time"), "5000\n").unwrap();

        let mut guard = SleepGuard::new(folder.path());
        let read = |&second: &u64| guard.permit(true, MonoTime(second * 1_000_000)).is_ok();
        assert_eq!((0..80).filter(read).collect::<Vec<_>>(), [0, 1, 12, 13, 34, 35, 76, 77]);
    }

    /// The seconds, of the first 700, at which an idle GPU that has never slept is left alone.
    fn released_seconds(files: &[(&str, &str)]) -> Vec<u64> {
        let folder = tempfile::tempdir().unwrap();
        let sys = folder.path().join("sys");
        let awake = [
            ("devices/gpu/power/runtime_status", "active"),
            ("devices/gpu/power/control", "auto"),
            ("devices/gpu/power/runtime_suspended_time", "0"),
        ];
        for (file, text) in awake.iter().chain(files) {
            fs::create_dir_all(sys.join(file).parent().unwrap()).unwrap();
            fs::write(sys.join(file), text).unwrap();
        }
        let mut guard = SleepGuard::new(&sys.join("devices/gpu"));
        (0..700)
            .filter(|second| guard.permit(true, MonoTime(second * 1_000_000)).is_err())
            .collect()
    }

    #[test]
    fn only_a_laptops_second_gpu_is_let_go_before_it_has_ever_slept() {
        let chassis = "class/dmi/id/chassis_type";
        let supply = "class/power_supply/BAT0/type";
        let trials: Vec<_> = (2..12).chain(612..632).collect();
        assert_eq!(released_seconds(&[(chassis, "10")]), trials);
        assert_eq!(released_seconds(&[(supply, "Battery")]), trials);
        for look_alike in [
            &[(chassis, "23")][..],
            &[(supply, "Battery"), ("class/power_supply/BAT0/scope", "Device")],
            &[(chassis, "10"), ("devices/gpu/boot_vga", "1")],
            &[(chassis, "10"), ("devices/gpu/power/control", "on")],
        ] {
            assert_eq!(released_seconds(look_alike), [0; 0], "{look_alike:?}");
        }
    }
}

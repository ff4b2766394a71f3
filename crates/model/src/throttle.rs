//! Why a device's clock is below its maximum.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::Severity;

/// A set of reasons. Bits that have no name yet are kept, and shown by their value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThrottleReasons(pub u64);

/// Each reason's name in JSON, and its words on screen.
const KNOWN: &[(ThrottleReasons, &str, &str)] = &[
    (ThrottleReasons::IDLE, "idle", "nothing to run"),
    (ThrottleReasons::APP_CLOCK_SETTING, "app_clock_setting", "clock set by an administrator"),
    (ThrottleReasons::SW_POWER_CAP, "sw_power_cap", "at its power limit"),
    (ThrottleReasons::HW_SLOWDOWN, "hw_slowdown", "hardware slowdown"),
    (ThrottleReasons::SYNC_BOOST, "sync_boost", "held to the slowest device of its group"),
    (ThrottleReasons::SW_THERMAL, "sw_thermal", "too hot (slowed by the driver)"),
    (ThrottleReasons::HW_THERMAL, "hw_thermal", "too hot (slowed by the hardware)"),
    (ThrottleReasons::HW_POWER_BRAKE, "hw_power_brake", "braked by the power supply"),
    (ThrottleReasons::DISPLAY_CLOCK_SETTING, "display_clock_setting", "held by a display's clock"),
    (ThrottleReasons::BOARD_LIMIT, "board_limit", "at a limit of the board"),
    (ThrottleReasons::RELIABILITY, "reliability", "at its safe voltage"),
    (ThrottleReasons::CURRENT_LIMIT, "current_limit", "at its current limit"),
];

impl ThrottleReasons {
    pub const IDLE: Self = Self(1);
    pub const APP_CLOCK_SETTING: Self = Self(1 << 1);
    pub const SW_POWER_CAP: Self = Self(1 << 2);
    pub const HW_SLOWDOWN: Self = Self(1 << 3);
    pub const SYNC_BOOST: Self = Self(1 << 4);
    pub const SW_THERMAL: Self = Self(1 << 5);
    pub const HW_THERMAL: Self = Self(1 << 6);
    pub const HW_POWER_BRAKE: Self = Self(1 << 7);
    pub const DISPLAY_CLOCK_SETTING: Self = Self(1 << 8);
    pub const BOARD_LIMIT: Self = Self(1 << 9);
    pub const RELIABILITY: Self = Self(1 << 10);
    /// The low bits have NVML's layout. This one is far above them, so that NVML can add more.
    pub const CURRENT_LIMIT: Self = Self(1 << 48);
    pub const THERMAL: Self = Self(Self::SW_THERMAL.0 | Self::HW_THERMAL.0);

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The most important reason in a word or two, or `None` if all of the reasons are routine.
    pub fn headline(self) -> Option<(Severity, &'static str)> {
        let ranked = [
            (Self::THERMAL, Severity::Warning, "too hot"),
            (Self::HW_POWER_BRAKE, Severity::Warning, "power brake"),
            (Self::HW_SLOWDOWN, Severity::Warning, "HW slowdown"),
            (Self::SW_POWER_CAP, Severity::Info, "power limit"),
            (Self::CURRENT_LIMIT, Severity::Info, "current limit"),
            (Self::SYNC_BOOST, Severity::Info, "sync boost"),
        ];
        let worst = ranked.into_iter().find(|reason| self.intersects(reason.0));
        worst.map(|(_, severity, words)| (severity, words))
    }

    /// The reverse of [`Self::names`]. A name from a later version becomes an unknown reason.
    pub fn named(name: &str) -> Self {
        let known = KNOWN.iter().find(|known| known.1 == name).map(|known| known.0);
        let bit = || u64::from_str_radix(name.strip_prefix("unknown_0x")?, 16).ok();
        known.unwrap_or_else(|| Self(bit().unwrap_or(1 << 62)))
    }

    pub fn names(self) -> impl Iterator<Item = Cow<'static, str>> {
        self.each().map(|(bit, known)| match known {
            Some((name, _)) => name.into(),
            None => format!("unknown_{bit:#x}").into(),
        })
    }

    pub fn words(self) -> impl Iterator<Item = Cow<'static, str>> {
        self.each().map(|(bit, known)| match known {
            Some((_, words)) => words.into(),
            None => format!("unknown reason {bit:#x}").into(),
        })
    }

    /// Every reason that has a name, with its words.
    pub fn known() -> impl Iterator<Item = (&'static str, &'static str)> {
        KNOWN.iter().map(|&(_, name, words)| (name, words))
    }

    fn each(self) -> impl Iterator<Item = (u64, Option<(&'static str, &'static str)>)> {
        (0..u64::BITS).map(|shift| 1 << shift).filter(move |bit| self.0 & bit != 0).map(|bit| {
            let known = KNOWN.iter().find(|(reason, ..)| reason.0 == bit);
            (bit, known.map(|&(_, name, words)| (name, words)))
        })
    }
}

impl FromIterator<Self> for ThrottleReasons {
    fn from_iter<I: IntoIterator<Item = Self>>(reasons: I) -> Self {
        Self(reasons.into_iter().fold(0, |all, reason| all | reason.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_bits_are_kept() {
        let names: Vec<_> = ThrottleReasons(0x844).names().collect();
        assert_eq!(names, ["sw_power_cap", "hw_thermal", "unknown_0x800"]);
    }
}

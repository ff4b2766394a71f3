//! The `pp_dpm_*` files: a line for each level of a clock or a link, with a star on the current.

use xpulse_model::Missing;

use crate::hardware::pcie::PcieLink;
use crate::hardware::sysfs::Folder;

pub(super) struct Levels<T>(Vec<(T, bool)>);

/// `1: 1900Mhz *`
pub(super) fn clock(device: &Folder, file: &str) -> Result<Levels<u64>, Missing> {
    Ok(Levels::parse(&read(device, file)?, megahertz))
}

/// `1: 8.0GT/s, x8 619Mhz *`
pub(super) fn link(device: &Folder) -> Result<Levels<PcieLink>, Missing> {
    Ok(Levels::parse(&read(device, "pp_dpm_pcie")?, |level| {
        let (speed, rest) = level.split_once("GT/s, x")?;
        PcieLink::new(speed.parse().ok()?, rest.split(' ').next()?.parse().ok()?).ok()
    }))
}

/// An empty file is how a chip says that it has no such levels.
fn read(device: &Folder, file: &str) -> Result<String, Missing> {
    device
        .text(file)
        .map_err(|reason| if reason == Missing::Invalid { Missing::Unsupported } else { reason })
}

fn megahertz(level: &str) -> Option<u64> {
    level.to_lowercase().split_once("mhz")?.0.parse().ok()
}

impl<T: Copy + PartialOrd> Levels<T> {
    fn parse(text: &str, value: fn(&str) -> Option<T>) -> Self {
        let level = |line: &str| Some((value(line.split_once(':')?.1.trim())?, line.contains('*')));
        Self(text.lines().filter_map(level).collect())
    }

    /// There may be no star, or several.
    pub(super) fn current(&self) -> Result<T, Missing> {
        let mut starred = self.0.iter().filter(|level| level.1).map(|level| level.0);
        starred
            .next()
            .filter(|first| starred.all(|other| other == *first))
            .ok_or(Missing::Unsupported)
    }

    /// The levels need not ascend.
    pub(super) fn highest(&self) -> Result<T, Missing> {
        self.0
            .iter()
            .map(|level| level.0)
            .reduce(|a, b| if b > a { b } else { a })
            .ok_or(Missing::Invalid)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_current_level_is_known_only_if_the_stars_agree(levels in prop::collection::vec((0u64..3, any::<bool>()), 1..5)) {
            let line = |&(mhz, star): &(u64, bool)| format!("S: {mhz}Mhz {}\n", if star { "*" } else { "" });
            let parsed = Levels::parse(&levels.iter().map(line).collect::<String>(), megahertz);
            let starred: std::collections::BTreeSet<_> = levels.iter().filter(|it| it.1).map(|it| it.0).collect();
            prop_assert_eq!(parsed.current().ok(), starred.first().copied().filter(|_| starred.len() == 1));
            prop_assert_eq!(parsed.highest().ok(), levels.iter().map(|it| it.0).max());
        }
    }
}

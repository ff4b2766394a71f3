//! What /proc/PID/fdinfo says about one DRM client.

use std::collections::BTreeMap;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Fdinfo<'a> {
    pub(super) driver: Option<&'a str>,
    pub(super) client: Option<u64>,
    pub(super) address: Option<&'a str>,
    pub(super) engines: BTreeMap<&'a str, Engine>,
    regions: BTreeMap<&'a str, Region>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Engine {
    pub(super) busy_ns: Option<u64>,
    pub(super) cycles: Option<u64>,
    pub(super) total_cycles: Option<u64>,
    pub(super) max_hertz: Option<u64>,
    pub(super) capacity: Option<u64>,
}

#[derive(Debug, Default, PartialEq)]
struct Region {
    resident: Option<u64>,
    /// amdgpu's old name for the same figure.
    memory: Option<u64>,
    total: Option<u64>,
}

impl<'a> Fdinfo<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let mut info = Self::default();
        for (key, value) in
            text.lines().filter_map(|line| line.strip_prefix("drm-")?.split_once(':'))
        {
            match (key.trim(), value.trim()) {
                ("driver", value) => info.driver = Some(value),
                ("pdev", value) => info.address = Some(value),
                ("client-id", value) => info.client = value.parse().ok(),
                (key, value) => {
                    if let Some(field) = info.field(key) {
                        *field = amount(value);
                    }
                }
            }
        }
        info
    }

    /// Names may hold hyphens, so the longer prefixes must be tried first.
    fn field(&mut self, key: &'a str) -> Option<&mut Option<u64>> {
        let prefixes = [
            "engine-capacity-",
            "total-cycles-",
            "engine-",
            "cycles-",
            "maxfreq-",
            "resident-",
            "memory-",
            "total-",
        ];
        let (prefix, name) =
            prefixes.iter().find_map(|&prefix| Some((prefix, key.strip_prefix(prefix)?)))?;
        Some(match prefix {
            "engine-capacity-" => &mut self.engines.entry(name).or_default().capacity,
            "total-cycles-" => &mut self.engines.entry(name).or_default().total_cycles,
            "engine-" => &mut self.engines.entry(name).or_default().busy_ns,
            "cycles-" => &mut self.engines.entry(name).or_default().cycles,
            "maxfreq-" => &mut self.engines.entry(name).or_default().max_hertz,
            "resident-" => &mut self.regions.entry(name).or_default().resident,
            "memory-" => &mut self.regions.entry(name).or_default().memory,
            _ => &mut self.regions.entry(name).or_default().total,
        })
    }

    /// The bytes that the client holds in the device's own memory or, if the device shares the
    /// host's, in all regions.
    pub(super) fn memory(&self, is_shared: bool) -> Option<u64> {
        let counts = |name: &str| match name {
            "cpu" => false,
            _ => is_shared || ["vram", "local", "memory"].iter().any(|own| name.starts_with(own)),
        };
        let mut held = self.regions.iter().filter(|region| counts(region.0)).peekable();
        held.peek()?;
        held.try_fold(0u64, |sum, (_, it)| sum.checked_add(it.resident.or(it.memory).or(it.total)?))
    }
}

fn amount(value: &str) -> Option<u64> {
    let mut words = value.split_ascii_whitespace();
    let number: u64 = words.next()?.parse().ok().filter(|&number| number < u64::MAX >> 1)?;
    number.checked_mul(match words.next() {
        None | Some("ns" | "Hz") => 1,
        Some("KiB") => 1 << 10,
        Some("MiB") => 1 << 20,
        Some("GiB") => 1 << 30,
        Some("KHz" | "kHz") => 1_000,
        Some("MHz") => 1_000_000,
        Some(_) => return None,
    })
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    _ = [false, true].map(|is_shared| Fdinfo::parse(&text).memory(is_shared));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn longer_prefixes_are_not_taken_for_engines_or_regions() {
        let info = Fdinfo::parse(
            "drm-pdev:\t0000:03:00.0\ndrm-engine-video-enhance:\t5 ns\ndrm-engine-capacity-video-enhance:\t2\n\
             drm-total-cycles-rcs:\t900\ndrm-total-vram0:\t2 MiB\ndrm-resident-vram0:\t1 MiB\n",
        );
        assert_eq!(info.engines.keys().collect::<Vec<_>>(), [&"rcs", &"video-enhance"]);
        assert_eq!(info.engines["video-enhance"].capacity, Some(2));
        assert_eq!((info.address, info.memory(true)), (Some("0000:03:00.0"), Some(1 << 20)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn memory_counts_once_in_any_unit_and_under_either_name(mib in 0u64..99_999, gap in "[ \t]{0,3}", unit in 0usize..3) {
            let amount = format!("{} {}", mib << (10 * unit), ["MiB", "KiB", ""][unit]);
            let text = format!("drm-memory-vram:{gap}{amount}\ndrm-resident-vram:{gap}{amount}\ndrm-memory-gtt:{gap}1 KiB");
            let info = Fdinfo::parse(&text);
            prop_assert_eq!([false, true].map(|shared| info.memory(shared)), [Some(mib << 20), Some((mib << 20) + 1024)]);
        }

        #[test]
        fn a_value_that_is_no_amount_gives_none(value in "-1|9[0-9]{19,24}|[0-9]{1,3} ?(%|kB)|[a-zé]{0,4}") {
            prop_assert_eq!(Fdinfo::parse(&format!("drm-resident-vram: {value}")).memory(false), None);
        }
    }
}

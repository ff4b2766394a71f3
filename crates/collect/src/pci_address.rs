//! The spellings of a PCI address.

/// Writes an address as the kernel does. NVML gives eight digits of domain and upper case; lspci
/// leaves the domain out.
pub(crate) fn normalize(address: &str) -> Option<String> {
    let (path, function) = address.split_once('.')?;
    let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    let (domain, bus, device) = match path.split(':').collect::<Vec<_>>()[..] {
        [bus, device] => (0, hex(bus)?, hex(device)?),
        [domain, bus, device] => (hex(domain)?, hex(bus)?, hex(device)?),
        _ => return None,
    };
    let function = hex(function)?;
    (bus <= 0xff && device <= 0x1f && function <= 7)
        .then(|| format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn all_ones_is_no_address() {
        assert_eq!(normalize("FFFFFFFF:FF:FF.0"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_spelling_gives_the_kernels(domain: u16, bus: u8, device in 0u8..32, f in 0u8..8) {
            let kernel = format!("{domain:04x}:{bus:02x}:{device:02x}.{f}");
            let nvml = format!("{domain:08X}:{bus:02X}:{device:02X}.{f}");
            prop_assert_eq!(normalize(&nvml), Some(kernel.clone()));
            prop_assert_eq!(normalize(&kernel), Some(kernel));
        }

        #[test]
        fn normalizing_twice_changes_nothing(text in "[0-9a-fA-F:.+é]{0,14}") {
            let once = normalize(&text);
            prop_assert_eq!(once.as_deref().and_then(normalize), once);
        }
    }
}

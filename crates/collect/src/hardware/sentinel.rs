//! Detects the placeholder values that a library returns together with a success code. They must be
//! caught before any scaling, or 65,535 mW would be shown as 65.5 W.

use xpulse_model::Missing;

fn unless<T>(placeholder: bool, value: T) -> Result<T, Missing> {
    if placeholder { Err(Missing::Invalid) } else { Ok(value) }
}

/// A 32-bit counter or rate, for which 0xFFFF is a legitimate value.
pub(crate) fn count(raw: u32) -> Result<u32, Missing> {
    unless(matches!(raw, 0x7fff_fff0..=0x7fff_ffff | u32::MAX), raw)
}

/// A sensor's value.
pub(crate) fn gauge(raw: u32) -> Result<u32, Missing> {
    unless(raw == 0xffff || raw >= 0x7fff_fff0, raw)
}

pub(crate) fn wide(raw: u64) -> Result<u64, Missing> {
    unless(raw == 1 << 47 || raw == 0x7fff_fff0 || raw >= 0x7fff_ffff_ffff_fff0, raw)
}

/// An amount that cannot be more than `whole`.
pub(crate) fn part(raw: u64, whole: Result<u64, Missing>) -> Result<u64, Missing> {
    unless(whole.is_ok_and(|whole| raw > whole), wide(raw)?)
}

pub(crate) fn watts(milliwatts: u32) -> Result<f64, Missing> {
    Ok(f64::from(gauge(milliwatts)?) / 1e3)
}

pub(crate) fn flag(raw: u32) -> Result<bool, Missing> {
    unless(raw > 1, raw == 1)
}

/// The name of an enumeration's value. A value that xpulse does not know is shown by its number.
pub(crate) fn name(raw: u32, names: &[(u32, &str)]) -> Result<String, Missing> {
    let known = names.iter().find(|name| name.0 == raw);
    known.map_or_else(|| Ok(format!("unknown_{}", gauge(raw)?)), |name| Ok(name.1.into()))
}

//! Decodes the throttle reasons, which each generation's `gpu_metrics` reports in a different form.

use xpulse_model::{Missing, ThrottleReasons as Reasons};

use super::metrics::{Field, Table};

const HOTSPOT_BIT: u64 = 1 << 36;

const COMMON: [(u64, Reasons); 6] = [
    (0xff | 1 << 56, Reasons::SW_POWER_CAP),
    (0xff << 16, Reasons::CURRENT_LIMIT),
    (0xfff << 32, Reasons::SW_THERMAL),
    // A regulator's and the platform's own overheating signals.
    (0b11 << 44, Reasons::HW_THERMAL),
    (0b11 << 46, Reasons::HW_SLOWDOWN),
    (1 << 57, Reasons::RELIABILITY),
];

/// The reason for the counter at a position. PROCHOT comes first, then the power limits, and then
/// the temperature limits. An APU has three power limits, and other chips have one.
fn cause(position: usize, is_apu: bool) -> Reasons {
    match position {
        0 => Reasons::HW_SLOWDOWN,
        1 => Reasons::SW_POWER_CAP,
        2 | 3 if is_apu => Reasons::SW_POWER_CAP,
        _ => Reasons::SW_THERMAL,
    }
}

/// `before` holds the residencies of the previous call.
pub(super) fn reasons(
    table: &Table,
    before: &mut Vec<Option<u64>>,
    hotspot_is_near_its_limit: impl FnOnce() -> bool,
) -> Result<Reasons, Missing> {
    if let Ok(mut word) = table.integer(Field::CommonThrottle) {
        // RDNA 3 sets this bit on a cool, idle card.
        if word & HOTSPOT_BIT != 0 && !hotspot_is_near_its_limit() {
            word &= !HOTSPOT_BIT;
        }
        return Ok(COMMON
            .iter()
            .filter(|(bits, _)| word & bits != 0)
            .map(|known| known.1)
            .collect());
    }
    // The kernel fills this word with a constant 0, so 0 does not mean that nothing holds the clock.
    if let Ok(word @ 1..) = table.integer(Field::ChipThrottle) {
        return Ok((0..5)
            .filter(|bit| word >> bit & 1 != 0)
            .map(|bit| cause(bit, false))
            .collect());
    }
    let earlier = std::mem::replace(before, table.raw(Field::Residencies));
    if before.iter().all(Option::is_none) {
        return Err(Missing::Unsupported);
    }
    if earlier.len() != before.len() {
        return Err(Missing::WarmingUp);
    }
    let pairs = before.iter().zip(&earlier).enumerate();
    if pairs.clone().any(|(_, (now, earlier))| now < earlier) {
        return Err(Missing::Invalid);
    }
    Ok(pairs
        .filter(|(_, (now, earlier))| now > earlier)
        .map(|(position, _)| cause(position, table.is_of_an_apu()))
        .collect())
}

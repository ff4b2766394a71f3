//! The rules about a device's PCIe link.
//!
//! A card's own maximum says little, because many servers wire fewer lanes on purpose. Where the
//! slot is unknown, as in a virtual machine, a link is compared with its own past and with other
//! cards of the same model.

use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::Missing;

use super::{DeviceFacts, Verdict, counted};
use crate::health::error_rates::ErrorCategory;
use crate::health::memory::BestPcie;

const BUSY_PERCENT: f64 = 50.0;
/// The PCIe specification allows one wrong bit in this many.
const BITS_PER_ERROR: f64 = 1e12;
const LOWEST_REPLAY_LIMIT: f64 = 8.0;

impl DeviceFacts<'_> {
    /// A link takes a moment to speed up, so the load must have been there before.
    fn is_under_load(&self) -> bool {
        self.state.previous_util >= BUSY_PERCENT
            && self.number(Util).is_ok_and(|load| load >= BUSY_PERCENT)
    }

    /// What the link should reach, if that is more than `current`, with the words that say why.
    fn better_link(
        &self,
        current: f64,
        maximum: DeviceMetric,
        best: fn(&BestPcie) -> u64,
    ) -> Result<Option<(f64, &'static str)>, Missing> {
        // A GPU with a coherent link to the CPU moves no data over PCIe, and may have just one lane.
        if self.number(CpuLinkCount).is_ok_and(|links| links > 0.0) {
            return Err(Missing::Unsupported);
        }
        if let (Ok(_), Ok(maximum)) = (self.number(PcieSlotWidth), self.number(maximum)) {
            return Ok((current < maximum).then_some((maximum, "the card and its slot allow")));
        }
        let own = best(&self.memory.best_pcie) as f64;
        let mut others: Vec<_> =
            self.peers().map(|it| best(&it.memory.best_pcie)).filter(|&it| it > 0).collect();
        others.sort_unstable();
        let usual = others.get(others.len() / 2).map_or(0.0, |&median| median as f64);
        let references = [(own, "earlier it had"), (usual, "other cards of the same model have")];
        Ok(references.into_iter().find(|reference| current < reference.0))
    }

    pub(in crate::health) fn narrow_link(&self) -> Verdict {
        let lanes = self.number(PcieWidth)?;
        let Some((better, reference)) = self.better_link(lanes, PcieMaxWidth, |it| it.lanes)?
        else {
            return Ok(None);
        };
        // Desktop and laptop GPUs give up lanes while they idle.
        if !self.device.readings.is_set(EccEnabled) && !self.is_under_load() {
            return Err(Missing::WarmingUp);
        }
        let lanes = counted(lanes, "lane");
        Ok(Some(format!("The PCIe link has {lanes}, but {reference} {better}.")))
    }

    pub(in crate::health) fn slow_link(&self) -> Verdict {
        let generation = self.number(PcieGen)?;
        // No machine is built to run a newer card at the first generation.
        let never_trained = || {
            let maximum = self.number(PcieMaxGen).ok().filter(|&it| generation == 1.0 && it > 1.0);
            maximum.map(|it| (it, "the card allows"))
        };
        let better = self.better_link(generation, PcieMaxGen, |it| it.generation)?;
        let Some((better, reference)) = better.or_else(never_trained) else { return Ok(None) };
        if !self.is_under_load() {
            return Err(Missing::WarmingUp);
        }
        Ok(Some(format!(
            "Under load, the PCIe link runs at Gen{generation}, but {reference} Gen{better}."
        )))
    }

    pub(in crate::health) fn replays(&self) -> Verdict {
        let bits_per_second = match self.number(PcieMaxGen).unwrap_or(5.0) {
            ..=2.0 => 5e9,
            generation => 8e9 * (generation - 3.0).exp2(),
        };
        let bits_per_minute = 60.0 * bits_per_second * self.number(PcieMaxWidth).unwrap_or(16.0);
        let limit = (bits_per_minute / BITS_PER_ERROR).ceil().max(LOWEST_REPLAY_LIMIT);
        self.growth(ErrorCategory::Pcie, limit, "PCIe replays")
    }
}

//! The rules about the links between devices, and about their registration with an NVSwitch fabric.

use std::collections::BTreeSet;
use std::time::Duration;

use xpulse_model::DeviceMetric::*;
use xpulse_model::catalog::DeviceFamily;
use xpulse_model::{Accelerator, HostMetric, Link, LinkMetric, Missing, human, summary};

use super::{DeviceFacts, Verdict, counted};
use crate::health::device_state::ConditionState;
use crate::health::error_rates::ErrorCategory;

/// A fabric manager registers all GPUs well within this time after a boot or a reset.
const REGISTRATION_TIME: Duration = Duration::from_mins(5);
/// Links train within this time after a reset or a registration.
const TRAINING_TIME: Duration = Duration::from_secs(60);
const MAX_CORRECTED_ERRORS_PER_MINUTE: f64 = 1000.0;

/// With these in `health_counters.fabric_health`, traffic between GPUs fails.
const FATAL_FABRIC_PROBLEMS: [&str; 2] = ["route_unhealthy", "incorrect_configuration"];

/// These words name cards whose links need a bridge, which their owner may have left off.
const BRIDGED_MODELS: [&str; 7] = ["PCIE", "NVL", "RTX", "QUADRO", "TITAN", "A30", "A40"];

pub(crate) fn uses_switches(device: &Accelerator) -> bool {
    device.readings[FabricState].is_ok()
        || device.links.iter().any(|it| it.text(LinkMetric::RemoteType) == Ok("switch"))
}

impl<'a> DeviceFacts<'a> {
    fn time_since_restart(&self) -> Option<Duration> {
        Some(
            self.now
                .duration_since(self.state.faults.restart_time()?)
                .try_into()
                .unwrap_or_default(),
        )
    }

    /// The longest that the GPU can have been waiting for registration, or `None` if it is not waiting.
    fn registration_wait(&self) -> Option<Duration> {
        let uptime = self.node.snapshot.host.readings.number(HostMetric::Uptime).ok();
        let uptime = uptime.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let age = |since| self.now.duration_since(since).unsigned_abs();
        let wait = match self.state.awaiting_fabric {
            ConditionState::NotYetSeen | ConditionState::No => return None,
            ConditionState::FromTheStart(since) => uptime.unwrap_or(age(since)),
            ConditionState::Since(since) => age(since),
        };
        Some(self.time_since_restart().map_or(wait, |it| it.min(wait)))
    }

    pub(in crate::health) fn fabric_failed(&self) -> Verdict {
        let state = self.text(FabricState)?;
        match self.registration_wait() {
            _ if state == "failed" => {
                Ok(Some("The GPU could not register with the NVSwitch fabric.".into()))
            }
            Some(wait) if wait < REGISTRATION_TIME => Err(Missing::WarmingUp),
            Some(_) => Ok(Some(format!(
                "The GPU's fabric registration is still {state} after more than {}, so CUDA programs cannot start.",
                human::span(REGISTRATION_TIME)
            ))),
            None => Ok(self.fabric_problems(true).unwrap_or_default()),
        }
    }

    pub(in crate::health) fn fabric_problems(&self, fatal: bool) -> Verdict {
        let problems = self.text(FabricHealth)?;
        let is_fatal = problems.split(',').any(|it| FATAL_FABRIC_PROBLEMS.contains(&it));
        Ok((problems != "healthy" && is_fatal == fatal)
            .then(|| format!("The fabric manager reports {}.", problems.replace(',', ", "))))
    }

    /// The links to other devices of this machine. A port for the network may have no cable.
    fn internal_links(&self) -> impl Iterator<Item = &'a Link> + use<'a> {
        let links = self.device.links.iter().filter(|it| it[LinkMetric::State].is_ok());
        links.filter(|it| it.text(LinkMetric::RemoteType) != Ok("network"))
    }

    fn links_up(&self) -> usize {
        self.internal_links().filter(|it| it.is_up()).count()
    }

    /// The links among `links` that are down, apart from those that went down a moment ago.
    fn down(&self, links: impl Iterator<Item = &'a Link>) -> Vec<u64> {
        let down = links.filter(|it| it.text(LinkMetric::State) == Ok("down"));
        let down = down.filter_map(|it| it.integer(LinkMetric::Index).ok());
        down.filter(|index| !self.state.link_outages.is_brief(index, self.now)).collect()
    }

    pub(in crate::health) fn links_down(&self) -> Verdict {
        if self.device.links.iter().all(|it| it[LinkMetric::State].is_err()) {
            return Err(self.device.state.absence().unwrap_or(Missing::Unsupported));
        }
        if self.device.links.iter().all(Link::is_up) {
            return Ok(None);
        }
        let was_just_registered =
            |since| self.now.duration_since(since).unsigned_abs() < TRAINING_TIME;
        let is_training = match self.registration_wait() {
            Some(wait) => wait < REGISTRATION_TIME,
            None => self.state.last_awaited_fabric.is_some_and(was_just_registered),
        };
        let is_training =
            is_training || self.time_since_restart().is_some_and(|it| it < TRAINING_TIME);
        if is_training {
            return Err(Missing::WarmingUp);
        }
        // MIG mode switches a GPU's links off, and with them the other ends of its direct links.
        let has_switches =
            uses_switches(self.device) || self.peers().any(|it| uses_switches(it.device));
        let is_partitioned = |it: &DeviceFacts| it.device.readings.is_set(MigEnabled);
        if is_partitioned(self) || !has_switches && self.peers().any(|it| is_partitioned(&it)) {
            return Ok(None);
        }

        let mut were_up = self.down(self.device.links.iter());
        were_up.retain(|index| self.memory.links_up.contains(index));
        if !were_up.is_empty() {
            return Ok(Some(format!(
                "The links with these numbers were up earlier and are now down: {}.",
                summary::ranges(were_up)
            )));
        }
        let down = self.down(self.internal_links());
        if down.is_empty() {
            return Ok(None);
        }
        // AMD's driver distinguishes a link that is down from one that is not wired.
        if DeviceFamily::of(self.device) == DeviceFamily::Amd {
            return Ok(Some(format!("These XGMI links are down: {}.", summary::ranges(down))));
        }
        Ok(self.fewer_links_than_peers(down.len(), has_switches))
    }

    /// NVML reports a link that is not wired as down, so only GPUs of the same model show how many
    /// links should be up.
    fn fewer_links_than_peers(&self, down: usize, has_switches: bool) -> Option<String> {
        let up = self.internal_links().count() - down;
        let peers: Vec<_> =
            self.peers().filter(|it| !it.device.readings.is_set(MigEnabled)).collect();
        let best = peers.iter().max_by_key(|it| it.links_up())?;
        if best.links_up() == 0 {
            // Part of a board may have been given to a virtual machine without its links.
            let is_whole_board =
                peers.len() >= 7 && self.text(Name).is_ok_and(|it| it.contains("SXM"));
            return match (up, self.text(FabricState)) {
                (0, Ok("completed")) => Some(
                    "The GPU is registered with the fabric, but all of its links are down.".into(),
                ),
                (0, Err(_)) if is_whole_board => {
                    Some("All links of all GPUs on this board are down.".into())
                }
                _ => None,
            };
        }
        let should_match = if has_switches {
            true
        } else if self.may_lack_bridge(&peers) {
            false
        } else {
            // On a board without switches, the GPUs may wire different numbers of their links.
            up == 0 || best.internal_links().all(Link::is_up)
        };
        (should_match && up < best.links_up()).then(|| {
            format!(
                "The device has {} up, but others of the same model in this machine have {}.",
                counted(up as f64, "link"),
                best.links_up()
            )
        })
    }

    fn may_lack_bridge(&self, peers: &[DeviceFacts]) -> bool {
        let name = self.text(Name).unwrap_or_default().to_uppercase();
        let is_card = name.split([' ', '-']).any(|word| BRIDGED_MODELS.contains(&word));
        let is_paired_with_another = |peer: &DeviceFacts| {
            let ends = peer.internal_links().filter(|it| it.is_up());
            let ends: BTreeSet<_> = ends.map(|it| it.text(LinkMetric::RemoteId).ok()).collect();
            ends.len() <= 1 && ends.iter().all(|end| end.is_some_and(|id| id != self.device.id()))
        };
        is_card || peers.iter().all(is_paired_with_another)
    }

    pub(in crate::health) fn link_errors(&self) -> Verdict {
        let serious = self.growth(
            ErrorCategory::SeriousLink,
            0.0,
            "replays, recoveries or bad packets on its links",
        );
        let corrected = self.growth(
            ErrorCategory::CorrectedLink,
            MAX_CORRECTED_ERRORS_PER_MINUTE,
            "corrected errors on its links",
        );
        match (serious, corrected) {
            (Ok(None), corrected) => corrected.or(Ok(None)),
            (serious, corrected) => serious.or(corrected),
        }
    }

    /// A port without a cable fails the test too, so a failure counts only where most others pass.
    pub(in crate::health) fn network_test(&self) -> Verdict {
        let has_failed = self.text(NetworkHealth)? == "failed";
        let passes = self.peers().filter(|it| it.text(NetworkHealth) == Ok("ok")).count();
        Ok((has_failed && 2 * passes > self.peers().count())
            .then(|| format!("The chip fails its network test, which {passes} other chips pass.")))
    }
}

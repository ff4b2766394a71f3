//! The rules about the node as a whole. Each gives one finding, however many devices it affects.

use std::sync::Arc;

use xpulse_model::catalog::DeviceFamily;
use xpulse_model::{
    CowStr, DeviceMetric, Missing, PortMetric, Record, Severity, State, Unavailability,
};

use super::{Facts, NodeFacts};
use crate::health::fault_log::{Fault, FaultLog};
use crate::health::node_state::{Unlisted, port_name};

pub(in crate::health) struct NodeProblem {
    pub(in crate::health) evidence: String,
    /// Advice that is more specific than the rule's own, and replaces it.
    pub(in crate::health) action: Option<CowStr>,
    /// The devices whose health score this problem lowers.
    pub(in crate::health) device_ids: Vec<Arc<str>>,
}

pub(in crate::health) type NodeVerdict = Result<Option<NodeProblem>, Missing>;

impl<'a> NodeFacts<'a> {
    fn problem(self, evidence: String, affects: impl Fn(&Facts) -> bool) -> NodeProblem {
        let device_ids = self.devices().filter(affects).map(|it| it.device.id().into()).collect();
        NodeProblem { evidence, action: None, device_ids }
    }

    fn logged_verdict(self, problem: Option<NodeProblem>) -> NodeVerdict {
        if problem.is_some() || self.sees_log { Ok(problem) } else { Err(Missing::Denied) }
    }

    pub(in crate::health) fn driver_failed(self) -> NodeVerdict {
        let is_affected =
            |it: &Facts| it.device.unavailability == Some(Unavailability::DriverBroken);
        if let Some(driver) = self.snapshot.collectors.iter().find(|it| it.is_broken) {
            let problem = self.problem(format!("{}: {}", driver.name, driver.message), is_affected);
            let action = driver.cure.as_ref().map(|cure| cure.to_string().into());
            return Ok(Some(NodeProblem { action, ..problem }));
        }
        if let Some(first) = self.devices().find(is_affected) {
            let detail = first.device.state_detail.as_deref().unwrap_or_default();
            return Ok(Some(self.problem(detail.into(), is_affected)));
        }
        let mut own = self
            .devices()
            .filter(|it| it.device.unavailability != Some(Unavailability::OtherDriver))
            .peekable();
        let all_are_unbound = own.peek().is_some() && own.all(|it| it.is_unbound());
        let evidence = "There are cards on the PCI bus, but no driver is bound to any of them.";
        Ok(all_are_unbound.then(|| self.problem(evidence.into(), |it| it.is_unbound())))
    }

    pub(in crate::health) fn switch_failed(self) -> NodeVerdict {
        let is_connected = |it: &Facts| {
            DeviceFamily::of(it.device) == DeviceFamily::Nvidia
                && it.device.state != State::Inaccessible
        };
        // The switches are reset together with all of the GPUs.
        let is_open = |fault: &&Fault| {
            let mut gpus = self.devices().filter(is_connected).peekable();
            gpus.peek().is_none() || gpus.any(|it| fault.last.is_after(it.state.faults.reset))
        };
        let fault = self.state.switches.open(true).find(is_open);
        self.logged_verdict(
            fault.map(|it| self.problem(it.describe(self.snapshot.time), is_connected)),
        )
    }

    pub(in crate::health) fn device_missing(self) -> NodeVerdict {
        let has_returned = |unlisted: &Unlisted| match unlisted {
            Unlisted::Address(address) => {
                self.devices().any(|it| it.text(DeviceMetric::PciBusId) == Ok(address))
            }
            Unlisted::Driver(_) => false,
        };
        let logs = self.state.unlisted.iter().filter(|it| !has_returned(it.0));
        let describe = |(unlisted, log): (&Unlisted, &FaultLog)| {
            let fault = log.open(false).find(|it| it.severity == Severity::Critical)?;
            let description = fault.describe(self.snapshot.time);
            Some(match (unlisted, fault.xid()) {
                (Unlisted::Address(address), Some(_)) => {
                    format!("The GPU at {address} logged {description}")
                }
                _ => description,
            })
        };
        let evidence = logs.filter_map(describe).take(4).collect::<Vec<_>>().join(" ");
        self.logged_verdict((!evidence.is_empty()).then(|| self.problem(evidence, |_| false)))
    }

    pub(in crate::health) fn ports_down(self) -> NodeVerdict {
        let ports = &self.snapshot.host.infiniband;
        if ports.iter().all(|it| it[PortMetric::State].is_err()) {
            return Err(Missing::Unsupported);
        }
        let is_active = |port: &Record<PortMetric>| port.text(PortMetric::State) == Ok("active");
        if ports.iter().all(is_active) {
            return Ok(None);
        }
        let is_enabled_infiniband = |port: &&Record<PortMetric>| {
            port.text(PortMetric::LinkLayer).is_ok_and(|it| it.eq_ignore_ascii_case("infiniband"))
                && !port
                    .text(PortMetric::PhysicalState)
                    .is_ok_and(|it| it.eq_ignore_ascii_case("disabled"))
        };
        let enabled = || ports.iter().filter(is_enabled_infiniband);
        let most_are_active = 2 * enabled().filter(|it| is_active(it)).count() > enabled().count();
        // Many adapters have a second port without a cable. An operator can accept the ports as they are.
        let is_accepted = self.memory.acknowledged.time().is_some();
        let looks_cabled = |port: &Record<PortMetric>| {
            port.number(PortMetric::LinkDowned).is_ok_and(|times| times > 0.0)
                || most_are_active && is_enabled_infiniband(&port)
        };
        let down = ports.iter().filter(|it| it[PortMetric::State].is_ok() && !is_active(it));
        let down = down.filter_map(|port| {
            let name = port_name(port)?;
            let should_be_up =
                self.memory.active_ports.contains(&name) || !is_accepted && looks_cabled(port);
            (should_be_up && !self.state.port_outages.is_brief(&name, self.snapshot.time))
                .then_some(name)
        });
        let down = down.collect::<Vec<_>>().join(", ");
        let evidence = format!("These ports should be active but are down: {down}.");
        Ok((!down.is_empty()).then(|| self.problem(evidence, |it| it.device.state == State::Ok)))
    }
}

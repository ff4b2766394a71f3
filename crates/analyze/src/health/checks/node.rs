//! The rules about the node as a whole. Each gives one finding, however many devices it affects.

use std::collections::BTreeMap;
use std::sync::Arc;

use xpulse_model::catalog::DeviceFamily;
use xpulse_model::{
    CollectorStatus, CowStr, DeviceMetric, LoggedFault, Missing, PortMetric, Record, Severity,
    State, Unavailability, vendor_of_kernel_driver,
};

use super::{DeviceFacts, NodeFacts};
use crate::health::fault_log::{Fault, FaultLog};
use crate::health::node_state::{UnlistedDevice, port_name};

pub(in crate::health) struct NodeProblem {
    pub(in crate::health) evidence: String,
    /// Advice that is more specific than the rule's own, and replaces it.
    pub(in crate::health) action: Option<CowStr>,
    /// The devices whose health score this problem lowers.
    pub(in crate::health) device_ids: Vec<Arc<str>>,
}

pub(in crate::health) type NodeVerdict = Result<Option<NodeProblem>, Missing>;

impl<'a> NodeFacts<'a> {
    fn problem(self, evidence: String, affects: impl Fn(&DeviceFacts) -> bool) -> NodeProblem {
        let device_ids = self.devices().filter(affects).map(|it| it.device.id().into()).collect();
        NodeProblem { evidence, action: None, device_ids }
    }

    fn logged_verdict(self, problem: Option<NodeProblem>) -> NodeVerdict {
        if problem.is_some() || self.sees_log { Ok(problem) } else { Err(Missing::Denied) }
    }

    pub(in crate::health) fn driver_failed(self) -> NodeVerdict {
        let is_affected =
            |it: &DeviceFacts| it.device.unavailability == Some(Unavailability::DriverBroken);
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
        let is_connected = |it: &DeviceFacts| {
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
        let is_listed =
            |address: &str| self.devices().any(|it| it.text(DeviceMetric::PciBusId) == Ok(address));
        let mut sentences = BTreeMap::new();
        // Where no card of the same model is left, it may be an external one that was unplugged.
        let has_twin = |pci_id: &str| {
            self.devices().any(|it| it.text(DeviceMetric::PciDeviceId) == Ok(pci_id))
        };
        let are_all_listed =
            self.snapshot.collectors.iter().all(|it| it.status != CollectorStatus::Starting)
                && self.snapshot.accelerators.iter().all(|it| it.state != State::Starting);
        for (address, memory) in
            self.memory.devices.iter().filter(|it| are_all_listed && !is_listed(it.0))
        {
            if memory.worked_as.as_deref().is_some_and(has_twin) {
                sentences.insert(address, format!("The card at {address} worked earlier in this boot, and is no longer on the PCI bus."));
            }
        }
        for (unlisted, log) in &self.state.unlisted {
            if let (UnlistedDevice::Address(address), Some(fault)) = (unlisted, first_critical(log))
                && !is_listed(address)
            {
                let subject = fault
                    .xid()
                    .map(|_| format!("The GPU at {address} logged "))
                    .unwrap_or_default();
                sentences.insert(address, subject + &fault.describe(self.snapshot.time));
            }
        }
        let evidence = sentences.into_values().take(4).collect::<Vec<_>>().join(" ");
        self.logged_verdict((!evidence.is_empty()).then(|| self.problem(evidence, |_| false)))
    }

    /// Any of the driver's devices could be the one, so the problem counts against all of them.
    pub(in crate::health) fn unattributed_error(self) -> NodeVerdict {
        let problem = |(unlisted, log): (&UnlistedDevice, &FaultLog)| {
            let UnlistedDevice::Driver(driver) = unlisted else { return None };
            let fault = first_critical(log)?;
            let is_candidate = |it: &DeviceFacts| {
                it.text(DeviceMetric::Vendor).ok() == vendor_of_kernel_driver(driver)
            };
            // Another line about the same incident has usually named the device.
            let is_named = self
                .devices()
                .any(|it| is_candidate(&it) && it.first_logged(LoggedFault::Failed).is_some());
            (!is_named).then(|| self.problem(fault.describe(self.snapshot.time), is_candidate))
        };
        self.logged_verdict(self.state.unlisted.iter().find_map(problem))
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

fn first_critical(log: &FaultLog) -> Option<&Fault> {
    log.open(false).find(|it| it.severity == Severity::Critical)
}

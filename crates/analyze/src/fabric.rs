//! Which devices a fabric link joins.

use std::collections::HashMap;
use std::sync::Arc;

use xpulse_model::{Accelerator, DeviceMetric, LinkMetric, Missing, Snapshot, Source};

pub(crate) fn derive(snapshot: &mut Snapshot, before: &Snapshot, source: Source) {
    let is_as_before = |(now, before): (&Accelerator, &Accelerator)| {
        let inputs = [DeviceMetric::Id, DeviceMetric::PciBusId, DeviceMetric::LinkCount];
        now.links.generation() == before.links.generation()
            && inputs.iter().all(|&it| now.readings.value(it) == before.readings.value(it))
    };
    let devices = &mut snapshot.accelerators;
    if devices.len() == before.accelerators.len()
        && devices.iter().zip(&before.accelerators).all(is_as_before)
    {
        let edges = snapshot.topology.iter_mut().zip(&before.topology);
        return edges.for_each(|(edge, before)| edge.fabric_links = before.fabric_links);
    }

    let at_address = |device: &Accelerator| {
        let address = device.readings.text(DeviceMetric::PciBusId).ok()?;
        Some((address.to_owned(), Arc::<str>::from(device.id())))
    };
    let ids: HashMap<_, _> = devices.iter().filter_map(at_address).collect();
    for link in devices.iter_mut().flat_map(|device| device.links.rows_for_deriving()) {
        let at = link.measured(LinkMetric::RemotePciBusId).map(|address| address.at);
        let address = link.text(LinkMetric::RemotePciBusId);
        let id = address.and_then(|address| ids.get(address).cloned().ok_or(Missing::Unsupported));
        if link.text(LinkMetric::RemoteId) != id.as_deref().map_err(|&reason| reason) {
            link.set(LinkMetric::RemoteId, id, source, at.unwrap_or_default());
        }
    }

    let reaches: HashMap<_, _> = snapshot
        .accelerators
        .iter()
        .filter_map(|device| Some((device.id(), LinkedPeers::of(device)?)))
        .collect();
    for edge in &mut snapshot.topology {
        let ends = reaches.get(&*edge.a).zip(reaches.get(&*edge.b));
        edge.fabric_links = ends.map(|(a, b)| {
            let direct = a.devices.iter().filter(|&&id| id == &*edge.b).count() as u32;
            direct + a.switch_links.min(b.switch_links)
        });
    }
}

/// The devices and switches that a device's working links lead to.
#[derive(Default)]
struct LinkedPeers<'a> {
    devices: Vec<&'a str>,
    switch_links: u32,
}

impl<'a> LinkedPeers<'a> {
    /// `None` if the device's links cannot be read.
    fn of(device: &'a Accelerator) -> Option<Self> {
        let count = device.readings.integer(DeviceMetric::LinkCount);
        if device.links.is_empty() && !matches!(count, Ok(0) | Err(Missing::Unsupported)) {
            return None;
        }
        let mut reach = Self::default();
        for link in device.links.iter().filter(|link| link.is_up()) {
            match (link.text(LinkMetric::RemoteId), link.text(LinkMetric::RemoteType)) {
                (Ok(id), _) => reach.devices.push(id),
                (_, Ok("switch")) => reach.switch_links += 1,
                // The link leads to a device in this machine, but it is not known to which.
                (_, Ok("hpu") | Err(_)) => return None,
                (_, Ok(_)) => {}
            }
        }
        Some(reach)
    }
}

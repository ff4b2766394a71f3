//! DCGM's own numbers for GPUs and MIG instances, from the tables of `dcgmi discovery`.

use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::drivers::nvml) struct Gpu {
    pub(super) id: u32,
    pub(super) uuid: Arc<str>,
    pub(super) name: Option<Arc<str>>,
    pub(super) address: Option<Arc<str>>,
    /// NVML's number of each GPU instance, and DCGM's.
    pub(super) instances: Vec<(u32, u32)>,
}

fn cells(line: &str) -> Option<(&str, &str)> {
    let (first, second) = line.trim().strip_prefix('|')?.strip_suffix('|')?.split_once('|')?;
    Some((first.trim(), second.trim()))
}

/// Parses `discovery -l`. A GPU without a UUID cannot be identified, and is left out.
pub(super) fn gpus(text: &str) -> Vec<Gpu> {
    let is_count = |line: &&str| line.contains(" found") && !line.starts_with('|');
    let table =
        text.lines().skip_while(|line| !is_count(line)).skip(1).take_while(|line| !is_count(line));
    let mut gpus: Vec<Gpu> = Vec::new();
    for (id, fact) in table.filter_map(cells) {
        gpus.extend(id.parse().map(|id| Gpu { id, ..Gpu::default() }));
        match (gpus.last_mut(), fact.split_once(": ")) {
            (Some(gpu), Some(("Name", name))) => gpu.name = Some(name.into()),
            (Some(gpu), Some(("PCI Bus ID", address))) => {
                gpu.address = crate::pci_address::normalize(address).map(Into::into)
            }
            (Some(gpu), Some(("Device UUID", uuid))) => gpu.uuid = uuid.into(),
            _ => {}
        }
    }
    gpus.retain(|gpu| gpu.uuid.starts_with("GPU-"));
    gpus
}

/// Parses `discovery -c`, which lists each instance under its GPU.
pub(super) fn add_instances(text: &str, gpus: &mut [Gpu]) {
    let mut parent = None;
    for (place, what) in text.lines().filter_map(cells) {
        let entity = what
            .split_once("(EntityID: ")
            .and_then(|(_, id)| id.strip_suffix(')')?.parse::<u32>().ok());
        match place.trim_start_matches(['-', '>', ' ']).split_once(' ') {
            Some(("GPU", _)) => parent = gpus.iter().position(|gpu| what.contains(&*gpu.uuid)),
            Some(("I", numbers)) => {
                let instance =
                    numbers.split_once('/').and_then(|(_, instance)| instance.parse().ok());
                parent
                    .into_iter()
                    .for_each(|parent| gpus[parent].instances.extend(instance.zip(entity)));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_gpus_with_a_uuid_are_listed(id in 0u32..64, count in "1 GPU found\\.|2 GPUs found( \\(Active\\))?\\.", end in "\r?\n") {
            let table = [
                "== a warning ==", &count, "| GPU ID | Device Information |", "| 99 | Error: Cannot get device attributes for GPU. |",
                &format!("| {id} | Name: H100 | |"), "|  | PCI Bus ID: 00000000:19:00.0 |", "|  | Device UUID: GPU-a |",
                "1 NvSwitch found.", "| 7 | Device UUID: GPU-b |",
            ];
            let mut found = gpus(&table.join(&end));
            add_instances("| GPU 0 | GPU GPU-z (EntityID: 1) |\n| -> I 0/1 | GPU Instance (EntityID: 3) |\n| GPU 1 | GPU GPU-a (EntityID: 0) |\n| -> I 1/2 | GPU Instance (EntityID: 8) |\n|  -> CI 1/2/0 | Compute Instance (EntityID: 9) |", &mut found);
            let found: Vec<_> = found.iter().map(|gpu| (gpu.id, &*gpu.uuid, gpu.address.as_deref(), &gpu.instances[..])).collect();
            prop_assert_eq!(found, [(id, "GPU-a", Some("0000:19:00.0"), &[(2, 8)][..])]);
        }
    }
}

//! Which devices, processes and jobs a command shows.

use std::env;
use std::sync::{Arc, Once};

use xpulse_collect::Selection;
use xpulse_model::ProcessMetric::*;
use xpulse_model::catalog::DeviceFamily;
use xpulse_model::history::{DeviceSeries, FAULT_GRACE, HistoryRange, ProcessSpan};
use xpulse_model::{Accelerator, DeviceMetric, PartitionMetric, Process, Snapshot, State};

use crate::failure::warn;
use crate::rocm;

#[derive(Clone, Default)]
pub(crate) struct Filter {
    pub(crate) devices: Selection,
    pub(crate) user: Option<String>,
    pub(crate) job: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) allocation: Option<Allocation>,
}

impl Filter {
    pub(crate) fn apply(&self, mut snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        let named = [("user", &self.user), ("job", &self.job), ("namespace", &self.namespace)];
        let mut words: Vec<_> = named
            .iter()
            .filter_map(|(what, name)| Some(format!("{what} {}", name.as_ref()?)))
            .collect();
        if self.devices.0.is_empty() && words.is_empty() && self.allocation.is_none() {
            return snapshot;
        }
        let shown = Arc::make_mut(&mut snapshot);
        shown.retain_devices(|device| self.devices.takes(device));
        if !words.is_empty() {
            shown.retain_processes(|process| self.takes(process));
            let used: Vec<_> =
                shown.processes.iter().map(|process| process.device_id().to_owned()).collect();
            // A device that has failed lists no processes, and may be the very one that is looked for.
            shown.retain_devices(|device| {
                device.state.is_fault() || used.iter().any(|id| id == device.id())
            });
        } else if let Some(allocation) = &self.allocation {
            allocation.narrow(shown);
            words.push(format!("Slurm job {}; --all shows the node", allocation.job));
        }
        shown.filter = (!words.is_empty()).then(|| words.join(", ").into());
        snapshot
    }

    /// Leaves out only the devices that are not read at all.
    pub(crate) fn of_devices(&self) -> Self {
        Self { devices: self.devices.clone(), ..Self::default() }
    }

    pub(crate) fn names_owners(&self) -> bool {
        self.user.is_some() || self.job.is_some() || self.namespace.is_some()
    }

    /// Says once why `--user` can find nobody among these processes.
    pub(crate) fn warn_of_hidden_users<'a>(&self, processes: impl Iterator<Item = &'a Process>) {
        static WARNING: Once = Once::new();
        if self.user.is_some() && processes.map(|it| it[User].is_ok()).max() == Some(false) {
            WARNING.call_once(|| warn("the processes' users are hidden, so --user matches none. An agent names them only with --remote-token-file, or where /proc shows them"));
        }
    }

    /// Leaves the chosen devices, and what belongs to them.
    pub(crate) fn narrow(&self, past: &mut HistoryRange) {
        let is_chosen = |track: &DeviceSeries| {
            self.devices.takes(&Accelerator::new(State::Ok, past.since, track.identity.clone()))
        };
        let others: Vec<_> =
            past.devices.iter().filter(|it| !is_chosen(it)).map(|it| it.id().to_owned()).collect();
        let stays = |id: &str| others.iter().all(|other| other != id);
        past.devices.retain(|it| stays(it.id()));
        past.holdings.retain(|it| stays(&it.device_id));
        past.events.retain(|it| it.device_id.as_deref().is_none_or(stays));
    }

    /// Leaves what befell the node, and a device while the chosen owners held it or just after.
    pub(crate) fn keep_owners_events(&self, past: &mut HistoryRange) {
        let own: Vec<_> = past.holdings.iter().filter(|it| self.takes(&it.process)).collect();
        past.events.retain(|event| {
            let befell = |held: &&ProcessSpan| {
                event.device_id.as_deref().is_none_or(|id| *id == *held.device_id)
                    && event.time >= held.since
                    && event.time.duration_since(held.until) <= FAULT_GRACE
            };
            !self.names_owners() || own.iter().any(befell)
        });
    }

    pub(crate) fn takes(&self, process: &Process) -> bool {
        let fits = |wanted: &Option<String>, metrics: &[_]| {
            wanted.as_deref().is_none_or(|wanted| {
                metrics.iter().any(|&metric| process.text(metric) == Ok(wanted))
            })
        };
        let is_container = |id: &String| {
            id.len() >= 12 && process.text(ContainerId).is_ok_and(|own| own.starts_with(id))
        };
        fits(&self.user, &[User])
            && fits(&self.namespace, &[PodNamespace])
            && (fits(&self.job, &[SlurmJob, SlurmSluid, WorkloadName, PodName])
                || self.job.as_ref().is_some_and(is_container))
    }
}

/// The devices that Slurm gave to the job that xpulse runs in.
#[derive(Clone)]
pub(crate) struct Allocation {
    job: String,
    /// As CUDA and NVML count them in the job, which its cgroup may have renumbered.
    visible: Option<String>,
    /// As the node counts them.
    node_wide: Option<String>,
    rocr_visible: Option<String>,
    hip_visible: Option<String>,
}

impl Allocation {
    pub(crate) fn of_this_process() -> Option<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let node_wide = variable("SLURM_STEP_GPUS").or(variable("SLURM_JOB_GPUS"));
        Some(Self {
            job: variable("SLURM_JOB_ID")?,
            visible: variable("CUDA_VISIBLE_DEVICES"),
            node_wide,
            rocr_visible: variable("ROCR_VISIBLE_DEVICES"),
            hip_visible: variable("HIP_VISIBLE_DEVICES"),
        })
    }

    /// Leaves the devices and AMD partitions that the job was given, and those that it uses.
    fn narrow(&self, snapshot: &mut Snapshot) {
        let runs_there = |process: &&Process| process.text(SlurmJob) == Ok(&self.job);
        let own: Vec<_> = snapshot.processes.iter().filter(runs_there).cloned().collect();
        let variables = rocm::Variables {
            rocr: self.rocr_visible.as_deref(),
            hip: self.hip_visible.as_deref(),
            node_wide: self.node_wide.as_deref(),
        };
        let rocm_numbers = variables.select(&snapshot.accelerators);
        snapshot.retain_devices(|device| {
            // A failed GPU lists no partitions, so any of them may have been the job's.
            let is_unnamed = device.state.is_fault()
                && (device.readings[DeviceMetric::VendorIndex].is_err()
                    || rocm::is_divided(device));
            let is_given = match DeviceFamily::of(device) {
                DeviceFamily::Amd => {
                    rocm::numbers(device).iter().any(|it| rocm_numbers.contains(it))
                }
                _ => self.holds(device),
            };
            is_unnamed || is_given || own.iter().any(|process| process.device_id() == device.id())
        });
        for gpu in
            snapshot.accelerators.iter_mut().filter(|it| DeviceFamily::of(it) == DeviceFamily::Amd)
        {
            gpu.partitions.retain(|partition| {
                let id = partition.text(PartitionMetric::Id);
                rocm::partition_number(partition).is_some_and(|it| rocm_numbers.contains(&it))
                    || own.iter().any(|process| process.text(PartitionId) == id)
            });
        }
    }

    fn holds(&self, device: &Accelerator) -> bool {
        let list = if DeviceFamily::of(device) == DeviceFamily::Nvidia {
            &self.visible
        } else {
            &self.node_wide
        };
        let names = |word: &str| {
            let partitions =
                device.partitions.iter().filter_map(|it| it.text(PartitionMetric::Id).ok());
            partitions.chain([device.id()]).any(|id| starts_id(word, id))
                || word.parse().is_ok_and(|index| {
                    device.readings.integer(DeviceMetric::VendorIndex) == Ok(index)
                })
        };
        list.as_ref().map_or(device.state != State::Inaccessible, |list| {
            list.split(',').map(str::trim).any(names)
        })
    }
}

/// CUDA and ROCm accept the start of a UUID.
pub(crate) fn starts_id(word: &str, id: &str) -> bool {
    word.len() > 4 && id.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word))
}

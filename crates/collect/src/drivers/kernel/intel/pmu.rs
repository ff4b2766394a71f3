//! Reads the engines' exact busy time through perf events. That requires CAP_PERFMON, or a
//! `perf_event_paranoid` of 0 or less.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

use xpulse_model::Missing;

use crate::drivers::kernel::clients::EngineKind;
use crate::drivers::kernel::device::CommonState;
use crate::hardware::counter_delta::{CounterDelta, share};
use crate::hardware::sysfs::Folder;
use crate::root::list;

/// xe's engine classes, in the order of their numbers.
const XE_CLASSES: [&str; 5] = ["rcs", "bcs", "vcs", "vecs", "ccs"];

struct Counter(File, CounterDelta);

impl Counter {
    fn open(pmu: &Folder, config: u64) -> Option<Self> {
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        let cpu =
            pmu.text("cpumask").ok().and_then(|mask| mask.split([',', '-']).next()?.parse().ok());
        // The first version of perf_event_attr: its type and size, its config, and zeros.
        let attributes = [pmu.number("type").ok()? | 64 << 32, config, 0, 0, 0, 0, 0, 0];
        let (any_process, cpu, no_group): (libc::pid_t, libc::c_int, libc::c_int) =
            (-1, cpu.unwrap_or(0), -1);
        // SAFETY: the kernel reads the 64 bytes that `attributes` says it has.
        let fd = unsafe {
            libc::syscall(
                libc::SYS_perf_event_open,
                attributes.as_ptr(),
                any_process,
                cpu,
                no_group,
                CLOSE_ON_EXEC,
            )
        };
        // SAFETY: a result that is not negative is a new descriptor, which nothing else owns.
        (fd >= 0).then(|| Self(unsafe { File::from_raw_fd(fd as i32) }, CounterDelta::default()))
    }

    fn growth(&mut self) -> Result<(f64, f64), Missing> {
        let mut bytes = [0; 8];
        let count = self.0.read_exact(&mut bytes).map(|()| u64::from_ne_bytes(bytes));
        self.1.since_last(count.map_err(Into::into))
    }
}

struct Engine {
    is_video: bool,
    busy: Counter,
    /// xe counts ticks, and i915 nanoseconds.
    total: Option<Counter>,
}

#[derive(Clone, Copy)]
pub(super) struct BusiestEngineLoads {
    pub(super) any: f64,
    pub(super) video: Result<f64, Missing>,
}

pub(super) struct Pmu(Vec<Engine>);

impl Pmu {
    pub(super) fn open(common: &CommonState) -> Option<Self> {
        let kernel_node = &common.kernel_node;
        let all = Folder(common.context.root.join("/sys/bus/event_source/devices"));
        let address = kernel_node.pci.as_deref()?;
        let own = all.child(format!("{}_{}", kernel_node.driver, address.replace(':', "_")));
        let engines = match &*kernel_node.driver {
            // An open xe counter keeps the GPU powered, so it is used only if the GPU never
            // suspends anyway.
            "xe" if kernel_node.device.text("power/control").as_deref() == Ok("on") => {
                xe_engines(&own)
            }
            "i915" if own.0.exists() => i915_engines(&own),
            "i915" if address.ends_with(":00:02.0") => i915_engines(&all.child("i915")),
            _ => Vec::new(),
        };
        (!engines.is_empty()).then_some(Self(engines))
    }

    pub(super) fn busiest(&mut self) -> Result<BusiestEngineLoads, Missing> {
        let load = |engine: &mut Engine| {
            let busy = engine.busy.growth();
            let total = engine.total.as_mut().map(Counter::growth);
            let (busy, seconds) = busy?;
            Ok((
                engine.is_video,
                share(busy, total.map_or(Ok(seconds * 1e9), |total| total.map(|it| it.0))?)?,
            ))
        };
        // Every counter is read before any failure counts, so that all get their baseline.
        let loads: Vec<Result<_, Missing>> = self.0.iter_mut().map(load).collect();
        let loads = loads.into_iter().collect::<Result<Vec<_>, _>>()?;
        let video = loads.iter().filter(|load| load.0).map(|load| load.1).reduce(f64::max);
        Ok(BusiestEngineLoads {
            any: loads.iter().fold(0.0, |most, load| load.1.max(most)),
            video: video.ok_or(Missing::Unsupported),
        })
    }
}

/// The number in an event's file, such as `config=0x2000`.
fn event(pmu: &Folder, name: &str) -> Option<u64> {
    u64::from_str_radix(pmu.text(&format!("events/{name}")).ok()?.split_once("=0x")?.1, 16).ok()
}

fn i915_engines(pmu: &Folder) -> Vec<Engine> {
    let engine = |name: &String| {
        let busy = Counter::open(pmu, event(pmu, name)?)?;
        Some(Engine { is_video: EngineKind::Video.is_done_by(name), busy, total: None })
    };
    list(pmu.0.join("events"))
        .iter()
        .filter(|name| name.ends_with("-busy"))
        .filter_map(engine)
        .collect()
}

/// xe does not list its engines in sysfs, so each possible one is tried. Opening fails for those
/// that do not exist.
fn xe_engines(pmu: &Folder) -> Vec<Engine> {
    // Such as `config:20-27`.
    let shift = |part: &str| {
        pmu.text(&format!("format/{part}"))
            .ok()?
            .strip_prefix("config:")?
            .split('-')
            .next()?
            .parse()
            .ok()
    };
    let shifts = ["gt", "engine_class", "engine_instance"].map(shift);
    let [active, total] =
        ["engine-active-ticks", "engine-total-ticks"].map(|name| event(pmu, name));
    let engine = |place: [u64; 3]| {
        let config = place
            .iter()
            .zip(shifts)
            .try_fold(0, |config, (part, shift)| Some(config | part.checked_shl(shift?)?))?;
        let busy = Counter::open(pmu, config | active?)?;
        let total = Counter::open(pmu, config | total?)?;
        Some(Engine {
            is_video: EngineKind::Video.is_done_by(XE_CLASSES[place[1] as usize]),
            busy,
            total: Some(total),
        })
    };
    let classes = (0..4).flat_map(|gt| (0..XE_CLASSES.len() as u64).map(move |class| (gt, class)));
    classes
        .flat_map(|(gt, class)| (0..8).map_while(move |instance| engine([gt, class, instance])))
        .collect()
}

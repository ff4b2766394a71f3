//! A made-up machine for `--demo`. It shares no code with the real drivers, and proves nothing
//! about them.

mod gpu;
mod host;
mod job;
mod other;

use std::sync::Arc;

use self::gpu::SimulatedGpu;
use self::host::SimulatedHost;
use self::job::Job;
use self::other::{ARC, ASCEND, GAUDI, INSTINCT, Product, Simulated};
use super::{Context, Driver};
use crate::protocol::Verdict;
use crate::worker::Lanes;

struct Scenario {
    name: &'static str,
    about: &'static str,
    gpus: u32,
    /// The GPU whose cooling has failed.
    hot_gpu: Option<u32>,
    /// Other vendors' devices, and how many of each.
    others: &'static [(&'static Product, u32)],
}

/// The first is the default.
const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "training",
        about: "eight H100s training one model, with GPU 3 too hot",
        gpus: 8,
        hot_gpu: Some(3),
        others: &[],
    },
    Scenario {
        name: "single",
        about: "one H100 training a model",
        gpus: 1,
        hot_gpu: None,
        others: &[],
    },
    Scenario {
        name: "gaudi",
        about: "eight Gaudi2 cards training one model",
        gpus: 0,
        hot_gpu: None,
        others: &[(GAUDI, 8)],
    },
    Scenario {
        name: "ascend",
        about: "eight Ascend 910B chips training one model",
        gpus: 0,
        hot_gpu: None,
        others: &[(ASCEND, 8)],
    },
    Scenario {
        name: "mixed",
        about: "a device of each kind",
        gpus: 1,
        hot_gpu: None,
        others: &[(GAUDI, 1), (ASCEND, 1), (INSTINCT, 1), (ARC, 1)],
    },
];

/// The names that `--demo` accepts, the default first.
pub fn demo_scenarios() -> impl Iterator<Item = &'static str> {
    SCENARIOS.iter().map(|scenario| scenario.name)
}

pub(super) fn create(context: Context) -> Box<dyn Driver> {
    let named = SCENARIOS.iter().find(|known| Some(known.name) == context.scenario.as_deref());
    Box::new(named.unwrap_or(&SCENARIOS[0]))
}

impl Driver for &'static Scenario {
    fn scan(&mut self, lanes: &mut Lanes) -> Result<String, Verdict> {
        if lanes.len() == 0 {
            let job = Arc::new(Job::start(self.gpus));
            for index in 0..self.gpus {
                lanes.add(Arc::new(SimulatedGpu::new(&job, index, self.hot_gpu == Some(index))));
            }
            for &(product, count) in self.others {
                for vendor_index in 0..count {
                    lanes.add(Arc::new(Simulated {
                        job: job.clone(),
                        product,
                        index: lanes.len(),
                        vendor_index,
                    }));
                }
            }
            lanes.add(Arc::new(SimulatedHost(job)));
        }
        Ok(format!("Everything is simulated: {}.", self.about))
    }
}

//! The names of this node's pods, in a worker of their own so that no server can hold up a sample.

mod api;
mod logs;
mod workload;

use std::sync::Arc;

use parking_lot::Mutex;
use xpulse_model::{MonoTime, Source};

use self::api::Api;
use crate::clock;
use crate::driver::Tier::{Fast, Normal};
use crate::driver::{Batch, DeviceSink, Probe, StatusReporter};
use crate::driver::{Context, Device, Driver};
use crate::ipc::{DeviceError, DriverError, DriverStatus, Identity, Pods, Update};

pub(crate) fn create(context: Context) -> Box<dyn Driver> {
    Box::new(Kubernetes(context))
}

struct Kubernetes(Context);

impl Driver for Kubernetes {
    fn scan(&mut self, devices: &mut DeviceSink) -> Result<String, DriverStatus> {
        if devices.len() == 0 {
            let api = Api::of_this_pod(&self.0.root);
            if api.is_none() && !logs::exist(&self.0.root) {
                let cure =
                    "On a Kubernetes node, mount /var/log/pods or set NODE_NAME in xpulse's pod.";
                return Err(DriverStatus::Absent(DriverError::new(
                    "There are no pods' logs, and no API server to ask.",
                    cure,
                )));
            }
            let (context, reporter) = (self.0.clone(), devices.reporter());
            devices.add(Arc::new(Node {
                context,
                reporter,
                api: api.map(Mutex::new),
                known: Mutex::default(),
            }));
        }
        Ok("Pods are named from /var/log/pods, and workloads are inferred. Set NODE_NAME in a pod to ask the API.".into())
    }
}

struct Node {
    context: Context,
    reporter: StatusReporter,
    api: Option<Mutex<Api>>,
    known: Mutex<PodCache>,
}

#[derive(Default)]
struct PodCache {
    by_logs: Pods,
    by_api: Pods,
    looked: Option<MonoTime>,
    /// When the server is to be asked again; at once if the logs have changed.
    next_request: MonoTime,
}

impl Device for Arc<Node> {
    type Handle = Node;

    const SOURCE: Source = Source::Kubernetes;
    // On two threads, so that the logs are read while the server keeps silent.
    const PROBES: &'static [Probe<Node>] = &[
        Probe::new(Fast, "pods' logs", Node::read_logs),
        Probe::new(Normal, "API server", Node::ask_server),
    ];

    fn identity(&self) -> Option<Identity> {
        None
    }

    fn open(&mut self) -> Result<Self, DeviceError> {
        Ok(self.clone())
    }
}

impl PodCache {
    fn report(&self, batch: &mut Batch) {
        let mut pods = self.by_logs.clone();
        for (uid, mut pod) in self.by_api.clone() {
            pod.containers.extend(pods.remove(&uid).into_iter().flat_map(|pod| pod.containers));
            pods.insert(uid, pod);
        }
        batch.list(Update::Pods(pods));
    }
}

impl Node {
    fn read_logs(&self, batch: &mut Batch) {
        let (mut known, now) = (self.known.lock(), clock::now());
        batch.answered();
        if known.looked.is_none_or(|at| now.since(at) >= self.context.tiers.normal) {
            let pods = logs::pods(&self.context.root);
            known.looked = Some(now);
            if pods != known.by_logs {
                (known.by_logs, known.next_request) = (pods, now);
                known.report(batch);
            }
        }
    }

    fn ask_server(&self, batch: &mut Batch) {
        let (Some(api), tiers, now) = (&self.api, self.context.tiers, clock::now()) else { return };
        batch.answered();
        if now < self.known.lock().next_request {
            return;
        }
        let (answer, mut known) = (api.lock().pods(), self.known.lock());
        let is_settled = answer.is_ok() && !known.by_logs.is_empty();
        if known.next_request <= now {
            known.next_request = now + if is_settled { tiers.inventory } else { tiers.slow };
        }
        let status = answer.map(|pods| {
            let message = format!("The API server names this node's pods: {}.", pods.len());
            known.by_api = pods;
            message
        });
        self.reporter.report_on(
            "kubernetes",
            status.map_or_else(DriverStatus::Failed, DriverStatus::Working),
        );
        known.report(batch);
    }
}

//! The names of this node's pods, in a worker of their own so that no server can hold up a sample.

mod api;
mod logs;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xpulse_model::ProcessMetric::*;
use xpulse_model::{Moment, Process, Source};

use self::api::Api;
use self::workload::Workload;
use crate::clock;
use crate::drivers::{Context, Device, Driver};
use crate::protocol::{Identity, Problem, Trouble, Update, Verdict};
use crate::worker::Tier::{Fast, Normal};
use crate::worker::{Batch, Lanes, Probe, Reporter};

/// By UID.
pub(crate) type Pods = BTreeMap<Arc<str>, Pod>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pod {
    name: Arc<str>,
    namespace: Arc<str>,
    workload: Option<Workload>,
    /// Their names, by their ids.
    containers: BTreeMap<Arc<str>, Arc<str>>,
}

/// Adds the names of a process's pod, where it has one and they are known.
pub(crate) fn describe(pods: &Pods, row: &mut Process, now: Moment) {
    let Some(pod) = row.text(PodUid).ok().and_then(|uid| pods.get(uid)) else { return };
    let container = row.text(ContainerId).ok().and_then(|id| pod.containers.get(id));
    let (kind, name) = pod.workload.as_ref().map(|it| (&it.kind, &it.name)).unzip();
    for (metric, text) in [
        (PodName, Some(&pod.name)),
        (PodNamespace, Some(&pod.namespace)),
        (PodContainer, container),
        (WorkloadKind, kind),
        (WorkloadName, name),
    ] {
        text.into_iter()
            .for_each(|text| row.set(metric, Ok(text.clone()), Source::Kubernetes, now));
    }
    pod.workload
        .iter()
        .for_each(|it| row.set(WorkloadInferred, Ok(it.is_inferred), Source::Kubernetes, now));
}

pub(crate) fn create(context: Context) -> Box<dyn Driver> {
    Box::new(Kubernetes(context))
}

struct Kubernetes(Context);

impl Driver for Kubernetes {
    fn scan(&mut self, lanes: &mut Lanes) -> Result<String, Verdict> {
        if lanes.len() == 0 {
            let api = Api::of_this_pod(&self.0.root);
            if api.is_none() && !logs::exist(&self.0.root) {
                let cure =
                    "On a Kubernetes node, mount /var/log/pods or set NODE_NAME in xpulse's pod.";
                return Err(Verdict::Absent(Problem::new(
                    "There are no pods' logs, and no API server to ask.",
                    cure,
                )));
            }
            let (context, reporter) = (self.0.clone(), lanes.reporter());
            lanes.add(Arc::new(Node {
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
    reporter: Reporter,
    api: Option<Mutex<Api>>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_logs: Pods,
    by_api: Pods,
    looked: Option<Moment>,
    /// When the server is to be asked again; at once if the logs have changed.
    next_request: Moment,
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

    fn attend(&mut self) -> Result<Self, Trouble> {
        Ok(self.clone())
    }
}

impl Known {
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
        let verdict = answer.map(|pods| {
            let message = format!("The API server names this node's pods: {}.", pods.len());
            known.by_api = pods;
            message
        });
        self.reporter.tell("kubernetes", verdict.map_or_else(Verdict::Failed, Verdict::Working));
        known.report(batch);
    }
}

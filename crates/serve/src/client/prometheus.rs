//! A fleet as Prometheus knows it, from xpulse's series or from dcgm-exporter's.

use std::collections::BTreeMap;

use serde::Deserialize;
use xpulse_model::fleet::{DeviceSummary, FindingSummary, NodeResponse, Summary};
use xpulse_model::{HealthStatus, Severity, State, Xid};

use super::http::{Endpoint, Fault};

const MAX_ANSWER: usize = 128 << 20;
const STALE_AFTER_S: f64 = 150.0;

#[derive(Deserialize)]
struct Answer {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: Labels,
    value: (f64, String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    instance: String,
    #[serde(alias = "gpu")]
    index: Option<String>,
    #[serde(alias = "Hostname")]
    hostname: Option<String>,
    #[serde(alias = "modelName")]
    name: Option<String>,
    #[serde(alias = "hpc_job")]
    slurm_job: Option<String>,
    namespace: Option<String>,
    #[serde(alias = "pod")]
    workload: Option<String>,
    simulated: Option<String>,
    state: Option<String>,
    status: Option<String>,
    code: Option<String>,
    severity: Option<String>,
}

#[derive(Default)]
struct Node {
    summary: Summary,
    tiles: BTreeMap<u64, DeviceSummary>,
    is_down: bool,
}

impl Node {
    fn tile(&mut self, labels: &Labels) -> &mut DeviceSummary {
        let index = labels.index.as_deref().and_then(|it| it.parse().ok()).unwrap_or(0);
        let (util_percent, load_percent, memory_percent, temp_c, power_w, job) = Default::default();
        let new = DeviceSummary {
            index,
            state: State::Ok,
            health: HealthStatus::Unknown,
            util_percent,
            load_percent,
            memory_percent,
            temp_c,
            power_w,
            job,
        };
        self.tiles.entry(index).or_insert(new)
    }

    fn find(&mut self, labels: &Labels, code: &str, severity: Severity, what: &str) {
        let device_index = labels.index.is_some().then(|| self.tile(labels).index);
        let text = match device_index {
            Some(index) => format!("Device {index}: {what}"),
            None => format!("This node: {what}"),
        };
        let code = code.to_owned().into();
        self.summary.findings.push(FindingSummary { code, severity, text, device_index });
    }

    fn condemn(&mut self, labels: &Labels, code: &str, severity: Severity, what: &str) {
        let health = &mut self.tile(labels).health;
        *health = (*health).max(if severity == Severity::Critical {
            HealthStatus::Critical
        } else {
            HealthStatus::Warning
        });
        self.find(labels, code, severity, what);
    }
}

type Apply = fn(&mut Node, &Labels, f64);

fn identify(node: &mut Node, labels: &Labels, _: f64) {
    node.summary.node.hostname =
        labels.hostname.as_deref().map(Into::into).or(node.summary.node.hostname.take());
    node.summary.node.simulated |= labels.simulated.is_some();
    node.summary.model = labels.name.clone().or(node.summary.model.take());
}

fn age(node: &mut Node, _: &Labels, seconds: f64) {
    (node.summary.age_s, node.summary.stale) = (seconds, seconds > STALE_AFTER_S);
}

fn own(node: &mut Node, labels: &Labels, _: f64) {
    let pod = labels
        .namespace
        .as_ref()
        .zip(labels.workload.as_ref())
        .map(|(namespace, name)| format!("{namespace}/{name}"));
    node.tile(labels).job = labels.slurm_job.as_ref().map(|id| format!("job {id}")).or(pod);
}

/// The queries of xpulse's series, and of dcgm-exporter's for the nodes that lack those.
#[rustfmt::skip]
const QUERIES: &[(&str, &str, Apply)] = &[
    ("max by (instance, hostname, simulated) (xpulse_node_info)", "max by (instance, Hostname) (DCGM_FI_DEV_GPU_TEMP)", identify),
    ("max by (instance, name) (xpulse_device_info)", "max by (instance, hostname, modelName) (DCGM_FI_DEV_GPU_TEMP)", identify),
    ("max by (instance) (time() - timestamp(xpulse_snapshot_age_seconds) + xpulse_snapshot_age_seconds)",
        "min by (instance) (time() - timestamp(DCGM_FI_DEV_GPU_TEMP))", age),
    ("max by (instance, index) (xpulse_utilization_ratio) * 100", "max by (instance, gpu) (DCGM_FI_DEV_GPU_UTIL)",
        |node, labels, value| node.tile(labels).util_percent = Some(value)),
    ("max by (instance, index) (avg_over_time(xpulse_effective_utilization_ratio[2m]) and xpulse_effective_utilization_ratio) * 100",
        "max by (instance, gpu) (avg_over_time(DCGM_FI_DEV_GPU_UTIL[2m]) and DCGM_FI_DEV_GPU_UTIL)",
        |node, labels, value| node.tile(labels).load_percent = Some(value)),
    ("max by (instance, index) (xpulse_memory_used_bytes / xpulse_memory_total_bytes) * 100",
        "max by (instance, gpu) (DCGM_FI_DEV_FB_USED / (DCGM_FI_DEV_FB_USED + DCGM_FI_DEV_FB_FREE)) * 100",
        |node, labels, value| node.tile(labels).memory_percent = Some(value)),
    ("max by (instance, index) (xpulse_temperature_celsius)", "max by (instance, gpu) (DCGM_FI_DEV_GPU_TEMP)",
        |node, labels, value| node.tile(labels).temp_c = Some(value)),
    ("max by (instance, index) (xpulse_power_watts)", "max by (instance, gpu) (DCGM_FI_DEV_POWER_USAGE)",
        |node, labels, value| node.tile(labels).power_w = Some(value)),
    ("max by (instance, index, slurm_job, namespace, workload) (xpulse_device_job_info)",
        r#"max by (instance, gpu, hpc_job) (DCGM_FI_DEV_GPU_TEMP{hpc_job!=""})"#, own),
    (r#"max by (instance, index, state) (xpulse_device_state{state!="ok"})"#, "",
        |node, labels, _| node.tile(labels).state = labels.state.as_deref().and_then(State::named).unwrap_or(State::Inaccessible)),
    ("max by (instance, index, status) (xpulse_health_status == 1)", "",
        |node, labels, _| node.tile(labels).health = labels.status.as_deref().and_then(HealthStatus::named).unwrap_or(HealthStatus::Unknown)),
    (r#"max by (instance, index, code, severity) (xpulse_finding{caused_by=""})"#, "", |node, labels, _| {
        let (code, severity) = (labels.code.as_deref().unwrap_or_default(), labels.severity.as_deref().and_then(Severity::named));
        node.find(labels, code, severity.unwrap_or(Severity::Warning), &code.replace('_', " "));
    }),
    (r#"max by (instance) (xpulse_collector_up{collector!="kubernetes"} == 0)"#, "", |node, _, _| {
        node.summary.findings.push(FindingSummary { code: "collector_failed".into(), severity: Severity::Warning, text: "A collector does not work".into(), device_index: None });
    }),
    ("", "max by (instance, gpu) (DCGM_FI_DEV_ROW_REMAP_FAILURE > 0)",
        |node, labels, _| node.condemn(labels, "remap_failure", Severity::Critical, "bad memory")),
    ("", "max by (instance, gpu) (DCGM_FI_DEV_XID_ERRORS > 0)", |node, labels, code| match Xid::of(code as u32, "") {
        xid if xid.severity > Severity::Info => node.condemn(labels, "xid", xid.severity, &format!("its last Xid was {code}: {}", xid.meaning)),
        _ => {}
    }),
    // A target that is down has no series of its own, so it is known by those of its scrape job.
    ("up == 0 and on (job) last_over_time(xpulse_node_info[1h])", "up == 0 and on (job) DCGM_FI_DEV_GPU_TEMP", |node, _, _| node.is_down = true),
];

pub(super) async fn nodes(server: &Endpoint) -> Result<Vec<NodeResponse>, Fault> {
    // Most fleets have one exporter, and looking for the other's nodes series by series takes long.
    let has =
        async |query: &str| Ok::<_, Fault>(!ask(server.clone(), query.into()).await?.is_empty());
    let has_dcgm = has(
        "count(count by (instance) (DCGM_FI_DEV_GPU_TEMP) unless on (instance) xpulse_node_info)",
    )
    .await?;
    let asked = QUERIES.iter().flat_map(|&(own, theirs, apply)| {
        let theirs = (has_dcgm && !theirs.is_empty())
            .then(|| format!("({theirs}) unless on (instance) xpulse_node_info"));
        let both = (!own.is_empty()).then(|| own.into()).into_iter().chain(theirs);
        both.map(move |query| (tokio::spawn(ask(server.clone(), query)), apply))
    });
    let mut nodes = BTreeMap::<String, Node>::new();
    for (task, apply) in asked.collect::<Vec<_>>() {
        for Series { metric, value } in task.await?? {
            if let Some(value) = value.1.parse::<f64>().ok().filter(|it| it.is_finite()) {
                apply(nodes.entry(metric.instance.clone()).or_default(), &metric, value.round());
            }
        }
    }
    let heard = |(instance, Node { mut summary, tiles, is_down }): (String, Node)| {
        summary.findings.sort_by_key(|it| std::cmp::Reverse(it.severity));
        (summary.device_count, summary.devices) = (tiles.len(), tiles.into_values().collect());
        // An address says less than a host's name, unless the name is in it.
        let is_address = instance.parse::<std::net::SocketAddr>().is_ok();
        let name = summary
            .node
            .hostname
            .as_deref()
            .filter(|_| is_address)
            .map_or(instance.clone(), |host| format!("{host} ({instance})"));
        let answer =
            Some(if is_down { Err("Prometheus cannot scrape it".into()) } else { Ok(summary) });
        NodeResponse { name, url: format!("http://{instance}"), answer }
    };
    Ok(nodes.into_iter().map(heard).collect())
}

async fn ask(server: Endpoint, query: String) -> Result<Vec<Series>, Fault> {
    let target = format!(
        "/api/v1/query?query={}",
        form_urlencoded::byte_serialize(query.as_bytes()).collect::<String>()
    );
    let answer: Answer = serde_json::from_slice(&server.get(&target, MAX_ANSWER).await?)
        .or(Err("what answers is not Prometheus"))?;
    Ok(answer.data.result)
}

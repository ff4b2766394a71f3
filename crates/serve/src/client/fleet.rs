//! Polls a fleet. Each node has a task of its own, so none waits for another.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::{Instant, sleep, sleep_until};
use xpulse_model::fleet::{NodeResponse, Summary};

use super::http::{Credentials, Endpoint, Fault};
use super::{block_on, prometheus, within};
use crate::summary::SCHEMA;

const MAX_SUMMARY: usize = 16 << 10;
const MIN_PROMETHEUS_INTERVAL: Duration = Duration::from_secs(5);

/// Where the nodes come from.
pub enum Roster {
    Hosts(Vec<String>),
    Prometheus(String),
}

enum Targets {
    Agents(Vec<(String, Endpoint)>),
    Prometheus(Endpoint),
}

pub struct Watch {
    targets: Targets,
    timeout: Duration,
}

impl Watch {
    pub fn new(
        roster: Roster,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Self, String> {
        // Each node takes a descriptor.
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let agent = |host: String| {
            let endpoint = Endpoint::parse(&host, crate::DEFAULT_PORT, credentials)?;
            Ok::<_, String>((host.rsplit("://").next().unwrap_or(&host).into(), endpoint))
        };
        let targets = match roster {
            Roster::Hosts(hosts) => {
                Targets::Agents(hosts.into_iter().map(agent).collect::<Result<_, _>>()?)
            }
            Roster::Prometheus(url) => {
                Targets::Prometheus(Endpoint::parse(&url, 9090, &credentials.without_token())?)
            }
        };
        Ok(Self { targets, timeout })
    }

    pub fn once(&self) -> Result<Vec<NodeResponse>, String> {
        let agents = match &self.targets {
            Targets::Agents(agents) => agents,
            Targets::Prometheus(server) => {
                return block_on(within(self.timeout, prometheus::nodes(server)))
                    .map_err(|fault| format!("{server}: {fault}"));
            }
        };
        let all = async {
            let tasks: Vec<_> =
                agents.iter().map(|it| tokio::spawn(ask(it.1.clone(), self.timeout))).collect();
            let mut heard = unheard(agents);
            for (node, task) in heard.iter_mut().zip(tasks) {
                node.answer = Some(task.await?);
            }
            Ok(heard)
        };
        block_on(all).map_err(|fault| fault.to_string())
    }

    /// Tells all that has been heard, once an interval, for ever.
    pub fn run(&self, interval: Duration, mut tell: impl FnMut(Result<Vec<NodeResponse>, String>)) {
        let Targets::Agents(agents) = &self.targets else {
            loop {
                tell(self.once());
                std::thread::sleep(interval.max(MIN_PROMETHEUS_INTERVAL));
            }
        };
        let heard = Arc::new(Mutex::new(unheard(agents)));
        let ended = block_on::<()>(async {
            for (at, (_, endpoint)) in agents.iter().cloned().enumerate() {
                let (heard, timeout) = (heard.clone(), self.timeout);
                tokio::spawn(async move {
                    loop {
                        let next = Instant::now() + interval;
                        let answer = ask(endpoint.clone(), timeout).await;
                        heard.lock().unwrap_or_else(PoisonError::into_inner)[at].answer =
                            Some(answer);
                        sleep_until(next).await;
                    }
                });
            }
            loop {
                let all = heard.lock().unwrap_or_else(PoisonError::into_inner).clone();
                let is_starting = all.iter().any(|it| it.answer.is_none());
                tell(Ok(all));
                sleep(if is_starting { Duration::from_millis(100) } else { interval }).await;
            }
        });
        tell(ended.map(|()| Vec::new()).map_err(|fault| fault.to_string()));
    }
}

fn unheard(agents: &[(String, Endpoint)]) -> Vec<NodeResponse> {
    agents
        .iter()
        .map(|(name, endpoint)| NodeResponse {
            name: name.clone(),
            url: endpoint.to_string(),
            answer: None,
        })
        .collect()
}

async fn ask(endpoint: Endpoint, timeout: Duration) -> Result<Summary, String> {
    let summary = async {
        let json: serde_json::Value =
            serde_json::from_slice(&endpoint.get("/api/v1/summary", MAX_SUMMARY).await?)
                .unwrap_or_default();
        if json["schema"] == SCHEMA {
            Ok::<_, Fault>(serde_json::from_value(json)?)
        } else {
            Err("what answers is no xpulse agent".into())
        }
    };
    within(timeout, summary).await.map_err(|fault| fault.to_string())
}

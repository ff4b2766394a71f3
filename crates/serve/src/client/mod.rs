//! Reads agents and Prometheus. Nothing that they send is trusted.

mod http;
mod prometheus;
mod watch;

use std::path::PathBuf;
use std::time::Duration;

use http_body_util::BodyExt;
use xpulse_model::Snapshot;
use xpulse_model::history::{HistoryRange, Query};

pub use self::http::Credentials;
use self::http::{Endpoint, Fault, Refusal};
pub use self::watch::{Roster, Watch};
use crate::MAX_LINE;

const MAX_PAST: usize = 256 << 20;

/// Several of a stream's heartbeats.
const MAX_SILENCE: Duration = Duration::from_secs(7);

#[derive(Clone)]
pub struct Agent {
    endpoint: Endpoint,
    timeout: Duration,
}

impl Agent {
    pub fn at(url: &str, credentials: &Credentials, timeout: Duration) -> Result<Self, String> {
        Ok(Self { endpoint: Endpoint::parse(url, crate::DEFAULT_PORT, credentials)?, timeout })
    }

    /// `None` if no agent listens there.
    pub fn local(socket: PathBuf, timeout: Duration) -> Option<Self> {
        use rustix::net::{
            AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with,
        };
        let probe = socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
            None,
        )
        .ok()?;
        connect(probe, &SocketAddrUnix::new(&socket).ok()?)
            .ok()
            .map(|()| Self { endpoint: Endpoint::Socket(socket), timeout })
    }

    /// Its URL, or the path of its socket.
    pub fn address(&self) -> String {
        self.endpoint.to_string()
    }

    pub fn pid(&self) -> Result<i32, String> {
        let Endpoint::Socket(socket) = &self.endpoint else {
            return Err("it is not on this machine".into());
        };
        let pid = self.finish(async { Ok(http::connect_locally(socket).await?.1) })?;
        pid.filter(|&pid| pid > 0).ok_or("the agent is in another PID namespace".into())
    }

    pub fn snapshot(&self) -> Result<Snapshot, String> {
        self.finish(async {
            Ok(Snapshot::from_json(&self.endpoint.get("/api/v1/snapshot", MAX_LINE).await?)?)
        })
    }

    /// `None` if the agent keeps no history.
    pub fn past(&self, query: &Query) -> Result<Option<HistoryRange>, String> {
        let step = query.step.map_or("none".into(), |step| step.max(0).to_string());
        let fields =
            query.keys.as_ref().map_or(String::new(), |keys| format!("&fields={}", keys.join(",")));
        let target = format!(
            "/api/v1/history?since={}&until={}&step={step}{fields}",
            query.since, query.until
        );
        self.finish(async {
            let past: HistoryRange = match self.endpoint.get(&target, MAX_PAST).await {
                Err(fault) if fault.downcast_ref().is_some_and(Refusal::says_no_history) => {
                    return Ok(None);
                }
                body => serde_json::from_slice(&body?)?,
            };
            if (1..=1 << 31).contains(&past.step_s) {
                Ok(Some(past))
            } else {
                Err("its answer has an impossible step".into())
            }
        })
    }

    /// Hands over each snapshot, and `None` for each heartbeat, until `take` returns false.
    pub fn follow(&self, mut take: impl FnMut(Option<Snapshot>) -> bool) -> Result<(), String> {
        let follow = async {
            let (mut body, mut line) =
                (within(self.timeout, self.endpoint.open("/api/v1/stream")).await?, Vec::new());
            loop {
                let frame = within(MAX_SILENCE, async {
                    Ok(body.frame().await.ok_or("it closed the stream")??)
                })
                .await?;
                for part in
                    frame.into_data().unwrap_or_default().split_inclusive(|&byte| byte == b'\n')
                {
                    line.extend(part);
                    if line.len() > MAX_LINE {
                        return Err("it sent a line of over 16 MiB".into());
                    }
                    let Some(whole) = line.ends_with(b"\n").then(|| std::mem::take(&mut line))
                    else {
                        continue;
                    };
                    if !take((whole.len() > 2).then(|| Snapshot::from_json(&whole)).transpose()?) {
                        return Ok(());
                    }
                }
            }
        };
        block_on(follow).map_err(|fault| format!("{}: {fault}", self.endpoint))
    }

    fn finish<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, String> {
        block_on(within(self.timeout, work)).map_err(|fault| format!("{}: {fault}", self.endpoint))
    }
}

async fn within<T>(
    time: Duration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    tokio::time::timeout(time, work)
        .await
        .map_err(|_| format!("no answer within {}", xpulse_model::human::span(time)))?
}

fn block_on<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let runtime = crate::runtime()?;
    let outcome = runtime.block_on(work);
    // A name that is still being looked up is not waited for.
    runtime.shutdown_background();
    outcome
}

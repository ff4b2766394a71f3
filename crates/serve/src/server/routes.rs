//! The routes. All of them only read.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::channel::Channel;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use jiff::{SignedDuration, Timestamp};
use tokio::time::timeout;
use xpulse_model::past::{self, Query};

use super::Shared;
use super::access::{self, Door, Refusal};
use crate::metrics;
use crate::redact::{self, Audience};
use crate::summary::{self, Labelled};

type Body = BoxBody<Bytes, Infallible>;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";
const INDEX: &str = "xpulse agent\n\n/metrics\n/healthz\n/api/v1/snapshot\n/api/v1/summary\n/api/v1/stream\n/api/v1/events\n/api/v1/history\n";

/// Of one device in one answer: its buckets times its metrics.
const MOST_VALUES: i64 = 40_000;
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(30);

/// A stream that has nothing to say sends an empty line this often, to show that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub(super) async fn answer(request: &Parts, door: Door, shared: Arc<Shared>) -> Response<Body> {
    let (status, (kind, body)) = match route(request, door, shared).await {
        Ok(found) => (StatusCode::OK, found),
        Err((status, why)) => (status, (TEXT, whole(why + "\n"))),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let always = [
        (header::CONTENT_TYPE, kind),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let particular = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "GET, HEAD")),
        _ => None,
    };
    response.headers_mut().extend(
        always
            .into_iter()
            .chain(particular)
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed()
}

async fn route(
    request: &Parts,
    door: Door,
    shared: Arc<Shared>,
) -> Result<(&'static str, Body), Refusal> {
    let (audience, board) = (access::audience(request, door, &shared)?, &shared.board);
    if ![Method::GET, Method::HEAD].contains(&request.method) {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "this agent can only be read".into()));
    }
    let posting = board.current();
    Ok(match request.uri.path() {
        "/" => (TEXT, whole(INDEX)),
        "/healthz" if posting.is_stale => {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "stalled".into()));
        }
        "/healthz" => (TEXT, whole("ok\n")),
        "/metrics" => (
            "text/plain; version=0.0.4; charset=utf-8",
            whole(metrics::text(&posting, &board.tally(), shared.config.dcgm_series)),
        ),
        "/api/v1/snapshot" => (JSON, whole(posting.line(audience))),
        "/api/v1/summary" => (JSON, whole(summary::json(&posting, &board.tally()))),
        "/api/v1/stream" => ("application/x-ndjson", stream(audience, shared)),
        path @ ("/api/v1/events" | "/api/v1/history") => {
            let only_events = path.ends_with("events");
            let query = query(request.uri.query().unwrap_or_default(), only_events)
                .map_err(|why| (StatusCode::BAD_REQUEST, why))?;
            (JSON, past(query, only_events, audience, shared).await?)
        }
        _ => return Err((StatusCode::NOT_FOUND, "there is no such route; / lists them".into())),
    })
}

/// A reader that falls behind misses snapshots, and costs no memory.
fn stream(audience: Audience, shared: Arc<Shared>) -> Body {
    let (mut sender, body) = Channel::new(1);
    tokio::spawn(async move {
        let mut latest = shared.board.latest.subscribe();
        let mut line = shared.board.current().line(audience);
        while sender.send_data(line).await.is_ok() {
            let has_changed = timeout(HEARTBEAT, latest.changed()).await.is_ok();
            let posting = shared.board.current();
            line =
                if has_changed || posting.is_stale { posting.line(audience) } else { "\n".into() };
        }
    });
    body.boxed()
}

/// A query runs away from the thread that serves. It keeps its turn until its answer has been taken
/// or given up on, which bounds the memory that answers hold.
async fn past(
    query: Query,
    only_events: bool,
    audience: Audience,
    shared: Arc<Shared>,
) -> Result<Body, Refusal> {
    let failed = |why: String| (StatusCode::SERVICE_UNAVAILABLE, why);
    let turn = shared.queries.clone().acquire_owned().await;
    let read = move || {
        let archive = shared
            .archive
            .as_ref()
            .ok_or((StatusCode::NOT_FOUND, "this agent keeps no history".into()))?;
        let mut past = archive(&query).map_err(failed)?;
        past.node = shared.board.current().snapshot.node.clone();
        redact::past(&mut past, audience);
        let json = match only_events {
            true => serde_json::to_vec(&past.events),
            false => serde_json::to_vec(&Labelled { schema: "xpulse.history/v1", content: past }),
        };
        json.map(|json| (json, turn)).map_err(|error| failed(error.to_string()))
    };
    let (json, turn) =
        tokio::task::spawn_blocking(read).await.map_err(|error| failed(error.to_string()))??;
    let (mut sender, body) = Channel::new(1);
    tokio::spawn(timeout(LONGEST_DOWNLOAD, async move {
        let _turn = turn;
        for part in json.chunks(32 << 10) {
            sender.send_data(Bytes::copy_from_slice(part)).await.ok()?;
        }
        Some(())
    }));
    Ok(body.boxed())
}

fn query(text: &str, only_events: bool) -> Result<Query, String> {
    let now = Timestamp::now();
    let mut query = Query::finest(now - SignedDuration::from_hours(1), now);
    for (name, value) in form_urlencoded::parse(text.as_bytes()) {
        let time = || value.parse().map_err(|_| format!("{name} must be an RFC 3339 time"));
        let key = |word: &str| {
            past::keys()
                .find(|&key| key == word.strip_prefix("host.").unwrap_or(word))
                .ok_or("fields must be among those that history keeps")
        };
        match &*name {
            "since" => query.since = time()?,
            "until" => query.until = time()?,
            "step" if value == "none" => query.step = None,
            "step" => {
                query.step = Some(
                    value.parse::<u32>().or(Err("step must be whole seconds, or none"))?.into(),
                )
            }
            "fields" => query.keys = Some(value.split(',').map(key).collect::<Result<_, _>>()?),
            _ => return Err("the parameters are since, until, step and fields".into()),
        }
    }
    if query.since > query.until {
        return Err("since must not be after until".into());
    }
    let mut seen = BTreeSet::new();
    query.keys.iter_mut().for_each(|keys| keys.retain(|&key| seen.insert(key)));
    let most_buckets =
        MOST_VALUES / query.keys.as_ref().map_or(past::DEVICE_METRICS.len(), Vec::len) as i64;
    Ok(Query {
        step: query.step.filter(|_| !only_events),
        most_buckets: most_buckets.min(query.most_buckets),
        ..query
    })
}

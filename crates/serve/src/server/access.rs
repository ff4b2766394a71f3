//! Who may ask for what.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use tokio::net::unix::UCred;

use super::Shared;
use crate::hide::Visibility;
use crate::redact::Audience;

/// Where a request came in.
#[derive(Clone, Copy)]
pub(super) enum Door {
    /// With the credentials that the kernel gives for the caller.
    Socket(UCred),
    Loopback,
    Network,
}

pub(super) type Refusal = (StatusCode, String);

pub(super) fn audience(request: &Parts, door: Door, shared: &Shared) -> Result<Audience, Refusal> {
    let refuse = |status, why: &str| Err((status, why.into()));
    let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_public = request.uri.path() == "/healthz"
        || request.uri.path() == "/metrics" && shared.config.public_metrics;
    let is_from_a_page = header(ORIGIN).is_some()
        || request.headers.get("sec-fetch-site").is_some_and(|it| it != "none");
    let token = header(AUTHORIZATION).map(|it| {
        it.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("bearer")).unwrap_or_default().1
    });
    let tokens = shared.tokens.get();
    match (door, token.filter(|_| !tokens.is_empty())) {
        (Door::Socket(_), _) => Ok(Audience::Trusted),
        (Door::Network, _) if is_public => Ok(Audience::Anonymous),
        (Door::Network, _) if shared.tls.is_none() || tokens.is_empty() => {
            refuse(StatusCode::FORBIDDEN, "only /metrics and /healthz are served on this address")
        }
        _ if is_from_a_page => refuse(StatusCode::FORBIDDEN, "web pages may not read this agent"),
        (_, Some(token)) if tokens.accept(token.trim()) => Ok(Audience::Trusted),
        (_, Some(_)) => refuse(StatusCode::UNAUTHORIZED, "this token is not known"),
        (Door::Network, None) => refuse(StatusCode::UNAUTHORIZED, "a token is needed"),
        // A page can point a name of its own at 127.0.0.1, and is then of the same origin.
        (Door::Loopback, None) if header(HOST).is_none_or(is_this_machine) => {
            Ok(Audience::Anonymous)
        }
        (Door::Loopback, None) => {
            refuse(StatusCode::FORBIDDEN, "ask for localhost or an IP address, or give a token")
        }
    }
}

/// This is decided for each request, since /proc can be remounted while the agent runs.
pub(super) async fn visibility(
    request: &Parts,
    door: Door,
    audience: Audience,
    shared: &Arc<Shared>,
) -> Visibility {
    let is_simulated = shared.board.current().snapshot.node.simulated;
    let path = request.uri.path();
    let can_name_a_job =
        path.starts_with("/api/") || path == "/metrics" && !shared.config.public_metrics;
    let shared = shared.clone();
    let decide = match door {
        _ if is_simulated => return Visibility::All,
        Door::Socket(peer) => {
            tokio::task::spawn_blocking(move || shared.users.visibility_for(peer))
        }
        _ if audience == Audience::Trusted || !can_name_a_job => return Visibility::All,
        _ => tokio::task::spawn_blocking(move || shared.users.visibility_for_anybody()),
    };
    decide.await.unwrap_or(Visibility::OnlyUser(Vec::new()))
}

fn is_this_machine(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    authority.host().eq_ignore_ascii_case("localhost")
        || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

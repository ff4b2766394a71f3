//! `xpulse agent`: the collectors, history and the HTTP server, as a service.

mod reload;
mod signals;

use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;

use jiff::Timestamp;
use xpulse_collect::Supervisor;
use xpulse_model::{Snapshot, Source, State};
use xpulse_serve::{AgentState, DEFAULT_PORT, LocalUsers, SOCKET, Server, Tokens};

use self::reload::{ReloadRequests, TokenFile};
use self::signals::{AgentSignals, RELEASE, RESUME, order};
use crate::alerts::Alerts;
use crate::analyst::Analyst;
use crate::archive::Archive;
use crate::failure::{Failure, choose, warn};
use crate::output;
use crate::settings::{self, Settings};

const RELEASED: &str =
    "The agent has let go of the drivers. xpulse agent resume takes them up again.";

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(subcommand)]
    action: Option<Action>,
    /// Where to listen; may be repeated [default: 127.0.0.1:9470]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    listen: Vec<SocketAddr>,
    /// Serve https with this certificate chain, in PEM form
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The digests of the tokens to accept [default: ~/.config/xpulse/agent.tokens]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve /metrics and /healthz to anybody, also on addresses other than loopback
    #[arg(long)]
    public_metrics: bool,
    /// dcgm, to add dcgm-exporter's default series
    #[arg(long, value_name = "NAME", value_parser = compat)]
    compat: Option<bool>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a new token, and add its digest to the token file
    Token,
    /// Make the running agent let go of the drivers, so that a device can be reset
    Release,
    /// Make it take them up again
    Resume,
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let with_port = || {
        (text.trim_matches(['[', ']']), DEFAULT_PORT)
            .to_socket_addrs()
            .ok()
            .filter(|_| text.parse::<u32>().is_err())
    };
    let found = text
        .to_socket_addrs()
        .ok()
        .or_else(with_port)
        .and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or(format!("'{text}' is not an address such as 127.0.0.1:9470 or [::]:9470"))
}

pub(crate) fn compat(word: &str) -> Result<bool, String> {
    choose("name", word, [("dcgm", true), ("none", false)])
}

pub(super) fn run(settings: Settings, flags: Flags) -> Result<(), Failure> {
    let mut config = settings.agent.clone();
    config.listen = if flags.listen.is_empty() { config.listen } else { flags.listen };
    config.tls_cert = flags.tls_cert.or(config.tls_cert);
    config.tls_key = flags.tls_key.or(config.tls_key);
    let token_file = TokenFile {
        named: flags.token_file.or(settings.accepted_tokens.clone()),
        usual: settings::config_folder().map(|it| it.join("agent.tokens")),
    };
    config.public_metrics |= flags.public_metrics;
    config.dcgm_series = flags.compat.unwrap_or(config.dcgm_series);
    match flags.action {
        Some(Action::Token) => {
            let file = token_file.path().ok_or(Failure::Usage("give --token-file".into()))?;
            let token = Tokens::issue(file)
                .map_err(|error| Failure::Refused(format!("{}: {error}", file.display())))?;
            warn(format!(
                "its digest is now in {}, which an agent reads when it starts and on SIGHUP. The token is not shown again",
                file.display()
            ));
            Ok(output::print(&(token + "\n"))?)
        }
        Some(Action::Release) => order(&settings, RELEASE).map_err(Failure::Refused),
        Some(Action::Resume) => order(&settings, RESUME).map_err(Failure::Refused),
        None => {
            let server = token_file
                .read_at_start()
                .and_then(|it| Server::new(config, it).map_err(|it| it.to_string()));
            serve(&settings, server.map_err(Failure::Usage)?, token_file)
        }
    }
}

fn serve(settings: &Settings, mut server: Server, token_file: TokenFile) -> Result<(), Failure> {
    let reload_requests = ReloadRequests::listen()?;
    let (orders, urls) =
        (AgentSignals::listen()?, server.listen().map_err(|it| Failure::Refused(it.to_string()))?);
    let socket = settings.collect.root.join(SOCKET);
    // Local commands would take a demo's past for the machine's.
    let has_socket = settings.collect.demo.is_none()
        && server
            .listen_locally(&socket)
            .map_err(|error| {
                warn(format!(
                    "local commands will not use this agent. {}: {error}",
                    socket.display()
                ))
            })
            .is_ok();
    let archive = Archive::file(settings).kept(settings, warn)?;
    let first = Snapshot {
        time: Timestamp::now(),
        node: xpulse_collect::node(&settings.collect),
        ..Snapshot::default()
    };
    let board = Arc::new(AgentState::new(first.into(), settings.collect.interval));
    let served = Some(archive.clone()).filter(|it| !matches!(it, Archive::None(_)));
    let served = served.map(|archive| {
        Box::new(move |query: &_| archive.read_partly(query).map_err(|it| it.to_string().into()))
            as xpulse_serve::Archive
    });
    let root = settings.collect.root.clone();
    let users = LocalUsers {
        proc: root.join("/proc"),
        name_of: Box::new(move |uid| xpulse_collect::user_name(&root, uid)),
    };
    reload_requests.serve(token_file, server.start(board.clone(), served, users)?)?;
    urls.iter().for_each(|url| warn(format!("listening on {url}")));

    let alerts = Alerts::start(settings, true)?;
    let outcome =
        collect(settings, Analyst::for_agent(settings, archive.clone()), &orders, |snapshot| {
            alerts.raise(snapshot);
            archive.record(snapshot, settings.collect.interval);
            board.post(snapshot.clone());
        });
    archive.finish();
    _ = has_socket.then(|| fs::remove_file(socket));
    outcome
}

fn collect(
    settings: &Settings,
    mut analyst: Analyst,
    orders: &AgentSignals,
    post: impl Fn(&Arc<Snapshot>),
) -> Result<(), Failure> {
    let (mut last, mut logged_until) = (Arc::<Snapshot>::default(), Timestamp::MIN);
    loop {
        let mut supervisor = Supervisor::new(settings.collect.clone())?;
        let mut order = orders.attend(supervisor.control());
        while order.is_none() {
            let mut reading = supervisor.next_change();
            super::check_selection(&reading, &settings.collect.devices)?;
            // New workers read the kernel log from its start.
            reading
                .events
                .retain(|event| event.source != Source::Kmsg || event.time > logged_until);
            last = settings.filter.of_devices().apply(analyst.complete(reading));
            post(&last);
            order = orders.signals.try_iter().find(|&it| it != RESUME.as_raw());
        }
        drop(supervisor);
        logged_until = last.time;
        if order == Some(RELEASE.as_raw()) {
            warn(RELEASED);
        }
        while order == Some(RELEASE.as_raw()) {
            last = last.suspended(State::Released, RELEASED, Timestamp::now()).into();
            post(&last);
            order = match orders.signals.recv_timeout(settings.collect.interval) {
                Err(RecvTimeoutError::Timeout) => order,
                signal => signal.ok(),
            };
        }
        if order != Some(RESUME.as_raw()) {
            return Ok(());
        }
        warn("taking the drivers up again");
    }
}

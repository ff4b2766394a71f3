//! `xpulse ring run`: a member, and the command that it stands for.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use rustix::process::Signal;
use signal_hook::iterator::Signals;
use xpulse_model::human;
use xpulse_ring::{Event, FaultKind, Ring};

use super::forming::Plan;
use super::rank::Rank;
use super::server::Server;
use super::{RunFlags, devices, say, socket};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::wrapped::{self, CannotStart, Wrapped};

pub(super) enum Input {
    Formed(Result<Arc<Ring>, Failure>),
    Ring(Event),
    RingStopped,
    Command(wrapped::Event),
}

pub(super) fn run(flags: RunFlags, settings: Result<Settings, Failure>) -> Result<(), Failure> {
    let command = flags.command.split_first().map(|(program, arguments)| {
        let mut command = Command::new(program);
        command.args(arguments).env_remove(socket::VARIABLE);
        command
    });
    if xpulse_ring::is_switched_off() {
        let Some(mut command) = command else {
            say("XPULSE_RING is off, so there is nothing to do");
            return Ok(());
        };
        let cause = command.exec();
        let error = CannotStart::new(&command, cause);
        say(&error);
        return Err(Failure::Exit(error.status()));
    }
    match command {
        Some(command) => around_command(&flags, settings, command),
        None => alone(&flags, &settings?),
    }
}

/// Logs every change, until a signal ends it.
fn alone(flags: &RunFlags, settings: &Settings) -> Result<(), Failure> {
    let plan = Plan::new(flags)?;
    let (sender, inputs) = mpsc::channel();
    let server = Server::new(Ok(plan.outline()));
    let mut signals = Signals::new([Signal::TERM, Signal::INT].map(Signal::as_raw))?;
    let _socket = serve(&server, flags, plan.fingerprint())?;
    form(plan, server, flags, Some(settings), sender.clone())?;
    spawn("signals", move || {
        signals.forever().next();
        _ = sender.send(Input::Command(wrapped::Event::Signalled(Signal::TERM)));
    })?;
    let mut ring = None;
    for input in inputs {
        let time = SystemTime::now().try_into().map(human::rfc3339).unwrap_or_default();
        match input {
            Input::Formed(formed) => ring = Some(formed?),
            Input::Ring(Event::Raised(fault)) => say(format_args!("{time} {fault}")),
            Input::Ring(Event::Cleared(fault)) => {
                say(format_args!("{time} no longer {} {}", fault.kind.name(), fault.culprit));
            }
            Input::Ring(Event::Warning(warning)) => say(warning),
            Input::Ring(_) => {}
            Input::RingStopped => return Err(Failure::Exit(1)),
            Input::Command(_) => break,
        }
    }
    ring.iter().for_each(|ring| ring.shutdown());
    Ok(())
}

/// Nothing that goes wrong with the ring keeps the command from running.
fn around_command(
    flags: &RunFlags,
    settings: Result<Settings, Failure>,
    mut command: Command,
) -> Result<(), Failure> {
    let settings = settings.inspect_err(|error| say(format_args!("{error}. No device is checked")));
    let plan = Plan::new(flags);
    let server = Server::new(plan.as_ref().map(Plan::outline).map_err(Failure::to_string));
    let socket = serve(&server, flags, plan.as_ref().map_or(0, Plan::fingerprint));
    match &socket {
        Ok(bound) => _ = command.env(socket::VARIABLE, &bound.0),
        Err(error) => {
            say(format_args!("{error}. The command cannot report to the ring"));
            command.env("XPULSE_RING", "off");
        }
    }
    let (sender, inputs) = mpsc::channel();
    let events = sender.clone();
    let started = Wrapped::start(command, move |event| _ = events.send(Input::Command(event)));
    let forming = plan
        .and_then(|plan| Ok(form(plan, server, flags, settings.as_ref().ok(), sender.clone())?));
    if let Err(error) = forming {
        _ = sender.send(Input::Formed(Err(error)));
    }

    let mut rank = Rank::new(flags, inputs);
    let (status, how) = match started {
        Ok(command) => {
            let ending = rank.supervise(&command);
            (ending.status(), format!("its command {ending}"))
        }
        Err(error) => {
            say(&error);
            (error.status(), error.to_string())
        }
    };
    rank.leave(status, how);
    if status == 0 { Ok(()) } else { Err(Failure::Exit(status)) }
}

fn serve(server: &Arc<Server>, flags: &RunFlags, job: u32) -> Result<socket::Bound, Failure> {
    let ((listener, bound), server) = (socket::bind(flags.socket.as_deref(), job)?, server.clone());
    spawn("socket", move || server.serve(&listener))?;
    Ok(bound)
}

/// Forms the ring in the background, and then passes on its events.
fn form(
    plan: Plan,
    server: Arc<Server>,
    flags: &RunFlags,
    settings: Option<&Settings>,
    inputs: Sender<Input>,
) -> io::Result<JoinHandle<()>> {
    let interval = flags.device_interval;
    let check = settings.filter(|_| !interval.is_zero()).map(devices::check_command);
    spawn("events", move || {
        let formed = plan.form().map(Arc::new);
        server.settle(formed.as_ref().cloned().map_err(Failure::to_string));
        let ring = formed.as_ref().ok().cloned();
        _ = inputs.send(Input::Formed(formed));
        let Some(ring) = ring else { return };
        let (events, (prompt, prompts)) = (ring.subscribe(), mpsc::sync_channel(1));
        if let Some(check) = check {
            _ = spawn("devices", move || devices::watch(&ring, check, interval, &prompts));
        }
        for event in events {
            prompt_if_a_device_may_be_why(&event, &prompt);
            _ = inputs.send(Input::Ring(event));
        }
        _ = inputs.send(Input::RingStopped);
    })
}

fn prompt_if_a_device_may_be_why(event: &Event, prompt: &SyncSender<()>) {
    if matches!(event, Event::Raised(fault) if fault.kind != FaultKind::Device && !fault.is_consequence)
    {
        _ = prompt.try_send(());
    }
}

pub(super) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

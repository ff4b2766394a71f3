//! `xpulse ring`: a heartbeat between the ranks of a job, and the commands that talk to a member.

mod bootstrap;
mod client;
mod devices;
mod fault_printer;
mod input;
mod key_file;
mod launcher;
mod member;
mod rank;
mod server;
mod socket;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use xpulse_ring::{Address, Uid};

use self::socket::Request;
use crate::failure::Failure;
use crate::messages::print_message;
use crate::output::Format;
use crate::parse::duration;
use crate::settings::Settings;

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Be a member, alone or around a command. Under srun or torchrun it needs no options
    Run(Box<RunFlags>),
    /// Print the faults of the whole job. Exits with 0 if there is none, 1 if there is, else 3
    Status(SocketFlag),
    /// Tell every member of an error in the job's own transport
    Report {
        /// The member at the other end
        #[arg(long, value_name = "UID")]
        peer: Uid,
        /// The transport's status code
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        code: i64,
        /// The id of this end, such as a GID
        #[arg(long, value_name = "ID")]
        local_endpoint: Option<String>,
        /// The id of the other end
        #[arg(long, value_name = "ID")]
        remote_endpoint: Option<String>,
        #[command(flatten)]
        socket: SocketFlag,
    },
    /// Set this member's progress counter, so that a job that stands still is noticed
    Progress {
        /// The step that was just completed
        step: u64,
        #[command(flatten)]
        socket: SocketFlag,
    },
    /// Make the key that members share
    Keygen {
        /// Where to write it [default: ring.key in the configuration folder]
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(crate) struct SocketFlag {
    /// The member's socket [default: $XPULSE_RING_SOCKET]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct RunFlags {
    /// A file with one `UID HOST:PORT` a line
    #[arg(long, value_name = "FILE", requires = "own", conflicts_with = "rendezvous")]
    members: Option<PathBuf>,
    /// This member, such as pod0/node3/5 [default under a launcher: HOST/RANK]
    #[arg(long = "self", id = "own", value_name = "UID")]
    own: Option<Uid>,
    /// Where rank 0 takes registrations [default: its node, on a port derived from the job]
    #[arg(long, value_name = "HOST:PORT")]
    rendezvous: Option<Address>,
    /// The shared key, which is required off loopback [default: ring.key in the configuration folder]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Where to take status, report and progress [default: in a private temporary folder]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Members with different ids never mix [default: the launcher's]
    #[arg(long, value_name = "ID")]
    job_id: Option<String>,
    /// Nor do those with different counts [default: the launcher's]
    #[arg(long, value_name = "N")]
    restart_count: Option<u32>,
    /// The silence after which a member is lost
    #[arg(long, value_name = "DUR", value_parser = duration::timeout, default_value = "5s")]
    lost_after: Duration,
    /// How long the setting up of a link may take before it is tried afresh
    #[arg(long, value_name = "DUR", value_parser = duration::timeout, default_value = "5s")]
    connect_timeout: Duration,
    /// How long a member may take to join before it is named
    #[arg(long, value_name = "DUR", value_parser = duration::timeout, default_value = "30s")]
    join_within: Duration,
    /// How long a progress counter may stand still
    #[arg(long, value_name = "DUR", value_parser = duration::timeout, default_value = "5m")]
    stuck_after: Duration,
    /// How often one member of each node checks its devices; 0 for never
    #[arg(long, value_name = "DUR", value_parser = duration::window, default_value = "1m")]
    device_interval: Duration,
    /// Whether to end the command too when a member has failed or is lost, to free its devices
    #[arg(long, value_name = "ACTION", default_value = "report")]
    on_fault: OnFault,
    /// How long a member must stay lost before the command is ended
    #[arg(long, value_name = "DUR", value_parser = duration::window, default_value = "30s")]
    terminate_after: Duration,
    /// The command that this member stands for
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OnFault {
    Report,
    Terminate,
}

pub(crate) fn run(
    action: Action,
    settings: impl FnOnce() -> Result<Settings, Failure> + Send + 'static,
    format: Format,
) -> Result<(), Failure> {
    match action {
        Action::Status(_) if format == Format::Csv => {
            Err(Failure::usage("ring status prints text or --json, but no --csv"))
        }
        Action::Status(flag) => client::status(flag.socket, format == Format::Json),
        _ if format != Format::Text => {
            Err(Failure::usage("this command prints no data, so it takes no --json or --csv"))
        }
        Action::Run(flags) => member::run(*flags, settings),
        Action::Report { peer, code, local_endpoint, remote_endpoint, socket } => client::send(
            socket.socket,
            &Request::Report { peer: peer.to_string(), code, local_endpoint, remote_endpoint },
        ),
        Action::Progress { step, socket } => {
            client::send(socket.socket, &Request::Progress { step })
        }
        Action::Keygen { key_file } => key_file::generate(key_file),
    }
}

fn say(message: impl std::fmt::Display) {
    print_message(&format!("xpulse ring: {message}"));
}

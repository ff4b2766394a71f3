//! The command line.

use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use xpulse_analyze::Weights;
use xpulse_tui::Theme;

use crate::commands::check::CheckArgs;
use crate::commands::{agent, fleet, keep_awake, report};
use crate::parse::{driver, duration, folder, scenario, size, theme, weights};
use crate::when::TimeRange;

/// Shows who is using each accelerator, whether it is working, and why it is slow.
///
/// Without a command, xpulse opens its live screen, or prints one snapshot when standard output is
/// not a terminal.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    /// Log what xpulse and its drivers do to standard error. Repeat it for more detail
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    pub(crate) verbose: u8,
    #[command(flatten)]
    pub(crate) output: OutputFlags,
    #[command(flatten)]
    pub(crate) source: SourceFlags,
    #[command(flatten)]
    pub(crate) whose: OwnerFlags,
    #[command(flatten)]
    pub(crate) screen: ScreenFlags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print one reading of every device, its processes and the host
    Snapshot {
        /// The time over which rates are measured; 0 skips them [default: 120ms]
        #[arg(long, value_name = "DUR", value_parser = duration::window, allow_hyphen_values = true)]
        window: Option<Duration>,
    },
    /// Print a snapshot each interval; with --json, one per line
    Stream {
        /// Stop after this many snapshots
        #[arg(long, short = 'n', value_name = "N")]
        count: Option<NonZeroU64>,
    },
    /// Check each source: found or not, why, and the cure
    Doctor,
    /// Say what a metric means, its unit and its source; without one, list them all
    Explain {
        /// A name such as util_percent or sample.power_w, or a group such as health_counters
        metric: Option<String>,
    },
    /// Print the ids of idle devices, for CUDA_VISIBLE_DEVICES
    Free {
        /// Print exactly this many, and fail if there are fewer [default: all, and at least one]
        #[arg(long, short = 'n', value_name = "N")]
        count: Option<NonZeroUsize>,
        /// Only devices with this much memory free, such as 40GiB
        #[arg(long, value_name = "SIZE", value_parser = size)]
        min_memory: Option<u64>,
        /// Wait until there are enough
        #[arg(long)]
        wait: bool,
    },
    /// Judge the devices' health. Exit 0 fine, 1 warning, 2 critical, 3 could not check
    Check(CheckArgs),
    /// Clear the faults that have been logged so far, after a reset or a repair
    Acknowledge {
        /// An index, an id or a PCI address [default: all devices, and the node's own faults]
        device: Option<String>,
    },
    /// Say what limits the devices, with the evidence and a next step
    Why {
        /// An index, an id or a PCI address [default: all]
        device: Option<String>,
        /// How long to watch
        #[arg(long, value_name = "DUR", value_parser = duration::window, default_value = "3s")]
        window: Duration,
    },
    /// Print what has happened to the devices
    Events {
        /// Go on printing events as they happen
        #[arg(long, short, conflicts_with = "until")]
        follow: bool,
        #[command(flatten)]
        range: TimeRange,
    },
    /// Print the stored metrics of a stretch of time, by default the last hour
    History {
        #[command(flatten)]
        range: TimeRange,
        /// The width of a bucket in JSON and CSV [default: the narrowest that is stored]
        #[arg(long, value_name = "DUR", value_parser = duration::age)]
        step: Option<Duration>,
    },
    /// Say how well a job, a user or a stretch of time used the devices
    Report(report::Flags),
    /// Run a command, and then say how well it used its devices
    Run {
        /// Also write the report as one web page
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Keep history, and serve /metrics and a read-only API
    Agent(agent::Flags),
    /// Show many nodes, the sickest first
    Fleet(fleet::Flags),
    /// Save what is read as a .tar.gz for a bug report, without serial numbers, names or commands
    Capture {
        /// The archive to write, which must not exist yet
        file: PathBuf,
    },
    /// A heartbeat between ranks or nodes, which tells each of them who failed first
    #[command(subcommand)]
    Ring(crate::commands::ring::Action),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder, for packages
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    /// Hold off sleep while a device is busy
    KeepAwake(keep_awake::Flags),
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputFlags {
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Print CSV
    #[arg(long, global = true)]
    pub(crate) csv: bool,
    /// Print only these metrics or groups, such as index,util_percent,temp_c
    #[arg(long, global = true, value_name = "LIST", value_delimiter = ',')]
    pub(crate) fields: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "What is read")]
pub(crate) struct SourceFlags {
    /// The time between readings: 500ms, 2s, 1m or bare seconds [default: 1s]
    #[arg(long, short, global = true, value_name = "DUR", allow_hyphen_values = true)]
    #[arg(value_parser = duration::interval)]
    pub(crate) interval: Option<Duration>,
    /// How long a one-shot command waits for a device [default: 10s]
    #[arg(long, global = true, value_name = "DUR", allow_hyphen_values = true)]
    #[arg(value_parser = duration::timeout)]
    pub(crate) timeout: Option<Duration>,
    /// Show only these devices: indices, ids or PCI addresses
    #[arg(long, short, global = true, value_name = "LIST", value_delimiter = ',')]
    pub(crate) devices: Option<Vec<String>>,
    /// Use only these drivers; xpulse doctor lists them
    #[arg(long, global = true, value_name = "LIST", value_delimiter = ',', value_parser = driver)]
    pub(crate) drivers: Option<Vec<String>>,
    /// Ask DCGM for profiling counters, as an A100 needs. This takes the profiler's lock
    #[arg(long, global = true)]
    pub(crate) dcgm: bool,
    /// What real utilization is made of: ai, hpc, mem, or weights for SM,TENSOR,DRAM,ENGINE [default: ai]
    #[arg(long, global = true, value_name = "WEIGHTS", value_parser = weights)]
    pub(crate) weights: Option<Weights>,
    /// Read this configuration file in place of the user's own
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Run this program when an alert starts or clears, with the event as JSON on its input
    #[arg(long, global = true, value_name = "PROGRAM")]
    pub(crate) on_alert: Option<String>,
    /// Show a simulated machine; --demo=list names the scenarios
    #[arg(long, global = true, value_name = "SCENARIO", value_parser = scenario)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "training")]
    pub(crate) demo: Option<String>,
    /// Read /sys, /proc, /dev and /etc under this folder
    #[arg(long, global = true, value_name = "DIR", value_parser = folder)]
    pub(crate) root: Option<PathBuf>,
    /// Read a recording from stream --json; - is standard input
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) replay: Option<PathBuf>,
    /// Read another node: its agent's address, or ssh://HOST
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) remote: Option<String>,
    /// The token for other nodes' agents, unless XPULSE_TOKEN holds it
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) remote_token_file: Option<PathBuf>,
    /// Trust these certificates for https, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
    /// Where history is kept [default: ~/.local/state/xpulse]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) state_dir: Option<PathBuf>,
    /// Read this history file, such as another host's, in history, events or report
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) history_file: Option<PathBuf>,
    /// Neither keep nor read history
    #[arg(long, global = true)]
    pub(crate) no_history: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Whose work is shown")]
pub(crate) struct OwnerFlags {
    /// Only your own processes, and their devices
    #[arg(long, global = true, conflicts_with = "user")]
    pub(crate) mine: bool,
    /// Only this user's
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) user: Option<String>,
    /// Only those of this Slurm job, workload, pod or container
    #[arg(long, global = true, value_name = "ID")]
    pub(crate) job: Option<String>,
    /// Only those in this Kubernetes namespace
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
    /// Inside a Slurm job, show the whole node and not just the job's devices
    #[arg(long, global = true)]
    pub(crate) all: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Live screen")]
pub(crate) struct ScreenFlags {
    /// Never send a signal to a process
    #[arg(long, global = true)]
    pub(crate) read_only: bool,
    /// dark, light, or none for no colour [default: dark; none if NO_COLOR is set]
    #[arg(long, value_name = "NAME", value_parser = theme)]
    pub(crate) theme: Option<Theme>,
    /// Draw with ASCII characters only
    #[arg(long)]
    pub(crate) ascii: bool,
}

/// Whether the command reports a verdict through exit codes 1 and 2, as `check` and `ring status` do.
/// A usage error must then exit with 3. This works on a command line that does not parse.
pub(crate) fn exits_with_verdict() -> bool {
    let words: Vec<_> = std::env::args_os().skip(1).take_while(|word| word != "--").collect();
    let has = |name: &str| words.iter().any(|word| word == name);
    let flags = Cli::command();
    let takes_next = |word: &OsString| {
        let mut with_value = flags
            .get_arguments()
            .filter(|it| it.get_action().takes_values() && !it.is_require_equals_set());
        with_value.any(|it| it.get_long().is_some_and(|long| *word == *format!("--{long}")))
    };
    let is_command = |&at: &usize| {
        Command::has_subcommand(&words[at].to_string_lossy())
            && !words[..at].last().is_some_and(takes_next)
    };
    let command = (0..words.len()).find(is_command).map(|at| &words[at]);
    // If a flag's value was forgotten, the name of the command has been taken as that value.
    command.map_or(has("check"), |name| name == "check" || name == "ring" && has("status"))
}

//! What a run works with: flags, over the user's file, over the system's, over the defaults.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use xpulse_analyze::{FindingDelays, Weights};
use xpulse_collect::{Options, Root, Selection, Tiers};
use xpulse_serve::{Agent, Credentials};
use xpulse_tui::{Preferences, Theme};

use crate::analyst::Analyst;
use crate::archive::Archive;
use crate::cli::{OwnerFlags, ScreenFlags, SourceFlags};
use crate::commands::keep_awake::rules::Rules;
use crate::config::{self, Presence};
use crate::failure::{Failure, warn};
use crate::filter::{Allocation, Filter};
use crate::origin::{Origin, Remote};

const SYSTEM_FILE: &str = "/etc/xpulse/config.toml";

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) collect: Options,
    /// `None` for this machine's own devices.
    pub(crate) origin: Option<Origin>,
    pub(crate) history: History,
    pub(crate) agent: xpulse_serve::Config,
    /// The file of the digests that this node's agent accepts.
    pub(crate) accepted_tokens: Option<PathBuf>,
    /// For other nodes' agents.
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) filter: Filter,
    pub(crate) weights: Weights,
    pub(crate) patience: FindingDelays,
    /// The codes of the rules of health that are switched off.
    pub(crate) ignored_rules: Vec<&'static str>,
    /// A program and its arguments.
    pub(crate) on_alert: Vec<String>,
    pub(crate) timeout: Duration,
    pub(crate) read_only: bool,
    pub(crate) screen: Preferences,
    pub(crate) keep_awake: Rules,
    /// The configuration files that were looked for, and whether each was there.
    pub(crate) files: Vec<(PathBuf, bool)>,
}

/// What to do about a configuration file that has an error.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BadFile {
    Refuse,
    /// Warn, and use none of its settings.
    Skip,
}

#[derive(Clone)]
pub(crate) struct History {
    pub(crate) is_on: bool,
    pub(crate) folder: Option<PathBuf>,
    /// Whether the folder was named on the command line, and so is meant even beside an agent.
    pub(crate) is_named: bool,
    /// A file that is to be read in place of this host's own history.
    pub(crate) file: Option<PathBuf>,
    pub(crate) most_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            collect: Options {
                root: Root::default(),
                drivers: None,
                demo: None,
                devices: Selection::default(),
                interval: Duration::from_secs(1),
                tiers: Tiers::default(),
                first_answer: Duration::from_secs(30),
                capture: false,
                dcgm: false,
                is_one_shot: false,
                details: true,
                worker_program: None,
            },
            origin: None,
            history: History {
                is_on: true,
                folder: own_folder("XDG_STATE_HOME", ".local/state"),
                is_named: false,
                file: None,
                most_bytes: 500 << 20,
            },
            agent: xpulse_serve::Config {
                listen: vec![([127, 0, 0, 1], xpulse_serve::DEFAULT_PORT).into()],
                ..Default::default()
            },
            accepted_tokens: None,
            token_file: None,
            ca_file: None,
            filter: Filter::default(),
            weights: Weights::default(),
            patience: FindingDelays::default(),
            ignored_rules: Vec::new(),
            on_alert: Vec::new(),
            timeout: Duration::from_secs(10),
            read_only: false,
            screen: Preferences::default(),
            keep_awake: Rules::default(),
            files: Vec::new(),
        }
    }
}

impl Settings {
    pub(crate) fn gather(
        source: SourceFlags,
        whose: OwnerFlags,
        screen: ScreenFlags,
        bad_file: BadFile,
    ) -> Result<Self, Failure> {
        if source.demo.is_some() && (source.root.is_some() || source.drivers.is_some()) {
            return Err(Failure::Usage(
                "--demo reads nothing, so it takes no --root or --drivers".into(),
            ));
        }
        let is_foreign = source.replay.is_some() || source.remote.is_some();
        let others = [
            source.demo.is_some(),
            source.root.is_some() || source.drivers.is_some(),
            source.replay.is_some(),
            source.remote.is_some(),
        ];
        if is_foreign && others.iter().filter(|&&is_given| is_given).count() > 1 {
            return Err(Failure::Usage(
                "choose one of --replay, --remote, --demo, and --root or --drivers".into(),
            ));
        }
        let has_other_source = is_foreign || source.demo.is_some() || source.state_dir.is_some();
        if source.history_file.is_some() && (has_other_source || source.no_history) {
            return Err(Failure::Usage(
                "--history-file takes no --replay, --remote, --demo, --state-dir or --no-history"
                    .into(),
            ));
        }
        let mut settings = Self::default();
        settings.collect.root = Root::new(source.root);
        settings.follow_terminal();

        let system = (settings.collect.root.join(SYSTEM_FILE), Presence::Optional);
        let own = source.config.map(|path| (path, Presence::Required));
        let own = own.or_else(|| Some((config_folder()?.join("config.toml"), Presence::Optional)));
        for (path, presence) in [Some(system), own].into_iter().flatten() {
            let found = settings.load(&path, presence, bad_file)?;
            if settings.files.is_empty() && settings.collect.root.folder().is_some() {
                settings.forget_what_reaches_outside();
            }
            settings.files.push((path, found));
        }

        // Nobody is to be woken for a machine that is not this one, and a root may be a stranger's.
        if source.demo.is_some() || is_foreign || settings.collect.root.folder().is_some() {
            settings.on_alert.clear();
            settings.history.folder = None;
        }
        settings.history.is_named = source.state_dir.is_some();
        settings.history.is_on =
            !source.no_history && (settings.history.is_on || settings.history.is_named);
        settings.history.folder = source.state_dir.or(settings.history.folder);
        settings.history.file = source.history_file;
        settings.token_file = source.remote_token_file.or(settings.token_file);
        settings.ca_file = source.ca_file.or(settings.ca_file);
        settings.on_alert = source.on_alert.map_or(settings.on_alert, |program| vec![program]);
        if source.demo.is_some() {
            let brief = Duration::from_secs(1);
            settings.ignored_rules.clear();
            settings.patience =
                FindingDelays { brief, sustained: 2 * brief, stuck: brief, idle: brief };
        }

        let collect = &mut settings.collect;
        if let Some(devices) = source.devices {
            collect.devices = Selection(devices.iter().map(|word| word.trim().into()).collect());
        } else if source.demo.is_some() || is_foreign {
            // The file's devices are this machine's.
            collect.devices = Selection::default();
        }
        collect.demo = source.demo;
        collect.interval = source.interval.unwrap_or(collect.interval);
        collect.drivers = source.drivers.or(collect.drivers.take());
        collect.dcgm |= source.dcgm;
        let is_whole_node =
            whose.all || is_foreign || collect.demo.is_some() || !collect.devices.0.is_empty();
        settings.filter = Filter {
            devices: collect.devices.clone(),
            user: whose
                .user
                .or_else(|| whose.mine.then(|| xpulse_collect::own_user(&collect.root))),
            job: whose.job,
            namespace: whose.namespace,
            allocation: Allocation::of_this_process().filter(|_| !is_whole_node),
        };
        settings.weights = source.weights.unwrap_or(settings.weights);
        settings.timeout = source.timeout.unwrap_or(settings.timeout);
        settings.read_only |= screen.read_only;
        settings.screen.ascii |= screen.ascii;
        let no_colour = variable("NO_COLOR").map(|_| Theme::None);
        settings.screen.theme = screen.theme.or(no_colour).unwrap_or(settings.screen.theme);
        settings.origin = match source.remote {
            Some(url) => Some(Origin::Remote(settings.remote(&url)?)),
            None => source.replay.map(Origin::Replay),
        };
        Ok(settings)
    }

    /// Returns whether the file was applied.
    fn load(
        &mut self,
        path: &Path,
        presence: Presence,
        bad_file: BadFile,
    ) -> Result<bool, Failure> {
        let before = self.clone();
        match config::load(path, presence, self) {
            Err(complaint) if bad_file == BadFile::Skip => {
                warn(format!("the configuration file is ignored: {complaint}"));
                *self = before;
                Ok(false)
            }
            loaded => loaded.map_err(Failure::Usage),
        }
    }

    /// A root may be a stranger's, and its file must not load a library, open a port or name a secret.
    fn forget_what_reaches_outside(&mut self) {
        let usual = Self::default();
        self.collect.drivers = usual.collect.drivers;
        (self.agent, self.accepted_tokens) = (usual.agent, usual.accepted_tokens);
        (self.token_file, self.ca_file) = (usual.token_file, usual.ca_file);
    }

    pub(crate) fn credentials(&self) -> Result<Credentials, Failure> {
        let read = |path: &PathBuf| {
            let text = crate::text_file::read(path, 1)?;
            let mut lines = text.lines().map(|line| line.split('#').next().unwrap_or(line).trim());
            match (lines.find(|it| !it.is_empty()), lines.find(|it| !it.is_empty())) {
                (Some(token), None) => Ok(token.to_owned()),
                _ => Err(format!("{}: it must hold one token", path.display())),
            }
        };
        let named = variable("XPULSE_TOKEN").map(|token| Ok(token.trim().into()));
        let token = named.or_else(|| self.token_file.as_ref().map(read)).transpose();
        Ok(Credentials::new(token.map_err(Failure::Usage)?, self.ca_file.clone()))
    }

    pub(crate) fn remote(&self, url: &str) -> Result<Remote, Failure> {
        Remote::parse(url, &self.credentials()?, self.collect.interval, self.timeout)
            .map_err(Failure::Usage)
    }

    /// The agent of this machine, if one runs and its past is wanted.
    pub(crate) fn local_agent(&self, timeout: Duration) -> Option<Agent> {
        (self.history.is_on && !self.history.is_named).then(|| self.running_agent(timeout))?
    }

    /// The agent of this machine, if one runs.
    pub(crate) fn running_agent(&self, timeout: Duration) -> Option<Agent> {
        let is_local = self.origin.is_none() && self.collect.demo.is_none();
        is_local.then(|| Agent::local(self.collect.root.join(xpulse_serve::SOCKET), timeout))?
    }

    /// Options for a command that reads once, and so waits no longer than its timeout.
    pub(crate) fn one_shot(&self) -> Options {
        Options { first_answer: self.timeout, is_one_shot: true, ..self.collect.clone() }
    }

    pub(crate) fn analyzer(&self) -> Analyst {
        Analyst::new(self, Archive::to_read(self))
    }

    /// Takes the hints that terminals leave in the environment.
    fn follow_terminal(&mut self) {
        let background = variable("COLORFGBG");
        if matches!(background.as_ref().and_then(|pair| pair.rsplit(';').next()), Some("7" | "15"))
        {
            self.screen.theme = Theme::Light;
        }
        self.screen.ascii = !crate::locale::is_utf8()
            || matches!(variable("TERM").as_deref(), Some("linux" | "vt100" | "vt220"));
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn config_folder() -> Option<PathBuf> {
    own_folder("XDG_CONFIG_HOME", ".config")
}

fn own_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let folder = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(folder.or_else(|| Some(env::home_dir()?.join(in_home)))?.join("xpulse"))
}

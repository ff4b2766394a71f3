//! Gives a machine a stand-in library, and scripts it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use toml::{Table, Value};

use crate::Machine;

/// Cargo puts the library among the dependencies of whichever program uses this package.
pub fn built_library(name: &str) -> PathBuf {
    let program = std::env::current_exe().expect("this program's path");
    let candidates = program
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(format!("deps/libxpulse_standin_{name}.so")));
    candidates.into_iter().find(|path| path.exists()).expect("the stand-in library has been built")
}

/// Tables are merged, and every other value is replaced.
fn merge(into: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (into.get_mut(&key), change) {
            (Some(Value::Table(into)), Value::Table(changes)) => merge(into, changes),
            (_, change) => _ = into.insert(key, change),
        }
    }
}

impl Machine {
    pub fn with_nvml(self, scenario: &str) -> Self {
        self.with_library("libnvidia-ml.so.1", "nvml", scenario)
    }

    pub fn with_ascend(self) -> Self {
        self.with_library("libdcmi.so", "ascend", "ascend")
    }

    /// Installs the library under a name, with one of the files in `testkit/vendors/scenarios`.
    pub(crate) fn with_library(mut self, file: &str, driver: &str, scenario: &str) -> Self {
        if !self.flags.is_empty() {
            self.flags.extend(["--drivers".into(), driver.into()]);
        }
        self.library = self.scratch("lib").join(file);
        self.replace(&self.library, |new| {
            std::os::unix::fs::symlink(built_library("vendors"), new)
        });
        let file = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(format!("../vendors/scenarios/{scenario}.toml"));
        self.script(&fs::read_to_string(file).expect("the scenario exists"));
        let epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let log = self.scratch("calls.log");
        self.script(&format!("library = {{ watch = true, epoch = {epoch:.6}, log = {log:?} }}"));
        self
    }

    /// Installs `testkit/dcgmi`, or changes its variables while it runs.
    pub fn set_dcgm(&self, settings: &str) {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../dcgmi");
        self.replace(&self.scratch("bin/dcgmi"), |new| std::os::unix::fs::symlink(script, new));
        self.replace(&self.scratch("bin/settings"), |new| {
            fs::write(new, format!("silent=false engine_down=false\n{settings}\n"))
        });
    }

    /// Merges TOML into the scenario. A running library sees the change at its next call.
    pub fn script(&mut self, changes: &str) {
        merge(&mut self.scenario, changes.parse().expect("the script is TOML"));
        self.replace(&self.scratch("scenario.toml"), |new| {
            fs::write(new, self.scenario.to_string())
        });
    }

    /// Sets the stand-in's counters to the values that they have this long after their start.
    pub fn set_counter_time(&mut self, elapsed: Duration) {
        if !self.scenario.is_empty() {
            let epoch =
                (SystemTime::now() - elapsed).duration_since(UNIX_EPOCH).unwrap_or_default();
            self.script(&format!("library.epoch = {:.6}", epoch.as_secs_f64()));
        }
    }

    /// Stops the library from logging calls and watching its file, which both cost time.
    pub fn freeze_script(&mut self) {
        self.scenario["library"].as_table_mut().map(|library| library.remove("log"));
        self.script("library.watch = false");
    }

    /// Makes `dlsym` fail for these functions, as in a library that predates them.
    pub fn hide_symbols(&self, names: &[&str]) {
        let mut bytes = fs::read(&self.library).expect("the library can be read");
        for name in names {
            let found = memchr::memmem::find(&bytes, format!("\0{name}\0").as_bytes());
            bytes[found.expect("the library exports the symbol") + 1] = b'_';
        }
        self.replace(&self.library, |new| fs::write(new, bytes));
    }

    /// Each call so far, with its GPU or a dash: `PowerUsage 2`, `Init -`.
    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.scratch("calls.log")).unwrap_or_default();
        log.lines().map(Into::into).collect()
    }

    pub fn count_calls(&self, call: &str) -> usize {
        self.calls().iter().filter(|logged| *logged == call).count()
    }
}

//! The scenario file: what each call answers, and what goes wrong.

use std::f64::consts::TAU;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs};

use serde::Deserialize;
use toml::{Table, Value};

use crate::call::{Answer, NOT_SUPPORTED};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub(crate) system: Table,
    /// How many GPUs the driver lists.
    pub(crate) count: usize,
    /// What every GPU answers.
    gpu: Table,
    /// What some answer instead, by their index.
    #[serde(default)]
    only: Table,
    #[serde(default)]
    pub(crate) faults: Vec<Fault>,
    #[serde(default)]
    pub(crate) library: Library,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Library {
    /// Whether one call waits for all others, as in a driver with one big lock.
    pub(crate) serialize: bool,
    /// Whether a call from a second thread aborts the process.
    pub(crate) one_thread: bool,
    pub(crate) wide_process_entries: bool,
    /// Whether the file is read again when it is replaced.
    pub(crate) watch: bool,
    pub(crate) log: Option<PathBuf>,
    /// When counters stood at their start, in seconds since 1970.
    pub(crate) epoch: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fault {
    call: Option<String>,
    gpu: Option<usize>,
    pub(crate) delay_ms: Option<f64>,
    pub(crate) error: Option<i32>,
    /// Until the fault is taken out of the file.
    #[serde(default)]
    pub(crate) hang: bool,
    #[serde(default)]
    pub(crate) crash: bool,
}

pub(crate) fn seconds_now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

impl Scenario {
    pub(crate) fn current() -> Arc<Self> {
        static LOADED: Mutex<Option<(Arc<Scenario>, [i64; 2])>> = Mutex::new(None);
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((scenario, _)) = loaded.as_ref().filter(|loaded| !loaded.0.library.watch) {
            return scenario.clone();
        }
        let path = env::var_os(crate::SCENARIO_VARIABLE).expect("the scenario's variable is set");
        let file = fs::metadata(&path).expect("the scenario exists");
        let version = [file.ino() as i64, file.mtime_nsec()];
        loaded.take_if(|loaded| loaded.1 != version);
        let load = || {
            let text = fs::read_to_string(&path).expect("the scenario can be read");
            (Arc::new(toml::from_str(&text).expect("the scenario is valid")), version)
        };
        loaded.get_or_insert_with(load).0.clone()
    }

    pub(crate) fn driver_version(&self) -> Answer<&str> {
        self.system.get("DriverVersion").and_then(Value::as_str).ok_or(NOT_SUPPORTED)
    }

    /// The first fault that applies to a call.
    pub(crate) fn fault(&self, call: &str, gpu: Option<usize>) -> Option<&Fault> {
        self.faults.iter().find(|fault| {
            fault.call.as_ref().is_none_or(|name| name == call)
                && fault.gpu.is_none_or(|only| Some(only) == gpu)
        })
    }

    /// A GPU's answer to a call. `false` stands for "not supported".
    pub(crate) fn answer(&self, gpu: usize, call: &str) -> Option<&Value> {
        let own = self.only.get(&gpu.to_string()).and_then(|own| own.get(call));
        own.or(self.gpu.get(call)).filter(|value| value.as_bool() != Some(false))
    }

    /// A plain number, a counter `{ start, per_second }` or a wave `{ low, high, period }`.
    pub(crate) fn number(&self, value: &Value, gpu: usize) -> Option<u64> {
        let part = |name| value.get(name).and_then(Value::as_integer).map(|part| part as f64);
        let seconds = || seconds_now() - self.library.epoch;
        match value {
            // A negative number stands for its bits, so -1 is all ones.
            Value::Integer(integer) => Some(*integer as u64),
            Value::String(text) => Some(text.strip_suffix(" MiB")?.parse::<u64>().ok()? << 20),
            _ if value.get("start").is_some() => {
                Some((part("start")? + part("per_second")? * seconds()) as u64)
            }
            _ => {
                let (low, high) = (part("low")?, part("high")?);
                let swing = (TAU * seconds() / part("period")? + gpu as f64).sin();
                Some((low + (high - low) * (swing + 1.0) / 2.0) as u64)
            }
        }
    }
}

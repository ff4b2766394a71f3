//! What every call goes through: the log, the lock, the faults and the check for initialization.

use std::fs::OpenOptions;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread::{ThreadId, current, sleep};
use std::time::Duration;

use toml::Value;

use crate::out::Out;
use crate::scenario::Scenario;

pub(crate) const UNINITIALIZED: u32 = 1;
pub(crate) const INVALID_ARGUMENT: u32 = 2;
pub(crate) const NOT_SUPPORTED: u32 = 3;
pub(crate) const NOT_FOUND: u32 = 6;
pub(crate) const INSUFFICIENT_SIZE: u32 = 7;
pub(crate) const ARGUMENT_VERSION_MISMATCH: u32 = 25;

pub(crate) type Answer<T = ()> = Result<T, u32>;

/// The number of init calls without a matching shutdown.
pub(crate) static SESSIONS: AtomicUsize = AtomicUsize::new(0);

/// An `nvmlDevice_t`: the GPU's index and the MIG slot, each plus one, in two bytes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) usize);

impl Handle {
    pub(crate) fn new(gpu: usize, mig_slot: Option<usize>) -> Self {
        Self((gpu + 1) << 8 | mig_slot.map_or(0, |slot| slot + 1))
    }

    pub(crate) fn gpu(self) -> usize {
        (self.0 >> 8).wrapping_sub(1)
    }

    pub(crate) fn mig_slot(self) -> Option<usize> {
        (self.0 & 0xff).checked_sub(1)
    }
}

pub(crate) fn log(scenario: &Scenario, call: &str, gpu: Option<usize>) {
    if let Some(path) = &scenario.library.log {
        let line = format!("{call} {}\n", gpu.map_or("-".into(), |gpu| gpu.to_string()));
        _ = OpenOptions::new()
            .append(true)
            .create(true)
            .open(path)
            .map(|mut log| log.write(line.as_bytes()));
    }
}

/// Runs a call's body, unless the scenario makes the call fail.
pub(crate) fn serve(call: &str, gpu: Option<usize>, body: impl FnOnce(&Scenario) -> Answer) -> u32 {
    static BIG_LOCK: Mutex<()> = Mutex::new(());
    let mut scenario = Scenario::current();
    log(&scenario, call, gpu);
    static FIRST_CALLER: OnceLock<ThreadId> = OnceLock::new();
    if scenario.library.one_thread && *FIRST_CALLER.get_or_init(|| current().id()) != current().id()
    {
        std::process::abort();
    }
    let _turn = scenario.library.serialize.then(|| BIG_LOCK.lock());
    while scenario.fault(call, gpu).is_some_and(|fault| fault.hang) {
        sleep(Duration::from_millis(50));
        scenario = Scenario::current();
    }
    if let Some(fault) = scenario.fault(call, gpu) {
        sleep(Duration::from_secs_f64(fault.delay_ms.unwrap_or(0.0) / 1e3));
        if fault.crash {
            Out::unmapped().write(0, 0u32);
        }
        if let Some(code) = fault.error {
            return code as u32;
        }
    }
    if call != "Init" && SESSIONS.load(Ordering::SeqCst) == 0 {
        return UNINITIALIZED;
    }
    body(&scenario).err().unwrap_or(0)
}

/// A call to one GPU or MIG device.
pub(crate) struct Question<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) handle: Handle,
    call: &'a str,
}

pub(crate) fn ask(call: &str, handle: Handle, body: impl FnOnce(&Question) -> Answer) -> u32 {
    serve(call, Some(handle.gpu()), |scenario| match handle.gpu() {
        gpu if gpu < scenario.count => body(&Question { scenario, handle, call }),
        _ => Err(NOT_FOUND),
    })
}

impl<'a> Question<'a> {
    pub(crate) fn value(&self) -> Answer<&'a Value> {
        self.value_of(self.call)
    }

    /// `{ error = 4 }` in place of a value makes that call fail.
    pub(crate) fn value_of(&self, key: &str) -> Answer<&'a Value> {
        let value = match self.handle.mig_slot() {
            None => self.scenario.answer(self.handle.gpu(), key),
            Some(slot) => self
                .scenario
                .answer(self.handle.gpu(), "mig")
                .and_then(|all| all.get(slot)?.get(key)),
        };
        let value = value.ok_or(NOT_SUPPORTED)?;
        value.get("error").and_then(Value::as_integer).map_or(Ok(value), |code| Err(code as u32))
    }

    pub(crate) fn number(&self, value: Option<&Value>) -> Answer<u64> {
        value.and_then(|value| self.scenario.number(value, self.handle.gpu())).ok_or(NOT_SUPPORTED)
    }

    /// The call's answer under `key`, where it is an array or a table.
    pub(crate) fn part(&self, key: impl toml::value::Index) -> Answer<u64> {
        self.number(self.value()?.get(key))
    }

    /// A text, with `{i}` standing for the GPU's index in two hexadecimal digits.
    pub(crate) fn text(&self, value: Option<&Value>) -> Answer<String> {
        let text = value.and_then(Value::as_str).ok_or(NOT_SUPPORTED)?;
        Ok(text.replace("{i}", &format!("{:02X}", self.handle.gpu())))
    }

    /// What the scenario says of one NVLink: its own entry, or else that of all links.
    pub(crate) fn link(&self, link: u32, key: &str) -> Answer<&'a Value> {
        let links = self.value_of("nvlink")?;
        if u64::from(link) >= self.number(links.get("count"))? {
            return Err(INVALID_ARGUMENT);
        }
        links
            .get(link.to_string())
            .and_then(|own| own.get(key))
            .or(links.get(key))
            .ok_or(NOT_SUPPORTED)
    }
}

//! What drivers say about their devices in the kernel's log, from its start on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use xpulse_model::{EventKind, Severity, Source};

use crate::drivers::pci;
use crate::happening::{Happening, Happenings};
use crate::protocol::{Problem, Update, Verdict};
use crate::root::read_text;
use crate::worker::Batch;
use crate::{Root, clock};

/// What a storm may take of each round. The rest waits for the next.
const BUDGET: Duration = Duration::from_millis(80);
const FIRST_BUDGET: Duration = Duration::from_secs(2);

pub(super) struct KernelLog {
    root: Root,
    /// One read gives one record, and needs room for the longest.
    reader: BufReader<File>,
    budget: Duration,
}

impl KernelLog {
    pub(super) fn open(root: &Root) -> (Option<Self>, Verdict) {
        match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(root.join("/dev/kmsg"))
        {
            Ok(file) => {
                let log = Self {
                    root: root.clone(),
                    reader: BufReader::with_capacity(16 << 10, file),
                    budget: FIRST_BUDGET,
                };
                (
                    Some(log),
                    Verdict::Working("Xids and resets are read from the kernel log.".into()),
                )
            }
            Err(error) => {
                let message = format!(
                    "The kernel log cannot be read ({}), so earlier Xids are not known.",
                    error.kind()
                );
                (
                    None,
                    Verdict::Absent(Problem::new(
                        message,
                        "Run xpulse as root or with CAP_SYSLOG; in a container, mount /dev/kmsg.",
                    )),
                )
            }
        }
    }

    pub(super) fn read(&mut self, batch: &mut Batch) {
        let deadline = clock::now() + std::mem::replace(&mut self.budget, BUDGET);
        let (mut happenings, mut line, mut uptime) = (Happenings::default(), Vec::new(), None);
        while clock::now() < deadline {
            line.clear();
            match io::Read::take(&mut self.reader, 16 << 10).read_until(b'\n', &mut line) {
                // Records were overwritten before they were read.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                Ok(0) | Err(_) => break,
                Ok(_) => {}
            }
            if let Some((since_boot, mut happening)) =
                parse(String::from_utf8_lossy(&line).trim_end())
            {
                let uptime = *uptime.get_or_insert_with(|| self.uptime());
                happening.age = uptime
                    .zip(since_boot)
                    .map_or(Duration::ZERO, |(now, then)| now.saturating_sub(then));
                happenings.add(happening);
            }
        }
        batch.list(Update::Logged(happenings));
    }

    /// The log's clock stands still during a suspend, as the monotonic one does.
    fn uptime(&self) -> Option<Duration> {
        if self.root.folder().is_none() {
            return Some(clock::now().since(Default::default()));
        }
        Duration::try_from_secs_f64(
            read_text(self.root.join("/proc/uptime")).ok()?.split(' ').next()?.parse().ok()?,
        )
        .ok()
    }
}

/// A record of /dev/kmsg or a line of dmesg, with its time since boot if it has one.
fn parse(line: &str) -> Option<(Option<Duration>, Happening)> {
    let (time, message) = match line.strip_prefix('[') {
        Some(rest) => {
            rest.split_once("] ").map(|(time, message)| (time.trim().parse().ok(), message))?
        }
        None => {
            let (header, message) = line.split_once(';')?;
            let mut parts = header.split(',').map(|part| part.parse::<u64>().ok());
            // Any other facility is a program's, which could write what it likes.
            parts.next()?.filter(|&priority| priority < 8)?;
            (parts.nth(1)?.map(|micros| micros as f64 / 1e6), message)
        }
    };
    Some((time.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()), interpret(message)?))
}

fn interpret(message: &str) -> Option<Happening> {
    let new = |kind, severity, what: &str| {
        Happening::new(kind, severity, what, Source::Kmsg).with("text", message)
    };
    let happening = if let Some(rest) = message.strip_prefix("NVRM: Xid (") {
        let (code, text) = code_and_text(rest)?;
        let pid = text
            .strip_prefix("pid=")
            .and_then(|rest| rest.split(',').next())
            .filter(|pid| pid.parse::<u32>().is_ok());
        Happening::xid(code, text, Source::Kmsg).with("pid", pid.unwrap_or_default())
    } else if let Some((_, rest)) =
        message.split_once("SXid (").filter(|_| message.starts_with("nvidia-nvswitch"))
    {
        let (code, text) = code_and_text(rest)?;
        let (severity, action) = match text.starts_with("Fatal") {
            true => (Severity::Critical, "Drain the node, and reset its GPUs and switches."),
            false => (Severity::Warning, "Watch it, and read the log of nvidia-fabricmanager."),
        };
        new(EventKind::Sxid, severity, &format!("logged SXid {code}, an NVSwitch error. {action}"))
            .with("code", &code.to_string())
    } else if message.starts_with("NVRM:") && message.contains("fallen off the bus") {
        // The driver logs this beside Xid 79 or in place of it, so it is not counted again.
        new(EventKind::DeviceError, Severity::Critical, "has fallen off the bus.")
    } else if message.starts_with("NVRM: loading NVIDIA") {
        return Some(
            new(EventKind::GpuReset, Severity::Info, "loaded NVIDIA's driver.")
                .with("vendor", "nvidia"),
        );
    } else if message.starts_with("amdgpu ") && message.contains("GPU reset begin") {
        new(EventKind::GpuReset, Severity::Warning, "is being reset by its driver.")
    } else if message.starts_with("amdgpu ")
        && (message.contains("GPU Recovery Failed")
            || message.contains("GPU reset(") && message.contains("failed"))
    {
        new(EventKind::DeviceError, Severity::Critical, "could not be reset by its driver.")
    } else {
        return None;
    };
    Some(Happening { address: message.split([' ', '(', ')']).find_map(slot_address), ..happening })
}

/// From `PCI:0000:9b:00): 119, text`.
fn code_and_text(rest: &str) -> Option<(u32, &str)> {
    let (_, rest) = rest.split_once("): ")?;
    let (code, text) = rest.split_once(',').unwrap_or((rest, ""));
    Some((code.trim().parse().ok()?, text.trim()))
}

/// Without the function, which NVIDIA's driver leaves out.
fn slot_address(word: &str) -> Option<String> {
    let slot = word
        .trim_start_matches("PCI:")
        .trim_end_matches(':')
        .split('.')
        .next()
        .filter(|it| it.matches(':').count() == 2)?;
    Some(pci::normalize(&format!("{slot}.0"))?.strip_suffix('0')?.into())
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8]) {
    Happenings::default()
        .extend(String::from_utf8_lossy(bytes).lines().filter_map(|line| Some(parse(line)?.1)));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_form_of_an_xid_gives_its_code_and_slot(
            start in "4,77,5000000,-;|\\[ *5\\.0*\\] ",
            place in "(PCI:)?0000:9[bB]:00( GPU-I:01( GPU-CI:02)?)?",
            code in 0u32..300,
            text in "(, (pid=(7|'<unknown>'), name=[a-z;\\]é]{0,6}, )?[ -~]{0,20})?",
        ) {
            let (time, happening) = parse(&format!("{start}NVRM: Xid ({place}): {code}{text}")).unwrap();
            prop_assert_eq!((time, happening.address.as_deref()), (Some(Duration::from_secs(5)), Some("0000:9b:00.")));
            prop_assert_eq!(&happening.attrs["code"], &code.to_string());
        }

        #[test]
        fn nobody_but_the_driver_can_log_one(forgery in "12,1,1,-;|4,1,1,-;[ -~]{1,9}: | SUBSYSTEM=") {
            let line = format!("{forgery}NVRM: Xid (PCI:0000:9b:00): 79, x");
            prop_assert_eq!(parse(&line), None);
        }
    }
}

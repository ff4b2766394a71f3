//! What the supervisor and a worker say to each other.
//!
//! Both ends are the same binary, so the format needs no version: a frame is a little-endian
//! length and a postcard message.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xpulse_model::{
    DeviceMetric, DiskMetric, FilesystemMetric, HostMetric, InterfaceMetric, Link, Missing, Moment,
    Partition, PciePath, PortMetric, Process, Reading, Record, Source, State, SystemMetric,
    Unavailability,
};

use crate::happening::Happenings;
use crate::owners::kubernetes::Pods;
use crate::{Sighting, Tiers};

/// A worker whose memory a library has damaged could claim any length.
const MAX_FRAME_BYTES: usize = 64 << 20;

/// A device's number within one worker.
pub(crate) type Slot = u32;

/// The first message to a worker. Every later one is a [`Round`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) program: String,
    pub(crate) drivers: Vec<String>,
    /// The bytes of the path, which need not be text.
    pub(crate) root: Option<Vec<u8>>,
    pub(crate) may_load_library: bool,
    pub(crate) scenario: Option<String>,
    pub(crate) tiers: Tiers,
    pub(crate) capture: bool,
    pub(crate) dcgm: Option<DcgmSetup>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct DcgmSetup {
    pub(crate) interval: Duration,
    pub(crate) is_one_shot: bool,
}

/// A request to read whatever is due.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) number: u64,
    pub(crate) at: Moment,
    pub(crate) interval: Duration,
    pub(crate) pass: Pass,
    /// Devices that must not be touched.
    pub(crate) skip: Vec<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Pass {
    Ordinary,
    /// Read nothing but which device is in each slot.
    Identify,
    /// Leave out the calls that measure a rate by waiting.
    WithoutRates,
    /// Read the counters again, each no sooner than this long after its last reading.
    Recount(Duration),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// The cards on the bus, sent before the library is asked, in case it never answers.
    Expected(Vec<Expected>),
    Verdict(Verdict),
    /// What one driver found, in a worker that has several.
    DriverVerdict(String, Verdict),
    /// What is in a slot; `None` for the host. Sent again when more becomes known.
    Occupant(Slot, Option<Identity>),
    Readings {
        slot: Slot,
        are_samples: bool,
        expires: Moment,
        updates: Vec<Update>,
    },
    /// The end of a round that only identifies.
    Identified {
        slot: Slot,
        round: u64,
    },
    /// The end of a round's fast work.
    Sampled {
        slot: Slot,
        round: u64,
        at: Moment,
        took: Duration,
        trouble: Option<Trouble>,
        /// Whether the worker's other devices had to wait for this one.
        held_up_others: bool,
    },
    /// The end of all of a round's work.
    Finished {
        slot: Slot,
        round: u64,
        slow_calls: Vec<Arc<str>>,
    },
    CpuTime(Duration, Moment),
    Seen(Vec<Sighting>),
}

/// What a driver found when it looked for devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Working(String),
    Absent(Problem),
    Failed(Problem),
    /// The set of devices has changed in a way that only a fresh start can pick up.
    Outdated,
}

impl Verdict {
    /// A driver that cannot work has failed only if there is something for it to read.
    pub(crate) fn unusable(problem: Problem, has_cards: bool) -> Self {
        if has_cards { Self::Failed(problem) } else { Self::Absent(problem) }
    }

    pub(crate) fn no_thread(error: io::Error) -> Self {
        Self::Failed(Problem::new(
            format!("No thread could be started: {error}."),
            "Raise ulimit -u.",
        ))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub(crate) message: Arc<str>,
    pub(crate) cure: Arc<str>,
    /// Whether no program can use the driver's devices, so that the node needs repair.
    pub(crate) is_broken: bool,
}

impl Problem {
    pub(crate) fn new(message: impl Into<Arc<str>>, cure: impl Into<Arc<str>>) -> Self {
        Self { message: message.into(), cure: cure.into(), is_broken: false }
    }

    /// A problem of the driver itself, and not of xpulse's permissions or libraries.
    pub(crate) fn broken(message: impl Into<Arc<str>>, cure: impl Into<Arc<str>>) -> Self {
        Self { is_broken: true, ..Self::new(message, cure) }
    }

    pub(crate) fn as_trouble(&self, state: State) -> Trouble {
        let unavailability = self.is_broken.then_some(Unavailability::DriverBroken);
        Trouble { unavailability, ..Trouble::new(state, format!("{} {}", self.message, self.cure)) }
    }
}

/// Why a device cannot be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trouble {
    pub(crate) state: State,
    pub(crate) detail: Arc<str>,
    pub(crate) unavailability: Option<Unavailability>,
}

impl Trouble {
    pub(crate) fn new(state: State, detail: impl Into<Arc<str>>) -> Self {
        Self { state, detail: detail.into(), unavailability: None }
    }

    pub(crate) fn because(self, unavailability: Unavailability) -> Self {
        Self { unavailability: Some(unavailability), ..self }
    }

    /// Of a device that is no longer listed.
    pub(crate) fn gone(detail: &str) -> Self {
        Self::new(State::Lost, detail).because(Unavailability::Gone)
    }
}

/// As much as is known about which device this is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) driver: Arc<str>,
    pub(crate) vendor: Arc<str>,
    pub(crate) class: Arc<str>,
    pub(crate) uuid: Option<Arc<str>>,
    pub(crate) pci: Option<Arc<str>>,
    pub(crate) vendor_index: Option<u32>,
    pub(crate) model: Model,
    pub(crate) source: Source,
}

/// What sysfs and pci.ids say of a device, even while it cannot be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Model {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) device_id: Option<Arc<str>>,
    pub(crate) kernel_driver: Option<Arc<str>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Expected {
    pub(crate) identity: Identity,
    /// A reason, known beforehand, why the driver will not list this card.
    pub(crate) obstacle: Option<Trouble>,
    /// Why it is unavailable, should its driver work and not list it.
    pub(crate) if_unlisted: Option<Unavailability>,
    /// What sysfs can say of it, should its driver fail.
    pub(crate) remark: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Update {
    Device(DeviceMetric, Reading),
    System(SystemMetric, Reading),
    Host(HostMetric, Reading),
    /// What the device's driver told of.
    Events(Happenings),
    /// What the kernel's log told of, for any device.
    Logged(Happenings),
    Links(Vec<Link>),
    /// The bytes sent and received by each link, of which all else is as it was.
    LinkTraffic(Vec<[Reading; 2]>),
    Partitions(Vec<Partition>),
    Processes {
        rows: Vec<Process>,
        complete: bool,
    },
    /// The driver would not tell, which is not to say that all have ended.
    NoProcessList,
    /// PCIe paths to other devices, by their ids.
    Peers(Vec<(Arc<str>, Result<PciePath, Missing>)>),
    Pods(Pods),
    Filesystems(Vec<Record<FilesystemMetric>>),
    Disks(Vec<Record<DiskMetric>>),
    Interfaces(Vec<Record<InterfaceMetric>>),
    Ports(Vec<Record<PortMetric>>),
}

/// Appends one frame to `buffer`.
pub(crate) fn encode(message: &impl Serialize, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; 4]);
    let written = postcard::to_io(message, &mut *buffer).is_ok();
    match u32::try_from(buffer.len() - start - 4) {
        Ok(length) if written => buffer[start..][..4].copy_from_slice(&length.to_le_bytes()),
        _ => buffer.truncate(start),
    }
}

/// Gathers bytes as they arrive, and gives back whole messages.
#[derive(Default)]
pub(crate) struct Decoder {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Decoder {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        self.bytes.extend_from_slice(bytes);
    }

    pub(crate) fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((length, rest)) = self.bytes[self.consumed..].split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(io::Error::other("the frame is too long"));
        }
        let Some(frame) = rest.get(..length) else { return Ok(None) };
        self.consumed += 4 + length;
        postcard::from_bytes(frame).map(Some).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn messages_survive_any_split(texts in vec(".*", 0..8), chunk in 1usize..40) {
            let mut bytes = Vec::new();
            texts.iter().for_each(|text| encode(text, &mut bytes));
            let (mut decoder, mut decoded) = (Decoder::default(), Vec::<String>::new());
            for piece in bytes.chunks(chunk) {
                decoder.feed(piece);
                decoded.extend(std::iter::from_fn(|| decoder.next::<String>().unwrap()));
            }
            prop_assert_eq!(decoded, texts);
        }

        #[test]
        fn a_whole_frame_of_garbage_is_decoded_or_refused(frame in vec(0u8..12, 0..64)) {
            let mut decoder = Decoder::default();
            decoder.feed(&(frame.len() as u32).to_le_bytes());
            decoder.feed(&frame);
            prop_assert!(!matches!(decoder.next::<Report>(), Ok(None)));
        }
    }

    #[test]
    fn an_absurd_length_is_refused_before_its_bytes_arrive() {
        let mut decoder = Decoder::default();
        decoder.feed(&[0xff; 4]);
        assert!(decoder.next::<Report>().is_err());
    }
}

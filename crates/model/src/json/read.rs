//! Reads a snapshot back from its JSON. What a later version has added is passed over, and what an
//! earlier one or `--fields` left out is absent.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::SCHEMA_ID;
use crate::catalog::Unit;
use crate::{
    Accelerator, Collector, CollectorStatus, DeviceMetric, HealthStatus, Host, Job, Measured,
    Metric, Missing, MonoTime, ProcessMetric, Record, Severity, Snapshot, Source, State, Table,
    ThrottleReasons, Value, mask_secrets,
};

/// Of any kind of row. What draws a snapshot may compare each row with each other one.
const MAX_ROWS: usize = 20_000;
const MAX_DEVICES: usize = 1024;

impl Snapshot {
    pub fn from_json(text: &[u8]) -> Result<Self, String> {
        let json: Json = serde_json::from_slice(text)
            .map_err(|error| format!("it is not JSON from column {} on", error.column()))?;
        if json["schema"] != SCHEMA_ID {
            return Err(format!("its schema is not {SCHEMA_ID}"));
        }
        let (devices, host) = (list(&json["accelerators"]), &json["host"]);
        let lists = [&json, host].into_iter().filter_map(Json::as_object).flatten();
        let of_devices = |name| devices.iter().map(|it| list(&it[name]).len()).sum();
        let rows =
            lists.map(|(_, it)| list(it).len()).chain(["links", "partitions"].map(of_devices));
        let mut sizes =
            [(devices.len(), MAX_DEVICES)].into_iter().chain(rows.map(|it| (it, MAX_ROWS)));
        if let Some((_, most)) = sizes.find(|(size, most)| size > most) {
            return Err(format!("it has a list of over {most} rows"));
        }
        let (time, node) =
            (part(&json["time"]).ok_or("it has no time")?, part(&json["node"]).unwrap_or_default());
        let mut snapshot = Self { time, node, ..Self::default() };
        let reader = Reader {
            fallback: if snapshot.node.simulated { Source::Simulated } else { Source::Derived },
        };
        for (position, device) in (0u64..).zip(devices) {
            snapshot.accelerators.push(reader.accelerator(device, position, &snapshot)?);
        }
        let process = |row: &Json| {
            let device = devices.iter().find(|it| it["device"]["id"] == row["device_id"]);
            let sources = device.map_or(&Json::Null, |it| &it["sources"]);
            let mut process = reader.record(row, sources, "processes.");
            // Earlier versions wrote command lines as they were.
            for metric in [ProcessMetric::Command, ProcessMetric::Name] {
                if let Ok(Measured { value: Value::Text(text), .. }) = &mut process[metric] {
                    *text = mask_secrets(text).into();
                }
            }
            process
        };
        let job = |row: &Json| Job {
            readings: reader.record(row, &Json::Null, ""),
            device_ids: known(&row["device_ids"]),
            pids: known(&row["pids"]),
        };
        Ok(Self {
            processes: list(&json["processes"]).iter().map(process).collect(),
            jobs: list(&json["jobs"]).iter().map(job).collect(),
            system: reader.record(&json["system"], &json["system"]["sources"], ""),
            topology: known(&json["topology"]),
            host: Host {
                readings: reader.record(host, &host["sources"], ""),
                filesystems: reader.rows(host, "filesystems"),
                block_devices: reader.rows(host, "block_devices"),
                network: reader.rows(host, "network"),
                infiniband: reader.rows(host, "infiniband"),
            },
            findings: known(&json["findings"]),
            events: known(&json["events"]),
            collectors: list(&json["collectors"]).iter().map(|it| reader.collector(it)).collect(),
            ..snapshot
        })
    }
}

fn list(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn part<T: DeserializeOwned>(json: &Json) -> Option<T> {
    T::deserialize(json).ok()
}

fn known<T: DeserializeOwned>(json: &Json) -> Vec<T> {
    list(json).iter().filter_map(part).collect()
}

/// For `#[serde(deserialize_with)]`: a list without the rows that only a later version can read.
pub(crate) fn known_rows<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    Json::deserialize(from).map(|json| known(&json))
}

/// An enumeration to which a later version may add.
pub(crate) trait OpenEnum: DeserializeOwned {
    /// Stands for any value that this version does not know.
    const UNKNOWN: Self;
}

impl OpenEnum for State {
    const UNKNOWN: Self = Self::Inaccessible;
}

impl OpenEnum for HealthStatus {
    const UNKNOWN: Self = Self::Unknown;
}

impl OpenEnum for Severity {
    const UNKNOWN: Self = Self::Warning;
}

/// For `#[serde(deserialize_with)]`.
pub(crate) fn or_unknown<'de, D: Deserializer<'de>, T: OpenEnum>(from: D) -> Result<T, D::Error> {
    Ok(part(&String::deserialize(from)?.into()).unwrap_or(T::UNKNOWN))
}

#[derive(Clone, Copy)]
struct Reader {
    /// The source of a value that names none.
    fallback: Source,
}

impl Reader {
    fn accelerator(
        self,
        json: &Json,
        position: u64,
        snapshot: &Snapshot,
    ) -> Result<Accelerator, String> {
        let state = match &json["state"] {
            Json::Null => State::Ok,
            state => {
                or_unknown(state).or(Err(format!("the state of device {position} is no text")))?
            }
        };
        let mut readings = self.record(json, &json["sources"], "");
        let index = readings.integer(DeviceMetric::Index).unwrap_or(position);
        let id = readings.text(DeviceMetric::Id).map_or(format!("device-{index}"), Into::into);
        for (metric, value) in
            [(DeviceMetric::Index, Value::from(index)), (DeviceMetric::Id, id.into())]
        {
            if readings[metric].is_err() {
                readings.set(metric, Ok(value), self.fallback, MonoTime::default());
            }
        }
        Ok(Accelerator {
            state_detail: part(&json["state_detail"]),
            health: part(&json["health"]).unwrap_or_default(),
            sample_time: part(&json["sample_time"]),
            processes_complete: json["processes_complete"] == true,
            links: self.rows(json, "links"),
            partitions: self.rows(json, "partitions"),
            ..Accelerator::new(state, part(&json["state_since"]).unwrap_or(snapshot.time), readings)
        })
    }

    fn collector(self, json: &Json) -> Collector {
        Collector {
            name: part(&json["name"]).unwrap_or_default(),
            status: part(&json["status"]).unwrap_or(CollectorStatus::Failed),
            message: part(&json["message"]).unwrap_or_default(),
            cure: part(&json["cure"]),
            is_broken: false,
            crashes: part(&json["crashes"]).unwrap_or(0),
            slow_calls: known(&json["slow_calls"]),
            cost: self.record(json, &Json::Null, ""),
        }
    }

    fn rows<M: Metric>(self, parent: &Json, name: &str) -> Table<M> {
        let (rows, prefix) = (list(&parent[name]).iter(), format!("{name}."));
        rows.map(|row| self.record(row, &parent["sources"], &prefix)).collect()
    }

    fn record<M: Metric>(self, json: &Json, sources: &Json, prefix: &str) -> Record<M> {
        let (mut record, reasons, mut name) =
            (Record::default(), &json["unavailable"], prefix.to_owned());
        for metric in M::published() {
            let key = metric.spec().key;
            let value = match key.split('.').fold(json, |json, part| &json[part]) {
                Json::Null => {
                    let reason = reasons.get(key).or_else(|| reasons.get(key.split('.').next()?));
                    Err(reason
                        .map_or(Missing::Unsupported, |it| part(it).unwrap_or(Missing::Error)))
                }
                json => value(json, metric.spec().unit).ok_or(Missing::Invalid),
            };
            name.replace_range(prefix.len().., key);
            let source = sources[&name].as_str().and_then(Source::named).unwrap_or(self.fallback);
            record.set(metric, value, source, MonoTime::default());
        }
        record
    }
}

fn value(json: &Json, unit: Unit) -> Option<Value> {
    Some(match unit {
        Unit::Text | Unit::Time => json.as_str()?.into(),
        Unit::Flag => json.as_bool()?.into(),
        Unit::Reasons => {
            let reasons =
                json.as_array()?.iter().map(|name| name.as_str().map(ThrottleReasons::named));
            reasons.collect::<Option<ThrottleReasons>>()?.into()
        }
        Unit::PercentPerCore => {
            let percent = |it: &Json| it.as_f64().filter(|it| (0.0..=100.0).contains(it));
            json.as_array()?.iter().map(percent).collect::<Vec<_>>().into()
        }
        _ => json.as_u64().map(Value::from).or_else(|| json.as_f64().map(Value::from))?,
    })
}

/// For `#[serde(with)]`: a record as only its values, each under its dotted name.
pub(crate) mod bare_record {
    use serde::Serializer;

    use super::*;
    use crate::json::fields::Plain;

    pub(crate) fn serialize<M: Metric, S: Serializer>(
        record: &Record<M>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_map(
            M::published().filter_map(|it| Some((it.spec().key, Plain(record.value(it).ok()?)))),
        )
    }

    pub(crate) fn deserialize<'de, M: Metric, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Record<M>, D::Error> {
        let (json, mut record) = (Json::deserialize(from)?, Record::default());
        for (metric, json) in M::published().filter_map(|it| Some((it, json.get(it.spec().key)?))) {
            let value =
                value(json, metric.spec().unit).ok_or_else(|| Error::custom(metric.spec().key))?;
            record.set(metric, Ok::<_, Missing>(value), Source::Derived, MonoTime::default());
        }
        Ok(record)
    }
}

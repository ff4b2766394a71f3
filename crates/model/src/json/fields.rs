//! Records as JSON objects, with their shape and schema taken from the catalog.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::ser::{SerializeMap, SerializeSeq};
use serde::{Serialize, Serializer};

use crate::catalog::{Scope, Spec, Unit};
use crate::{Metric, Missing, Record, Source, Value, human};

/// A record's values, nested at the dots of their keys, and the reason for each null.
pub(super) struct Fields<'a, M: Metric>(pub(super) &'a Record<M>);

pub(super) struct Rows<'a, M: Metric>(pub(super) &'a [Record<M>]);

pub(super) struct Time(pub(super) Timestamp);

/// The source of each kind of value, by its name.
#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Sources(BTreeMap<String, Source>);

impl Sources {
    pub(super) fn with<'a, M: Metric>(
        mut self,
        prefix: &str,
        records: impl IntoIterator<Item = &'a Record<M>>,
    ) -> Self {
        let records: Vec<_> = records.into_iter().collect();
        for metric in M::published() {
            if let Some(measured) = records.iter().find_map(|record| record.measured(metric).ok()) {
                self.0.insert(format!("{prefix}{}", metric.spec().key), measured.source);
            }
        }
        self
    }
}

/// Health is written whole, with its reasons, so its two metrics are left to it.
fn written<M: Metric>() -> Vec<M> {
    M::published().filter(|metric| !metric.spec().key.starts_with("health.")).collect()
}

/// A key of a JSON object, and what the catalog puts under it.
enum Branch<'a, M> {
    Leaf(M),
    Group(&'a [M]),
}

/// The keys of the object that holds `metrics`, whose first `depth` key parts are the same.
fn branches<M: Metric>(
    metrics: &[M],
    depth: usize,
) -> impl Iterator<Item = (&'static str, Branch<'_, M>)> {
    let parts = move |metric: &M| metric.spec().key.split('.').skip(depth);
    metrics.chunk_by(move |a, b| parts(a).next() == parts(b).next()).map(move |group| {
        let mut parts = parts(&group[0]);
        let name = parts.next().unwrap_or_default();
        (name, if parts.next().is_some() { Branch::Group(group) } else { Branch::Leaf(group[0]) })
    })
}

/// A process outside Slurm has `"slurm": null`, and not an object full of nulls.
fn is_void<M: Metric>(record: &Record<M>, group: &[M]) -> bool {
    M::SCOPE == Scope::Process && group.iter().all(|&metric| record[metric].is_err())
}

struct Object<'a, M: Metric> {
    record: &'a Record<M>,
    metrics: &'a [M],
    depth: usize,
}

impl<M: Metric> Serialize for Object<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { record, metrics, depth } = *self;
        let mut map = serializer.serialize_map(None)?;
        for (name, branch) in branches(metrics, depth) {
            match branch {
                Branch::Leaf(metric) => {
                    map.serialize_entry(name, &record.value(metric).ok().map(Plain))?;
                }
                Branch::Group(metrics) if is_void(record, metrics) => {
                    map.serialize_entry(name, &())?
                }
                Branch::Group(metrics) => {
                    map.serialize_entry(name, &Object { record, metrics, depth: depth + 1 })?;
                }
            }
        }
        if depth == 0 {
            let mut absent: BTreeMap<_, _> = record
                .published()
                .filter_map(|(metric, reading)| Some((metric.spec().key, *reading.as_ref().err()?)))
                .collect();
            for (name, branch) in branches(metrics, 0) {
                if let Branch::Group(metrics) = branch
                    && is_void(record, metrics)
                {
                    let reasons =
                        metrics.iter().filter_map(|metric| absent.remove(metric.spec().key)).max();
                    absent.extend(reasons.map(|reason| (name, reason)));
                }
            }
            map.serialize_entry("unavailable", &absent)?;
        }
        map.end()
    }
}

impl<M: Metric> Serialize for Fields<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let metrics = written::<M>();
        Object { record: self.0, metrics: &metrics, depth: 0 }.serialize(serializer)
    }
}

impl<M: Metric> Serialize for Rows<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Fields))
    }
}

/// A value without its variant's name.
pub(super) struct Plain<'a>(pub(super) &'a Value);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Integer(integer) => serializer.serialize_u64(*integer),
            Value::Number(number) => match human::round(*number) {
                whole if whole.fract() == 0.0 && whole.abs() < 1e15 => {
                    serializer.serialize_i64(whole as i64)
                }
                rounded => serializer.serialize_f64(rounded),
            },
            Value::Flag(flag) => serializer.serialize_bool(*flag),
            Value::Text(text) => serializer.serialize_str(text),
            Value::Throttle(reasons) => serializer.collect_seq(reasons.names()),
            Value::Series(series) => {
                let mut list = serializer.serialize_seq(Some(series.len()))?;
                for number in series.iter() {
                    list.serialize_element(&number.map(Value::Number).as_ref().map(Plain))?;
                }
                list.end()
            }
        }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&human::rfc3339(self.0))
    }
}

fn leaf_schema(spec: &Spec) -> Schema {
    let mut schema = match spec.unit {
        Unit::Text => json_schema!({ "type": ["string", "null"] }),
        Unit::Time => json_schema!({ "type": ["string", "null"], "format": "date-time" }),
        Unit::Flag => json_schema!({ "type": ["boolean", "null"] }),
        Unit::Reasons => json_schema!({ "type": ["array", "null"], "items": { "type": "string" } }),
        Unit::PercentPerCore => {
            json_schema!({ "type": ["array", "null"], "items": { "type": ["number", "null"] } })
        }
        Unit::Count | Unit::Bytes | Unit::Nanoseconds => {
            json_schema!({ "type": ["integer", "null"] })
        }
        _ => json_schema!({ "type": ["number", "null"] }),
    };
    schema.insert("description".into(), spec.description.into());
    schema
}

fn object_schema<M: Metric>(metrics: &[M], depth: usize, extra: Option<(&str, Schema)>) -> Schema {
    let children = branches(metrics, depth).map(|(name, branch)| match branch {
        Branch::Leaf(metric) => (name, leaf_schema(metric.spec())),
        Branch::Group(metrics) => (name, object_schema(metrics, depth + 1, None)),
    });
    let properties: BTreeMap<_, _> = children.chain(extra).collect();
    let required: Vec<_> = properties.keys().collect();
    let mut schema =
        json_schema!({ "type": "object", "properties": properties, "required": required });
    if M::SCOPE == Scope::Process && depth > 0 {
        schema.insert("type".into(), vec!["object", "null"].into());
    }
    schema
}

impl<M: Metric> JsonSchema for Fields<'_, M> {
    fn schema_name() -> Cow<'static, str> {
        format!("{:?}", M::SCOPE).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut unavailable = generator.subschema_for::<BTreeMap<String, Missing>>();
        unavailable.insert("description".into(), "The reason for each null, by its name.".into());
        object_schema(&written::<M>(), 0, Some(("unavailable", unavailable)))
    }
}

impl<M: Metric> JsonSchema for Rows<'_, M> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{:?}List", M::SCOPE).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Vec<Fields<M>>>()
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{DeviceMetric, MonoTime};

    #[test]
    fn dotted_keys_nest_and_nulls_keep_their_reason() {
        let mut record = Record::default();
        record.set(DeviceMetric::PciBusId, Ok("0000:18:00.0"), Source::Nvml, MonoTime(0));
        record.set(DeviceMetric::PowerLimit, Ok(700.0), Source::Nvml, MonoTime(0));
        record.set(
            DeviceMetric::EccCorrectedAggregate,
            Ok(u64::MAX - 99),
            Source::Nvml,
            MonoTime(0),
        );
        record[DeviceMetric::Fan] = Err(Missing::Denied);

        let json = serde_json::to_value(Fields(&record)).unwrap();
        assert_eq!(json["device"]["pci"], json!({ "bus_id": "0000:18:00.0", "device_id": null }));
        assert_eq!(json["sample"]["power_limit_w"], json!(700));
        assert_eq!(json["health_counters"]["ecc_corrected_aggregate"], json!(u64::MAX - 99));
        assert_eq!(json["unavailable"]["sample.fan_percent"], "denied");
        assert_eq!(json["unavailable"].get("sample.power_limit_w"), None);
    }
}

//! A fleet is upgraded node by node, so clients meet earlier agents and later ones.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use xpulse_model::fleet::Summary;
use xpulse_model::history::HistoryRange;

use crate::fleet::impostor;
use crate::*;

const SUMMARY: &str = include_str!("../fixtures/api-summary-1.json");
const HISTORY: &str = include_str!("../fixtures/api-history-1.json");

fn assert_keeps(now: &Value, first: &Value) {
    match first {
        Value::Object(fields) => fields.iter().for_each(|(name, it)| assert_keeps(&now[name], it)),
        Value::Array(rows) => (0..).zip(rows).for_each(|(at, it)| assert_keeps(&now[at], it)),
        _ => assert_eq!(now, first),
    }
}

fn assert_is_read_and_written_whole<T: Serialize + DeserializeOwned>(text: &str) {
    let mut first: Value = serde_json::from_str(text).unwrap();
    first.as_object_mut().unwrap().remove("schema");
    assert_keeps(&json!(serde_json::from_str::<T>(text).unwrap()), &first);
}

#[test]
fn the_first_releases_answers_keep_every_field() {
    assert_is_read_and_written_whole::<Summary>(SUMMARY);
    assert_is_read_and_written_whole::<HistoryRange>(HISTORY);
}

#[test]
fn values_that_a_later_agent_adds_cost_only_themselves() {
    let laptop = machine().without_root();
    let later = |text: &str| {
        let text = text.replacen(r#""state":"ok""#, r#""state":"draining""#, 1);
        impostor(text.replace(r#":"warning""#, r#":"grave""#) + "\n")
    };
    assert_includes(
        &laptop.json(&format!("fleet --hosts {}", later(SUMMARY)))["nodes"][0],
        &json!({
            "status": "warning", "findings": [{ "severity": "warning" }],
            "devices": [{ "state": "ok" }, { "state": "inaccessible", "health": "unknown" }, {}, {}],
        }),
    );
    let snapshot = later(&one_job().snapshot().to_string());
    assert_eq!(states(&laptop.json(&format!("snapshot --remote {snapshot}")))[0], "inaccessible");
    let history = laptop.json(&format!("history --fields power_w --remote {}", later(HISTORY)));
    assert_eq!(each(&history, "state"), json!(["inaccessible", "ok"]));
}

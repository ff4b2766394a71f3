//! Every key of the configuration file, and the setting that it changes.

use xpulse_collect::Selection;
use xpulse_tui::{Choice, DeviceColumn, ProcessColumn};

use super::Value;
use crate::commands::keep_awake::rules;
use crate::failure::choose;
use crate::settings::Settings;
use crate::{cli, duration};

pub(super) type Apply = fn(&mut Settings, Value) -> Result<(), String>;

pub(super) const KEYS: &[(&str, Apply)] = &[
    ("interval", |to, value| set(&mut to.collect.interval, value.one(duration::interval))),
    ("timeout", |to, value| set(&mut to.timeout, value.one(duration::timeout))),
    ("devices", |to, value| {
        set(&mut to.collect.devices, value.list(|word| Ok(word.into())).map(Selection))
    }),
    ("drivers", |to, value| set(&mut to.collect.drivers, value.list(cli::driver).map(Some))),
    ("dcgm", |to, value| set(&mut to.collect.dcgm, value.flag())),
    ("weights", |to, value| {
        set(
            &mut to.weights,
            value.list(|word| Ok(word.to_owned())).and_then(|words| cli::weights(&words.join(","))),
        )
    }),
    ("read_only", |to, value| set(&mut to.read_only, value.flag())),
    ("on_alert", |to, value| set(&mut to.on_alert, value.list(|word| Ok(word.into())))),
    ("findings.sustained", |to, value| {
        set(&mut to.patience.sustained, value.one(duration::interval))
    }),
    ("findings.stuck", |to, value| set(&mut to.patience.stuck, value.one(duration::interval))),
    ("findings.idle", |to, value| set(&mut to.patience.idle, value.one(duration::interval))),
    ("tiers.normal", |to, value| set(&mut to.collect.tiers.normal, value.one(duration::interval))),
    ("tiers.slow", |to, value| set(&mut to.collect.tiers.slow, value.one(duration::interval))),
    ("tiers.inventory", |to, value| {
        set(&mut to.collect.tiers.inventory, value.one(duration::interval))
    }),
    ("screen.theme", |to, value| set(&mut to.screen.theme, value.one(cli::theme))),
    ("screen.ascii", |to, value| set(&mut to.screen.ascii, value.flag())),
    ("screen.mouse", |to, value| set(&mut to.screen.mouse, value.flag())),
    ("screen.window", |to, value| set(&mut to.screen.window, value.one(duration::chart_window))),
    ("screen.sort", |to, value| set(&mut to.screen.sort, value.one(column::<ProcessColumn>))),
    ("screen.sort_reversed", |to, value| set(&mut to.screen.sort_reversed, value.flag())),
    ("screen.device_columns", |to, value| {
        set(&mut to.screen.device_columns, value.list(column::<DeviceColumn>))
    }),
    ("screen.process_columns", |to, value| {
        set(&mut to.screen.process_columns, value.list(column::<ProcessColumn>))
    }),
    ("keep_awake.threshold", |to, value| {
        value.list(rules::threshold).map(|more| to.keep_awake.thresholds.extend(more))
    }),
    ("keep_awake.cpu_threshold", |to, value| {
        set(&mut to.keep_awake.cpu, value.one(rules::percent).map(Some))
    }),
    ("keep_awake.network_threshold", |to, value| {
        set(&mut to.keep_awake.network, value.one(rules::byte_rate).map(Some))
    }),
    ("keep_awake.disk_threshold", |to, value| {
        set(&mut to.keep_awake.disk, value.one(rules::byte_rate).map(Some))
    }),
    ("keep_awake.ema_alpha", |to, value| {
        set(&mut to.keep_awake.pace.alpha, value.one(rules::alpha))
    }),
    ("keep_awake.after", |to, value| {
        set(&mut to.keep_awake.pace.after, value.one(duration::window))
    }),
    ("keep_awake.cooldown", |to, value| {
        set(&mut to.keep_awake.pace.cooldown, value.one(duration::window))
    }),
    ("keep_awake.what", |to, value| set(&mut to.keep_awake.what, value.one(rules::what))),
];

fn set<T>(setting: &mut T, value: Result<T, String>) -> Result<(), String> {
    *setting = value?;
    Ok(())
}

fn column<C: Choice>(word: &str) -> Result<C, String> {
    choose("column", word, C::choices())
}

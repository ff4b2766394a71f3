//! Checks xpulse against programs and data that come from outside this project.
//!
//! `.ci/run` provides what they need: root, systemd and D-Bus, pci.ids, a `python3` with nvidia-ml-py and jsonschema, and the
//! folder of captures that `XPULSE_CAPTURES` names.
#![cfg(test)]

mod captures;
mod kernel_captures;
mod kubernetes;
mod logind;
mod ring;
#[path = "../support/mod.rs"]
mod support;
mod witnesses;

use std::path::{Path, PathBuf};
use std::process::Command;

use support::*;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}\n{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    text
}

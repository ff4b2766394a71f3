use crate::{failure::Failure, output::Format, settings::Settings};
#[derive(clap::Subcommand)]
pub(crate) enum Action {}
pub(super) fn run(
    a: Action,
    _: impl FnOnce() -> Result<Settings, Failure>,
    _: Format,
) -> Result<(), Failure> {
    match a {}
}

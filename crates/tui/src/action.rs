//! The commands that views and clicks send to the application.

use crossterm::event::KeyCode;
use xpulse_model::catalog::Entry;

use crate::preferences::ProcessColumn;
use crate::process_key::ProcessKey;
use crate::tab::Tab;

/// What a click, or a view's answer to a key, asks for.
#[derive(Clone)]
pub(crate) enum Action {
    Press(KeyCode),
    Open(Tab),
    /// By its position in the snapshot.
    SelectDevice(usize),
    OpenDevice(usize),
    SelectProcess(ProcessKey),
    DescribeProcess(ProcessKey),
    AskToSignal(ProcessKey),
    SortBy(ProcessColumn),
    SelectRow(usize),
    Explain(Entry),
    /// By its agent's address.
    OpenNode(String),
}

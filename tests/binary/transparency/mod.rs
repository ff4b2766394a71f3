//! The differential test of `run` and `ring run`: each case runs the same job bare and under both
//! wrappers, and all three must give the same result.

mod probe;
mod signals;
mod starting;
mod terminal;
mod variant;

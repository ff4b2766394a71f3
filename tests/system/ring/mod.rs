//! `xpulse ring` between network namespaces, and under real launchers.

#[path = "../../binary/ring/job.rs"]
mod job;
mod launchers;
mod network;
mod partitions;

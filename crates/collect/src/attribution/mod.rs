//! Whose a process is: its Slurm job, its container and its pod.

pub(crate) mod cgroup;
pub(crate) mod kubernetes;

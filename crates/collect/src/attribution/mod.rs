//! Finds the Slurm job, the container and the pod that a process belongs to.

pub(crate) mod cgroup;
pub(crate) mod kubernetes;

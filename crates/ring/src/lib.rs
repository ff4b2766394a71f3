//! A heartbeat between the ranks of a job.

//! Infers the workload that a pod belongs to from the pod's name.

use crate::ipc::Workload;

/// Kubernetes generates suffixes from these characters, which cannot spell words.
fn is_generated(suffix: &str) -> bool {
    suffix.chars().all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c))
}

impl Workload {
    fn inferred(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into(), is_inferred: true }
    }

    pub(super) fn inferred_from_pod(pod: &str) -> Option<Self> {
        let (parent, suffix) = pod.rsplit_once('-')?;
        if suffix.len() == 5 && is_generated(suffix) {
            ["ReplicaSet", "Job"].iter().find_map(|kind| Self::inferred_above(kind, parent))
        } else {
            (suffix.len() < 5 && suffix.parse::<u16>().is_ok())
                .then(|| Self::inferred("StatefulSet", parent))
        }
    }

    /// A Deployment adds a hash to its ReplicaSet's name, and a CronJob the minute to its Job's.
    pub(super) fn inferred_above(kind: &str, name: &str) -> Option<Self> {
        let (parent, suffix) = name.rsplit_once('-')?;
        let is_minute =
            suffix.len() == 8 && suffix.parse::<u32>().is_ok_and(|minute| minute < 40_000_000);
        match kind {
            "Job" if is_minute => Some(Self::inferred("CronJob", parent)),
            "ReplicaSet"
                if !is_minute && (7..=10).contains(&suffix.len()) && is_generated(suffix) =>
            {
                Some(Self::inferred("Deployment", parent))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_a_known_pattern_give_a_workload() {
        let guess =
            |pod| Workload::inferred_from_pod(pod).map(|it| format!("{} {}", it.kind, it.name));
        assert_eq!(guess("my-llm-7c9f8d6b54-x2k9p").unwrap(), "Deployment my-llm");
        assert_eq!(guess("nightly-29945678-x2k9p").unwrap(), "CronJob nightly");
        assert_eq!(guess("db-12").unwrap(), "StatefulSet db");
        assert_eq!(["agent-x2k9p", "my-training-model", "notebook"].map(guess), [None, None, None]);
    }
}

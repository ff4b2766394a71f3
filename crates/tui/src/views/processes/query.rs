//! The query language for searching and filtering processes, such as `user:ml gpu:3 train`.

use xpulse_model::{Process, ProcessMetric};

/// Every word must match, ignoring case. `a,b` matches either value, and a leading `-` negates a
/// word.
pub(super) fn matches(query: &str, process: &Process, device_index: u64) -> bool {
    query.to_lowercase().split_whitespace().all(|word| {
        // Two dashes start a flag that is looked for in the command line.
        match word.strip_prefix('-').filter(|rest| !rest.is_empty() && !rest.starts_with('-')) {
            Some(word) => !word_matches(word, process, device_index),
            None => word_matches(word, process, device_index),
        }
    })
}

fn word_matches(word: &str, process: &Process, device_index: u64) -> bool {
    use ProcessMetric::*;
    let text = |metric| process.text(metric).unwrap_or_default().to_lowercase();
    let (field, wanted) = word.split_once(':').unwrap_or_default();
    // A field whose value is still being typed hides nothing.
    let any = |fits: &dyn Fn(&str) -> bool| {
        wanted.is_empty() || wanted.split(',').any(|one| !one.is_empty() && fits(one))
    };
    match field {
        "gpu" | "device" | "dev" => any(&|one| one.parse() == Ok(device_index)),
        "pid" => any(&|one| one.parse() == Ok(process.pid())),
        "user" => any(&|one| text(User) == one),
        "job" => {
            any(&|one| [SlurmJob, WorkloadName, PodName].iter().any(|&metric| text(metric) == one))
        }
        "namespace" | "ns" => any(&|one| text(PodNamespace) == one),
        "name" => any(&|one| text(Name).contains(one)),
        "kind" => any(&|one| text(Usage).contains(one)),
        _ => {
            [Command, Name, User].iter().any(|&metric| text(metric).contains(word))
                || process.pid().to_string().starts_with(word)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::tests::machine;

    #[test]
    fn fields_match_exactly_and_bare_words_anywhere() {
        let process = &machine::node(4, 0).processes[3];
        for query in [
            "",
            "user:ml gpu:3",
            "USER:ML",
            "gpu:1,3",
            "train",
            "--rank",
            "4103",
            "-user:ana",
            "user:",
        ] {
            assert!(matches(query, process, 3), "{query}");
        }
        for query in ["user:m", "user:ml gpu:2", "gpu:33", "-train", "host:80", "kind:graphics"] {
            assert!(!matches(query, process, 3), "{query}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_word_and_its_negation_never_agree(word in "(gpu:|user:|pid:)?[a-z0-9İ,:]{1,4}") {
            let process = &machine::node(1, 0).processes[0];
            prop_assert_ne!(matches(&word, process, 0), matches(&format!("-{word}"), process, 0));
        }
    }
}

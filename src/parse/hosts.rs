//! Lists of hosts: Slurm's syntax, and files as people write them.

use std::collections::HashSet;
use std::path::Path;

const MAX_HOSTS: usize = 4096;
const MAX_MIB: u64 = 1;
const MAX_NAME: usize = 300;

/// `gpu[01-03,07]:9000,login`
pub(crate) fn expand(list: &str) -> Result<Vec<String>, String> {
    let (mut hosts, mut is_inside) = (Vec::new(), false);
    let parts = list.split(|c: char| {
        is_inside = c == '[' || is_inside && c != ']';
        !is_inside && (c == ',' || c.is_whitespace())
    });
    for pattern in parts.filter(|it| !it.is_empty()) {
        hosts.extend(
            expand_one(without_user(pattern)).map_err(|why| format!("'{pattern:.60}' {why}"))?,
        );
        check_count(&hosts)?;
    }
    Ok(hosts)
}

/// MPI and pdsh name the account to log in with, as in `alice@gpu-17`. An agent needs none.
fn without_user(pattern: &str) -> &str {
    let is_user = |name: &str| !name.is_empty() && !name.contains([':', '/']);
    match pattern.rsplit_once('@') {
        Some((user, host)) if is_user(user) && !host.is_empty() => host,
        _ => pattern,
    }
}

fn expand_one(pattern: &str) -> Result<Vec<String>, String> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').ok_or("lacks a ]")?;
        let choices =
            if inside.contains(':') { vec![format!("[{inside}]")] } else { numbers(inside)? };
        if names.len() * choices.len() > MAX_HOSTS || names[0].len() + before.len() > MAX_NAME {
            return Err(format!(
                "is over the limit of {MAX_HOSTS} hosts, or of {MAX_NAME} letters in one"
            ));
        }
        names = names
            .iter()
            .flat_map(|name| choices.iter().map(move |it| format!("{name}{before}{it}")))
            .collect();
        rest = after;
    }
    if rest.contains(']') || rest.len() > MAX_NAME {
        return Err("has a ] too many, or is too long".into());
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut all = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range
            .split_once('-')
            .map_or((range.trim(), range.trim()), |it| (it.0.trim(), it.1.trim()));
        let ends = first
            .parse::<u32>()
            .ok()
            .zip(last.parse::<u32>().ok())
            .filter(|(low, high)| low <= high && first.len() < 12);
        let (low, high) =
            ends.ok_or(format!("has '{range:.20}' where a rising range such as 01-64 belongs"))?;
        let room = MAX_HOSTS + 1 - all.len();
        all.extend((low..=high).take(room).map(|number| format!("{number:00$}", first.len())));
    }
    Ok(all)
}

fn check_count(hosts: &[String]) -> Result<(), String> {
    if hosts.len() > MAX_HOSTS {
        Err(format!("there are over {MAX_HOSTS} hosts; use --prometheus"))
    } else {
        Ok(())
    }
}

pub(crate) fn from_file(path: &Path) -> Result<Vec<String>, String> {
    from_text(&crate::text_file::read(path, MAX_MIB)?)
        .map_err(|why| format!("{}, {why}", path.display()))
}

/// MPI's settings, such as `slots=8`, are passed over, and so is a host that comes again.
pub(crate) fn from_text(text: &str) -> Result<Vec<String>, String> {
    let (mut hosts, mut seen) = (Vec::new(), HashSet::new());
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        // Files that were joined have a byte-order mark each.
        let line = line.split('#').next().unwrap_or(line).trim_start_matches('\u{feff}');
        // What stands right before the first = is a setting's name.
        let names = line
            .split_once('=')
            .map_or(line, |it| it.0.trim_end().trim_end_matches(|c: char| !c.is_whitespace()));
        let found = match expand(names) {
            Ok(none) if none.is_empty() && line.contains('=') => {
                Err("it has a setting and no host".into())
            }
            found => found,
        };
        let complain = |why| format!("line {number}: {why}");
        hosts.extend(
            found.map_err(complain)?.into_iter().filter(|host| seen.insert(host.to_lowercase())),
        );
        check_count(&hosts).map_err(complain)?;
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn slurms_syntax_is_expanded() {
        let hosts = expand("r[1-2]n[09-10]:9000, login,[::1]:9470,g[1,3]").unwrap();
        assert_eq!(
            hosts.join(" "),
            "r1n09:9000 r1n10:9000 r2n09:9000 r2n10:9000 login [::1]:9470 g1 g3"
        );
        for wrong in ["g[1-", "g1]", "g[3-1]", "g[a-c]", "g[]", "g[0-4000000000]", "[1-99][1-99]"] {
            assert!(expand(wrong).unwrap_err().contains(wrong), "{wrong}");
        }
    }

    #[test]
    fn a_file_may_be_as_people_write_it() {
        let text = "\u{feff}# rack 1\r\n\r\ngpu1 slots=8\r\n\tgpu2:9000\tslots = 8 max-slots=9 # new\r\nalice@GPU1 slots=2\r\nbob@corp.example@gpu[3-4]";
        assert_eq!(from_text(text).unwrap(), ["gpu1", "gpu2:9000", "gpu3", "gpu4"]);
        assert!(from_text("a\n\nb[1").unwrap_err().starts_with("line 3"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_range_has_each_number_once(low in 0u32..900, more in 0u32..99) {
            let hosts = expand(&format!("n[{low:03}-{:03}]", low + more)).unwrap();
            prop_assert_eq!(hosts, (low..=low + more).map(|it| format!("n{it:03}")).collect::<Vec<_>>());
        }

        #[test]
        fn any_text_gives_a_bounded_list_or_names_a_line(text in "[a-cé0-9\\[\\],:=@ #\n-]{0,40}") {
            prop_assert!(from_text(&text).map_or_else(|why| why.starts_with("line "), |hosts| hosts.len() <= MAX_HOSTS));
        }
    }
}

//! Which processes /proc would show to a local caller.

use std::fs;
use std::path::{Path, PathBuf};

use tokio::net::unix::UCred;

use crate::hide::Visibility;

/// What the server needs to know about this machine's users.
pub struct LocalUsers {
    /// The /proc from which the agent reads processes.
    pub proc: PathBuf,
    /// Gives the name under which a user's processes are listed. It may block.
    pub name_of: Box<dyn Fn(u32) -> String + Send + Sync>,
}

impl LocalUsers {
    /// A caller on loopback could be any user.
    pub(super) fn visibility_for_anybody(&self) -> Visibility {
        match self.own_mounts().iter().all(|mount| mount.shows_all_to(&[])) {
            true => Visibility::All,
            false => Visibility::OnlyUser(Vec::new()),
        }
    }

    pub(super) fn visibility_for(&self, peer: UCred) -> Visibility {
        // The agent's own user can read its history file anyway.
        if [0, rustix::process::geteuid().as_raw()].contains(&peer.uid())
            || self.shows_all_to(peer) == Some(true)
        {
            return Visibility::All;
        }
        // A process is listed under a number while its user's name cannot be looked up.
        Visibility::OnlyUser(vec![(self.name_of)(peer.uid()), peer.uid().to_string()])
    }

    /// `None` if the caller cannot be examined.
    fn shows_all_to(&self, peer: UCred) -> Option<bool> {
        let folder = Path::new("/proc").join(peer.pid()?.to_string());
        let status = read(&folder.join("status"))?;
        let numbers = |key: &str| -> Vec<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
        };
        // The PID may have passed to another process since the caller connected.
        numbers("Uid:").get(1).filter(|&&uid| uid == peer.uid())?;
        let is_in_container = numbers("NSpid:").len() > 1;
        let groups = [numbers("Groups:"), vec![peer.gid()]].concat();
        // A user can arrange their own mounts in a user namespace, so these can only hide more.
        let mut mounts = proc_mounts(&read(&folder.join("mountinfo"))?);
        let has_proc = !mounts.is_empty();
        mounts.extend(self.own_mounts());
        Some(has_proc && !is_in_container && mounts.iter().all(|it| it.shows_all_to(&groups)))
    }

    /// A service manager may give the agent a /proc of its own, so the first process's counts too.
    fn own_mounts(&self) -> Vec<ProcVisibility> {
        let tables = ["self/mountinfo", "1/mountinfo"].map(|name| read(&self.proc.join(name)));
        tables.iter().flatten().flat_map(|table| proc_mounts(table)).collect()
    }
}

/// The names of processes and of mount points need not be UTF-8.
fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// Who can see other users' processes in a mount of /proc.
#[derive(Debug, PartialEq)]
enum ProcVisibility {
    Open,
    OpenToGroup(u32),
    Restricted,
}

impl ProcVisibility {
    fn shows_all_to(&self, groups: &[u32]) -> bool {
        match self {
            Self::Open => true,
            Self::OpenToGroup(group) => groups.contains(group),
            Self::Restricted => false,
        }
    }
}

fn proc_mounts(mountinfo: &str) -> Vec<ProcVisibility> {
    let parse = |line: &str| {
        let (mount, filesystem) = line.split_once(" - proc ")?;
        mount.split(' ').nth(4).filter(|&mount_point| mount_point == "/proc")?;
        let options = filesystem.rsplit(' ').next()?;
        let option = |key: &str| options.split(',').find_map(|option| option.strip_prefix(key));
        // Before Linux 5.8 the levels were numbers. Without `gid=`, the exempt group is root's.
        Some(match (option("hidepid="), option("gid=").unwrap_or("0").parse()) {
            (None | Some("0" | "off"), _) => ProcVisibility::Open,
            (Some("1" | "2" | "noaccess" | "invisible"), Ok(gid)) => {
                ProcVisibility::OpenToGroup(gid)
            }
            _ => ProcVisibility::Restricted,
        })
    };
    mountinfo.lines().filter_map(parse).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_the_options_of_proc_itself_count(
            tags in "( shared:[0-9]{1,2})?( master:[0-9])?",
            elsewhere in "/(mnt|proc/sys|x/proc)[!-~]{0,9}",
            group: u32,
        ) {
            for (options, expected) in [
                ("rw".into(), ProcVisibility::Open),
                ("rw,hidepid=2".into(), ProcVisibility::OpenToGroup(0)),
                (format!("rw,gid={group},hidepid=invisible"), ProcVisibility::OpenToGroup(group)),
                (format!("rw,gid={group},hidepid=ptraceable"), ProcVisibility::Restricted),
            ] {
                let table = format!(
                    "9 1 0:5 / {elsewhere} rw{tags} - proc proc rw,hidepid=1\n\
                     7 1 0:5 / /proc rw,nosuid{tags} - proc proc {options}\n"
                );
                prop_assert_eq!(proc_mounts(&table), [expected]);
            }
        }
    }
}

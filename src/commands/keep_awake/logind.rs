//! An inhibitor lock from systemd-logind.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zbus::blocking::connection::Builder;

const LOGIND: &str = "org.freedesktop.login1";
const PATIENCE: Duration = Duration::from_secs(5);

/// The end of a pipe. The kernel closes it however xpulse ends, and that releases the lock.
pub(super) struct Lock(OwnedFd);

impl Lock {
    /// The error says what is wrong and names the cure.
    pub(super) fn take(what: &str, why: &str) -> Result<Self, String> {
        Self::ask(what, why).map_err(|error| match &error {
            zbus::Error::MethodError(name, ..) if name.ends_with(".AccessDenied") || name.ends_with("AuthorizationRequired") => {
                let actions = what.split(':').map(|what| match what.starts_with("handle-") {
                    true => format!("{LOGIND}.inhibit-{what}"),
                    false => format!("{LOGIND}.inhibit-block-{what}"),
                });
                format!(
                    "systemd-logind does not let this user hold off {what}. Run xpulse in a local session or as root, or allow {} in a polkit rule",
                    actions.collect::<Vec<_>>().join(" and ")
                )
            }
            _ => format!(
                "systemd-logind cannot be reached ({error}). Start it and D-Bus; in a container, mount /run/dbus. --dry-run works without them"
            ),
        })
    }

    /// Each call has a connection of its own, so a restart of the bus needs no handling.
    fn ask(what: &str, why: &str) -> zbus::Result<Self> {
        let bus = Builder::system()?.method_timeout(PATIENCE).build()?;
        let (manager, arguments) = (format!("{LOGIND}.Manager"), (what, "xpulse", why, "block"));
        let reply = bus.call_method(
            Some(LOGIND),
            "/org/freedesktop/login1",
            Some(&*manager),
            "Inhibit",
            &arguments,
        )?;
        let end: zbus::zvariant::OwnedFd = reply.body().deserialize()?;
        // The copy is closed on exec, so no worker can inherit it.
        Ok(Self(end.as_fd().try_clone_to_owned()?))
    }

    /// False while nobody reads the pipe: logind has ended, or has come back without the lock.
    pub(super) fn is_in_force(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::empty())], Some(&Timespec::default())) == Ok(0)
    }
}

/// Whether a lock also binds the user who holds it. That came in systemd 257, together with the
/// `block-weak` mode for the earlier behaviour.
pub(super) fn binds_own_user() -> bool {
    let ask = || {
        Builder::system()?.method_timeout(PATIENCE).build()?.call_method(
            Some(LOGIND),
            "/org/freedesktop/login1",
            Some("org.freedesktop.DBus.Properties"),
            "Get",
            &(format!("{LOGIND}.Manager"), "BlockWeakInhibited"),
        )
    };
    ask().is_ok()
}

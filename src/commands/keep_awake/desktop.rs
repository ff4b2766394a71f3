//! A request to the user's desktop not to suspend.
//!
//! Before systemd 257, logind's lock does not bind the user who holds it, and a desktop's idle timer
//! suspends the machine as that user.

use std::time::Duration;

use zbus::blocking::Connection;
use zbus::blocking::connection::Builder;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// GNOME's flag for suspending. The one for idleness would also keep the screen from locking.
const GNOME_SUSPEND: u32 = 4;

#[derive(Clone, Copy)]
enum Service {
    /// Cinnamon, MATE and Budgie provide this service too.
    GnomeSession,
    /// KDE and Xfce provide this service.
    PowerManagement,
}

const SERVICES: [Service; 2] = [Service::GnomeSession, Service::PowerManagement];

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::GnomeSession => "org.gnome.SessionManager",
            Self::PowerManagement => "org.freedesktop.PowerManagement",
        }
    }

    /// The unique name of the program that provides it now. Asking starts no program.
    fn owner(self, bus: &Connection) -> Option<String> {
        let broker = Some("org.freedesktop.DBus");
        let path = "/org/freedesktop/DBus";
        let reply = bus.call_method(broker, path, broker, "GetNameOwner", &self.name()).ok()?;
        reply.body().deserialize().ok()
    }

    fn inhibit(self, bus: &Connection, owner: &str, why: &str) -> zbus::Result<()> {
        let no_window = 0u32;
        match self {
            Self::GnomeSession => bus.call_method(
                Some(owner),
                "/org/gnome/SessionManager",
                Some(self.name()),
                "Inhibit",
                &("xpulse", no_window, why, GNOME_SUSPEND),
            ),
            Self::PowerManagement => bus.call_method(
                Some(owner),
                "/org/freedesktop/PowerManagement/Inhibit",
                Some("org.freedesktop.PowerManagement.Inhibit"),
                "Inhibit",
                &("xpulse", why),
            ),
        }
        .map(drop)
    }
}

/// A desktop withdraws the request when this connection closes, however xpulse ends.
pub(super) struct DesktopInhibitor {
    bus: Connection,
    /// Who provided each service when the request was made.
    owners: [Option<String>; 2],
}

impl DesktopInhibitor {
    /// `None` if no desktop is running, or if none accepts.
    pub(super) fn take(why: &str) -> Option<Self> {
        let bus = Builder::session()
            .and_then(|builder| builder.method_timeout(CALL_TIMEOUT).build())
            .inspect_err(|error| tracing::debug!("There is no session bus: {error}"))
            .ok()?;
        let owners = SERVICES.map(|service| service.owner(&bus));
        let running =
            SERVICES.iter().zip(&owners).filter_map(|(it, owner)| Some((it, owner.as_ref()?)));
        let accepted = running.filter(|(service, owner)| {
            service
                .inhibit(&bus, owner, why)
                .inspect_err(|error| tracing::info!("{} has refused: {error}", service.name()))
                .is_ok()
        });
        (accepted.count() > 0).then_some(Self { bus, owners })
    }

    /// False once a service has ended, started or restarted, as at a new login.
    pub(super) fn is_in_force(&self) -> bool {
        SERVICES.map(|service| service.owner(&self.bus)) == self.owners
    }
}

//! What `run` tells a service manager such as systemd, through the socket in `NOTIFY_SOCKET`.
//!
//! Nothing is sent before [`connect`], so a program that embeds the router speaks for itself.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Context;
use rustix::time::{ClockId, clock_gettime};

use crate::base::lock;
use crate::base::text::escape;
use crate::observe::status::{Readiness, Status};

/// How often the status line is refreshed. It is also the longest that a start waits for brokers.
const REFRESH: Duration = Duration::from_secs(5);
/// A manager that does not read must not hold up a reload or a stop.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// For what follows a drain: closing the stores and giving up the lease.
const CLOSING: Duration = Duration::from_secs(30);
/// systemd ignores a datagram of over 4,096 bytes.
const STATUS_CHARS_MAX: usize = 500;

static MANAGER: Mutex<Option<Manager>> = Mutex::new(None);

struct Manager {
    socket: UnixDatagram,
    address: SocketAddr,
    phase: Phase,
    /// Those that are under way. They overlap while they wait for their links.
    reloads: usize,
    /// The last status line that was delivered.
    status: String,
    has_warned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Started,
    Stopping,
}

impl Manager {
    fn new(name: &OsStr) -> io::Result<Self> {
        let address = match name.as_bytes() {
            [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
            [b'/', ..] => SocketAddr::from_pathname(name)?,
            _ => return Err(io::Error::other("it must start with / or @")),
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok(Self {
            socket,
            address,
            phase: Phase::Starting,
            reloads: 0,
            status: String::new(),
            has_warned: false,
        })
    }

    /// Whether it was delivered. Each datagram is addressed anew, as the manager may have restarted.
    fn send(&mut self, fields: &str) -> bool {
        loop {
            match self.socket.send_to_addr(fields.as_bytes(), &self.address) {
                Ok(_) => return true,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        warn(&error);
                    }
                    return false;
                }
            }
        }
    }

    fn show(&mut self, status: &str) {
        // Escaped, as a line break in a broker's answer would start another field.
        let status: String = escape(status).chars().take(STATUS_CHARS_MAX).collect();
        if status != self.status && self.send(&format!("STATUS={status}")) {
            self.status = status;
        }
    }
}

fn warn(error: &io::Error) {
    tracing::warn!("cannot notify the service manager, so check NOTIFY_SOCKET: {error}");
}

fn with_manager<T>(act: impl FnOnce(&mut Manager) -> T) -> Option<T> {
    lock(&MANAGER).as_mut().map(act)
}

/// Turns notifications on, if the environment asks for them.
pub(crate) fn connect() {
    let name = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty());
    *lock(&MANAGER) = name.and_then(|name| Manager::new(&name).inspect_err(warn).ok());
    with_manager(|manager| manager.show("opening the stores"));
}

/// Keeps the status line current, and ends a start that waits for a broker. It ends when `status` gives none.
///
/// To wait on would have the router killed at the manager's timeout, or else hold up the host's
/// boot and every reload, while the router can already drain its outbox and serve its other routes.
pub(crate) fn follow(status: impl Fn() -> Option<Status> + Send + 'static) -> anyhow::Result<()> {
    if with_manager(|manager| manager.show("connecting")).is_none() {
        return Ok(());
    }
    let refresh = move || {
        loop {
            std::thread::sleep(REFRESH);
            let Some(status) = status() else {
                return;
            };
            started(&summary(&status));
        }
    };
    let thread = std::thread::Builder::new().name("notify".into());
    (thread.spawn(refresh).map(drop)).context("cannot start the thread that notifies")
}

/// Ends the start, unless that has happened, and sets the status line.
pub(crate) fn started(status: &str) {
    with_manager(|manager| {
        if manager.phase != Phase::Stopping {
            manager.show(status);
        }
        if manager.phase == Phase::Starting && manager.send("READY=1") {
            manager.phase = Phase::Started;
        }
    });
}

/// Announces `reload` and its end. A refused one ends in the same way, as the old config runs on.
pub(crate) fn reloading<T>(reload: impl FnOnce() -> T) -> T {
    with_manager(|manager| {
        manager.reloads += 1;
        if manager.phase == Phase::Started {
            let now = clock_gettime(ClockId::Monotonic);
            let now_us = now.tv_sec * 1_000_000 + now.tv_nsec / 1_000;
            manager.send(&format!("RELOADING=1\nMONOTONIC_USEC={now_us}"));
        }
    });
    let result = reload();
    with_manager(|manager| {
        manager.reloads -= 1;
        if manager.phase == Phase::Started && manager.reloads == 0 {
            manager.send("READY=1");
        }
    });
    result
}

/// Announces a drain, and asks for the time that it may take, whatever the unit's own timeout.
pub(crate) fn stopping(shutdown_timeout: Duration) {
    with_manager(|manager| {
        manager.phase = Phase::Stopping;
        let needed_us = (shutdown_timeout + CLOSING).as_micros();
        manager.send(&format!(
            "STOPPING=1\nSTATUS=draining\nEXTEND_TIMEOUT_USEC={needed_us}"
        ));
    });
}

/// The state, and the first thing that is wrong. A stall's cause is left out: it may quote a
/// message, and every user of the host can read this line.
fn summary(status: &Status) -> String {
    let state = match status.readiness {
        Readiness::Starting => "not yet receiving",
        Readiness::Ready => "ready",
        Readiness::Degraded => "degraded",
        Readiness::Stopping => "draining",
        Readiness::Redriving => "redriving",
    };
    let store =
        (status.cluster.store_error.iter()).map(|_| "the lease store does not answer".to_owned());
    let links = (status.links.iter())
        .filter(|link| link.is_faulty())
        .map(|link| format!("{} is down", link.name));
    let routes = (status.routes.iter())
        .filter(|route| route.stall.is_some())
        .map(|route| format!("route {:?} is stalled", route.id));
    let mut faults: Vec<_> = store.chain(links).chain(routes).collect();
    faults.dedup();
    match &faults[..] {
        [] => state.to_owned(),
        [only] => format!("{state}: {only}"),
        [first, rest @ ..] => format!("{state}: {first}, and {} more", rest.len()),
    }
}

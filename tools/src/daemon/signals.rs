//! What signals do to a running router.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{Receiver, TrySendError};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::base::logging::{self, LIFECYCLE};
use crate::runtime::reload::Reloader;

/// A repeat this soon is the same request: `timeout` signals its child, and then the whole group.
const ECHO: Duration = Duration::from_millis(10);

/// Takes over the signals. The first SIGTERM or SIGINT sends its name; the second ends the process.
pub(crate) fn watch() -> anyhow::Result<Receiver<&'static str>> {
    Ok(watch_with_hangups()?.0)
}

/// The SIGHUPs so far. Any number that come during a reload ask for one more.
pub(crate) struct Hangups(Receiver<()>);

impl Hangups {
    /// Reloads at each, on a thread of its own, so that no reload keeps a stop waiting.
    pub fn reload(self, reloader: &Arc<Reloader>) -> anyhow::Result<()> {
        // The thread outlives the router, whose stores it must not keep open.
        let reloader = Arc::downgrade(reloader);
        let serve = move || {
            for reloader in self.0.iter().map_while(|()| reloader.upgrade()) {
                // The result is in the log.
                let _ = reloader.reload(None, &|| !self.0.is_empty());
            }
        };
        let thread = std::thread::Builder::new().name("reload".into());
        (thread.spawn(serve).map(drop)).context("cannot start the thread that reloads")
    }
}

/// As [`watch`], for a command that can reload.
pub(crate) fn watch_with_hangups() -> anyhow::Result<(Receiver<&'static str>, Hangups)> {
    // With SIGXFSZ caught, a file size limit fails the write, as a full disk does.
    let mut signals =
        Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ]).context("cannot handle signals")?;
    let (stop, stops) = crossbeam_channel::bounded(1);
    let (hangup, hangups) = crossbeam_channel::bounded(1);
    let watch = move || {
        let mut stopping_since: Option<(i32, Instant)> = None;
        for signal in &mut signals {
            let name = match signal {
                SIGTERM => "SIGTERM",
                SIGINT => "SIGINT",
                SIGHUP => {
                    if hangup.try_send(()) == Err(TrySendError::Disconnected(())) {
                        tracing::warn!("SIGHUP is ignored, as there is nothing to reload");
                    }
                    continue;
                }
                _ => continue,
            };
            if let Some((first, since)) = stopping_since {
                if signal == first && since.elapsed() < ECHO {
                    continue;
                }
                tracing::warn!(target: LIFECYCLE, "a second signal ({name}): exiting at once");
                logging::flush();
                signal_hook::low_level::exit(1);
            }
            stopping_since = Some((signal, Instant::now()));
            let _ = stop.send(name);
        }
    };
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(watch)
        .context("cannot start the thread that handles signals")?;
    Ok((stops, Hangups(hangups)))
}

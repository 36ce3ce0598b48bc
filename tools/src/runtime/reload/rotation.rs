//! Follows the files that the config takes values from, so that a rotated secret needs no reload.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use shardbridge_core::syntax::ValueFile;

use super::{Reloader, outcome};
use crate::base::config_file;

/// A change counts once two looks agree, so that a file that is half written, or one of a pair, is not used.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// Watches until it is dropped.
pub(crate) struct Rotation {
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Rotation {
    pub fn spawn(reloader: Arc<Reloader>) -> std::io::Result<Self> {
        let (alive, dropped) = crossbeam_channel::bounded::<()>(0);
        let work = move || {
            let (mut previous, mut refused) = (Vec::new(), Vec::new());
            while dropped.recv_timeout(LOOK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let plan = reloader.plan();
                let current: Vec<_> = plan.value_files.iter().map(ValueFile::read_again).collect();
                if current == plan.value_files {
                    refused.clear();
                } else if current == previous && current != refused {
                    let is_dropped = || {
                        dropped
                            .try_recv()
                            .is_err_and(|error| error.is_disconnected())
                    };
                    refused.clone_from(&current);
                    reloader.rotate(&is_dropped);
                }
                previous = current;
            }
        };
        let thread = thread::Builder::new().name("rotation".into()).spawn(work)?;
        Ok(Self {
            running: Some((alive, thread)),
        })
    }
}

impl Drop for Rotation {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.running.take() {
            drop(alive);
            _ = thread.join();
        }
    }
}

impl Reloader {
    /// Compiles the config that is running, and not its file, in which an edit may be under way.
    fn rotate(&self, is_impatient: &dyn Fn() -> bool) {
        let settling = self.change(|origin| {
            tracing::info!("a file that the config takes a value from has changed");
            let (plan, remarks) = self.compile(origin, None, &config_file::read, |_| true)?;
            self.apply(plan, remarks)
        });
        outcome::log(&settling.map(|settling| settling.wait(&self.engine, is_impatient)));
    }
}

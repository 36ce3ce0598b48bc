//! The user's side of a long run: a progress bar, and the signals that cancel it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Draws on stderr if that is a terminal. Turns a signal into an error, so that unwinding ends
/// the child process and removes its files.
pub struct Watch {
    bar: ProgressBar,
    cancelled: Arc<AtomicBool>,
}

impl Watch {
    /// Watches a run whose timed phases add up to `total`.
    pub fn start(total: Duration) -> Result<Self> {
        Self::start_counting(total.as_millis() as u64)
    }

    /// Watches a run of `total` steps.
    pub fn start_counting(total: u64) -> Result<Self> {
        let cancelled = Arc::new(AtomicBool::new(false));
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&cancelled))?;
        }
        let style = ProgressStyle::with_template("{bar:24} {percent:>3}% {prefix} {wide_msg}")?;
        let bar = ProgressBar::new(total)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, cancelled })
    }

    /// Names the trial that begins.
    pub fn set_label(&self, label: String) {
        self.bar.set_prefix(label);
    }

    /// Moves the bar on by some time of a timed phase.
    pub fn advance(&self, time: Duration) {
        self.count(time.as_millis() as u64);
    }

    /// Moves the bar on by some steps.
    pub fn count(&self, steps: u64) {
        self.bar.inc(steps);
    }

    /// Shows the state of the trial.
    pub fn set_status(&self, status: String) {
        self.bar.set_message(status);
    }

    /// Fails if the user has cancelled the run.
    pub fn check_not_cancelled(&self) -> Result<()> {
        ensure!(
            !self.cancelled.load(Ordering::Relaxed),
            "cancelled by a signal"
        );
        Ok(())
    }
}

//! Whether a connection stands, and the loop that keeps trying.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use shardbridge_core::ports::LinkState;
use shardbridge_core::time::Backoff;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Down, DownKind, lock, runtime};
use crate::common::poison::PromptRedials;

/// The waits between attempts to connect.
pub(crate) const RECONNECT: Backoff = Backoff {
    initial: Duration::from_millis(100),
    max: Duration::from_secs(10),
    multiplier: 2.0,
    jitter: 0.2,
};
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// A connection that lasted this long, or got a message through, resets the backoff.
const STEADY: Duration = Duration::from_secs(60);

impl Down {
    /// How long to wait after this many failures in a row. `chance`, from 0 to 1, gives the jitter.
    pub(crate) fn wait(&self, failures: u32, chance: f64) -> Duration {
        let asked = self.retry_after.unwrap_or_default().min(RETRY_AFTER_MAX);
        RECONNECT.delay(failures, chance).max(asked)
    }
}

/// How far the engine has got in stopping.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Running,
    Draining,
    Closing,
}

#[derive(Clone, PartialEq)]
enum State {
    Down(Arc<str>),
    /// It serves, and cannot send before a client comes.
    Unattended(Arc<str>),
    Up,
    Ended,
}

/// What both sides of an edge link share.
pub(super) struct Status {
    name: String,
    pub waker: Waker,
    pub phase: watch::Sender<Phase>,
    pub has_progressed: AtomicBool,
    pub fields_adapted: AtomicU64,
    state: Mutex<State>,
    last_logged: Mutex<Option<String>>,
}

impl Status {
    pub fn new(name: &str, waker: Waker) -> Self {
        Self {
            name: name.into(),
            waker,
            phase: watch::Sender::new(Phase::Running),
            has_progressed: AtomicBool::new(false),
            fields_adapted: AtomicU64::new(0),
            state: Mutex::new(State::Down("connecting".into())),
            last_logged: Mutex::new(None),
        }
    }

    pub fn up(&self) {
        // A target that takes connections and then fails is up only once something gets through.
        if self.set(State::Up) && lock(&self.last_logged).is_none() {
            tracing::info!("{}: ready", self.name);
        }
    }

    pub fn down(&self, cause: &str) {
        self.set(State::Down(cause.into()));
        self.log_wait(cause);
    }

    pub fn unattended(&self, cause: &str) {
        self.set(State::Unattended(cause.into()));
        self.log_wait(cause);
    }

    fn log_wait(&self, cause: &str) {
        if lock(&self.last_logged)
            .replace(cause.into())
            .is_none_or(|logged| logged != cause)
        {
            tracing::warn!("{}: {cause}; messages wait, and it keeps trying", self.name);
        }
    }

    pub fn progressed(&self) {
        if !self.has_progressed.swap(true, Ordering::Relaxed)
            && lock(&self.last_logged).take().is_some()
        {
            tracing::info!("{}: messages flow again", self.name);
        }
    }

    pub async fn reached(&self, phase: Phase) {
        // The sender is `self`, so the wait cannot fail.
        let _ = self
            .phase
            .subscribe()
            .wait_for(|current| *current >= phase)
            .await;
    }

    /// Runs `connection` again and again until `last_phase`. `reset` follows each of them, and may
    /// correct the kind of its end.
    pub async fn keep_trying<F>(
        &self,
        seed: u64,
        last_phase: Phase,
        connection: impl Fn() -> F,
        reset: impl Fn(&mut Down),
    ) where
        F: Future<Output = Result<(), Down>>,
    {
        let (mut failures, mut chance) = (0, fastrand::Rng::with_seed(seed));
        let mut prompt_redials = PromptRedials::default();
        loop {
            let start = Instant::now();
            let result = AssertUnwindSafe(connection()).catch_unwind().await;
            let mut down = match result {
                Ok(Ok(())) => Down::from("the connection ended"),
                Ok(Err(down)) => down,
                Err(_) => Down::from("its protocol library panicked"),
            };
            // First, so that the shard sends nothing to a connection that does not stand yet.
            let is_last = *self.phase.borrow() >= last_phase;
            if !is_last {
                self.down(&down.cause);
            }
            reset(&mut down);
            self.waker.wake_by_ref();
            if is_last {
                break;
            }
            let life = start.elapsed();
            if self.has_progressed.swap(false, Ordering::Relaxed) || life >= STEADY {
                failures = 0;
                prompt_redials.refill();
            }
            let short_wait = match down.kind {
                DownKind::HandBack => Some(down.wait(1, chance.f64())),
                DownKind::HangUp(_) if down.retry_after.is_none() => prompt_redials.take(life),
                DownKind::HangUp(_) | DownKind::Outage => None,
            };
            let wait = short_wait.unwrap_or_else(|| {
                failures += 1;
                down.wait(failures, chance.f64())
            });
            if tokio::time::timeout(wait, self.reached(last_phase))
                .await
                .is_ok()
            {
                break;
            }
        }
        self.set(State::Ended);
    }

    /// True if that is a change.
    fn set(&self, state: State) -> bool {
        let has_changed = std::mem::replace(&mut *lock(&self.state), state.clone()) != state;
        self.waker.wake_by_ref();
        has_changed
    }
}

/// The shard's end: it owns the task, and has a copy of the state to lend out.
pub(super) struct Supervised {
    task: Result<JoinHandle<()>, &'static str>,
    state: State,
    is_closing: bool,
}

impl Supervised {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self {
            task: runtime().map(|runtime| runtime.spawn(task)),
            state: State::Down("connecting".into()),
            is_closing: false,
        }
    }

    pub fn refresh(&mut self, status: &Status) {
        self.state.clone_from(&lock(&status.state));
    }

    pub fn close(&mut self, status: &Status) {
        self.is_closing = true;
        status.phase.send_replace(Phase::Closing);
    }

    pub fn awaits_client(&self) -> bool {
        matches!(self.state, State::Unattended(_))
    }

    pub fn state(&self) -> LinkState<'_> {
        match (&self.task, &self.state) {
            (Err(cause), _) => LinkState::Broken(cause),
            (_, State::Up) => LinkState::Up,
            // With no connection there is no goodbye to wait for.
            _ if self.is_closing => LinkState::Closed,
            (_, State::Down(cause) | State::Unattended(cause)) => LinkState::Down(cause),
            (_, State::Ended) => LinkState::Down("stopped"),
        }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

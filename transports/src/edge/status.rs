//! Whether a connection stands, and the loop that keeps trying.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

use futures_util::FutureExt;
use shardbridge_core::ports::{LinkSetup, LinkState};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Down, lock, runtime_for};
use crate::common::redial::{Notices, Redial};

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
    pub waker: Waker,
    pub phase: watch::Sender<Phase>,
    pub has_progressed: AtomicBool,
    pub fields_adapted: AtomicU64,
    state: Mutex<State>,
    notices: Mutex<Notices>,
}

impl Status {
    pub fn new(name: &str, waker: Waker) -> Self {
        Self {
            waker,
            phase: watch::Sender::new(Phase::Running),
            has_progressed: AtomicBool::new(false),
            fields_adapted: AtomicU64::new(0),
            state: Mutex::new(State::Down("connecting".into())),
            notices: Mutex::new(Notices::new(name)),
        }
    }

    pub fn up(&self) {
        if self.set(State::Up) {
            lock(&self.notices).connected();
        }
    }

    pub fn down(&self, cause: &str) {
        self.set(State::Down(cause.into()));
        lock(&self.notices).waiting(cause);
    }

    pub fn unattended(&self, cause: &str) {
        self.set(State::Unattended(cause.into()));
        lock(&self.notices).waiting(cause);
    }

    pub fn progressed(&self) {
        if !self.has_progressed.swap(true, Ordering::Relaxed) {
            lock(&self.notices).flowing();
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
        let mut redial = Redial::new(seed);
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
            let has_progressed = self.has_progressed.swap(false, Ordering::Relaxed);
            let wait = redial.wait_after(&down, start.elapsed(), has_progressed);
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
    pub fn spawn(setup: &LinkSetup, task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self {
            task: runtime_for(setup.shard_count).map(|runtime| runtime.spawn(task)),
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

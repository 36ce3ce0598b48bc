//! The thread that gives a [`Coordinator`] the time and a store.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use shardbridge_core::ports::cluster::ClusterStore;

use super::{Coordinator, OwnershipView, Step};
use crate::engine::EngineHandle;
use crate::engine::backlog::BacklogGauge;

/// How often it looks at the outbox, which costs no request.
const BACKLOG_POLL: Duration = Duration::from_millis(100);

/// A running [`Coordinator`]. Drop it after its engine, which gives up the lease if it has not yet.
pub struct CoordinatorThread {
    /// Never locked during a call to the store.
    coordinator: Arc<Mutex<Coordinator>>,
    thread: Option<JoinHandle<()>>,
}

impl CoordinatorThread {
    /// Starts deciding the fences of `engine`, which fails if the coordinator is refused.
    pub fn spawn(
        coordinator: Coordinator,
        store: Box<dyn ClusterStore>,
        engine: EngineHandle,
        view: OwnershipView,
    ) -> io::Result<Self> {
        view.publish(coordinator.ownership(&engine.fences(), engine.now()));
        let coordinator = Arc::new(Mutex::new(coordinator));
        let shared = coordinator.clone();
        let work = move || {
            let run = AssertUnwindSafe(|| run(&shared, store, &engine, &view));
            if catch_unwind(run).is_err() {
                engine.fail("the coordinator has panicked".into());
            }
        };
        let builder = std::thread::Builder::new().name("coordinator".into());
        Ok(Self {
            coordinator,
            thread: Some(builder.spawn(work)?),
        })
    }

    /// Has it look at once at the engine's fences, which have changed.
    pub fn wake(&self) {
        (self.thread.iter()).for_each(|thread| thread.thread().unpark());
    }

    /// Has it take no more sessions.
    pub fn wind_down(&self) {
        lock(&self.coordinator).wind_down();
        self.wake();
    }

    /// Releases the fences and returns. Each session is handed over as soon as its links are closed.
    pub fn leave(&self) {
        lock(&self.coordinator).leave();
        self.wake();
    }
}

impl Drop for CoordinatorThread {
    fn drop(&mut self) {
        lock(&self.coordinator).abandon();
        self.wake();
        if let Some(thread) = self.thread.take() {
            // A panic has already been announced as a failure.
            let _ = thread.join();
        }
    }
}

fn run(
    shared: &Mutex<Coordinator>,
    mut store: Box<dyn ClusterStore>,
    engine: &EngineHandle,
    view: &OwnershipView,
) {
    let mut gauge = BacklogGauge::new(engine.clone());
    loop {
        let (fences, mut coordinator) = (engine.fences(), lock(shared));
        let now = engine.now();
        coordinator.set_backlog(gauge.read(now));
        let step = coordinator.poll(&fences, now);
        view.publish(coordinator.ownership(&fences, now));
        drop(coordinator);
        match step {
            Step::Call(request, limit) => {
                let outcome = store.call(&request, limit);
                lock(shared).handle(outcome, engine.now());
            }
            Step::Wait(until) => {
                std::thread::park_timeout((until - engine.now()).min(BACKLOG_POLL))
            }
            Step::Done => return,
            Step::Refused(cause) => return engine.fail(cause),
        }
    }
}

fn lock(coordinator: &Mutex<Coordinator>) -> MutexGuard<'_, Coordinator> {
    coordinator.lock().unwrap_or_else(PoisonError::into_inner)
}

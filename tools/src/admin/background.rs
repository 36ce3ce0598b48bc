//! A redrive that goes on without its client, so that a page can be closed or loaded again.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::Serialize;

use super::reply::{self, Answer, Refusal};
use crate::base::{failure, lock, unix_ms};
use crate::control::dlq::{DlqRedrive, Id, Report, Selection, Tally};
use crate::control::{Request, Running};

/// The latest such redrive of a router. One runs at a time.
#[derive(Clone, Default)]
pub(super) struct Background(Arc<Mutex<Option<Job>>>);

#[derive(Default, Serialize)]
struct Job {
    started_unix_ms: u64,
    running: bool,
    /// `None` while they are being counted.
    selected: Option<u64>,
    progress: Tally,
    /// Why the first skipped entry was skipped.
    skipped_because: Option<String>,
    error: Option<String>,
    #[serde(skip)]
    is_cancelled: bool,
}

impl Background {
    pub fn start(&self, router: Arc<Running>, redrive: DlqRedrive) -> Answer {
        let mut latest = lock(&self.0);
        if latest.as_ref().is_some_and(|job| job.running) {
            return Err(Refusal(
                409,
                "another redrive is running; wait for it, or stop it".into(),
            ));
        }
        let background = self.clone();
        let work = move || {
            let worked = background.work(&router, redrive);
            background.update(|job| {
                (job.running, job.error) =
                    (false, worked.err().map(|error| failure::describe(&error)))
            });
        };
        (std::thread::Builder::new()
            .name("redrive".into())
            .spawn(work))
        .map_err(|error| Refusal::conflict(error.into()))?;
        *latest = Some(Job {
            started_unix_ms: unix_ms(SystemTime::now()),
            running: true,
            ..Job::default()
        });
        Ok(reply::json(202, &*latest))
    }

    pub fn show(&self) -> Answer {
        Ok(reply::json(200, &*lock(&self.0)))
    }

    pub fn cancel(&self) -> Answer {
        self.update(|job| job.is_cancelled = true);
        self.show()
    }

    fn work(&self, router: &Running, redrive: DlqRedrive) -> anyhow::Result<()> {
        let is_cancelled = || {
            router.engine.is_stopping()
                || lock(&self.0).as_ref().is_some_and(|job| job.is_cancelled)
        };
        let (selected, _) = count(router, &redrive.selection, &is_cancelled)?;
        self.update(|job| job.selected = Some(selected));
        router.ask_each(&Request::Redrive(redrive), &is_cancelled, |report| {
            self.update(|job| match report {
                Report::Progress(tally) => job.progress = tally,
                Report::Skipped { why, .. } => _ = job.skipped_because.get_or_insert(why),
                Report::Horizon(_) => {}
            });
        })
    }

    fn update(&self, change: impl FnOnce(&mut Job)) {
        lock(&self.0).as_mut().map(change);
    }
}

/// How many entries are selected, and where the queue ends.
pub(super) fn count(
    router: &Running,
    selection: &Selection,
    is_interrupted: &dyn Fn() -> bool,
) -> anyhow::Result<(u64, Vec<Id>)> {
    let (mut counted, mut horizon) = (0, Vec::new());
    router.ask_each(
        &Request::Count(selection.clone()),
        is_interrupted,
        |report| match report {
            Report::Progress(tally) => counted = tally.counted,
            Report::Horizon(ids) => horizon = ids,
            Report::Skipped { .. } => {}
        },
    )?;
    Ok((counted, horizon))
}

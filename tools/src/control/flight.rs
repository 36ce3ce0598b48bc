//! A batch of dead letters that the engine has, until each is answered.
//!
//! The engine cannot give a letter back. So a batch that outlives its command is seen through in
//! the background, and its entries stay claimed, which keeps another redrive from sending them too.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::ensure;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use shardbridge_shards::store::{DeadLetters, EntryId, StoreError};
use shardbridge_shards::{EngineHandle, Redrive, Redriven};

/// Bounds the memory and the threads that redrives to a dead target can leave behind.
const BATCHES_MAX: usize = 8;

/// The entries that redrives, deletions and edits are working on.
#[derive(Clone, Default)]
pub(crate) struct Claims(Arc<Mutex<Claimed>>);

#[derive(Default)]
struct Claimed {
    ids: HashSet<EntryId>,
    batches: usize,
}

impl Claims {
    fn lock(&self) -> MutexGuard<'_, Claimed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The claims of one batch. Dropping it releases them.
pub(super) struct Claim {
    claims: Claims,
    ids: HashSet<EntryId>,
    /// How many of the [`BATCHES_MAX`] it takes up.
    batches: usize,
}

impl Claim {
    /// For a deletion or an edit, which is soon over.
    pub fn brief(claims: &Claims) -> Self {
        Self {
            claims: claims.clone(),
            ids: HashSet::new(),
            batches: 0,
        }
    }

    pub fn new(claims: &Claims) -> anyhow::Result<Self> {
        let mut claimed = claims.lock();
        ensure!(
            claimed.batches < BATCHES_MAX,
            "{BATCHES_MAX} earlier redrives still wait for their targets; bring those back, or restart the router"
        );
        claimed.batches += 1;
        Ok(Self {
            claims: claims.clone(),
            ids: HashSet::new(),
            batches: 1,
        })
    }

    /// False if another batch has the entry.
    pub fn take(&mut self, id: EntryId) -> bool {
        self.claims.lock().ids.insert(id) && self.ids.insert(id)
    }

    pub fn release(&mut self, id: EntryId) {
        if self.ids.remove(&id) {
            self.claims.lock().ids.remove(&id);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = self.claims.lock();
        claimed.batches -= self.batches;
        for id in &self.ids {
            claimed.ids.remove(id);
        }
    }
}

/// Call [`collect`](Self::collect) until [`is_over`](Self::is_over), or else [`see_through`](Self::see_through).
pub(crate) struct Flight {
    claim: Claim,
    ids: Vec<EntryId>,
    answers: Receiver<(usize, Redriven)>,
    unanswered: usize,
    has_engine_stopped: bool,
}

impl Flight {
    pub(super) fn launch(
        engine: &EngineHandle,
        claim: Claim,
        batch: Vec<(EntryId, Redrive)>,
    ) -> Self {
        let (ids, letters): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        Self {
            claim,
            unanswered: ids.len(),
            ids,
            answers: engine.redrive(letters),
            has_engine_stopped: false,
        }
    }

    pub(super) fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// Whether no more answers will come.
    pub(super) fn is_over(&self) -> bool {
        self.unanswered == 0 || self.has_engine_stopped
    }

    /// Takes the answers of a short while, and removes the entries that they make safe to remove.
    /// The answers hold even if that fails.
    pub(super) fn collect(
        &mut self,
        queue: &DeadLetters,
    ) -> (Vec<(EntryId, Redriven)>, Result<(), StoreError>) {
        let deadline = Instant::now() + PROGRESS_INTERVAL;
        let mut answered = Vec::new();
        while !self.is_over() {
            match self.answers.recv_deadline(deadline) {
                Ok((index, answer)) => {
                    answered.push((self.ids[index], answer));
                    self.unanswered -= 1;
                }
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => self.has_engine_stopped = true,
            }
        }
        let safe: Vec<_> = (answered.iter())
            .filter(|(_, answer)| !matches!(answer, Redriven::Skipped(_)))
            .map(|(id, _)| *id)
            .collect();
        let removed = queue.remove(&safe).map(drop);
        if removed.is_ok() {
            answered.iter().for_each(|(id, _)| self.claim.release(*id));
        }
        (answered, removed)
    }

    /// Blocks until every letter is answered, or the engine stops.
    pub fn see_through(mut self, queue: &DeadLetters) {
        while !self.is_over() {
            if let (_, Err(error)) = self.collect(queue) {
                tracing::warn!("dead letters that were sent again stay in the queue: {error}");
            }
        }
    }
}

pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

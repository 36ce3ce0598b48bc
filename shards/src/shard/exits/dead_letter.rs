//! Dead letters on their way to disk. Their sources wait until the write is synced, so a queue
//! that is full or failing pushes back, and the sources' windows bound what gathers here.

use std::collections::VecDeque;
use std::time::Duration;

use shardbridge_core::message::ReasonCode;
use shardbridge_core::time::Moment;

use crate::shard::mail::writer::{Task, Writer};
use crate::shard::work::Origin;
use crate::store::{DeadLetter, StoreError};
use crate::topology::RouteIndex;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// However many messages are dead-lettered, a shard says so at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Who waits for a dead letter.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub origin: Origin,
    pub route: Option<RouteIndex>,
}

/// A write that failed.
#[derive(Clone, Copy)]
struct Setback {
    retry_at: Moment,
    /// How many of its letters the quota has room for, or the disk may have.
    fitting: usize,
}

#[derive(Default)]
pub(in crate::shard) struct PendingLetters {
    waiting: VecDeque<DeadLetter>,
    /// Of the letters being written, and then of those waiting.
    claims: VecDeque<Claim>,
    /// How many have been synced so far.
    written: u64,
    writing: bool,
    failure: Option<Setback>,
    cause: String,
    next_log: Moment,
    unlogged: usize,
}

impl PendingLetters {
    pub(super) fn push(&mut self, letter: DeadLetter, claim: Claim) {
        self.waiting.push_back(letter);
        self.claims.push_back(claim);
    }

    /// The count of letters that have been synced.
    #[inline]
    pub fn written(&self) -> u64 {
        self.written
    }

    /// What [`written`](Self::written) will be once all that were pushed are synced.
    pub fn pushed(&self) -> u64 {
        self.written + self.claims.len() as u64
    }

    /// The routes whose letters cannot be written, each with the cause.
    pub fn obstacles(&self) -> impl Iterator<Item = (RouteIndex, String)> {
        let is_stuck = self.failure.is_some_and(|setback| setback.fitting == 0);
        let routes = self
            .claims
            .iter()
            .filter(move |_| is_stuck)
            .filter_map(|claim| claim.route);
        routes.map(|route| (route, format!("cannot dead-letter: {}", self.cause)))
    }

    /// Starts a write if one is due. Returns when to ask again.
    pub fn flush(&mut self, writer: &mut dyn Writer, now: Moment) -> Moment {
        if self.writing || self.waiting.is_empty() {
            return Moment::NEVER;
        }
        let count = match self.failure {
            Some(Setback { retry_at, .. }) if now < retry_at => return retry_at,
            Some(Setback { fitting, .. }) => fitting.clamp(1, self.waiting.len()),
            None => self.waiting.len(),
        };
        self.writing = true;
        writer.submit(Task::DeadLetter(self.waiting.drain(..count).collect()));
        Moment::NEVER
    }

    /// Takes the writer's answer to the write that [`flush`](Self::flush) started. Gives the letters that are safe.
    pub(super) fn take_answer(
        &mut self,
        letters: Vec<DeadLetter>,
        result: Result<(), StoreError>,
        now: Moment,
    ) -> Vec<(Claim, ReasonCode)> {
        self.writing = false;
        if let Err(error) = result {
            self.note_failure(letters, &error, now);
            return Vec::new();
        }
        self.note_success(&letters, now);
        let codes = letters.iter().map(|letter| letter.reason.code);
        self.claims.drain(..letters.len()).zip(codes).collect()
    }

    fn note_failure(&mut self, letters: Vec<DeadLetter>, error: &StoreError, now: Moment) {
        let fitting = match error {
            StoreError::Full { fitting, .. } => *fitting,
            StoreError::NoRoom { .. } => letters.len() / 2,
            _ => 0,
        };
        let logged = self.failure.is_some_and(|setback| setback.fitting == 0);
        if fitting == 0 && !logged {
            tracing::error!("cannot dead-letter, so the messages stay unacknowledged: {error}");
        }
        let retry_at = if fitting == 0 {
            now + RETRY_INTERVAL
        } else {
            now
        };
        (self.failure, self.cause) = (Some(Setback { retry_at, fitting }), error.to_string());
        letters
            .into_iter()
            .rev()
            .for_each(|letter| self.waiting.push_front(letter));
    }

    fn note_success(&mut self, letters: &[DeadLetter], now: Moment) {
        if self
            .failure
            .take()
            .is_some_and(|setback| setback.fitting == 0)
        {
            tracing::info!("the dead-letter queue takes messages again");
        }
        self.written += letters.len() as u64;
        self.unlogged += letters.len();
        if let Some(latest) = letters.last().filter(|_| now >= self.next_log) {
            let (count, reason) = (
                std::mem::take(&mut self.unlogged),
                latest.reason.to_string(),
            );
            tracing::warn!(count, route = ?latest.route, ?reason, "dead-lettered; see `shardbridge dlq list`");
            self.next_log = now + LOG_INTERVAL;
        }
    }
}

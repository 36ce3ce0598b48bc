//! Group commit: each file has one commit under way, and the next holds all that gathers meanwhile.
//!
//! Deletions ride along with new segments. Alone they wait a little, as a sync is dear and a late
//! deletion only means a duplicate after a crash.

use std::time::Duration;

use shardbridge_core::time::{Backoff, Moment};

use super::Outbox;
use super::progress::Report;
use crate::observe::metrics::Stage;
use crate::shard::exits::Exits;
use crate::shard::mail::writer::{Commit, Task, Writer};
use crate::shard::pass::Pass;
use crate::shard::work::Ending;
use crate::store::StoreError;
use crate::store::outbox::{Done, Part, Receipt, Segment};

/// The index of the file that takes new messages.
pub(super) const CURRENT: usize = 0;

/// A commit starts in mid-turn at this size. Otherwise a source's whole window would move in
/// lockstep, with the shard idle during each sync and the disk idle between them.
const AMPLE_BATCH: usize = 1024;

const DELETION_DELAY: Duration = Duration::from_millis(50);
/// How often half-done segments are recorded, and the files tidied.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Each attempt after a failure reopens and verifies the file.
const RETRY: Backoff = Backoff {
    initial: Duration::from_millis(250),
    max: Duration::from_secs(5),
    multiplier: 2.0,
    jitter: 0.0,
};

/// What a shard has to write to one file.
#[derive(Default)]
pub(super) struct Journal {
    done: Vec<Done>,
    deletion_due: Option<Moment>,
    /// Of a commit that failed, to be written again as they are.
    unwritten: Vec<Segment>,
    /// How many of those the next commit takes. All at once may be more than the disk can ever hold.
    portion: usize,
    is_writing: bool,
    failures: u32,
    pub failure: Option<String>,
    /// Whether the next commit has only deletions, which on a full disk are what makes room.
    deletes_first: bool,
    retry_at: Moment,
}

impl Journal {
    /// Whether all that it was given to write is written.
    pub fn is_idle(&self) -> bool {
        !self.is_writing && self.unwritten.is_empty()
    }

    /// Begins a write other than a commit, unless it is too soon after a failure. That takes the deletions with it.
    pub fn try_begin(&mut self, done: &mut Vec<Done>, pass: Pass<'_>) -> bool {
        if self.retry_at > pass.now.moment {
            pass.wake_at(self.retry_at);
            return false;
        }
        done.append(&mut self.done);
        (self.is_writing, self.deletion_due) = (true, None);
        true
    }

    /// Ends such a write.
    pub fn end(&mut self, error: Option<&StoreError>, now: Moment) {
        self.is_writing = false;
        match error {
            Some(error) => self.note_failure(Vec::new(), Vec::new(), error, now),
            None => self.note_success(),
        }
    }

    fn note_success(&mut self) {
        if self.unwritten.is_empty() && std::mem::take(&mut self.failures) > 0 {
            self.failure = None;
            tracing::info!("the outbox can be written again");
        }
    }

    /// Takes back what a commit failed to write, and decides when to try again.
    fn note_failure(
        &mut self,
        segments: Vec<Segment>,
        mut done: Vec<Done>,
        error: &StoreError,
        now: Moment,
    ) {
        let count = segments.len();
        if count > 0 {
            self.portion = count.div_ceil(2);
        }
        self.deletes_first = count > 0;
        self.unwritten.splice(..0, segments);
        self.done.append(&mut done);
        self.deletion_due = (!self.done.is_empty()).then_some(now);
        // Neither a refusal for want of room nor a call to a database costs much.
        let is_refusal = matches!(error, StoreError::NoRoom { .. });
        let is_cheap = is_refusal || matches!(error, StoreError::Database(_));
        if is_refusal && count > 1 {
            return;
        }
        if self.failures == 0 {
            tracing::error!(
                "cannot write to the outbox, so new messages stay unacknowledged: {error}"
            );
        }
        self.failures = if is_cheap { 1 } else { self.failures + 1 };
        self.failure = Some(error.to_string());
        self.retry_at = now + RETRY.delay(self.failures, 0.0);
    }
}

impl Outbox {
    /// Starts a commit in mid-turn, if enough has gathered.
    #[inline]
    pub fn commit_if_ample(&mut self, exits: &mut Exits, pass: Pass<'_>) {
        // A fence must be checked by a fresh clock, which only the end of the turn has.
        if self.intake.staged_count() == AMPLE_BATCH && pass.topology.fences.is_empty() {
            self.start_commits(exits, pass);
        }
    }

    /// Whether a commit of new messages could start now.
    pub(super) fn can_commit(&self) -> bool {
        !self.journals[CURRENT].is_writing
    }

    pub(super) fn report(&mut self, report: Report, pass: Pass<'_>) {
        let drain = &self.drains[report.drain];
        if Some(report.segment) <= drain.abandoned_through {
            return;
        }
        let binding = pass.topology.bindings[drain.binding].id.clone();
        let journal = &mut self.journals[drain.file];
        journal.done.push(Done {
            binding,
            segment: report.segment,
            records: report.records,
        });
        journal
            .deletion_due
            .get_or_insert(pass.now.moment + DELETION_DELAY);
    }

    pub(super) fn commit(&mut self, writer: &mut dyn Writer, pass: Pass<'_>) -> Moment {
        let now = pass.now.moment;
        if self.upkeep_at.take_if(|due| *due <= now).is_some() {
            self.report_partial(pass);
            writer.submit(Task::Tidy);
        }
        let mut deadline = self.upkeep_at.unwrap_or(Moment::NEVER);
        let awaits_handover = self.sharing.as_ref().is_some_and(|it| it.has_handover());
        for (file, journal) in self
            .journals
            .iter_mut()
            .enumerate()
            .filter(|(_, journal)| !journal.is_writing && !awaits_handover)
        {
            let has_messages = !journal.unwritten.is_empty()
                || (file == CURRENT && self.intake.staged_count() > 0);
            let due = if has_messages {
                now
            } else {
                journal.deletion_due.unwrap_or(Moment::NEVER)
            }
            .max(journal.retry_at);
            if due > now {
                deadline = deadline.min(due);
                continue;
            }

            let segments = if std::mem::take(&mut journal.deletes_first) && !journal.done.is_empty()
            {
                Vec::new()
            } else if file == CURRENT && journal.unwritten.is_empty() {
                self.intake.take(&mut self.committing)
            } else {
                let count = journal.portion.min(journal.unwritten.len());
                journal.unwritten.drain(..count).collect()
            };
            (journal.is_writing, journal.deletion_due) = (true, None);
            writer.submit(Task::Commit(Commit {
                file,
                segments,
                done: std::mem::take(&mut journal.done),
            }));
        }
        deadline
    }

    /// Takes the writer's answer to a commit.
    pub fn committed(
        &mut self,
        commit: Commit,
        result: Result<Receipt, StoreError>,
        exits: &mut Exits,
        pass: Pass<'_>,
    ) {
        let Commit {
            file,
            segments,
            done,
        } = commit;
        let (journal, now) = (&mut self.journals[file], pass.now.moment);
        journal.is_writing = false;
        let receipt = match result {
            Ok(receipt) => receipt,
            Err(error) => return journal.note_failure(segments, done, &error, now),
        };
        journal.portion = journal.portion.max(2 * segments.len());
        journal.note_success();
        self.schedule_upkeep(now);
        let deposed = (self.sharing.as_mut())
            .map_or(Vec::new(), |it| it.take_receipt(&receipt, pass.topology));
        if !segments.is_empty() {
            // A batch that is written in portions is delivered as it goes, and acknowledged at its end.
            let is_whole = self.journals[file].unwritten.is_empty();
            let safe = if is_whole { self.committing.len() } else { 0 };
            for staged in self.committing.drain(..safe) {
                exits
                    .metrics(staged.route)
                    .record(Stage::Commit, now - staged.since, 1);
                let ending = if deposed.contains(&staged.route) {
                    Ending::Abandoned
                } else {
                    Ending::Safe
                };
                exits.handoff().complete(staged.origin, ending);
            }
            let mut ids = receipt.ids.into_iter();
            for segment in &segments {
                let stored = |(leg, part): (u32, Part)| {
                    (leg, part.stored_as(ids.next().unwrap_or(segment.id())))
                };
                self.offer(segment.parts().map(stored), pass);
            }
        }
    }

    #[inline]
    pub fn schedule_upkeep(&mut self, now: Moment) {
        self.upkeep_at.get_or_insert(now + UPKEEP_INTERVAL);
    }

    /// Records all that is done, so that a clean stop causes no duplicate. The writer finishes its
    /// tasks before it ends.
    pub fn close(&mut self, writer: &mut dyn Writer, pass: Pass<'_>) {
        self.report_partial(pass);
        if let Some(sharing) = &mut self.sharing {
            self.journals[CURRENT]
                .done
                .append(&mut sharing.handover.done);
        }
        for (file, journal) in self
            .journals
            .iter_mut()
            .enumerate()
            .filter(|(_, journal)| !journal.done.is_empty())
        {
            writer.submit(Task::Commit(Commit {
                file,
                segments: Vec::new(),
                done: std::mem::take(&mut journal.done),
            }));
        }
        if self.upkeep_at.is_some() {
            writer.submit(Task::Tidy);
        }
    }

    pub(super) fn report_partial(&mut self, pass: Pass<'_>) {
        for report in self.progress.take_partial().collect::<Vec<_>>() {
            self.report(report, pass);
        }
    }
}

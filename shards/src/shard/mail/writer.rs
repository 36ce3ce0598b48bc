//! The thread that does a shard's blocking storage work, as a commit can take many milliseconds.

use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};

use shardbridge_core::ports::database::Claim;

use crate::shard::work::DrainIndex;
use crate::store::outbox::{Done, Inheritance, OutboxStore, Page, Receipt, Segment, SharedOutbox};
use crate::store::{DeadLetter, DeadLetters, StoreError};

/// Storage work. A shard has one write per file and one read per drain under way, and gathers the next
/// meanwhile: that is the group commit, and the bound on the queue.
pub(crate) enum Task {
    DeadLetter(Vec<DeadLetter>),
    Commit(Commit),
    Read(Read),
    /// Gives disk space back. It has a reply only if there is more to do.
    Tidy,
    /// These two are for a shared outbox alone.
    Handover(Handover),
    Patrol,
}

/// Changes which backlogs of a shared outbox are the shard's, in the order of its fields.
#[derive(Default)]
pub(crate) struct Handover {
    pub done: Vec<Done>,
    pub released: Vec<Arc<str>>,
    pub claims: Vec<Claim>,
}

/// New segments and finished records, for one of the shard's outbox files.
pub(crate) struct Commit {
    pub file: usize,
    pub segments: Vec<Segment>,
    pub done: Vec<Done>,
}

/// A page of a binding's backlog, for a drain.
pub(crate) struct Read {
    pub file: usize,
    pub drain: DrainIndex,
    pub binding: Arc<str>,
    pub after: Option<u64>,
    pub through: u64,
    pub bytes_max: usize,
}

/// The end of a [`Task`].
pub(crate) enum Reply {
    DeadLetter(Vec<DeadLetter>, Result<(), StoreError>),
    Commit(Commit, Result<Receipt, StoreError>),
    Read(DrainIndex, Result<Page, StoreError>),
    /// More tidying may free more space.
    TidyAgain,
    /// With an answer to each claim.
    Handover(Handover, Result<Vec<Option<Inheritance>>, StoreError>),
    /// Whether a backlog has no holder.
    Patrol(bool),
}

/// Whoever runs a shard's tasks, in order.
pub(crate) trait Writer {
    fn submit(&mut self, task: Task);

    /// The next reply. When one becomes ready, the shard gets a turn.
    fn poll(&mut self) -> Option<Reply>;
}

/// The stores of one shard.
pub(crate) struct Stores {
    pub shard: usize,
    pub dead_letters: Arc<DeadLetters>,
    pub outboxes: Vec<OutboxStore>,
}

impl Stores {
    pub fn execute(&mut self, task: Task) -> Option<Reply> {
        Some(match task {
            Task::DeadLetter(letters) => {
                let result = self.dead_letters.append(self.shard, &letters);
                Reply::DeadLetter(letters, result)
            }
            Task::Commit(commit) => {
                let result = self.outboxes[commit.file].commit(&commit.segments, &commit.done);
                Reply::Commit(commit, result)
            }
            Task::Read(Read {
                file,
                drain,
                binding,
                after,
                through,
                bytes_max,
            }) => Reply::Read(
                drain,
                self.outboxes[file].read(&binding, after, through, bytes_max),
            ),
            Task::Tidy => {
                let has_more = self
                    .outboxes
                    .iter_mut()
                    .map(OutboxStore::tidy)
                    .fold(false, |any, more| any | more);
                return has_more.then_some(Reply::TidyAgain);
            }
            Task::Handover(handover) => {
                let shared = self.shared()?;
                let flushed = match handover.done.is_empty() {
                    true => Ok(Receipt::default()),
                    false => shared.commit(&[], &handover.done),
                };
                let result =
                    flushed.and_then(|_| shared.claim(&handover.released, &handover.claims));
                Reply::Handover(handover, result)
            }
            Task::Patrol => Reply::Patrol(self.shared()?.tenancy().patrol()),
        })
    }

    fn shared(&mut self) -> Option<&mut SharedOutbox> {
        match self.outboxes.first_mut()? {
            OutboxStore::Shared(shared) => Some(shared),
            OutboxStore::File(_) => None,
        }
    }
}

/// A shard's handle on its writer thread, which ends when this is dropped.
pub(crate) struct WriterThread {
    tasks: Sender<Task>,
    replies: Receiver<Reply>,
}

impl WriterThread {
    pub fn spawn(
        mut stores: Stores,
        waker: Waker,
        guard: impl Send + 'static,
    ) -> io::Result<(Self, JoinHandle<()>)> {
        let (tasks, task_queue) = crossbeam_channel::unbounded();
        let (reply_queue, replies) = crossbeam_channel::unbounded();
        let thread = std::thread::Builder::new()
            .name(format!("writer-{}", stores.shard))
            .spawn(move || {
                let _guard = guard;
                for task in task_queue {
                    // A shard that has ended wants no reply, but its last deletions must be written.
                    if stores
                        .execute(task)
                        .is_some_and(|reply| reply_queue.send(reply).is_ok())
                    {
                        waker.wake_by_ref();
                    }
                }
            })?;
        Ok((Self { tasks, replies }, thread))
    }
}

impl Writer for WriterThread {
    fn submit(&mut self, task: Task) {
        // If the thread has died the engine is stopping, and the task's messages stay unacknowledged.
        let _ = self.tasks.send(task);
    }

    fn poll(&mut self) -> Option<Reply> {
        self.replies.try_recv().ok()
    }
}

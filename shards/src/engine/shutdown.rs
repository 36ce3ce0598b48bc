//! A stop, as steps that every shard finishes before any takes the next, for as long as there is time.
//!
//! In a cluster the other replicas go on, and cannot reach this one's files. So unless the outbox is shared, a stop
//! also waits for the backlog, for as long as that shrinks.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use shardbridge_core::time::Moment;

use super::EngineHandle;
use crate::shard::mail::control::Command;

/// The most of a shutdown's time that is kept for closing connections.
const CLOSE_GRACE_MAX: Duration = Duration::from_secs(2);
/// How long an owner goes on receiving beside a backlog that has stopped shrinking.
const SERVING_PATIENCE: Duration = Duration::from_secs(1);
/// How long a backlog may stay the same once nothing is added. A stand-in may have to connect first.
const EMPTYING_PATIENCE: Duration = Duration::from_secs(3);
const BACKLOG_POLL: Duration = Duration::from_millis(10);

/// Waits on a backlog for as long as it reaches new lows.
struct Ebb {
    lowest: u64,
    patience: Duration,
    gives_up_at: Moment,
    ends_at: Moment,
}

impl Ebb {
    fn new(patience: Duration, ends_at: Moment) -> Self {
        Self {
            lowest: u64::MAX,
            patience,
            gives_up_at: Moment::NEVER,
            ends_at,
        }
    }

    fn goes_on(&mut self, engine: &EngineHandle, now: Moment) -> bool {
        let deliverable = (engine.outbox_usage().into_iter()).filter(|usage| !usage.is_orphaned);
        let left = deliverable.map(|usage| usage.messages).sum();
        if left < self.lowest {
            (self.lowest, self.gives_up_at) = (left, now + self.patience);
        }
        left > 0 && now < self.gives_up_at.min(self.ends_at) && !engine.is_halted()
    }
}

/// Nothing is ever sent: a step is over when the last shard drops its sender.
type StepOver = Receiver<()>;

enum Phase {
    Unbegun,
    Draining(StepOver),
    Emptying(Ebb),
    Settling(StepOver),
}

/// Leads the shards to where they can close.
pub(crate) struct Shutdown {
    /// When the steps must be over.
    pub deadline: Moment,
    /// The time that is then left for closing.
    pub grace: Duration,
    /// Whether the outbox gets the time that the drain leaves.
    pub empties_outbox: bool,
    halfway: Moment,
    phase: Phase,
}

impl Shutdown {
    pub fn new(now: Moment, timeout: Duration, empties_outbox: bool) -> Self {
        let grace = (timeout / 10).min(CLOSE_GRACE_MAX);
        Self {
            deadline: now + (timeout - grace),
            grace,
            empties_outbox,
            halfway: now + timeout / 2,
            phase: Phase::Unbegun,
        }
    }

    /// Blocks while it is better to go on as an owner: the source's queue does not fill, and no
    /// successor overtakes the backlog.
    pub fn outlast_backlog(&self, engine: &EngineHandle) {
        let owns_any = |now| (engine.fences().iter()).any(|fence| fence.token(now).is_some());
        let mut ebb = Ebb::new(SERVING_PATIENCE, self.halfway);
        while self.empties_outbox && owns_any(engine.now()) && ebb.goes_on(engine, engine.now()) {
            std::thread::sleep(BACKLOG_POLL);
        }
    }

    /// Starts the next step if the last is over, or time is up. True once all are.
    pub fn poll(&mut self, engine: &EngineHandle, now: Moment) -> bool {
        let deadline = self.deadline;
        let is_busy =
            |over: &StepOver| now < deadline && over.try_recv() == Err(TryRecvError::Empty);
        loop {
            self.phase = match &mut self.phase {
                Phase::Unbegun => Phase::Draining(begin_step(engine, Command::Drain)),
                Phase::Draining(over) if is_busy(over) => return false,
                Phase::Draining(_) => {
                    // Settling needs time too, or what is in flight would be sent again.
                    let ends_at = now + (deadline - now).saturating_sub(self.grace);
                    Phase::Emptying(Ebb::new(EMPTYING_PATIENCE, ends_at))
                }
                Phase::Emptying(ebb) => {
                    if self.empties_outbox && ebb.goes_on(engine, now) {
                        return false;
                    }
                    Phase::Settling(begin_step(engine, Command::Settle))
                }
                Phase::Settling(over) => return !is_busy(over),
            };
        }
    }

    /// Blocks until it is worth polling again.
    pub fn wait(&self, now: Moment) {
        match &self.phase {
            Phase::Unbegun => {}
            Phase::Draining(over) | Phase::Settling(over) => {
                _ = over.recv_timeout(self.deadline - now);
            }
            Phase::Emptying(_) => std::thread::sleep(BACKLOG_POLL),
        }
    }
}

fn begin_step(engine: &EngineHandle, step: fn(Sender<()>) -> Command) -> StepOver {
    let (busy, over) = crossbeam_channel::bounded(0);
    (engine.remotes.iter()).for_each(|remote| remote.tell(step(busy.clone())));
    over
}

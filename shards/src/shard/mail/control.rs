//! What the engine and its shards tell each other, off the path of messages.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_channel::Sender;

use crate::observe::metrics::{Detail, ShardSnapshot};
use crate::observe::tap::Probe;
use crate::store::DeadLetter;
use crate::topology::{RouteIndex, Step, Transition};

/// News from the engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Every receiver is subscribed. Comes once.
    Ready,
    /// Every receiver's input has ended for good, and all of it is settled.
    InputEnded,
    /// The engine cannot go on, for this reason, and should be stopped.
    Failed(String),
}

/// A dead letter to deliver again.
pub struct Redrive {
    /// The letter, with its whole payload in its envelope.
    pub letter: DeadLetter,
    /// A route in place of the letter's own.
    pub route: Option<String>,
}

/// How a [`Redrive`] ended. Unless it was skipped, its old entry may be removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Redriven {
    /// Every target has accepted it.
    Delivered,
    /// Today's rules drop it.
    Filtered,
    /// It is in the dead-letter queue again, as a new entry.
    FailedAgain,
    /// Nothing was done, for this reason.
    Skipped(String),
}

pub(crate) enum Command {
    Redrive(Vec<Redrive>, Sender<(usize, Redriven)>),
    Snapshot(Detail, Sender<ShardSnapshot>),
    /// Drop this sender at once.
    Ping(Sender<()>),
    /// Pause or resume a route.
    Pause(RouteIndex, bool),
    Tap(RouteIndex, Probe),
    /// Take this step of a reload, and drop the sender once it is done.
    Reload(Arc<Transition>, Step, Sender<()>),
    /// Stop receiving, and drop this sender once everything received is acknowledged.
    Drain(Sender<()>),
    /// Drop this sender once the outbox has delivered what it can without a long wait.
    Settle(Sender<()>),
    /// Close the links, and end within this time.
    Close(std::time::Duration),
}

/// Turns what each receiving link reaches into the events of the whole.
pub(crate) struct Milestones {
    events: Sender<Event>,
    sources_not_ready: AtomicUsize,
    sources_not_ended: AtomicUsize,
    is_end_unannounced: AtomicBool,
}

impl Milestones {
    pub fn new(source_count: usize, events: Sender<Event>) -> Self {
        let milestones = Self {
            events,
            sources_not_ready: source_count.into(),
            sources_not_ended: source_count.into(),
            is_end_unannounced: false.into(),
        };
        if source_count == 0 {
            milestones.announce(Event::Ready);
        }
        milestones
    }

    pub fn source_ready(&self) {
        if self.sources_not_ready.fetch_sub(1, SeqCst) == 1 {
            self.announce(Event::Ready);
        }
    }

    pub fn source_added(&self) {
        self.sources_not_ended.fetch_add(1, SeqCst);
    }

    pub fn source_removed(&self) {
        self.sources_not_ended.fetch_sub(1, SeqCst);
    }

    pub fn source_ended(&self) {
        self.is_end_unannounced.store(true, SeqCst);
        self.sources_not_ended.fetch_sub(1, SeqCst);
    }

    /// Announces the end of the input once the outboxes are empty as well. Every shard asks after
    /// each of its turns, so the one that does the last of the work sees all of it done.
    pub fn check_end(&self, are_outboxes_empty: impl FnOnce() -> bool) {
        if self.sources_not_ended.load(SeqCst) == 0
            && are_outboxes_empty()
            && self.is_end_unannounced.swap(false, SeqCst)
        {
            self.announce(Event::InputEnded);
        }
    }

    pub fn announce(&self, event: Event) {
        // Nobody has to listen.
        let _ = self.events.send(event);
    }
}

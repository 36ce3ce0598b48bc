//! A reload, as a series of steps that every shard finishes before any takes the next.
//!
//! Links that change are retired under the old rules. The topology is then swapped while no message
//! is between two shards, so each is routed wholly by one config and every key keeps its order.

use std::sync::Arc;

use crossbeam_channel::{Receiver, TryRecvError};

use super::assembly::Remote;
use crate::shard::mail::control::Command;
use crate::topology::{Step, Transition};

/// A message makes at most two hops before it rests in an outlet or an outbox.
const STEPS: &[Step] = &[
    Step::StopSources,
    Step::Hold,
    Step::Hold,
    Step::Hold,
    Step::CloseLinks,
    Step::Swap,
    Step::Move,
    Step::Hold,
    Step::Resume,
];

/// Leads the shards through a [`Transition`].
pub(crate) struct Changeover {
    transition: Arc<Transition>,
    steps: std::slice::Iter<'static, Step>,
    /// Nothing is ever sent: a step is over when the last shard drops its sender.
    step_over: Option<Receiver<()>>,
}

impl Changeover {
    pub fn new(transition: Arc<Transition>) -> Self {
        Self {
            transition,
            steps: STEPS.iter(),
            step_over: None,
        }
    }

    /// Starts the next step if the last is over. True once all are.
    pub fn poll(&mut self, remotes: &[Remote]) -> bool {
        if (self.step_over.as_ref()).is_some_and(|over| over.try_recv() == Err(TryRecvError::Empty))
        {
            return false;
        }
        let Some(&step) = self.steps.next() else {
            return true;
        };
        let (busy, over) = crossbeam_channel::bounded(0);
        for remote in remotes {
            remote.tell(Command::Reload(self.transition.clone(), step, busy.clone()));
        }
        self.step_over = Some(over);
        false
    }

    /// Blocks until the reload is over. Each step has a time limit on the shards.
    pub fn finish(mut self, remotes: &[Remote]) {
        while !self.poll(remotes) {
            _ = self.step_over.as_ref().map(Receiver::recv);
        }
    }
}

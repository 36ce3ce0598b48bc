//! What every part of a shard may read during a turn.

use std::cell::Cell;
use std::sync::Arc;

use shardbridge_core::ports::Io;
use shardbridge_core::routing::Route;
use shardbridge_core::time::{Moment, Now};

use super::pauses::Pauses;
use super::work::Delivery;
use crate::topology::{BindingIndex, LinkChange, LinkIndex, Step, Topology, Transition};

/// How far a stop has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// Receiving has stopped.
    Draining,
    /// The outbox is finishing.
    Settling,
    /// The links are saying goodbye, until this moment at most.
    Closing(Moment),
}

/// What a shard has been told. Only a command changes it, and so never in the middle of a turn.
pub(super) struct Orders {
    pub shard: usize,
    pub topology: Arc<Topology>,
    pub pauses: Pauses,
    pub phase: Phase,
    /// The reload that is under way, and its latest step.
    pub reload: Option<(Arc<Transition>, Step)>,
}

impl Orders {
    pub fn step(&self) -> Option<Step> {
        self.reload.as_ref().map(|(_, step)| *step)
    }

    /// Whether new messages must wait for a reload.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.step() >= Some(Step::Hold)
    }

    /// Whether a reload keeps `link` from being opened.
    pub fn suspends(&self, link: LinkIndex) -> bool {
        let change = (self.reload.as_ref()).map(|(transition, _)| transition.changes[link]);
        change.is_some_and(|change| change.closes() || change == LinkChange::Added)
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing(_))
    }
}

/// The orders and the time of one turn, and when the next is due.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub orders: &'a Orders,
    /// That of the orders, which saves each message a pointer to follow.
    pub topology: &'a Topology,
    pub now: Now,
    deadline: &'a Cell<Moment>,
}

impl<'a> Pass<'a> {
    pub fn new(orders: &'a Orders, now: Now, deadline: &'a Cell<Moment>) -> Self {
        Self {
            orders,
            topology: &orders.topology,
            now,
            deadline,
        }
    }

    /// The earliest time for which a part has asked for a turn.
    pub fn deadline(self) -> Moment {
        self.deadline.get()
    }

    #[inline]
    pub fn wake_at(self, moment: Moment) {
        self.deadline.set(self.deadline().min(moment));
    }

    pub fn wake_at_once(self) {
        self.wake_at(self.now.moment);
    }

    /// Reads the clock again where fences depend on it, as the process may have been paused since.
    pub fn refreshed(self, io: &mut dyn Io) -> Self {
        match self.topology.fences.is_empty() {
            true => self,
            false => Self {
                now: io.now(),
                ..self
            },
        }
    }

    /// A fresh reading for a latency, or the turn's own time where none is recorded.
    #[inline]
    pub fn stopwatch(self, io: &mut dyn Io) -> Moment {
        if self.topology.latency_buckets.is_some() {
            io.now().moment
        } else {
            self.now.moment
        }
    }

    #[inline(always)]
    pub fn route_of(self, delivery: &Delivery) -> &'a Route {
        self.topology.route(self.topology.leg(delivery.leg).route)
    }

    #[inline(always)]
    pub fn binding_of(self, delivery: &Delivery) -> BindingIndex {
        self.topology.leg(delivery.leg).binding_index
    }
}

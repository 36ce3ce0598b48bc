//! Order per key: of each key's parcels, only the oldest may be under way. One that has been
//! overtaken has no order left to keep.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use shardbridge_core::ports::Ticket;

use crate::edge::Parcel;

/// Each parcel is given to `push`, comes out of `start`, and is shown to `finish`.
#[derive(Default)]
pub(super) struct Lanes {
    ready: VecDeque<Waiting>,
    /// For each key that has a parcel ready or under way, those behind it.
    behind: HashMap<u64, VecDeque<Waiting>>,
    under_way: HashMap<Ticket, Times>,
}

struct Waiting {
    parcel: Parcel,
    since: Instant,
}

struct Times {
    pushed: Instant,
    started: Instant,
}

impl Lanes {
    pub fn push(&mut self, parcel: Parcel, now: Instant) {
        let lane = lane_of(&parcel).map(|key| self.behind.entry(key));
        let waiting = Waiting { parcel, since: now };
        match lane {
            Some(Entry::Occupied(lane)) => return lane.into_mut().push_back(waiting),
            Some(Entry::Vacant(lane)) => _ = lane.insert(VecDeque::new()),
            None => {}
        }
        self.ready.push_back(waiting);
    }

    pub fn start(&mut self, now: Instant) -> Option<Parcel> {
        let Waiting { parcel, since } = self.ready.pop_front()?;
        self.under_way.insert(
            parcel.ticket,
            Times {
                pushed: since,
                started: now,
            },
        );
        Some(parcel)
    }

    pub fn finish(&mut self, parcel: &Parcel) {
        self.under_way.remove(&parcel.ticket);
        if let Some(Entry::Occupied(mut lane)) = lane_of(parcel).map(|key| self.behind.entry(key)) {
            match lane.get_mut().pop_front() {
                Some(next) => self.ready.push_back(next),
                None => _ = lane.remove(),
            }
        }
    }

    /// The requests that each account for half of the longest wait. With none, a timeout only means
    /// that the queue is long, and cutting its requests would bring nothing but duplicates.
    pub fn stuck(&self, now: Instant) -> Vec<Ticket> {
        let pushed = self.under_way.values().map(|times| times.pushed);
        let oldest = pushed
            .chain(self.ready.iter().map(|waiting| waiting.since))
            .min();
        let longest_wait = now - oldest.unwrap_or(now);
        (self.under_way.iter())
            .filter(|(_, times)| now - times.started >= longest_wait / 2)
            .map(|(ticket, _)| *ticket)
            .collect()
    }
}

fn lane_of(parcel: &Parcel) -> Option<u64> {
    parcel.key.filter(|_| !parcel.is_overtaken)
}

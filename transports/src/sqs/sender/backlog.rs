//! The messages that wait for a batch.
//!
//! Requests overtake each other, so the messages of one lane are never in two of them at once.

use std::collections::{HashSet, VecDeque};

use shardbridge_core::ports::Ticket;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::edge::Parcel;
use crate::sqs::limits::{self, BATCH_ENTRIES_MAX, MESSAGE_BYTES_MAX};
use crate::sqs::mapping::Encoded;

pub struct Entry {
    pub ticket: Ticket,
    pub queue_name: String,
    pub message: Encoded,
    size_bytes: usize,
    /// The hash of its queue with its FIFO group. A standard queue keeps no order, so it has none.
    lane: Option<u64>,
}

impl Entry {
    pub fn new(parcel: &Parcel, queue_name: &str, message: Encoded) -> Self {
        let group = message
            .group_id
            .as_ref()
            .filter(|_| limits::is_fifo(queue_name));
        let order = group.map(|group| xxh3_64(group.as_bytes()));
        Self {
            ticket: parcel.ticket,
            queue_name: queue_name.into(),
            size_bytes: message.size_bytes(),
            message,
            lane: order
                .filter(|_| !parcel.is_overtaken)
                .map(|order| xxh3_64_with_seed(queue_name.as_bytes(), order)),
        }
    }
}

#[derive(Default)]
pub struct Backlog {
    waiting: VecDeque<Entry>,
    busy_lanes: HashSet<u64>,
}

impl Backlog {
    pub fn push(&mut self, entry: Entry) {
        self.waiting.push_back(entry);
    }

    /// The oldest entries that may go now, all for one queue. Their lanes are busy until [`finish`](Self::finish).
    pub fn next_batch(&mut self) -> Option<Vec<Entry>> {
        let (mut batch, mut size_bytes, mut position) = (Vec::<Entry>::new(), 0, 0);
        while batch.len() < BATCH_ENTRIES_MAX
            && let Some(entry) = self.waiting.get(position)
        {
            let is_busy = entry
                .lane
                .is_some_and(|lane| self.busy_lanes.contains(&lane));
            if is_busy
                || batch
                    .first()
                    .is_some_and(|first| first.queue_name != entry.queue_name)
            {
                position += 1;
                continue;
            }
            size_bytes += entry.size_bytes;
            if size_bytes > MESSAGE_BYTES_MAX {
                break;
            }
            batch.extend(self.waiting.remove(position));
        }
        self.busy_lanes
            .extend(batch.iter().filter_map(|entry| entry.lane));
        (!batch.is_empty()).then_some(batch)
    }

    pub fn finish(&mut self, batch: &[Entry]) {
        for lane in batch.iter().filter_map(|entry| entry.lane) {
            self.busy_lanes.remove(&lane);
        }
    }

    /// Removes all that waits for one queue.
    pub fn abandon(&mut self, queue_name: &str) -> Vec<Ticket> {
        let doomed = self
            .waiting
            .iter()
            .filter(|entry| entry.queue_name == queue_name);
        let tickets = doomed.map(|entry| entry.ticket).collect();
        self.waiting.retain(|entry| entry.queue_name != queue_name);
        tickets
    }
}

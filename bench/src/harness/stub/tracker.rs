//! Follows each message from the source, to the sink, and back to the source's ack.
//!
//! Messages are numbered from 0 and acknowledged in that order, so the open ones are a queue no
//! longer than the window. Behind an outbox a message may arrive long after its ack, so there
//! [`Arrivals`] keeps one bit for each.

use std::collections::VecDeque;

use hdrhistogram::Histogram;

use super::arrivals::Arrivals;
use super::{Fault, wire};

const LATENCY_NS_MAX: u64 = 3600 * 1_000_000_000;

/// The state of every message that was sent.
pub struct Tracker {
    /// The count of acknowledged messages, and so the sequence number of the first open one.
    acknowledged: u64,
    open: VecDeque<Open>,
    /// Present if the peer has an outbox.
    arrivals: Option<Arrivals>,
    /// Per lane, the latest message that has arrived.
    latest_by_lane: Vec<u64>,
    duplicates: u64,
    latency_ns: Histogram<u64>,
}

struct Open {
    sent_ns: u64,
    delivered: bool,
}

impl Tracker {
    /// A ledger that checks order within each of `lane_count` lanes.
    pub fn new(lane_count: usize, uses_outbox: bool) -> Self {
        Self {
            acknowledged: 0,
            open: VecDeque::new(),
            arrivals: uses_outbox.then(Arrivals::default),
            latest_by_lane: vec![0; lane_count],
            duplicates: 0,
            latency_ns: Histogram::new_with_max(LATENCY_NS_MAX, 3).expect("valid bounds"),
        }
    }

    /// The count of messages sent.
    pub fn sent(&self) -> u64 {
        self.acknowledged + self.open.len() as u64
    }

    /// The count of messages that were acknowledged to the source.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// The count of messages that arrived intact and, without an outbox, were then acknowledged.
    pub fn verified(&self) -> u64 {
        self.arrivals
            .as_ref()
            .map_or(self.acknowledged, Arrivals::count)
    }

    /// By how many messages the sink is behind the source's acks.
    pub fn backlog(&self) -> u64 {
        self.acknowledged.saturating_sub(self.verified())
    }

    /// The count of messages that the source holds open.
    pub fn in_flight(&self) -> usize {
        self.open.len()
    }

    /// The count of arrivals after a message's first.
    pub fn duplicates(&self) -> u64 {
        self.duplicates
    }

    /// The times from source to sink since the last call. Empty behind an outbox.
    pub fn take_latency_ns(&mut self) -> Histogram<u64> {
        let empty = Histogram::new_from(&self.latency_ns);
        std::mem::replace(&mut self.latency_ns, empty)
    }

    /// Opens the next message, and returns its sequence number.
    #[inline]
    pub fn record_sent(&mut self, now_ns: u64) -> u64 {
        let sequence = self.sent();
        self.open.push_back(Open {
            sent_ns: now_ns,
            delivered: false,
        });
        sequence
    }

    /// Notes that the sink has accepted a message, which must be one that was sent.
    #[inline]
    pub fn record_delivery(
        &mut self,
        sequence: u64,
        lane: usize,
        now_ns: u64,
    ) -> Result<(), Fault> {
        if let Some(arrivals) = &mut self.arrivals {
            if arrivals.insert(sequence) {
                return check_order(&mut self.latest_by_lane[lane], sequence);
            }
            self.duplicates += 1;
            return Ok(());
        }
        let position = sequence.checked_sub(self.acknowledged);
        let open = position.map(|position| &mut self.open[position as usize]);
        let Some(open) = open.filter(|open| !open.delivered) else {
            self.duplicates += 1;
            return Ok(());
        };
        check_order(&mut self.latest_by_lane[lane], sequence)?;
        open.delivered = true;
        self.latency_ns.saturating_record(now_ns - open.sent_ns);
        Ok(())
    }

    /// Notes a PUBACK at the source.
    #[inline]
    pub fn record_ack(&mut self, packet_id: u16) -> Result<(), Fault> {
        let sequence = self.acknowledged;
        let oldest = self
            .open
            .front()
            .filter(|_| packet_id == wire::packet_id_of(sequence));
        if !oldest.ok_or(Fault::AckOutOfOrder { packet_id })?.delivered && self.arrivals.is_none() {
            return Err(Fault::Lost { sequence });
        }
        self.open.pop_front();
        self.acknowledged += 1;
        Ok(())
    }

    /// Fails, naming the oldest open message, unless every message has arrived and is acknowledged.
    pub fn check_settled(&self) -> Result<(), Fault> {
        let sequence = self.acknowledged;
        let missing = self.arrivals.as_ref().map(Arrivals::first_missing);
        if let Some(sequence) = missing.filter(|&missing| missing < self.sent()) {
            return Err(Fault::Undelivered { sequence });
        }
        match self.open.front() {
            None => Ok(()),
            Some(open) if open.delivered || missing.is_some() => {
                Err(Fault::Unacknowledged { sequence })
            }
            Some(_) => Err(Fault::Undelivered { sequence }),
        }
    }
}

/// Makes `sequence` the latest arrival of its lane, unless a later one is there already.
#[inline]
pub fn check_order(latest: &mut u64, sequence: u64) -> Result<(), Fault> {
    if *latest > sequence {
        return Err(Fault::Reordered {
            sequence,
            overtaken_by: *latest,
        });
    }
    *latest = sequence;
    Ok(())
}

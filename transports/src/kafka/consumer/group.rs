//! A member's side of its group: what it is assigned, and what it may commit.
//!
//! The library commits the offsets that are stored here: at intervals, as a partition is revoked, and at the end.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures_util::FutureExt;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::offsets::{Offsets, Partition};
use crate::edge::{Feed, lock};
use crate::kafka::client::Witness;
use crate::kafka::options::ReceiverOptions;
use crate::kafka::{mapping, thread};

/// How long a revoked partition's records get to become safe. The next owner repeats the rest.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct Group {
    pub options: Arc<ReceiverOptions>,
    pub feed: Feed,
    pub witness: Witness,
    pub has_joined: AtomicBool,
    is_paused: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    offsets: Offsets,
    /// What payloads are copied into, so that each costs no allocation.
    buffer: BytesMut,
    /// The offsets that the broker no longer has, until the next record shows how far the jump is.
    resets: HashMap<Partition, i64>,
}

impl Group {
    pub fn new(options: Arc<ReceiverOptions>, feed: Feed) -> Self {
        Self {
            options,
            feed,
            witness: Witness::default(),
            has_joined: AtomicBool::new(false),
            is_paused: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    pub fn receive(&self, record: &BorrowedMessage<'_>) {
        let Some(partition) = self.partition(record.topic(), record.partition()) else {
            return;
        };
        let state = &mut *lock(&self.state);
        if !state.resets.is_empty()
            && let Some(expected) = state.resets.remove(&partition)
        {
            self.report_jump(record, expected);
        }
        let (envelope, adapted) = mapping::decode(record, &mut state.buffer);
        if adapted > 0 {
            self.feed.count_adapted(adapted);
        }
        self.feed.push_quietly(
            0,
            state.offsets.receive(partition, record.offset()),
            envelope,
            None,
        );
    }

    /// Stores the offsets that have become safe. False once the link has closed.
    pub fn store_progress(&self, consumer: &BaseConsumer<Self>) -> bool {
        let mut tags = Vec::new();
        let is_open = loop {
            match self.feed.acknowledged(&mut tags).now_or_never() {
                Some(true) => {}
                ended => break ended.is_none(),
            }
        };
        self.settle(&mut tags);
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in lock(&self.state).offsets.take_progress() {
            let _ = list.add_partition_offset(
                &self.options.topics[topic],
                partition,
                Offset::Offset(offset),
            );
        }
        if list.count() > 0 {
            // It fails only for a partition that is no longer ours.
            let _ = consumer.store_offsets(&list);
        }
        is_open
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Relaxed)
    }

    /// Pausing drops what the library has fetched ahead, which it fetches again later.
    pub fn set_paused(&self, consumer: &BaseConsumer<Self>, is_paused: bool) {
        if self.is_paused.swap(is_paused, Ordering::Relaxed) != is_paused
            && let Ok(assigned) = consumer.assignment()
        {
            self.apply_pause(consumer, &assigned);
        }
    }

    fn apply_pause(&self, consumer: &BaseConsumer<Self>, partitions: &TopicPartitionList) {
        let _ = match self.is_paused() {
            true => consumer.pause(partitions),
            false => consumer.resume(partitions),
        };
    }

    fn settle(&self, tags: &mut Vec<u64>) {
        let offsets = &mut lock(&self.state).offsets;
        tags.drain(..).for_each(|tag| offsets.settle(tag));
    }

    fn drain(&self, partitions: &[Partition]) {
        self.feed.wake();
        let (deadline, mut tags) = (Instant::now() + DRAIN_TIME, Vec::new());
        while lock(&self.state).offsets.holds_any_of(partitions) {
            let left = deadline.saturating_duration_since(Instant::now());
            let is_open = thread::wait(left, self.feed.acknowledged(&mut tags)) == Some(true);
            self.settle(&mut tags);
            if !is_open || left.is_zero() {
                break;
            }
        }
    }

    fn partition(&self, topic: &str, number: i32) -> Option<Partition> {
        let position = self
            .options
            .topics
            .binary_search_by(|own| own.as_str().cmp(topic));
        Some((position.ok()?, number))
    }

    /// The library tells of a reset only in its log: `TOPIC [PARTITION]: offset reset (at offset OFFSET ...`.
    fn read_reset(&self, text: &str) -> Option<(Partition, i64)> {
        let (topic, rest) = text
            .rsplit_once("]: offset reset (at offset ")?
            .0
            .rsplit_once(" [")?;
        let offset = text.split_once("(at offset ")?.1.split([' ', ',']).next()?;
        let partition = self.partition(topic.rsplit(' ').next()?, rest.parse().ok()?)?;
        Some((partition, offset.parse().ok()?))
    }

    #[cold]
    fn report_jump(&self, record: &BorrowedMessage<'_>, expected: i64) {
        let skipped = record.offset() - expected;
        let (name, topic, partition) = (&self.options.name, record.topic(), record.partition());
        let effect = match u64::try_from(skipped) {
            Ok(skipped) => {
                self.feed.count_dropped(skipped);
                format!("up to {skipped} records were deleted unread; raise the topic's retention")
            }
            Err(_) => "its records come again from the start".into(),
        };
        tracing::warn!(
            "{name}: partition {partition} of {topic:?} no longer has offset {expected}: {effect}"
        );
    }
}

impl ClientContext for Group {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        if facility == "OFFSET" {
            lock(&self.state).resets.extend(self.read_reset(text));
        }
        self.witness.hear_log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.hear_error(&error, reason);
    }
}

impl ConsumerContext for Group {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(list) = rebalance else {
            return;
        };
        let elements = list.elements();
        let revoked = Vec::from_iter(
            elements
                .iter()
                .filter_map(|it| self.partition(it.topic(), it.partition())),
        );
        // Another member may have moved on already.
        if !consumer.assignment_lost() {
            self.drain(&revoked);
            self.store_progress(consumer);
        }
        lock(&self.state).offsets.revoke(&revoked);
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(list) = rebalance {
            self.has_joined.store(true, Ordering::Relaxed);
            // A partition that comes back has kept its old state.
            self.apply_pause(consumer, list);
        }
    }
}

//! The consumers of a receiver's channel, one for each queue.
//!
//! A refusal closes the channel, and returns the deliveries of every queue. So a queue that is in
//! trouble is left out, until an `inspection` on another connection has found it sound.

use std::cell::RefCell;
use std::collections::HashMap;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::basic::{AMQPMethod, Cancel, Consume};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};

use super::client::{Connection, Failure};
use super::offsets::{OFFSET_HEADER, Offsets};
use super::topology::SourceQueue;

const TAG_PREFIX: &str = "shardbridge-";

/// The queues whose consumer the broker refused, each with the cause. It outlives connections.
pub type Refused = RefCell<HashMap<ShortString, String>>;

/// What the router asks of the consumers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    Fetch,
    /// Messages are wanted, but a new consumer would add its window to one that is still held.
    Hold,
    /// No target could take a message.
    Pause {
        holds_deliveries: bool,
    },
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConsumerState {
    Idle,
    /// A cancel before the consumer is confirmed crashes the channel on RabbitMQ 3.10.
    Starting,
    Consuming,
    Cancelling,
}

struct Subscription {
    queue: SourceQueue,
    stage: ConsumerState,
    /// Counts its consumers. Each has a tag of its own, as a queue may still know the last one.
    generation: u64,
    is_needed: bool,
    trouble: Option<String>,
}

pub struct Subscriptions<'a> {
    all: Vec<Subscription>,
    is_exclusive: bool,
    refused: &'a Refused,
    /// What was last acted on, unless something has changed since.
    met: Option<Demand>,
}

impl<'a> Subscriptions<'a> {
    pub fn new(is_exclusive: bool, refused: &'a Refused) -> Self {
        Self {
            all: Vec::new(),
            is_exclusive,
            refused,
            met: None,
        }
    }

    /// Adds a queue at the next position.
    pub fn add(&mut self, queue: SourceQueue, is_needed: bool, trouble: Option<String>) {
        self.all.push(Subscription {
            trouble: trouble.or_else(|| self.refused.borrow_mut().get(&queue.name).cloned()),
            queue,
            stage: ConsumerState::Idle,
            generation: 0,
            is_needed,
        });
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn set_needed(&mut self, position: usize, is_needed: bool) {
        self.all[position].is_needed = is_needed;
        self.met = None;
    }

    /// Whether the queue at `position` has no consumer, and so no delivery on its way.
    pub fn is_idle(&self, position: usize) -> bool {
        self.all[position].stage == ConsumerState::Idle
    }

    /// Queues the requests that `demand` calls for. Returns whether anything may have changed.
    #[inline]
    pub fn meet(
        &mut self,
        demand: Demand,
        offsets: Option<&Offsets>,
        connection: &mut Connection,
    ) -> Result<bool, Failure> {
        if self.met.replace(demand) == Some(demand) {
            return Ok(false);
        }
        for (position, own) in self.all.iter_mut().enumerate() {
            let must_end = !own.is_needed
                || match demand {
                    Demand::Fetch | Demand::Hold => false,
                    // Whoever took over the queue would overtake what is held here.
                    Demand::Pause { holds_deliveries } => {
                        let is_sole = self.is_exclusive || own.queue.has_single_consumer();
                        !(own.queue.ends_with_consumer() || (is_sole && holds_deliveries))
                    }
                    Demand::Stop => true,
                };
            match own.stage {
                ConsumerState::Idle
                    if demand == Demand::Fetch && !must_end && own.trouble.is_none() =>
                {
                    (own.stage, own.generation) = (ConsumerState::Starting, own.generation + 1);
                    let tag = consumer_tag(position, own.generation);
                    let start = offsets.and_then(|offsets| offsets.start(position));
                    connection.queue(&consume(&own.queue.name, tag, self.is_exclusive, start))?;
                }
                ConsumerState::Consuming if must_end => {
                    own.stage = ConsumerState::Cancelling;
                    connection.queue(&cancel(consumer_tag(position, own.generation)))?;
                }
                _ => {}
            }
        }
        Ok(true)
    }

    pub fn started(&mut self, tag: &ShortString) {
        if let Some(own) = self.change(tag) {
            own.stage = ConsumerState::Consuming;
        }
    }

    pub fn cancelled(&mut self, tag: &ShortString) {
        if let Some(own) = self.change(tag) {
            own.stage = ConsumerState::Idle;
        }
    }

    /// The broker has ended a consumer by itself. `describe` words that for the queue's name.
    pub fn evicted(&mut self, tag: &ShortString, describe: impl FnOnce(&str) -> String) {
        if let Some(own) = self.change(tag) {
            (own.stage, own.trouble) =
                (ConsumerState::Idle, Some(describe(own.queue.name.as_str())));
        }
    }

    /// The broker has closed the channel over a request to consume. It answers those in order.
    pub fn note_refusal(&self, cause: String) {
        let starting = self
            .all
            .iter()
            .find(|own| own.stage == ConsumerState::Starting);
        if let Some(own) = starting.filter(|_| self.all.len() > 1) {
            self.refused
                .borrow_mut()
                .insert(own.queue.name.clone(), cause);
        }
    }

    /// What is wrong with the queues that are left out.
    pub fn trouble(&self) -> Option<String> {
        let needed = self.all.iter().filter(|own| own.is_needed);
        let mut causes = needed.filter_map(|own| own.trouble.as_ref());
        let first = causes.next()?;
        Some(match causes.count() {
            0 => first.clone(),
            more => format!("{first} (and {more} more of its queues cannot be read)"),
        })
    }

    pub fn is_starting(&self) -> bool {
        self.all
            .iter()
            .any(|own| own.stage == ConsumerState::Starting)
    }

    /// For the queues that are in trouble and, in a pause, those that no consumer watches over.
    pub fn checks(&self) -> Vec<Check> {
        let is_paused = matches!(self.met, Some(Demand::Pause { .. }));
        let refused = self.refused.borrow_mut();
        (self.all.iter().enumerate())
            .filter(|(_, own)| own.is_needed && own.stage == ConsumerState::Idle)
            .filter(|(_, own)| is_paused || own.trouble.is_some())
            .map(|(position, own)| Check {
                position,
                queue: own.queue.clone(),
                was_in_trouble: own.trouble.is_some(),
                needs_trial: refused.contains_key(&own.queue.name),
            })
            // A trial takes a message.
            .filter(|check| !(is_paused && check.needs_trial))
            .collect()
    }

    pub fn note_findings(&mut self, findings: Vec<Finding>) {
        for Finding { position, trouble } in findings {
            let own = &mut self.all[position];
            if trouble.is_none() {
                self.refused.borrow_mut().remove(&own.queue.name);
            }
            if own.stage == ConsumerState::Idle {
                own.trouble = trouble;
            }
        }
        self.met = None;
    }

    fn change(&mut self, tag: &ShortString) -> Option<&mut Subscription> {
        self.met = None;
        let position = position_of(tag.as_str().as_bytes())?;
        (self.all.get_mut(position)).filter(|own| *tag == consumer_tag(position, own.generation))
    }
}

/// `start` is where in a stream to begin.
pub fn consume(
    queue: &ShortString,
    consumer_tag: ShortString,
    exclusive: bool,
    start: Option<AMQPValue>,
) -> AMQPClass {
    let mut arguments = FieldTable::default();
    if let Some(start) = start {
        arguments.insert(OFFSET_HEADER.into(), start);
    }
    AMQPClass::Basic(AMQPMethod::Consume(Consume {
        queue: queue.clone(),
        consumer_tag,
        exclusive,
        arguments,
        ..Default::default()
    }))
}

fn cancel(consumer_tag: ShortString) -> AMQPClass {
    AMQPClass::Basic(AMQPMethod::Cancel(Cancel {
        consumer_tag,
        nowait: false,
    }))
}

fn consumer_tag(position: usize, generation: u64) -> ShortString {
    format!("{TAG_PREFIX}{position}-{generation}").into()
}

/// The position of the queue that a consumer reads.
#[inline]
pub fn position_of(consumer_tag: &[u8]) -> Option<usize> {
    let numbers = consumer_tag.strip_prefix(TAG_PREFIX.as_bytes())?;
    let digits = numbers.split(|byte| *byte == b'-').next()?;
    std::str::from_utf8(digits).ok()?.parse().ok()
}

pub struct Check {
    pub position: usize,
    pub queue: SourceQueue,
    pub was_in_trouble: bool,
    /// Whether the broker has refused a consumer, so that only another can tell.
    pub needs_trial: bool,
}

pub struct Finding {
    pub position: usize,
    pub trouble: Option<String>,
}

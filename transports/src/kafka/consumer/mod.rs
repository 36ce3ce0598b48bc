//! The life of a consumer.

mod group;
mod offsets;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use shardbridge_core::ports::{Connector, Link, LinkSetup};

use super::client::{self, PROBE_INTERVAL};
use super::options::{CONSUMER, ReceiverOptions};
use super::thread::{self, Owner};
use crate::edge::{self, Down, Feed, Source};
use group::Group;

/// How often offsets are stored and the link's state is looked at.
const TICK: Duration = Duration::from_millis(100);
/// How many records wake the shard at once.
const BATCH_MAX: usize = 256;
/// A shorter lack of room is waited out, as a pause costs a new fetch.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// The library repeats a denial more often than this.
const DENIAL_LASTS: Duration = Duration::from_secs(5);

/// One member of a receiver's group.
#[derive(Clone)]
pub struct Member(pub Arc<ReceiverOptions>);

impl Connector for Member {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::receiver(&self.0.name, &setup, self.clone())
    }

    fn sibling(&self, _: u16) -> Result<Arc<dyn Connector>, &'static str> {
        Ok(Arc::new(self.clone()))
    }
}

impl Source for Member {
    async fn run(&self, feed: &Feed) -> Result<(), Down> {
        let group = Group::new(self.0.clone(), feed.clone());
        thread::run(move |owner| Polling::start(group)?.run(owner)).await
    }
}

/// Dropping it commits, and leaves the group.
struct Polling {
    consumer: BaseConsumer<Group>,
    /// When to ask the cluster how it is. None while all is well.
    probe_at: Option<Instant>,
    denial: Option<(Instant, String)>,
    last_error: Option<RDKafkaErrorCode>,
}

impl Polling {
    fn start(group: Group) -> Result<Self, Down> {
        let options = group.options.clone();
        let mut config = options.cluster.client_config(CONSUMER);
        config.set("group.id", &options.group_id);
        let consumer: BaseConsumer<_> = config
            .create_with_context(group)
            .map_err(client::not_created)?;
        let topics = Vec::from_iter(options.topics.iter().map(String::as_str));
        (consumer.subscribe(&topics)).map_err(|error| format!("cannot subscribe: {error}"))?;
        Ok(Self {
            consumer,
            probe_at: Some(Instant::now()),
            denial: None,
            last_error: None,
        })
    }

    /// Until the link closes, or `owner` is dropped with it.
    fn run(mut self, owner: &Owner) -> Result<(), Down> {
        let group = self.consumer.context().clone();
        let (feed, mut had_room_at) = (&group.feed, Instant::now());
        while group.store_progress(&self.consumer) && owner.is_alive() {
            let is_stopping = feed.stopping().now_or_never().is_some();
            if feed.has_room() {
                had_room_at = Instant::now();
            }
            let is_held_up = had_room_at.elapsed() > PAUSE_AFTER;
            group.set_paused(
                &self.consumer,
                is_stopping || is_held_up || !feed.is_fetching(),
            );
            let end = Instant::now() + TICK;
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                // A paused member goes on polling, or its group would take it for dead.
                if group.is_paused() || feed.has_room() {
                    self.poll_batch(left)?;
                } else if thread::wait(left, feed.room()).is_some() {
                    had_room_at = Instant::now();
                }
            }
            if group.witness.take_news() {
                self.probe_at.get_or_insert_with(Instant::now);
            }
            if !is_stopping && self.probe_at.is_some_and(|due| due <= Instant::now()) {
                self.probe()?;
            }
        }
        Ok(())
    }

    /// Waits up to `time` for a record, and takes those that are behind it too.
    fn poll_batch(&mut self, time: Duration) -> Result<(), Down> {
        let mut count = 0;
        while self.poll(if count == 0 { time } else { Duration::ZERO })? {
            count += 1;
            if count == BATCH_MAX || !self.consumer.context().feed.has_room() {
                break;
            }
        }
        if count > 0 {
            self.consumer.context().feed.wake();
        }
        Ok(())
    }

    /// Whether it has brought a record.
    fn poll(&mut self, time: Duration) -> Result<bool, Down> {
        use RDKafkaErrorCode::*;
        let group = self.consumer.context();
        let error = match self.consumer.poll(time) {
            None => return Ok(false),
            Some(Ok(record)) => {
                group.receive(&record);
                return Ok(true);
            }
            Some(Err(error)) => error,
        };
        let said = group
            .witness
            .complaint()
            .unwrap_or_else(|| error.to_string());
        let code = error.rdkafka_error_code();
        match code {
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => return Err(said.into()),
            Some(GroupAuthorizationFailed | TopicAuthorizationFailed) => {
                self.denial = Some((
                    Instant::now(),
                    format!("{said}; check the ACLs of the topics and of the group"),
                ));
            }
            Some(InconsistentGroupProtocol) => {
                let fix = "use another `group_id`, or the group's `partition.assignment.strategy` under `properties`";
                self.denial = Some((Instant::now(), format!("{said}; {fix}")));
            }
            // The probe tells whether these matter.
            Some(
                AllBrokersDown
                | BrokerTransportFailure
                | Resolve
                | SSL
                | Authentication
                | UnknownTopicOrPartition,
            ) => {}
            _ if std::mem::replace(&mut self.last_error, code) == code => {}
            _ => tracing::warn!("{}: {said}", group.options.name),
        }
        Ok(false)
    }

    /// Reports the link as up, or says why it is not.
    fn probe(&mut self) -> Result<(), Down> {
        let group = self.consumer.context().clone();
        let mut cause = None;
        for topic in &group.options.topics {
            match client::look_up(self.consumer.client(), topic) {
                Some(found) => {
                    group.witness.reached();
                    cause = cause.or(found.err().map(|code| client::describe(topic, code)));
                }
                None => {
                    // The library's complaint is among the events that wait.
                    self.poll_batch(TICK)?;
                    cause = Some(group.witness.unreachable(&group.options.cluster)?);
                    break;
                }
            }
        }
        self.denial.take_if(|(at, _)| at.elapsed() > DENIAL_LASTS);
        self.probe_at = Some(Instant::now() + PROBE_INTERVAL);
        match cause
            .as_ref()
            .or(self.denial.as_ref().map(|(_, cause)| cause))
        {
            Some(cause) => group.feed.blocked(cause),
            None if group.has_joined.load(Ordering::Relaxed) => {
                self.probe_at = None;
                group.feed.up();
            }
            None => {}
        }
        Ok(())
    }
}

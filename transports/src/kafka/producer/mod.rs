//! The life of a producer.
//!
//! The library retries for as long as it takes, and in order. So a record is never given up and sent anew,
//! unless the whole producer is.

mod reports;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseRecord, Producer, PurgeConfig, ThreadedProducer};
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::{Connector, Link, LinkSetup, Outcome, Room};
use shardbridge_core::routing::Address;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::client::{self, PROBE_INTERVAL};
use super::mapping;
use super::options::{PRODUCER, SenderOptions};
use crate::edge::{self, Down, Parcel, Sends, Target, lock};
use reports::{Reports, Sent, judge};

const WINDOW: Room = Room {
    messages: 16_384,
    bytes: 16 << 20,
};
const TOPICS_MAX: usize = 10_000;
const TOPIC_KNOWN_FOR: Duration = Duration::from_secs(60);
const ABSENCE_KNOWN_FOR: Duration = Duration::from_millis(500);
const PURGE_TIMEOUT: Duration = Duration::from_secs(2);

/// A sender.
#[derive(Clone)]
pub struct Publisher(pub Arc<SenderOptions>);

impl Connector for Publisher {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::sender(&self.0.name, &setup, WINDOW, self.clone())
    }
}

impl Target for Publisher {
    const JUDGES_TIMEOUTS: bool = true;

    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        let config = self.0.cluster.client_config(PRODUCER);
        let producer = config.create_with_context(Reports::new(sends.clone()));
        let producing = Producing {
            options: &self.0,
            producer: Some(Arc::new(producer.map_err(client::not_created)?)),
            topics: HashMap::new(),
            waiting: VecDeque::new(),
            suspects: VecDeque::new(),
            is_testing: false,
        };
        producing.run(sends).await
    }
}

type Partitions = Result<u32, RDKafkaErrorCode>;

struct Producing<'a> {
    options: &'a SenderOptions,
    /// Taken only as it is dropped.
    producer: Option<Arc<ThreadedProducer<Reports>>>,
    /// Each until its entry is due. The library would report an unknown topic only after 30 s.
    topics: HashMap<Address, (Instant, Partitions)>,
    waiting: VecDeque<Parcel>,
    /// These go first, and one at a time.
    suspects: VecDeque<Parcel>,
    is_testing: bool,
}

impl Producing<'_> {
    async fn run(mut self, sends: &Sends) -> Result<(), Down> {
        let (producer, mut taken) = (self.producer().clone(), Vec::new());
        let (reports, mut is_in_doubt) = (producer.context(), true);
        loop {
            if let Some((_, reason)) = producer.client().fatal_error() {
                return Err(format!("the producer cannot go on: {reason}").into());
            }
            if reports.witness.take_news() || is_in_doubt {
                is_in_doubt = !self.ask(client::is_reachable).await?;
                if is_in_doubt {
                    sends.blocked(&reports.witness.unreachable(&self.options.cluster)?);
                } else {
                    reports.witness.reached();
                    sends.up();
                }
            }
            is_in_doubt = is_in_doubt || !self.send_waiting().await?;
            tokio::select! {
                biased;
                is_open = sends.take(&mut taken) => match is_open {
                    true => self.waiting.extend(taken.drain(..)),
                    false => return Ok(()),
                },
                () = reports.news.notified() => {}
                () = sends.timed_out() => {
                    is_in_doubt = true;
                    tracing::warn!(
                        "{}: a record has outlasted `send_timeout`, and is still being retried; check that its \
                         partition has a leader and enough in-sync replicas",
                        self.options.name
                    );
                }
                () = async { sleep(PROBE_INTERVAL).await }, if is_in_doubt => {}
            }
        }
    }

    /// False if no broker has answered about a topic.
    async fn send_waiting(&mut self) -> Result<bool, Down> {
        let (reports, now) = (self.producer().context().clone(), Instant::now());
        let is_idle = reports.in_flight.load(Ordering::SeqCst) == 0;
        self.suspects.extend(lock(&reports.suspects).drain(..));
        self.is_testing &= !is_idle;
        while !self.is_testing && (is_idle || self.suspects.is_empty()) {
            let is_alone = !self.suspects.is_empty();
            let Some(next) = self.suspects.front().or(self.waiting.front()) else {
                break;
            };
            let partitions = match self.topics.get(&next.address) {
                Some((due, known)) if now <= *due => *known,
                _ => match self.look_up(next.address.clone()).await? {
                    Some(found) => found,
                    None => return Ok(false),
                },
            };
            if let Some(parcel) = self
                .suspects
                .pop_front()
                .or_else(|| self.waiting.pop_front())
            {
                let ticket = parcel.ticket;
                match self.produce(Sent { parcel, is_alone }, partitions) {
                    Ok(()) => self.is_testing = is_alone,
                    Err(Some(outcome)) => reports.sends.report(ticket, outcome),
                    Err(None) => return Err("the producer has failed".into()),
                }
            }
        }
        Ok(true)
    }

    fn produce(&self, sent: Sent, partitions: Partitions) -> Result<(), Option<Outcome>> {
        let (
            producer,
            Parcel {
                envelope,
                address,
                key: order,
                ..
            },
        ) = (self.producer(), &sent.parcel);
        // The record borrows from these, and the library keeps the parcel.
        let (envelope, topic, order) = (envelope.clone(), address.clone(), *order);
        let count = partitions.map_err(|code| judge(&topic, code))?;
        let parts = mapping::encode(&envelope);
        let rendered = (self.options.key.as_ref())
            .map(|key| key.render(&envelope, &self.options.limits))
            .transpose()
            .map_err(|cause| {
                Outcome::Rejected(Reason::new(
                    ReasonCode::TemplateError,
                    format!("the sender's `key`: {cause}"),
                ))
            })?;
        let key = rendered.as_deref().or(parts.key.as_deref());
        // Without a key the library would scatter the records, and their order with them.
        let lane = order
            .map(|hash| parts.source_partition.unwrap_or(hash))
            .filter(|_| key.is_none());
        let record = BaseRecord {
            topic: &String::from_utf8_lossy(&topic),
            partition: lane.map(|lane| (lane % u64::from(count)) as i32),
            payload: parts.value,
            key,
            timestamp: parts.timestamp,
            headers: parts.headers,
            delivery_opaque: Box::new(sent),
        };
        let reports = producer.context();
        if parts.adapted > 0 {
            reports.sends.count_adapted(parts.adapted);
        }
        reports.in_flight.fetch_add(1, Ordering::SeqCst);
        producer.send(record).map_err(|(error, _)| {
            reports.in_flight.fetch_sub(1, Ordering::SeqCst);
            judge(
                &topic,
                error
                    .rdkafka_error_code()
                    .unwrap_or(RDKafkaErrorCode::Unknown),
            )
        })
    }

    async fn look_up(&mut self, topic: Address) -> Result<Option<Partitions>, Down> {
        let name = String::from_utf8_lossy(&topic).into_owned();
        let found = self
            .ask(move |client| client::look_up(client, &name))
            .await?;
        if self.topics.len() >= TOPICS_MAX {
            self.topics.clear();
        }
        self.topics.extend(found.map(|found| {
            let time = if found.is_ok() {
                TOPIC_KNOWN_FOR
            } else {
                ABSENCE_KNOWN_FOR
            };
            (topic, (Instant::now() + time, found))
        }));
        Ok(found)
    }

    /// Makes a call that blocks.
    async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Client<Reports>) -> T + Send + 'static,
    ) -> Result<T, Down> {
        let producer = self.producer().clone();
        (spawn_blocking(move || call(producer.client())).await)
            .map_err(|_| "its protocol library panicked".into())
    }

    fn producer(&self) -> &Arc<ThreadedProducer<Reports>> {
        self.producer.as_ref().expect("it is not being dropped")
    }
}

impl Drop for Producing<'_> {
    /// What it still has must not be written behind the next producer's back.
    fn drop(&mut self) {
        let producer = self.producer.take();
        spawn_blocking(move || {
            if let Some(producer) = producer {
                producer.purge(PurgeConfig::default().queue().inflight());
                let _ = producer.flush(PURGE_TIMEOUT);
            }
        });
    }
}

//! The publishers and consumers. They reach the brokers directly, and reconnect after a restart.
//!
//! A publisher repeats what is unconfirmed, in order, before it sends anything new. A consumer
//! shows the oracle every message that it acknowledges.

mod amqp;
mod mqtt;
mod streams;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use shardbridge_tests::oracle::{Message, Oracle, Violation};
use tokio::runtime::Runtime;
use tokio::time::sleep;

pub use amqp::declare;
pub use streams::declare_streams;

use super::attendance::LEAD_MESSAGES;
use super::topology::{LANES, Server, Stores};

const TICK: Duration = Duration::from_millis(25);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);
/// What Kafka and NATS give a message.
const ADDED_HEADERS: [&str; 5] = [
    "kafka.key",
    "kafka.partition",
    "kafka.offset",
    "shardbridge.timestamp",
    "Nats-Msg-Id",
];
/// For each stream.
const BATCH_MAX: u64 = 200;

/// What the clients share with the run.
pub struct Books {
    /// The judge.
    pub oracle: Oracle,
    /// The first that a consumer met.
    pub violation: Option<Violation>,
    /// Whether the MQTT consumer has its subscription.
    pub is_subscribed: bool,
    /// Why a client last lost its connection.
    pub client_error: Option<String>,
    load: Option<Load>,
    /// By stream.
    drawn: [u64; LANES.len()],
    /// By stream: how many more it may publish to the MQTT source.
    leads: [u64; LANES.len()],
    fresh: Vec<Message>,
}

#[derive(Clone, Copy)]
struct Load {
    start: Instant,
    duration: Duration,
    rate: u32,
}

/// The handle of the running clients.
#[derive(Clone)]
pub struct Clients(Arc<Mutex<Books>>);

impl Clients {
    /// Connects to the brokers, and publishes nothing yet.
    pub fn start(
        runtime: &Runtime,
        stores: Stores,
        source_port: u16,
        target_port: u16,
        amqp_url: &str,
    ) -> Self {
        let clients = Self(Arc::new(Mutex::new(Books {
            oracle: Oracle::new(LANES.iter().map(|lane| lane.stream(stores)).collect()),
            violation: None,
            is_subscribed: false,
            client_error: None,
            load: None,
            drawn: Default::default(),
            leads: [LEAD_MESSAGES; LANES.len()],
            fresh: Vec::new(),
        })));
        for server in [Server::MqttSource, Server::RabbitMq] {
            let (publisher, url) = (clients.clone(), amqp_url.to_owned());
            runtime.spawn(async move {
                let mut unconfirmed = VecDeque::new();
                loop {
                    let outcome = match server {
                        Server::MqttSource => {
                            mqtt::publish(source_port, &publisher, &mut unconfirmed).await
                        }
                        _ => amqp::publish(&url, &publisher, &mut unconfirmed).await,
                    };
                    publisher.back_off(server, outcome).await;
                }
            });
            let (consumer, url) = (clients.clone(), amqp_url.to_owned());
            runtime.spawn(async move {
                loop {
                    let outcome = match server {
                        Server::MqttSource => mqtt::consume(target_port, &consumer).await,
                        _ => amqp::consume(&url, &consumer).await,
                    };
                    consumer.back_off(server, outcome).await;
                }
            });
        }
        clients
    }

    /// The shared state. The clients wait while it is held.
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Publishes `rate` messages a second for `duration`. An MQTT stream leaves out what exceeds its lead.
    pub fn start_load(&self, rate: u32, duration: Duration) {
        let start = Instant::now();
        self.books().load = Some(Load {
            start,
            duration,
            rate,
        });
    }

    /// Lets a stream go on for [`LEAD_MESSAGES`] from here.
    pub fn renew_lead(&self, stream: usize) {
        self.books().leads[stream] = LEAD_MESSAGES;
    }

    /// Ends the load, without what it is still behind by.
    pub fn end_load(&self) {
        self.books().load = None;
    }

    /// Publishes one more message on each stream.
    pub fn publish_fresh(&self) {
        let books = &mut *self.books();
        books
            .fresh
            .extend((0..LANES.len()).map(|stream| books.oracle.fresh_message(stream)));
    }

    /// Waits until `batch` has messages for `server`.
    async fn fill(&self, server: Server, batch: &mut VecDeque<Message>) {
        while batch.is_empty() {
            sleep(TICK).await;
            let books = &mut *self.books();
            batch.extend(
                books
                    .fresh
                    .extract_if(.., |message| LANES[message.stream].source == server),
            );
            let Some(load) = books.load else { continue };
            let total =
                load.start.elapsed().min(load.duration).as_secs_f64() * f64::from(load.rate);
            for (stream, lane) in LANES
                .iter()
                .enumerate()
                .filter(|(_, lane)| lane.source == server)
            {
                let due = (total * f64::from(lane.percent) / 100.0) as u64;
                let mut count = (due - books.drawn[stream]).min(BATCH_MAX);
                books.drawn[stream] += count;
                if server == Server::MqttSource {
                    count = count.min(books.leads[stream]);
                    books.leads[stream] -= count;
                }
                batch.extend((0..count).map(|_| books.oracle.next_message(stream)));
            }
        }
    }

    fn judge(&self, address: &str, headers: &[(String, String)], payload: &[u8]) {
        let is_own = |(name, _): &&(String, String)| !ADDED_HEADERS.contains(&name.as_str());
        let (headers, mut books) = (
            Vec::from_iter(headers.iter().filter(is_own).cloned()),
            self.books(),
        );
        if let Err(violation) = books.oracle.delivered(address, &headers, payload) {
            books.violation.get_or_insert(violation);
        }
    }

    async fn back_off(&self, server: Server, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.books().client_error = Some(format!("{server:?}: {error:#}"));
        }
        sleep(RECONNECT_DELAY).await;
    }
}

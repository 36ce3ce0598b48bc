//! librdkafka's mock cluster, since no Kafka is packaged, and a client for it or for a real one.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, DeliveryResult, Producer, ProducerContext,
};
pub use rdkafka::types::{RDKafkaApiKey as Request, RDKafkaRespErr as Error};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::wait::DEADLINE;
use crate::wait_for;

/// A cluster in this process. It creates any topic that is asked for, and drops the oldest past 5 MiB a partition.
pub type Mock = MockCluster<'static, DefaultProducerContext>;

/// A record, of which null and empty parts differ.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// Without one, the key decides.
    pub partition: Option<i32>,
    /// Its key.
    pub key: Option<Vec<u8>>,
    /// None for a tombstone.
    pub value: Option<Vec<u8>>,
    /// In order.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// In Unix milliseconds.
    pub timestamp: Option<i64>,
}

impl Record {
    /// A record that is only a value.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self {
            value: Some(value.into()),
            ..Self::default()
        }
    }

    /// Its value as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into()
    }
}

#[derive(Default)]
struct Failures(Mutex<Vec<String>>);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        (self.0.lock().expect("no panic"))
            .extend(result.as_ref().err().map(|(error, _)| error.to_string()));
    }
}

/// One topic, as a producer and as a reader outside any group see it.
pub struct Topic {
    /// Its name.
    pub name: String,
    partitions: i32,
    config: ClientConfig,
    producer: BaseProducer<Failures>,
    reader: Mutex<Option<BaseConsumer>>,
    received: Mutex<Vec<Record>>,
    groups: Mutex<HashMap<String, BaseConsumer>>,
}

impl Topic {
    /// Creates it on the mock.
    pub fn on_mock(mock: &Mock, name: &str, partitions: i32) -> Self {
        mock.create_topic(name, partitions, 1).expect("a new topic");
        Self::open(&mock.bootstrap_servers(), name, partitions)
    }

    /// Creates it on a real cluster.
    pub fn create(brokers: &str, name: &str, partitions: i32) -> Self {
        let topic = Self::open(brokers, name, partitions);
        let admin: AdminClient<_> = topic.config.create().expect("a valid config");
        let request = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .expect("a runtime");
        let results = runtime.block_on(admin.create_topics([&request], &AdminOptions::new()));
        results
            .expect("the cluster answers")
            .remove(0)
            .expect("a new topic");
        topic
    }

    /// One that exists.
    pub fn open(brokers: &str, name: &str, partitions: i32) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers);
        let mut producing = config.clone();
        producing
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random");
        Self {
            name: name.into(),
            partitions,
            producer: producing
                .create_with_context(Failures::default())
                .expect("a valid config"),
            config,
            reader: Mutex::default(),
            received: Mutex::default(),
            groups: Mutex::default(),
        }
    }

    /// Writes the records, and waits until the cluster has them.
    #[track_caller]
    pub fn produce(&self, records: impl IntoIterator<Item = Record>) {
        for (count, record) in records.into_iter().enumerate() {
            let headers = record
                .headers
                .iter()
                .fold(OwnedHeaders::new(), |all, (key, value)| {
                    all.insert(Header {
                        key,
                        value: value.as_ref(),
                    })
                });
            let sent = self.producer.send(BaseRecord {
                topic: &self.name,
                partition: record.partition,
                payload: record.value.as_ref(),
                key: record.key.as_ref(),
                timestamp: record.timestamp,
                headers: Some(headers),
                delivery_opaque: (),
            });
            sent.map_err(|(error, _)| error).expect("room in the queue");
            if count % 50_000 == 49_999 {
                self.flush();
            }
        }
        self.flush();
    }

    /// What has come since the last call, in the order of each partition.
    pub fn take_received(&self) -> Vec<Record> {
        let mut reader = self.reader.lock().expect("no panic");
        let reader = reader.get_or_insert_with(|| {
            let reader = self.consumer("unused");
            reader
                .assign(&self.all_at(Offset::Beginning))
                .expect("valid partitions");
            reader
        });
        let polled = std::iter::from_fn(|| reader.poll(Duration::from_millis(1)));
        let read = |record: rdkafka::message::BorrowedMessage<'_>| Record {
            partition: Some(record.partition()),
            key: record.key().map(Vec::from),
            value: record.payload().map(Vec::from),
            headers: (record.headers().iter().flat_map(|all| all.iter()))
                .map(|header| (header.key.into(), header.value.map(Vec::from)))
                .collect(),
            timestamp: record.timestamp().to_millis(),
        };
        polled.flatten().map(read).collect()
    }

    /// All that has come so far.
    pub fn received(&self) -> Vec<Record> {
        let mut received = self.received.lock().expect("no panic");
        received.extend(self.take_received());
        received.clone()
    }

    /// Waits for at least `count` records.
    #[track_caller]
    pub fn wait_for_records(&self, count: usize) -> Vec<Record> {
        wait_for(&format!("{count} records in {}", self.name), || {
            Some(self.received()).filter(|all| all.len() >= count)
        })
    }

    /// How many records it has ever had.
    pub fn length(&self) -> usize {
        let end = |partition| {
            self.producer
                .client()
                .fetch_watermarks(&self.name, partition, DEADLINE)
        };
        (0..self.partitions)
            .map(|partition| end(partition).expect("the cluster answers").1 as usize)
            .sum()
    }

    /// How many of them `group` has committed.
    pub fn committed(&self, group: &str) -> usize {
        let mut groups = self.groups.lock().expect("no panic");
        let asker = groups
            .entry(group.into())
            .or_insert_with(|| self.consumer(group));
        let offsets = asker
            .committed_offsets(self.all_at(Offset::Invalid), DEADLINE)
            .expect("the cluster answers");
        (offsets.elements().iter())
            .map(|it| it.offset().to_raw().unwrap_or(0).max(0) as usize)
            .sum()
    }

    #[track_caller]
    fn flush(&self) {
        self.producer.flush(DEADLINE).expect("the cluster answers");
        assert_eq!(
            *self.producer.context().0.lock().expect("no panic"),
            [""; 0]
        );
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config.clone();
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false");
        config
            .set("fetch.wait.max.ms", "20")
            .set("fetch.queue.backoff.ms", "5")
            .set("auto.offset.reset", "earliest");
        config.create().expect("a valid config")
    }

    fn all_at(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in 0..self.partitions {
            list.add_partition_offset(&self.name, partition, offset)
                .expect("a valid offset");
        }
        list
    }
}

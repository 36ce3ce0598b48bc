//! Replicas around one broker and one etcd, and what their connections show.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::Packet;
use serde_json::{Value, json};
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::etcd::Etcd;
use shardbridge_tests::mqtt::{Client, Frame, Kind, Message, Mosquitto};
use shardbridge_tests::{Config, Flow, Proxy, Router, wait_until};

use crate::rig::{assert_in_order_per_key, numbered, numbers};

/// For a replica whose lease is to run out. Until then it rides out a stall of 3.5 s.
pub const SHORT_LEASE: Duration = Duration::from_secs(5);
/// For the others. It outlasts every wait, so a busy host cannot depose them, and no expiry can pass for a hand-over.
pub const LONG_LEASE: Duration = Duration::from_secs(120);
/// How long a test watches for what must not happen.
pub const WATCH: Duration = Duration::from_millis(700);
/// The topics `in/0` to `in/5` carry the traffic.
pub const KEYS: usize = 6;

const LOAD_BATCH: usize = 2 * KEYS;
const LOAD_BATCHES_MAX: usize = 10_000;
const LOAD_PAUSE: Duration = Duration::from_millis(10);

/// The servers and the clients.
pub struct Cluster {
    pub publisher: Client,
    /// Subscribed to `out/#`.
    pub subscriber: Client,
    pub broker: Mosquitto,
    pub etcd: Etcd,
}

/// A router with its own data directory, and its own proxies to the broker and to each member of etcd.
pub struct Replica {
    pub router: Router,
    pub source: Proxy,
    pub target: Proxy,
    name: String,
    config: Config,
    members: Vec<Proxy>,
    endpoints: Vec<String>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::around(Mosquitto::start(), Etcd::start())
    }

    pub fn around(broker: Mosquitto, etcd: Etcd) -> Self {
        Self {
            publisher: broker.client(),
            subscriber: broker.client().subscribed_to("out/#"),
            broker,
            etcd,
        }
    }

    /// A replica that has yet to start. Its sessions `source` and `target` are both exclusive.
    pub fn replica(&self, name: &str, lease_ttl: Duration) -> Replica {
        let lease_ttl = format!("{}s", lease_ttl.as_secs());
        let [source, target] = [(); 2].map(|()| Proxy::mqtt(self.broker.port()));
        let (members, endpoints): (Vec<_>, Vec<_>) = (self.etcd.endpoints().iter().enumerate())
            .map(|(member, url)| {
                let proxy = Proxy::tcp(self.etcd.port(member));
                let (host, _) = url.rsplit_once(':').expect("a URL with a port");
                let endpoint = format!("{host}:{}", proxy.port());
                (proxy, endpoint)
            })
            .unzip();
        let config = Config::mqtt_to_mqtt(&source.url(), &target.url())
            .set("bridge.instance_id", name)
            .set("sessions.source.session_mode", "exclusive")
            .set("sessions.target.session_mode", "exclusive")
            .policy("send_timeout", "10m")
            .set("stores.lease", self.etcd.lease_store(&lease_ttl))
            .set("stores.lease.options.endpoints", json!(endpoints));
        Replica {
            router: Router::new(&config),
            source,
            target,
            name: name.to_owned(),
            config,
            members,
            endpoints,
        }
    }

    /// One that leaves at the source whatever it has not delivered, so that all of it passes to the next owner.
    pub fn holding_replica(&self, name: &str, lease_ttl: Duration) -> Replica {
        self.replica(name, lease_ttl).with(Config::holding)
    }

    pub fn publish(&self, numbers: Range<usize>) {
        self.publisher.publish_all(numbered(numbers, KEYS));
    }

    /// Publishes, and waits until `owner` has delivered and acknowledged it all, so that nothing is in flight.
    #[track_caller]
    pub fn pass_through(&self, owner: &Replica, numbers: Range<usize>) {
        let acks = owner.ack_count() + numbers.len();
        self.publish(numbers.clone());
        self.subscriber.wait_for_numbers(numbers);
        owner.source.wait_for_frames(ToServer, Kind::PubAck, acks);
    }

    /// Publishes numbers from 0 for as long as `events` takes, and returns how many.
    pub fn under_load(&self, events: impl FnOnce()) -> usize {
        let publisher = &self.publisher;
        thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let load = scope.spawn(move || {
                let mut count = 0;
                while count < LOAD_BATCH * LOAD_BATCHES_MAX
                    && ended.recv_timeout(LOAD_PAUSE) == Err(RecvTimeoutError::Timeout)
                {
                    publisher.publish_all(numbered(count..count + LOAD_BATCH, KEYS));
                    count += LOAD_BATCH;
                }
                count
            });
            events();
            drop(running);
            load.join().expect("the publisher ran to its end")
        })
    }

    /// Waits for the numbers below `count`, and asserts that each came once, in the order of its key.
    #[track_caller]
    pub fn assert_one_copy_each(&self, count: usize) -> Vec<Message> {
        let received = self.subscriber.wait_for_numbers(0..count);
        assert_eq!(repeated(&received), [0; 0], "duplicates");
        assert_in_order_per_key(&received);
        received
    }

    /// Asserts that no client took over another's connection.
    #[track_caller]
    pub fn assert_no_eviction(&mut self) {
        assert_eq!(self.eviction_count(), 0, "evictions");
    }

    pub fn eviction_count(&mut self) -> usize {
        let log = self.broker.process().log();
        log.matches("already connected").count()
    }

    /// Waits until etcd has ended every lease.
    #[track_caller]
    pub fn wait_for_expiry(&mut self) {
        wait_until("every lease to end", || {
            self.etcd.entries().iter().all(|entry| entry.lease == 0)
        });
    }

    /// Waits until etcd lists a replica, which must not have an older lease.
    #[track_caller]
    pub fn wait_for_member(&mut self, replica: &Replica) {
        let ending = format!("/{}", replica.name);
        wait_until("the replica to take a lease", || {
            (self.etcd.entries().iter()).any(|entry| entry.key.ends_with(&ending))
        });
    }
}

impl Replica {
    /// Changes its config.
    pub fn with(mut self, change: impl FnOnce(Config) -> Config) -> Self {
        self.config = change(self.config);
        self.router.write_config(&self.config);
        self
    }

    /// Changes how it is run.
    pub fn run_as(mut self, change: impl FnOnce(Router) -> Router) -> Self {
        self.router = change(self.router);
        self
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.router.start();
        self
    }

    /// Starts it, and waits until it has subscribed. Being ready is not enough: it stands by while etcd is slow.
    #[track_caller]
    pub fn started_as_owner(self) -> Self {
        let replica = self.started();
        wait_until("the owner to subscribe", || {
            replica.subscription_count() > 0
        });
        replica
    }

    /// Leaves its calls to etcd unanswered, as a partition does.
    pub fn cut_off_from_etcd(&self) {
        for member in &self.members {
            member.set_flow(ToServer, Flow::Swallow);
        }
    }

    pub fn reconnect_to_etcd(&self) {
        for member in &self.members {
            member.cut();
            member.heal();
        }
    }

    /// Makes `target` an ordinary session, with a client id of this replica's own.
    pub fn with_unfenced_target(self) -> Self {
        let client_id = format!("target-{}", self.name);
        self.with(|config| {
            (config.remove("sessions.target.session_mode")).session(
                "target",
                "client_id",
                client_id,
            )
        })
    }

    /// Puts a member of etcd at the head of its endpoints.
    pub fn calling_first(self, member: usize) -> Self {
        let mut endpoints = self.endpoints.clone();
        endpoints.rotate_left(member);
        self.with(|config| config.set("stores.lease.options.endpoints", endpoints))
    }

    pub fn subscription_count(&self) -> usize {
        self.source.frames(ToClient, Kind::SubAck).len()
    }

    /// Waits until it has given up its sessions for want of a lease.
    #[track_caller]
    pub fn wait_until_deposed(&mut self) {
        self.router.process().wait_for_log("the lease has ended");
    }

    /// Waits until the broker has accepted its `count`th connection as a source.
    #[track_caller]
    pub fn wait_for_tenure(&self, count: usize) {
        self.source.wait_for_frames(ToClient, Kind::ConnAck, count);
    }

    /// Waits until it has sent `count` more messages.
    #[track_caller]
    pub fn wait_for_more_sends(&self, count: usize) {
        let count = count + self.target.frames(ToServer, Kind::Publish).len();
        self.target.wait_for_frames(ToServer, Kind::Publish, count);
    }

    pub fn ack_count(&self) -> usize {
        self.source.frames(ToServer, Kind::PubAck).len()
    }

    /// All that it has sent to its target.
    pub fn sent(&self) -> Vec<Message> {
        let message = |frame: Frame| match frame.decode() {
            Packet::Publish(publish) => publish.into(),
            other => panic!("{other:?} is no PUBLISH"),
        };
        let frames = self.target.frames(ToServer, Kind::Publish);
        frames.into_iter().map(message).collect()
    }

    /// How many connections it has made as a source and as a target.
    pub fn connection_counts(&self) -> [usize; 2] {
        [&self.source, &self.target].map(Proxy::connection_count)
    }
}

/// The client id of each connection so far.
pub fn client_ids(proxy: &Proxy) -> Vec<String> {
    let frames = proxy.frames(ToServer, Kind::Connect);
    frames.iter().map(client_id).collect()
}

/// The client ids that have connected, and have not said goodbye.
pub fn connected_ids(proxy: &Proxy) -> BTreeSet<String> {
    let mut open = BTreeMap::new();
    for seen in proxy.seen() {
        match seen.frame.kind() {
            Kind::Connect => open.insert(seen.connection, client_id(&seen.frame)),
            Kind::Disconnect => open.remove(&seen.connection),
            _ => None,
        };
    }
    open.into_values().collect()
}

fn client_id(frame: &Frame) -> String {
    match frame.decode() {
        Packet::Connect(connect, ..) => connect.client_id,
        other => panic!("{other:?} is no CONNECT"),
    }
}

/// The numbers that came more than once.
pub fn repeated(messages: &[Message]) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    let mut repeats = numbers(messages);
    repeats.retain(|&number| !seen.insert(number));
    repeats.sort_unstable();
    repeats
}

/// The value of `x-bridge.fence` each time that it changes. Every message must have one, and it must never fall.
#[track_caller]
pub fn rising_tokens<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Vec<u64> {
    let mut tokens = Vec::new();
    for message in messages {
        match message.header_value("x-bridge.fence").map(str::parse) {
            Some(Ok(token @ 1..)) => tokens.push(token),
            _ => panic!("a bad token in {message:?}"),
        }
    }
    tokens.dedup();
    assert!(tokens.is_sorted(), "a token fell: {tokens:?}");
    tokens
}

/// The same under `auto`, where a message that went through the outbox has none.
#[track_caller]
pub fn rising_direct_tokens<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Vec<u64> {
    rising_tokens(
        messages
            .into_iter()
            .filter(|message| message.header_value("x-bridge.fence").is_some()),
    )
}

/// The receiver's `topics` for one filter.
pub fn topics(filter: &str) -> Value {
    json!([{"topic": filter}])
}

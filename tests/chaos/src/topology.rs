//! The streams of a run, and the config that gives them to a replica.

use Server::{Kafka, MqttSource, MqttTarget, Nats, RabbitMq};
use serde::Serialize;
use serde_json::{Value, json};
use shardbridge_core::routing::DeliveryMode::{self, Auto, DirectHold, SharedOutbox};
use shardbridge_tests::oracle::Stream;
use shardbridge_tests::postgres::Postgres;

/// The lease's length, which some pauses and outages exceed.
pub const LEASE_SECONDS: u64 = 3;
/// What the routers send to: a fanout exchange and its queue, a Kafka topic, and a NATS stream.
pub const TARGET_NAME: &str = "out";
/// The replicas' instance ids.
pub const REPLICAS: [&str; 2] = ["a", "b"];
/// The replica that is soon spared from restarts, so that a leak would show.
pub const SURVIVOR: usize = 0;

/// A server of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Server {
    /// The Mosquitto that the routers read, with its stock limits.
    MqttSource,
    /// The one that they send to. It keeps everything for a consumer that is reconnecting.
    MqttTarget,
    /// The AMQP 0-9-1 broker.
    RabbitMq,
    /// etcd, or the first node of PostgreSQL.
    Store,
    /// librdkafka's mock, with one broker.
    Kafka,
    /// With JetStream.
    Nats,
    /// The second node of PostgreSQL. What strikes the way to the first strikes the way to this one too.
    SecondNode,
}

/// Where the replicas keep their state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stores {
    /// Leases in etcd, and the rest in each replica's data directory
    Etcd,
    /// Everything in PostgreSQL, which has a synchronous standby
    Postgres,
}

impl Server {
    /// In the order of their discriminants.
    pub const ALL: [Self; 7] = [
        Self::MqttSource,
        Self::MqttTarget,
        Self::RabbitMq,
        Self::Store,
        Self::Kafka,
        Self::Nats,
        Self::SecondNode,
    ];
}

/// Which replicas receive a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The one that holds its lease.
    Exclusive,
    /// Both, as competing consumers.
    Both,
    /// Only the one that is restarted throughout, so that order must hold through its outbox.
    Victim,
}

/// A stream with its ends.
pub struct Lane {
    /// Where it is published.
    pub source: Server,
    /// Where its readings and its alerts go.
    pub targets: [Server; 2],
    /// Who receives it.
    pub owner: Owner,
    /// `auto` is left unsaid in the config, as is its shard key.
    pub mode: DeliveryMode,
    /// Its part of the rate.
    pub percent: u32,
}

/// The streams, by position.
#[rustfmt::skip]
pub const LANES: [Lane; 13] = [
    Lane { source: MqttSource, targets: [MqttTarget, MqttTarget], owner: Owner::Exclusive, mode: Auto, percent: 15 },
    Lane { source: MqttSource, targets: [MqttTarget, RabbitMq], owner: Owner::Victim, mode: Auto, percent: 15 },
    Lane { source: MqttSource, targets: [MqttTarget, MqttTarget], owner: Owner::Exclusive, mode: DirectHold, percent: 10 },
    Lane { source: MqttSource, targets: [MqttTarget, RabbitMq], owner: Owner::Exclusive, mode: SharedOutbox, percent: 10 },
    Lane { source: MqttSource, targets: [MqttTarget, MqttTarget], owner: Owner::Victim, mode: SharedOutbox, percent: 10 },
    Lane { source: MqttSource, targets: [RabbitMq, RabbitMq], owner: Owner::Exclusive, mode: DirectHold, percent: 5 },
    Lane { source: RabbitMq, targets: [MqttTarget, RabbitMq], owner: Owner::Exclusive, mode: Auto, percent: 5 },
    Lane { source: RabbitMq, targets: [MqttTarget, MqttTarget], owner: Owner::Exclusive, mode: DirectHold, percent: 5 },
    Lane { source: RabbitMq, targets: [RabbitMq, RabbitMq], owner: Owner::Both, mode: SharedOutbox, percent: 5 },
    Lane { source: Kafka, targets: [Kafka, MqttTarget], owner: Owner::Both, mode: DirectHold, percent: 5 },
    Lane { source: Kafka, targets: [Kafka, Nats], owner: Owner::Victim, mode: SharedOutbox, percent: 5 },
    Lane { source: Nats, targets: [Nats, Nats], owner: Owner::Exclusive, mode: DirectHold, percent: 5 },
    Lane { source: Nats, targets: [Nats, MqttTarget], owner: Owner::Victim, mode: Auto, percent: 5 },
];

impl Lane {
    /// What the oracle expects of it.
    pub fn stream(&self, stores: Stores) -> Stream {
        let has_outbox = self.mode != DirectHold;
        Stream {
            has_outbox,
            is_auto: self.mode == Auto,
            shard_key: (self.mode != Auto).then_some("header.key"),
            fans_out: has_outbox,
            has_one_site: self.targets.contains(&Kafka),
            is_ordered: match self.owner {
                Owner::Exclusive => !has_outbox || stores == Stores::Postgres,
                // A partition has one member of the group at a time.
                Owner::Both => self.source == Kafka && !has_outbox,
                Owner::Victim => true,
            },
            ..Stream::default()
        }
    }
}

/// The name of a stream's source session, receiver, exchange and queue.
pub fn source_name(stream: usize) -> String {
    format!("in-{stream}")
}

/// The name of a stream's session and sender to `target`.
pub fn sender_name(stream: usize, target: Server) -> String {
    format!("out-{stream}-{target:?}").to_lowercase()
}

/// The config of a replica that reaches the [`Server`]s at `ports`.
///
/// Each edition changes the addresses. Every second one also changes the sessions, which then reconnect.
pub fn config(
    replica: usize,
    stores: Stores,
    ports: [u16; Server::ALL.len()],
    edition: u32,
) -> Value {
    let instance = REPLICAS[replica];
    let url = |scheme, server: Server| format!("{scheme}://127.0.0.1:{}", ports[server as usize]);
    let connect_timeout = format!("{}s", 4 + edition / 2 % 2);
    let session = |id: &str, server, client_id: &str| match server {
        MqttSource | MqttTarget => json!({"id": id, "transport": "mqtt", "options": {"session": {
            "broker_url": url("tcp", server), "client_id": client_id, "keep_alive": "4s",
            "connect_timeout": connect_timeout, "reconnect_max_delay": "2s",
        }}}),
        Kafka => json!({"id": id, "transport": "kafka", "options": {"session": {
            "brokers": [format!("127.0.0.1:{}", ports[Kafka as usize])],
            "properties": {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500 + edition / 2 % 2, "socket.timeout.ms": 10_000, "request.timeout.ms": 10_000},
        }}}),
        Nats => json!({"id": id, "transport": "nats", "options": {"session": {
            "url": url("nats", server) + ["", "/"][edition as usize / 2 % 2],
        }}}),
        _ => json!({"id": id, "transport": "amqp091", "options": {"session": {
            "broker_url": url("amqp", server), "heartbeat": "3s", "connect_timeout": connect_timeout,
        }}}),
    };
    let lease_ttl = format!("{LEASE_SECONDS}s");
    let mut config = json!({
        "bridge": {"id": "chaos", "instance_id": instance, "shutdown_timeout": "10s"},
        "stores": match stores {
            Stores::Etcd => json!({"lease": {"type": "etcd", "options": {"endpoints": [url("http", Server::Store)], "lease_ttl": lease_ttl}}}),
            Stores::Postgres => Postgres::stores(&[Server::Store, Server::SecondNode].map(|node| ports[node as usize]), &lease_ttl),
        },
    });
    let mut add = |list: &str, item: Value| match config[list].as_array_mut() {
        Some(items) => items.push(item),
        None => config[list] = json!([item]),
    };
    for (index, lane) in LANES.iter().enumerate() {
        if lane.owner == Owner::Victim && replica == SURVIVOR {
            continue;
        }
        let id = source_name(index);
        let mut source = session(&id, lane.source, &id);
        if lane.owner == Owner::Exclusive {
            source["session_mode"] = json!("exclusive");
        }
        add("sessions", source);
        let mut receiver = json!({"id": id, "session_id": id});
        match lane.source {
            MqttSource => receiver["topics"] = json!([{"topic": format!("in/{index}/#")}]),
            Kafka => {
                receiver["topics"] = json!([{"topic": id}]);
                receiver["options"] = json!({"receiver": {"group_id": id}});
            }
            Nats => receiver["options"] = json!({"receiver": {"stream": id, "durable": id}}),
            _ => {
                receiver["options"] = json!({"receiver": {"queue_name": id, "exclusive": lane.owner == Owner::Exclusive}})
            }
        }
        add("receivers", receiver);

        let senders = lane.targets.map(|target| sender_name(index, target));
        let distinct = if senders[0] == senders[1] { 1 } else { 2 };
        let mut parts = lane
            .stream(stores)
            .config(index, [&senders[0], &senders[1]], edition);
        let mut keys = [Value::Null, Value::Null];
        for (position, target) in lane.targets.into_iter().enumerate() {
            let address = &mut parts["bindings"][position]["address"];
            let text = address.as_str().unwrap_or_default().to_owned();
            match target {
                // The key stands for the address. Without the edition, it stays in one partition.
                Kafka => {
                    (*address, keys[position]) = (
                        TARGET_NAME.into(),
                        text.replace(&format!("/e{edition}"), "/e0").into(),
                    )
                }
                Nats => *address = text.replace('/', ".").into(),
                _ => {}
            }
        }
        for ((id, target), key) in senders.iter().zip(lane.targets).zip(keys).take(distinct) {
            let mut sink = session(id, target, &format!("{id}-{instance}"));
            if lane.owner == Owner::Victim && lane.mode == SharedOutbox {
                sink["connections"] = json!("per_shard");
            }
            add("sessions", sink);
            let mut sender = json!({"id": id, "session_id": id});
            match target {
                RabbitMq => sender["options"] = json!({"sender": {"exchange": TARGET_NAME}}),
                Kafka => sender["options"] = json!({"sender": {"key": key}}),
                _ => {}
            }
            add("senders", sender);
        }

        parts["routes"][0]["policy"] =
            json!({"send_timeout": "10s", "allow_unfenced": lane.owner == Owner::Victim});
        for (list, items) in parts.as_object().into_iter().flatten() {
            for item in items.as_array().into_iter().flatten() {
                add(list, item.clone());
            }
        }
    }
    config
}

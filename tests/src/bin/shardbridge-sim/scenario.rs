//! What a seed chooses before its run begins, and the config files that follow from it.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use shardbridge_core::compile;
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::settings::{LeaseStore, StoreLocation};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_tests::oracle::Stream;
use shardbridge_transports::amqp091::Amqp091;
use shardbridge_transports::mqtt::Mqtt;

use crate::lease_store::LeaseClient;

/// Each session has a port of its own: a stream's source has this one plus its position.
pub const SOURCE_PORT: u16 = 1000;
pub const TARGET_PORT: u16 = 2000;
pub const LEASE_TTL: Duration = Duration::from_secs(2);
pub const SHARDS_MAX: usize = 4;
/// In place of a `session_mode`: the session is with the AMQP broker.
const AMQP: &str = "amqp091";

pub fn one_of<T: Copy, const N: usize>(chance: &mut Rng, options: [T; N]) -> T {
    options[chance.usize(..N)]
}

/// What kind of run a seed is. A broker can be kept from dropping only while a router is up, so not in every one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Climate {
    /// Anything goes wrong, under any config. The sources have room for all.
    Storm,
    /// One target fails in every way, under steady traffic. The sources have little room, and the other target
    /// must get its messages on time.
    BadTarget,
    /// No target takes anything, while the router restarts again and again. The sources allow few deliveries.
    Siege,
}

impl Climate {
    pub fn may_strike(self, port: u16) -> bool {
        self == Self::Storm || port == TARGET_PORT
    }
}

/// The session on which a binding sends.
#[derive(Clone, Copy, Debug)]
enum SendingSession {
    Common(usize),
    /// That of its own source, whose answers then queue behind its messages.
    Source,
}

#[derive(Debug)]
pub struct Wiring {
    /// Whether its source is a queue, and not the broker.
    pub is_queue: bool,
    /// Whether reloads change its delivery mode and its ordering.
    pub is_fickle: bool,
    is_exclusive: bool,
    source_qos: u8,
    targets: [SendingSession; 2],
}

/// What lasts throughout a run.
#[derive(Debug)]
pub struct Scenario {
    pub climate: Climate,
    /// What a decision costs, by which the shards share the routing or not.
    pub routing_cost: Duration,
    pub hosts: usize,
    /// Whether the outbox and the dead-letter queue are in a database.
    pub has_database: bool,
    pub streams: Vec<Stream>,
    pub disk_latency: Duration,
    pub broker_receive_maximum: u16,
    pub wirings: Vec<Wiring>,
    /// The `session_mode` and `connections` of each common target.
    targets: [(&'static str, &'static str); 2],
    memory_budget: &'static str,
    shutdown_timeout: &'static str,
}

/// What a reload can change.
#[derive(Clone, Debug)]
pub struct Tuning {
    edition: u32,
    /// A change replaces the links of the sources, or of the targets.
    source_keep_alive_s: u16,
    target_keep_alive_s: u16,
    receive_maximum: u16,
    /// A change adjusts a link in place, by way of the ledger.
    spare_filter: Option<u8>,
    pub sender_qos: u8,
    max_in_flight: u32,
    max_outbox_depth: u32,
    send_timeout: &'static str,
    /// The delivery mode and the ordering of the fickle streams, once a reload has changed them.
    whim: Option<(&'static str, &'static str)>,
}

impl Tuning {
    /// The first of a run.
    pub fn first(climate: Climate, chance: &mut Rng) -> Self {
        let drawn = Self::draw(chance);
        match climate {
            Climate::Storm => Self {
                whim: None,
                ..drawn
            },
            _ => Self {
                receive_maximum: one_of(chance, [20, u16::MAX]),
                max_in_flight: 25,
                max_outbox_depth: 100_000,
                whim: None,
                ..drawn
            },
        }
    }

    fn draw(chance: &mut Rng) -> Self {
        Self {
            whim: Some((
                one_of(chance, ["auto", "direct_hold", "shared_outbox"]),
                one_of(chance, ["pipelined", "strict"]),
            )),
            edition: 0,
            source_keep_alive_s: chance.u16(1..6),
            target_keep_alive_s: chance.u16(1..6),
            receive_maximum: one_of(chance, [3, 40, 1024]),
            spare_filter: chance.bool().then(|| chance.u8(..3)),
            sender_qos: one_of(chance, [1, 1, 1, 2]),
            max_in_flight: one_of(chance, [2, 25, 1024, 1024]),
            max_outbox_depth: one_of(chance, [10, 100_000, 100_000]),
            send_timeout: one_of(chance, ["1s", "4s", "30s"]),
        }
    }

    /// Changes the addresses, the whim, and one other part.
    pub fn retune(&mut self, edition: u32, chance: &mut Rng) {
        let new = Self::draw(chance);
        (self.edition, self.whim) = (edition, new.whim);
        match chance.u8(..6) {
            0 => {
                (self.source_keep_alive_s, self.receive_maximum) =
                    (new.source_keep_alive_s, new.receive_maximum)
            }
            1 => self.target_keep_alive_s = new.target_keep_alive_s,
            2 => self.spare_filter = new.spare_filter,
            3 => self.sender_qos = new.sender_qos,
            4 => {
                (self.max_in_flight, self.max_outbox_depth) =
                    (new.max_in_flight, new.max_outbox_depth)
            }
            _ => *self = Self { edition, ..new },
        }
    }
}

impl Scenario {
    pub fn draw(chance: &mut Rng) -> Self {
        use Climate::{BadTarget, Siege, Storm};
        let climate = one_of(
            chance,
            [
                Storm, Storm, Storm, Storm, Storm, Storm, BadTarget, BadTarget, BadTarget, Siege,
            ],
        );
        let is_storm = climate == Storm;
        let hosts = if is_storm {
            one_of(chance, [1, 1, 1, 2, 2, 3])
        } else {
            1
        };
        let has_database =
            is_storm && Rng::with_seed(!chance.get_seed()).u8(..4) < if hosts > 1 { 2 } else { 1 };
        let (streams, wirings) = (0..one_of(chance, [1, 1, 2, if is_storm { 3 } else { 1 }]))
            .map(|_| {
                let is_auto = !is_storm || chance.bool();
                let has_outbox = is_auto || chance.bool();
                let mut habits = Rng::with_seed(!chance.get_seed());
                let stream = Stream {
                    is_batched: is_storm && habits.u8(..4) == 0,
                    dedupes: habits.u8(..4) == 0,
                    keys: one_of(chance, [1, 4, 24]),
                    has_outbox,
                    is_auto,
                    fans_out: has_outbox && chance.bool(),
                    is_strict: is_storm && chance.u8(..5) == 0,
                    is_ordered: hosts == 1 || !has_outbox || has_database,
                    shard_key: one_of(chance, [None, None, Some("header.key"), Some("$.key")]),
                    broken_per_mille: one_of(chance, [0, 5, 40]),
                    has_one_site: false,
                    large_bytes_max: if is_storm {
                        one_of(chance, [500, 500, 20_000, 150_000])
                    } else {
                        500
                    },
                };
                let is_queue = climate == Siege || (hosts == 1 && chance.u8(..4) == 0);
                let targets = [
                    SendingSession::Common(0),
                    SendingSession::Common(0),
                    SendingSession::Common(1),
                    SendingSession::Source,
                ];
                let choices = if is_storm && !is_queue { 0..4 } else { 1..3 };
                let wiring = Wiring {
                    is_queue,
                    is_fickle: has_outbox && !stream.is_strict && chance.bool(),
                    is_exclusive: !is_queue && (hosts > 1 || chance.u8(..4) == 0),
                    source_qos: one_of(chance, [1, 1, 1, 2]),
                    targets: [(); 2].map(|()| targets[chance.usize(choices.clone())]),
                };
                (stream, wiring)
            })
            .unzip();
        let kinds = [
            ("ephemeral", "single"),
            ("ephemeral", "per_shard"),
            ("persistent", "single"),
            ("exclusive", "single"),
            (AMQP, "single"),
            (AMQP, "per_shard"),
        ];
        Self {
            climate,
            routing_cost: Duration::from_millis(one_of(chance, [0, 0, 1, 50])),
            hosts,
            has_database,
            streams,
            wirings,
            targets: [(); 2].map(|()| one_of(chance, kinds)),
            disk_latency: Duration::from_micros(one_of(chance, [100, 3_000, 30_000])),
            broker_receive_maximum: one_of(chance, [4, 100, u16::MAX]),
            memory_budget: one_of(chance, ["64KiB", "256MiB"]),
            shutdown_timeout: one_of(chance, ["200ms", "5s"]),
        }
    }

    /// The most deliveries that a router under a small `memory_budget` may hold in memory, outside a storm.
    pub fn waiting_max(&self, shards: usize) -> Option<u64> {
        // For each binding on a shard: a drain's window, a source's window and what is set aside.
        let per_lane = 25 + 32 + 64;
        let is_keyed = self.streams.iter().any(|stream| stream.shard_key.is_some());
        let lanes = 2 * self.streams.len() * if is_keyed { shards } else { 1 };
        (self.climate == Climate::BadTarget && self.memory_budget == "64KiB")
            .then_some(per_lane * lanes as u64)
    }

    /// Whether the AMQP broker serves this port.
    pub fn is_amqp(&self, port: u16) -> bool {
        match port.checked_sub(TARGET_PORT) {
            Some(target) => self.targets[usize::from(target)].0 == AMQP,
            None => self.wirings[usize::from(port - SOURCE_PORT)].is_queue,
        }
    }

    pub fn is_exclusive(&self, stream: usize) -> bool {
        self.wirings
            .get(stream)
            .is_some_and(|wiring| wiring.is_exclusive)
    }

    /// Compiles a host's config as `run` would.
    pub fn plan(&self, host: usize, tuning: &Tuning, leases: &LeaseClient) -> Plan {
        let extensions = Extensions {
            etcd: Some(|_, _| Some(Arc::new(LeaseClient::default()))),
            ..Extensions::with_transports([Arc::new(Mqtt::default()) as _, Arc::new(Amqp091) as _])
        };
        let text = self.config(host, tuning).to_string();
        let loaded = compile::load("sim.yaml".as_ref(), text.as_bytes(), &extensions, &|_| None);
        let mut plan = loaded
            .plan
            .unwrap_or_else(|| panic!("{:?} in {text}", loaded.diagnostics));
        if let LeaseStore::Shared(cluster) = &mut plan.settings.lease {
            cluster.connector = Arc::new(leases.clone());
        }
        if self.has_database {
            plan.settings.outbox = StoreLocation::Database(Arc::new(leases.database()));
            plan.settings.dlq = plan.settings.outbox.clone();
        }
        plan
    }

    fn config(&self, host: usize, tuning: &Tuning) -> Value {
        let mut config = json!({
            "bridge": {"id": "sim", "instance_id": format!("host-{host}"), "memory_budget": self.memory_budget, "shutdown_timeout": self.shutdown_timeout},
            "sessions": [], "receivers": [], "senders": [], "processors": [], "bindings": [], "routes": [],
        });
        if self.hosts > 1 {
            config["stores"] = json!({"lease": {"type": "etcd", "options": {"lease_ttl": format!("{LEASE_TTL:?}")}}});
        }
        let mut add = |section: &str, entry: Value| {
            let entries = config[section]
                .as_array_mut()
                .expect("each section is a list");
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        };
        let session = |id: &str, port: u16, (mode, connections): (&str, &str), keep_alive: u16| {
            if mode == AMQP {
                return json!({"id": id, "transport": AMQP, "connections": connections, "options": {"session": {
                    "broker_url": format!("amqp://broker:{port}"), "heartbeat": keep_alive, "connect_timeout": "2s",
                }}});
            }
            let client_id = if mode == "exclusive" {
                id.into()
            } else {
                format!("{id}-on-{host}")
            };
            json!({"id": id, "transport": "mqtt", "session_mode": mode, "connections": connections, "options": {"session": {
                "broker_url": format!("tcp://broker:{port}"), "client_id": client_id, "keep_alive": keep_alive,
                "receive_maximum": if port < TARGET_PORT { tuning.receive_maximum } else { 1024 },
                "connect_timeout": "2s", "reconnect_max_delay": "1s",
            }}})
        };
        for (index, (stream, wiring)) in self.streams.iter().zip(&self.wirings).enumerate() {
            let source = format!("source-{index}");
            let mode = if wiring.is_exclusive {
                "exclusive"
            } else {
                "persistent"
            };
            let filters = tuning
                .spare_filter
                .map(|number| format!("spare/{index}/{number}"))
                .into_iter()
                .chain([format!("in/{index}/#")]);
            let topics: Vec<_> = filters
                .map(|topic| json!({"topic": topic, "qos": wiring.source_qos}))
                .collect();
            let port = SOURCE_PORT + index as u16;
            if wiring.is_queue {
                add(
                    "sessions",
                    session(&source, port, (AMQP, "single"), tuning.source_keep_alive_s),
                );
                let options = json!({"receiver": {"queue_name": source, "prefetch_count": 20}});
                add(
                    "receivers",
                    json!({"id": format!("in-{index}"), "session_id": source, "options": options}),
                );
            } else {
                add(
                    "sessions",
                    session(&source, port, (mode, "single"), tuning.source_keep_alive_s),
                );
                add(
                    "receivers",
                    json!({"id": format!("in-{index}"), "session_id": source, "topics": topics}),
                );
            }

            let senders = wiring.targets.map(|target| {
                let id = match target {
                    SendingSession::Source => source.clone(),
                    SendingSession::Common(number) => {
                        let id = format!("target-{number}");
                        add(
                            "sessions",
                            session(
                                &id,
                                TARGET_PORT + number as u16,
                                self.targets[number],
                                tuning.target_keep_alive_s,
                            ),
                        );
                        id
                    }
                };
                let options = match target {
                    SendingSession::Common(number) if self.targets[number].0 == AMQP => json!({}),
                    _ => json!({"sender": {"qos": tuning.sender_qos}}),
                };
                add(
                    "senders",
                    json!({"id": format!("to-{id}"), "session_id": id, "options": options}),
                );
                format!("to-{id}")
            });
            let mut parts = stream.config(index, [&senders[0], &senders[1]], tuning.edition);
            if let Some((mode, ordering)) = tuning.whim.filter(|_| wiring.is_fickle) {
                let mode = if stream.fans_out && mode == "direct_hold" {
                    "auto"
                } else {
                    mode
                };
                parts["routes"][0]["delivery_mode"] = mode.into();
                parts["routes"][0]["ordering"] = ordering.into();
            }
            let policy = &mut parts["routes"][0]["policy"];
            *policy = json!({
                "max_in_flight": tuning.max_in_flight, "send_timeout": tuning.send_timeout,
                "max_replay_attempts": 3, "backoff": {"initial": "100ms", "max": "1s"},
            });
            if stream.has_outbox {
                policy["max_outbox_depth"] = tuning.max_outbox_depth.into();
            }
            for (section, entries) in parts.as_object().into_iter().flatten() {
                entries
                    .as_array()
                    .into_iter()
                    .flatten()
                    .for_each(|entry| add(section, entry.clone()));
            }
        }
        config
    }
}

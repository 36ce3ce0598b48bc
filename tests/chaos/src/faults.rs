//! Draws faults from a seed. Like cards, they are shuffled and dealt, so that each kind soon comes up.

use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;
use shardbridge_tests::Direction;

use super::topology::{LEASE_SECONDS, REPLICAS, Server, Stores};

const SHARDS_MAX: u16 = 4;

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// SIGKILL, and a start.
    Kill,
    /// SIGTERM, and a start.
    Stop,
    /// SIGKILL, and a start with another shard count.
    Reshard,
    /// SIGKILL, and a start without the data directory.
    Destroy,
    /// SIGSTOP for longer than the lease.
    Pause,
    /// SIGHUP, with a changed config.
    Reload,
    /// SIGTERM for either Mosquitto, and a start.
    MosquittoRestart,
    /// The same for RabbitMQ.
    RabbitmqRestart,
    /// The same for etcd.
    EtcdRestart,
    /// A crash of PostgreSQL's primary, whose standby takes over and gets a new one.
    Promotion,
    /// SIGTERM for NATS, and a start.
    NatsRestart,
    /// A proxy resets its connections.
    Cut,
    /// A proxy holds traffic back.
    Stall,
    /// A proxy discards traffic.
    Swallow,
    /// A proxy resets its connections, and all new ones.
    Refuse,
}

/// How many of each kind every deck has.
const DECK: [(Kind, usize); 12] = [
    (Kind::Kill, 2),
    (Kind::Stop, 2),
    (Kind::Reshard, 2),
    (Kind::Pause, 2),
    (Kind::Reload, 2),
    (Kind::MosquittoRestart, 1),
    (Kind::RabbitmqRestart, 1),
    (Kind::NatsRestart, 1),
    (Kind::Cut, 3),
    (Kind::Stall, 3),
    (Kind::Swallow, 3),
    (Kind::Refuse, 2),
];

/// What a fault strikes. Each has one fault at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    /// A replica's process.
    Replica(usize),
    /// A server's process.
    Server(Server),
    /// The proxy between the two.
    Link(usize, Server),
}

/// One fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What goes wrong.
    pub kind: Kind,
    /// Where.
    pub target: Victim,
    /// The time until its repair.
    pub length: Duration,
    /// For a stall, or for swallowed traffic.
    pub way: &'static [Direction],
    shard_step: u16,
}

impl Fault {
    /// Whether it ends a replica's process.
    pub fn restarts_replica(&self) -> bool {
        matches!(
            self.kind,
            Kind::Kill | Kind::Stop | Kind::Reshard | Kind::Destroy
        )
    }

    /// A shard count other than `shards`.
    pub fn shards_after(&self, shards: u16) -> u16 {
        (shards - 1 + self.shard_step) % SHARDS_MAX + 1
    }
}

/// An endless series of faults.
pub struct Deck {
    chance: Rng,
    cards: Vec<Kind>,
    stores: Stores,
}

impl Deck {
    /// The same seed deals the same faults.
    pub fn new(seed: u64, stores: Stores) -> Self {
        Self {
            chance: Rng::with_seed(seed),
            cards: Vec::new(),
            stores,
        }
    }

    /// The next fault.
    pub fn deal(&mut self) -> Fault {
        let chance = &mut self.chance;
        let kind = loop {
            if let Some(kind) = self.cards.pop() {
                break kind;
            }
            self.cards.extend(
                DECK.iter()
                    .flat_map(|&(kind, count)| std::iter::repeat_n(kind, count)),
            );
            self.cards.extend(match self.stores {
                Stores::Etcd => &[Kind::EtcdRestart][..],
                Stores::Postgres => &[Kind::Promotion, Kind::Destroy, Kind::Destroy],
            });
            chance.shuffle(&mut self.cards);
        };
        let replica = chance.usize(..REPLICAS.len());
        let target = match kind {
            Kind::Kill
            | Kind::Stop
            | Kind::Reshard
            | Kind::Destroy
            | Kind::Pause
            | Kind::Reload => Victim::Replica(replica),
            Kind::MosquittoRestart => {
                Victim::Server([Server::MqttSource, Server::MqttTarget][replica])
            }
            Kind::RabbitmqRestart => Victim::Server(Server::RabbitMq),
            Kind::EtcdRestart | Kind::Promotion => Victim::Server(Server::Store),
            Kind::NatsRestart => Victim::Server(Server::Nats),
            Kind::Cut | Kind::Stall | Kind::Swallow | Kind::Refuse => Victim::Link(
                replica,
                Server::ALL[chance.usize(..Server::SecondNode as usize)],
            ),
        };
        let lease_ms = LEASE_SECONDS * 1000;
        let length_ms = match (kind, target) {
            (Kind::Reload | Kind::Cut, _) => 0,
            (Kind::Pause, _) => chance.u64(lease_ms + 1000..3 * lease_ms),
            (_, Victim::Link(..)) => chance.u64(500..4 * lease_ms),
            _ => chance.u64(..2 * lease_ms),
        };
        Fault {
            kind,
            target,
            length: Duration::from_millis(length_ms),
            way: [
                &[Direction::ToServer][..],
                &[Direction::ToClient],
                &Direction::BOTH,
            ][chance.usize(..3)],
            shard_step: chance.u16(1..SHARDS_MAX),
        }
    }
}

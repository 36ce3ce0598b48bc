//! What the bridges were compiled to, read back from their endpoints.

use std::collections::BTreeSet;

use amq_protocol::types::ShortString;
use shardbridge_core::ports::ledger::{Holdings, LedgerKey};
use shardbridge_core::ports::places::{Inflow, Pattern};
use shardbridge_core::ports::{Endpoint, Session, SessionMode};
use shardbridge_core::syntax::{COMPILED_KEY, Section};

use crate::amqp091::broker::read_name;
use crate::amqp091::options::values::{read_exchange_kind, read_flag};
use crate::amqp091::private_queue::PrivateQueue;
use crate::amqp091::topology::{Exchange, ExchangeKind, Queue, Traits};

/// The sources that the receiver of a side reads.
pub struct BridgedSources {
    pub exchange: Exchange,
    pub live: Vec<LiveSource>,
    pub retiring: Vec<PrivateQueue>,
    ledger_key: LedgerKey,
    is_exclusive: bool,
}

/// A source that has bridges. They read its private queue or, without one, its own.
pub struct LiveSource {
    pub name: String,
    pub own_queue: Option<ShortString>,
    pub private_queue: Option<PrivateQueue>,
}

impl BridgedSources {
    /// `None` for an ordinary receiver.
    pub fn read(endpoint: &Endpoint<'_>, session: &Session<'_>) -> Option<Self> {
        let compiled = endpoint.entry.get(COMPILED_KEY)?.section();
        let exchange = Exchange {
            name: read_name(&compiled, "exchange").unwrap_or_default(),
            kind: read_exchange_kind(&compiled).unwrap_or(ExchangeKind::Any),
            traits: Traits::durable(),
        };
        let (mut live, mut retiring) = (Vec::new(), Vec::new());
        for entry in compiled.list("sources") {
            let entry = entry.section();
            let (name, key) = (entry.get("source")?.text()?, read_name(&entry, "key")?);
            let private_queue = read_name(&entry, "private_queue").map(|queue| PrivateQueue {
                source: name.into(),
                name: queue,
                key,
                exchange: exchange.name.clone(),
            });
            if read_flag(&entry, "is_retiring")? {
                retiring.extend(private_queue);
            } else {
                live.push(LiveSource {
                    name: name.into(),
                    own_queue: read_name(&entry, "own_queue"),
                    private_queue,
                });
            }
        }
        Some(Self {
            exchange,
            live,
            retiring,
            ledger_key: LedgerKey {
                session: session.endpoint.id.clone(),
                identity: endpoint.id.clone(),
            },
            is_exclusive: session.mode == SessionMode::Exclusive,
        })
    }

    /// Whether any rule applies. If not, the link only clears up what the ledger lists.
    pub fn has_rules(&self) -> bool {
        !self.live.is_empty() || self.has_retiring()
    }

    pub fn has_retiring(&self) -> bool {
        !self.retiring.is_empty()
    }

    /// The exchanges and routing keys whose messages the bridges get.
    pub fn inflows(&self) -> Vec<Inflow> {
        let mut inflows = Vec::new();
        for source in &self.live {
            let exchange = self.exchange.name.as_str();
            if let Some(queue) = &source.private_queue {
                let patterns = Pattern::of_filter(queue.key.as_str(), b'.', "*");
                inflows.extend(patterns.into_iter().map(|keys| Inflow::new(exchange, keys)));
            } else if let Some(queue) = &source.own_queue {
                let inflow = |scope| Inflow::new(scope, Pattern::exact(queue.as_str()));
                inflows.extend([exchange, ""].map(inflow));
            }
        }
        inflows
    }

    pub fn holdings(&self) -> Holdings {
        let queues = self.live.iter().flat_map(|source| &source.private_queue);
        Holdings {
            key: self.ledger_key.clone(),
            is_exclusive: self.is_exclusive,
            entries: BTreeSet::from_iter(queues.map(PrivateQueue::entry)),
            check_entry: |entry| PrivateQueue::from_entry(entry).map(drop),
        }
    }
}

/// The queues that a sender with these options declares.
pub fn read_target_queues(options: &Section<'_>) -> Vec<Queue> {
    let names = options.section(COMPILED_KEY).list("queues");
    let names = (names.iter()).filter_map(|name| ShortString::try_new(name.text()?).ok());
    names.map(Queue::durable).collect()
}

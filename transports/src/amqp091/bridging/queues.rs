//! The queues that one connection reads for bridges. A queue's position is that of its consumer.

use std::collections::{BTreeMap, HashSet};

use amq_protocol::types::ShortString;
use shardbridge_core::ports::ledger::Ledger;

use super::queue::BridgedQueue;
use super::sweeper::{Drain, Sweep, Sweeper};
use crate::amqp091::account::OpenAccount;
use crate::amqp091::client::{Connection, Failure};
use crate::amqp091::feed::Feed;
use crate::amqp091::options::bridged::BridgedSources;
use crate::amqp091::private_queue::{self, PrivateQueue};
use crate::amqp091::topology::{Binding, Queue, SourceQueue, tolerate};

/// Call [`recall`](Self::recall), [`set_up`](Self::set_up), and then let the `sweeper` work.
pub struct BridgedQueues<'a> {
    sources: &'a BridgedSources,
    /// The bindings to undo, by queue.
    leftovers: BTreeMap<ShortString, Vec<PrivateQueue>>,
    pub all: Vec<BridgedQueue>,
    pub sweeper: Sweeper,
}

impl<'a> BridgedQueues<'a> {
    /// Has the private queues recorded, and learns which others the broker may still have.
    pub async fn recall(
        sources: &'a BridgedSources,
        ledger: Option<&dyn Ledger>,
        feed: &Feed,
    ) -> Self {
        let (account, mut entries) = match ledger {
            Some(ledger) => {
                let held = sources.holdings();
                let mut account = OpenAccount::new(ledger, &held.key, held.is_exclusive, feed);
                let entries = account
                    .record(held.entries, "the private queues", feed)
                    .await;
                (Some(account.into_inner()), entries)
            }
            None => Default::default(),
        };
        entries.extend(sources.retiring.iter().map(PrivateQueue::entry));
        let (mut leftovers, mut sweeper) = (BTreeMap::<_, Vec<_>>::new(), Sweeper::new(account));
        for entry in entries {
            match PrivateQueue::from_entry(&entry) {
                Ok(queue) => leftovers.entry(queue.name.clone()).or_default().push(queue),
                Err(_) => sweeper.forget(&[entry]),
            }
        }
        Self {
            sources,
            leftovers,
            all: Vec::new(),
            sweeper,
        }
    }

    /// The most queues that it will read.
    pub fn count_max(&self) -> usize {
        self.sources.live.len() + self.leftovers.len()
    }

    /// Unbinds what has lost its bridges, and declares the rest. Gives the queues to consume from.
    pub async fn set_up(
        &mut self,
        connection: &mut Connection,
        feed: &Feed,
    ) -> Result<Vec<usize>, Failure> {
        let live = self.sources.live.iter();
        let wanted: HashSet<_> = (live.flat_map(|source| &source.private_queue))
            .map(|queue| &queue.name)
            .collect();
        let (moved, gone): (Vec<_>, Vec<_>) = std::mem::take(&mut self.leftovers)
            .into_iter()
            .partition(|(name, _)| wanted.contains(name));

        // First, as the answer to a delete waits for this.
        let mut consumed = self.seal(gone, connection).await?;
        feed.retirement.set(self.sweeper.retirement());

        let first_live = self.all.len();
        self.declare(connection).await?;
        consumed.extend(first_live..self.all.len());
        // The exchange has changed, and the new binding is in place by now.
        for binding in moved.iter().flat_map(|(_, bindings)| bindings) {
            binding.unbind(connection).await?;
            self.sweeper.forget(&[binding.entry()]);
        }
        Ok(consumed)
    }

    async fn seal(
        &mut self,
        queues: Vec<(ShortString, Vec<PrivateQueue>)>,
        connection: &mut Connection,
    ) -> Result<Vec<usize>, Failure> {
        let BridgedSources { live, retiring, .. } = self.sources;
        let retiring: HashSet<_> = retiring.iter().map(|queue| &queue.source).collect();
        let live: HashSet<_> = live.iter().map(|source| &source.name).collect();
        let mut consumed = Vec::new();
        for (queue, bindings) in queues {
            let entries: Vec<_> = bindings.iter().map(PrivateQueue::entry).collect();
            let Some(counts) = private_queue::look(&queue, connection).await? else {
                self.sweeper.forget(&entries);
                continue;
            };
            for binding in &bindings {
                binding.unbind(connection).await?;
            }
            let (position, source) = (self.all.len(), &bindings[0].source);
            let has_rule = retiring.contains(source) || live.contains(source);
            // A replica that reads it may still have the bridge, and need not dead-letter.
            let stage = if has_rule || counts.consumer_count == 0 {
                consumed.push(position);
                Sweep::Consuming
            } else {
                Sweep::Stopped
            };
            self.sweeper.add(Drain {
                position,
                stage,
                entries,
                holds_up_retirement: retiring.contains(source),
            });
            self.all.push(BridgedQueue {
                queue: SourceQueue {
                    name: queue,
                    declarations: Vec::new(),
                },
                source: source.clone(),
                has_rule,
                last_tag: 0,
            });
        }
        Ok(consumed)
    }

    async fn declare(&mut self, connection: &mut Connection) -> Result<(), Failure> {
        let BridgedSources { exchange, live, .. } = self.sources;
        if !live.is_empty() {
            exchange.declare(connection).await?;
        }
        for source in live {
            if let Some(name) = &source.own_queue {
                let queue = Queue::durable(name.clone());
                let mut outcome = queue.declare(connection).await;
                if outcome.is_ok() && !exchange.name.is_empty() {
                    outcome = queue.bind_by_key(&exchange.name, name, connection).await;
                }
                // Such as a queue that its consumer has declared exclusive, and bound.
                tolerate(outcome, connection).await?;
            }
            if let Some(PrivateQueue { name, key, .. }) = &source.private_queue {
                let queue = Queue::durable(name.clone());
                queue.declare(connection).await?;
                queue.bind_by_key(&exchange.name, key, connection).await?;
            }
            let private = (source.private_queue.as_ref()).map(|queue| (&queue.name, &queue.key));
            let own = source.own_queue.as_ref().map(|name| (name, name));
            self.all.extend(private.or(own).map(|(name, key)| {
                let binding = (!exchange.name.is_empty()).then(|| Binding {
                    exchange: exchange.clone(),
                    routing_key: key.clone(),
                    arguments: Default::default(),
                });
                BridgedQueue {
                    queue: SourceQueue {
                        name: name.clone(),
                        declarations: vec![(Queue::durable(name.clone()), binding)],
                    },
                    source: source.name.clone(),
                    has_rule: true,
                    last_tag: 0,
                }
            }));
        }
        Ok(())
    }
}

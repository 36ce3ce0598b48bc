//! The queue in which the broker keeps a source's copies for its bridges.

use amq_protocol::protocol::{AMQPClass, queue};
use amq_protocol::types::ShortString;
use shardbridge_core::bridges::Destination;
use xxhash_rust::xxh3::xxh3_128;

use crate::amqp091::client::{Connection, Failure, code};
use crate::amqp091::wire::SHORT_STRING_BYTES_MAX;

/// Replicas and later releases must come to the same name.
pub fn name(router_id: &str, source: &Destination) -> String {
    let whole = format!("shardbridge/{router_id}/{source}");
    if whole.len() <= SHORT_STRING_BYTES_MAX {
        return whole;
    }
    let hash = format!("#{:032x}", xxh3_128(whole.as_bytes()));
    let end = whole.floor_char_boundary(SHORT_STRING_BYTES_MAX - hash.len());
    format!("{}{hash}", &whole[..end])
}

/// A private queue with its binding.
#[derive(Clone, Debug, PartialEq)]
pub struct PrivateQueue {
    /// As `topic:NAME`.
    pub source: String,
    pub name: ShortString,
    pub key: ShortString,
    pub exchange: ShortString,
}

impl PrivateQueue {
    /// Its entry in the ledger. Only the last part can hold a space.
    pub fn entry(&self) -> String {
        let Self {
            source,
            name,
            key,
            exchange,
        } = self;
        format!("{source} {name} {key} {exchange}")
    }

    /// An entry has a queue deleted, so it must name one of ours.
    pub fn from_entry(entry: &str) -> Result<Self, &'static str> {
        let mut parts = entry.splitn(4, ' ');
        let mut read = || {
            let source = parts.next()?.into();
            let mut part = || ShortString::try_new(parts.next()?).ok();
            let (name, key, exchange) = (part()?, part()?, part()?);
            name.as_str().starts_with("shardbridge/").then_some(Self {
                source,
                name,
                key,
                exchange,
            })
        };
        read().ok_or("on RabbitMQ an entry is a source, its private queue, the binding key and the exchange, parted by spaces")
    }

    pub async fn unbind(&self, connection: &mut Connection) -> Result<(), Failure> {
        let unbind = queue::AMQPMethod::Unbind(queue::Unbind {
            queue: self.name.clone(),
            exchange: self.exchange.clone(),
            routing_key: self.key.clone(),
            arguments: Default::default(),
        });
        call_if_present(connection, unbind).await.map(drop)
    }
}

/// How many messages and consumers a queue has, if it exists.
pub async fn look(
    name: &ShortString,
    connection: &mut Connection,
) -> Result<Option<queue::DeclareOk>, Failure> {
    let declare = queue::AMQPMethod::Declare(queue::Declare {
        queue: name.clone(),
        passive: true,
        ..Default::default()
    });
    match call_if_present(connection, declare).await? {
        Some(AMQPClass::Queue(queue::AMQPMethod::DeclareOk(counts))) => Ok(Some(counts)),
        Some(_) => Err(Failure::malformed("an answer to another request")),
        None => Ok(None),
    }
}

/// Quorum queues refuse `if-empty` and `if-unused`, so [`look`] first.
pub async fn delete(name: &ShortString, connection: &mut Connection) -> Result<(), Failure> {
    let delete = queue::AMQPMethod::Delete(queue::Delete {
        queue: name.clone(),
        ..Default::default()
    });
    call_if_present(connection, delete).await.map(drop)
}

async fn call_if_present(
    connection: &mut Connection,
    method: queue::AMQPMethod,
) -> Result<Option<AMQPClass>, Failure> {
    match connection.call(AMQPClass::Queue(method)).await {
        // A queue whose node is down has this code too, with other words, and still has its messages.
        Err(Failure::Channel(refusal))
            if refusal.code == code::NOT_FOUND && refusal.text.starts_with("NOT_FOUND - no ") =>
        {
            connection.open_channel().await.map(|()| None)
        }
        answer => answer.map(Some),
    }
}

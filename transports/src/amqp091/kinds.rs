//! The types of queue, and keeping a second router off those that ignore a consumer's `exclusive` flag.

use amq_protocol::protocol::{AMQPClass, queue};
use amq_protocol::types::{AMQPValue, ShortString};
use xxhash_rust::xxh3::xxh3_64;

use super::client::{Connection, Failure, code};
use super::subscriptions::consume;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Classic,
    Quorum,
    Stream,
}

/// Finds the type of a queue that exists. No method tells it, so this makes a request that each type refuses in its
/// own words: to read from an offset, on a channel without a prefetch count.
pub async fn find(queue: &ShortString, connection: &mut Connection) -> Result<Kind, Failure> {
    if !connection.has_streams() {
        return Ok(Kind::Classic);
    }
    let next = AMQPValue::LongString("next".into());
    let words = match connection
        .call(consume(queue, "probe".into(), false, Some(next)))
        .await
    {
        Err(Failure::Channel(refusal)) if refusal.code == code::PRECONDITION_FAILED => {
            refusal.text.replace(&format!("'{queue}'"), "")
        }
        Err(failure) => return Err(failure),
        Ok(_) => connection.close_channel().await.map(|()| String::new())?,
    };
    connection.open_channel().await?;
    Ok(if words.contains("prefetch count") {
        Kind::Stream
    } else if words.contains("rabbit_quorum_queue") {
        Kind::Quorum
    } else {
        Kind::Classic
    })
}

/// Takes a lock on `queue` for as long as the connection lasts: an empty queue that only one connection can have.
pub async fn lock(queue: &ShortString, connection: &mut Connection) -> Result<(), Failure> {
    let declare = queue::AMQPMethod::Declare(queue::Declare {
        queue: format!(
            "shardbridge.lock.{:016x}",
            xxh3_64(queue.as_str().as_bytes())
        )
        .into(),
        exclusive: true,
        ..Default::default()
    });
    match connection.call(AMQPClass::Queue(declare)).await {
        Err(Failure::Channel(refusal)) if refusal.code == code::RESOURCE_LOCKED => {
            Err(Failure::Lost(format!(
                "another router has {:?} in exclusive use; waiting for it to leave",
                queue.as_str()
            )))
        }
        Err(Failure::Channel(refusal)) if refusal.code == code::ACCESS_REFUSED => {
            tracing::warn!(
                "{:?} cannot be read exclusively, as a quorum queue or a stream has no exclusive consumers; let the user \
                 configure `shardbridge.lock.*`, or give the queue `x-single-active-consumer`",
                queue.as_str()
            );
            connection.open_channel().await
        }
        outcome => outcome.map(drop),
    }
}

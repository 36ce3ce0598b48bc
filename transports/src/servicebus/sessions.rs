//! Receiving from an entity that requires sessions. A link locks one session, with all its messages.

use std::time::Duration;

use fe2o3_amqp::Receiver;
use fe2o3_amqp::types::primitives::{Symbol, Value};
use tokio::sync::watch;
use tokio::time::timeout;

use super::locks::renewal_wait;
use super::node::{Node, management_request};
use crate::amqp10::connection::Connection;
use crate::amqp10::failure::Failure;
use crate::amqp10::hooks::Selection;
use crate::edge::unix_ms;

const FILTER: &str = "com.microsoft:session-filter";
/// The link property that bounds the wait for a free session, and the error that ends that wait.
pub const TIMEOUT: &str = "com.microsoft:timeout";
const LOCK_LOST: &str = "com.microsoft:session-lock-lost";
const WAIT_MAX: Duration = Duration::from_secs(3);

/// Which sessions a receiver reads.
#[derive(Clone)]
pub enum Wanted {
    One(String),
    /// Each that has messages and no other consumer, in turn.
    Any,
}

#[derive(Clone)]
struct Locked {
    id: String,
    link_name: String,
}

/// The session that one connection has locked, if any.
pub struct SessionLock {
    wanted: Wanted,
    path: String,
    wait: Duration,
    locked: watch::Sender<Option<Locked>>,
}

impl SessionLock {
    /// For the entity at `path`, where a call may take `call_timeout`.
    pub fn new(wanted: Wanted, path: &str, call_timeout: Duration) -> Self {
        Self {
            wanted,
            path: path.into(),
            wait: WAIT_MAX.min(call_timeout / 2),
            locked: watch::Sender::new(None),
        }
    }

    pub fn selection(&self) -> Selection {
        let id = match &self.wanted {
            Wanted::One(id) => Value::from(id.as_str()),
            Wanted::Any => Value::Null,
        };
        let wait_ms = Value::Uint(self.wait.as_millis() as u32);
        Selection {
            takes_turns: id == Value::Null,
            filter: Some([(Symbol::from(FILTER), id)].into_iter().collect()),
            properties: Some([(Symbol::from(TIMEOUT), wait_ms)].into_iter().collect()),
        }
    }

    /// The service names the session in the filter of its answer.
    pub fn note_link(&self, receiver: Option<&Receiver>) {
        let locked = receiver.and_then(|receiver| {
            let filter = receiver.source().as_ref()?.filter.as_ref()?;
            let Value::String(id) = filter.get(&Symbol::from(FILTER))? else {
                return None;
            };
            Some(Locked {
                id: id.clone(),
                link_name: receiver.name().into(),
            })
        });
        self.locked.send_replace(locked);
    }

    pub async fn keep_locked(&self, connection: &Connection) -> Failure {
        let mut node = Node::new(format!("{}/$management", self.path));
        let (mut news, mut until_ms) = (self.locked.subscribe(), None);
        loop {
            let has_changed = timeout(renewal_wait(until_ms, unix_ms()), news.changed())
                .await
                .is_ok();
            until_ms = None;
            let Some(locked) = news.borrow().clone().filter(|_| !has_changed) else {
                continue;
            };
            let argument = ("session-id", locked.id.into());
            let request = management_request(
                "com.microsoft:renew-session-lock",
                &locked.link_name,
                argument,
            );
            match node.ask(connection, request).await {
                Ok(Ok(Value::Map(answer))) => {
                    if let Some(Value::Timestamp(end)) = answer.get(&Value::from("expiration")) {
                        until_ms = Some(end.milliseconds());
                    }
                }
                // Unless the link has let the session go meanwhile.
                Ok(Err(refusal))
                    if refusal.name == LOCK_LOST && !news.has_changed().unwrap_or(true) =>
                {
                    return Failure::Lost(
                        "the lock on a session has ended, so its held messages come again".into(),
                    );
                }
                Ok(_) | Err(Failure::Link(_)) => {}
                Err(failure) => return failure,
            }
        }
    }
}

//! Where Service Bus differs from a plain AMQP 1.0 broker.

use std::sync::Arc;

use fe2o3_amqp::Receiver;
use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};
use tokio::task::unconstrained;

use super::claims::Claims;
use super::errors::{classify, is_about_expiry};
use super::locks::Locks;
use super::options::{Identity, Namespace};
use super::sessions::{self, SessionLock, Wanted};
use crate::amqp10::connection::{Connection, Payload};
use crate::amqp10::failure::{Class, Condition, Failure};
use crate::amqp10::hooks::{Hooks, Profile, Selection};
use crate::amqp10::mapping::Dialect;

const HEADER_BYTES_MAX: usize = 32 << 10;

/// One receiver's or sender's view of a namespace.
pub struct Bus {
    /// Starts its log lines.
    pub name: String,
    /// Absent only in a config with errors.
    pub namespace: Option<Arc<Namespace>>,
    /// The only entity that it uses, if the config names one.
    pub entity: Option<String>,
    /// For messages that have no group.
    pub session_id: Option<String>,
    /// Of a receiver whose entity requires sessions.
    pub sessions: Option<Wanted>,
}

impl Profile for Bus {
    type Hooks = Upkeep;

    /// A lock outlasts its connection, and would hide the message until it ends.
    const RELEASES_ON_STOP: bool = true;

    async fn greet(&self, connection: &Connection) -> Result<Upkeep, Failure> {
        let namespace = self.namespace.as_ref().ok_or(Failure::Stopped)?;
        let claims = Claims::new(namespace.clone());
        // A connection without a token is closed after 20 s, and no link may be needed that soon.
        if self.entity.is_none() {
            match claims.put(connection, "").await {
                Ok(()) | Err(Failure::Link(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        let path = self.entity.as_deref().unwrap_or_default();
        let locks = match self.sessions.clone() {
            Some(wanted) => Locking::Session(SessionLock::new(
                wanted,
                path,
                namespace.broker.connect_timeout,
            )),
            None => Locking::Messages(Locks::new(&self.name, path)),
        };
        Ok(Upkeep { claims, locks })
    }

    fn dialect(&self) -> &Dialect {
        &Dialect::SERVICE_BUS
    }

    fn prepare(&self, envelope: &mut Envelope) -> Result<(), Reason> {
        if let Some(id) = &self.session_id
            && envelope.property(Property::GroupId).is_none()
        {
            envelope.set_property(Property::GroupId, id.as_str());
        }
        check_headers(envelope)
    }

    fn classify(&self, condition: &Condition) -> Class {
        classify(condition)
    }

    fn means_no_turn(&self, condition: &Condition) -> bool {
        matches!(self.sessions, Some(Wanted::Any)) && condition.name == sessions::TIMEOUT
    }

    fn advice(&self, condition: &Condition) -> Option<&'static str> {
        Some(match condition.name.as_str() {
            "amqp:not-found" | "amqp:resource-deleted" => "create the entity, or correct its name",
            "amqp:unauthorized-access" if !is_about_expiry(condition) => {
                match self.namespace.as_ref()?.identity {
                    Identity::SharedAccess(_) => {
                        "give the policy the Listen right for a receiver, or the Send right for a sender"
                    }
                    Identity::Entra(_) => {
                        "give the identity the role Azure Service Bus Data Receiver, or Data Sender for a sender"
                    }
                }
            }
            "com.microsoft:session-cannot-be-locked" => {
                "another consumer has the session, so stop that one"
            }
            "amqp:resource-limit-exceeded" => {
                "the entity or the namespace is full, so drain it or raise its quota"
            }
            "amqp:not-allowed" if condition.description.to_lowercase().contains("session") => {
                "a receiver has `use_sessions: true` if and only if its entity requires sessions, and what is sent to such an entity needs a `group_id` or the sender's `default_session_id`"
            }
            "com.microsoft:entity-disabled" => "enable the entity",
            _ => return None,
        })
    }
}

/// The service's own refusal could pass for an exceeded quota, which would hold up the messages behind.
fn check_headers(envelope: &Envelope) -> Result<(), Reason> {
    for (name, value) in envelope.headers() {
        let value_bytes = match value {
            Value::Text(bytes) | Value::Bytes(bytes) | Value::Json(bytes) => bytes.len(),
            _ => 0,
        };
        if name.len().max(value_bytes) > HEADER_BYTES_MAX {
            let name = String::from_utf8_lossy(&name[..name.len().min(80)]);
            let detail = format!(
                "the header {name:?} is over Service Bus's limit of {HEADER_BYTES_MAX} bytes; remove it at the source"
            );
            return Err(Reason::new(ReasonCode::TooLarge, detail));
        }
    }
    Ok(())
}

/// What runs beside the links of one connection.
pub struct Upkeep {
    claims: Claims,
    locks: Locking,
}

/// A session's lock covers its messages.
enum Locking {
    Messages(Locks),
    Session(SessionLock),
}

impl Hooks for Upkeep {
    async fn authorize(&self, connection: &Connection, address: &str) -> Result<(), Failure> {
        self.claims.put(connection, address).await
    }

    fn forget(&self, address: &str) {
        self.claims.forget(address);
    }

    async fn upkeep(&self, connection: &Connection) -> Failure {
        // A busy link shares this task, and would leave it none of tokio's budget.
        let keep_locked = async {
            match &self.locks {
                Locking::Messages(locks) => locks.keep_locked(connection).await,
                Locking::Session(lock) => lock.keep_locked(connection).await,
            }
        };
        let renewals = async {
            tokio::select! {
                failure = self.claims.keep_fresh(connection) => failure,
                failure = keep_locked => failure,
            }
        };
        unconstrained(renewals).await
    }

    fn selection(&self) -> Selection {
        match &self.locks {
            Locking::Messages(_) => Selection::default(),
            Locking::Session(lock) => lock.selection(),
        }
    }

    fn note_link(&self, receiver: Option<&Receiver>) {
        if let Locking::Session(lock) = &self.locks {
            lock.note_link(receiver);
        }
    }

    fn held(&self, serial: u64, link_name: &str, delivery_tag: &[u8], payload: &Payload) {
        if let Locking::Messages(locks) = &self.locks {
            let until_ms = payload.annotated_unix_ms("x-opt-locked-until");
            locks.hold(serial, link_name, delivery_tag, until_ms);
        }
    }

    fn settled(&self, serial: u64) {
        if let Locking::Messages(locks) = &self.locks {
            locks.release(serial);
        }
    }
}

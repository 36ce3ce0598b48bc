//! Where Service Bus differs from a plain AMQP 1.0 broker.

use std::sync::Arc;

use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};
use tokio::task::unconstrained;

use super::claims::Claims;
use super::errors::{classify, is_about_expiry};
use super::locks::Locks;
use super::options::Namespace;
use crate::amqp10::connection::{Connection, Payload};
use crate::amqp10::failure::{Class, Condition, Failure};
use crate::amqp10::hooks::{Hooks, Profile};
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
}

impl Profile for Bus {
    type Hooks = Upkeep;

    /// A lock outlasts its connection, and would hide the message until it ends.
    const RELEASES_ON_STOP: bool = true;

    async fn greet(&self, connection: &Connection) -> Result<Upkeep, Failure> {
        let claims = Claims::new(self.namespace.clone().ok_or(Failure::Stopped)?);
        // A connection without a token is closed after 20 s, and no link may be needed that soon.
        if self.entity.is_none() {
            match claims.put(connection, "").await {
                Ok(()) | Err(Failure::Link(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        let locks = Locks::new(&self.name, self.entity.as_deref().unwrap_or_default());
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

    fn advice(&self, condition: &Condition) -> Option<&'static str> {
        Some(match condition.name.as_str() {
            "amqp:not-found" | "amqp:resource-deleted" => "create the entity, or correct its name",
            "amqp:unauthorized-access" if !is_about_expiry(condition) => {
                "give the policy the Listen right for a receiver, or the Send right for a sender"
            }
            "amqp:resource-limit-exceeded" => {
                "the entity or the namespace is full, so drain it or raise its quota"
            }
            "amqp:not-allowed" if condition.description.to_lowercase().contains("session") => {
                "an entity that requires sessions cannot be received from, and what is sent to it needs a `group_id` or the sender's `default_session_id`"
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
    locks: Locks,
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
        let renewals = async {
            tokio::select! {
                failure = self.claims.keep_fresh(connection) => failure,
                failure = self.locks.keep_locked(connection) => failure,
            }
        };
        unconstrained(renewals).await
    }

    fn held(&self, serial: u64, link_name: &str, delivery_tag: &[u8], payload: &Payload) {
        let until_ms = payload.annotated_unix_ms("x-opt-locked-until");
        self.locks.hold(serial, link_name, delivery_tag, until_ms);
    }

    fn settled(&self, serial: u64) {
        self.locks.release(serial);
    }
}

//! Where a service that is built on AMQP 1.0 differs from a plain broker.

use fe2o3_amqp::Receiver;
use fe2o3_amqp::types::definitions::Fields;
use fe2o3_amqp::types::messaging::FilterSet;
use fe2o3_amqp::types::primitives::{Array, Symbol};
use shardbridge_core::message::{Envelope, Reason};

use super::connection::{Broker, Connection, Login, Payload};
use super::failure::{Class, Condition, Failure};
use super::mapping::Dialect;
use crate::common::poison::Clue;
use crate::edge::{Down, DownKind};

/// A kind of peer. It outlives connections.
pub trait Profile: Send + Sync + 'static {
    /// What it keeps for one connection.
    type Hooks: Hooks;

    /// Whether a receiver that stops hands back what it holds. Brokers take that back by themselves.
    const RELEASES_ON_STOP: bool = false;

    /// Runs after the login, before any link is attached.
    fn greet(
        &self,
        connection: &Connection,
    ) -> impl Future<Output = Result<Self::Hooks, Failure>> + Send;

    /// What its messages may hold.
    fn dialect(&self) -> &Dialect;

    /// Adjusts or refuses a message before it is encoded, each time that it is sent.
    fn prepare(&self, _envelope: &mut Envelope) -> Result<(), Reason> {
        Ok(())
    }

    /// What an error of this peer blames.
    fn classify(&self, condition: &Condition) -> Class {
        condition.class()
    }

    /// Whether this refusal of a link that [takes turns](Selection::takes_turns) only says that no part has messages.
    fn means_no_turn(&self, _condition: &Condition) -> bool {
        false
    }

    /// What the user can do about an error.
    fn advice(&self, condition: &Condition) -> Option<&'static str> {
        match condition.name.as_str() {
            "amqp:not-found" | "amqp:resource-deleted" => Some("create it, or correct the address"),
            "amqp:unauthorized-access" => Some("check the user's permissions"),
            _ => None,
        }
    }
}

/// What a receiver's link asks for beyond its address.
#[derive(Default)]
pub struct Selection {
    pub filter: Option<FilterSet>,
    pub properties: Option<Fields>,
    /// Whether the peer gives each link one part of the node, so that a link must end for the other parts to be read.
    pub takes_turns: bool,
}

/// What runs beside the links of one connection.
pub trait Hooks: Send + Sync {
    /// Runs before each attachment to `address`. A [`Failure::Link`] refuses that address alone.
    fn authorize(
        &self,
        _connection: &Connection,
        _address: &str,
    ) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// Says that a sender's link to `address` has left the cache, or could not be attached.
    fn forget(&self, _address: &str) {}

    /// Runs for as long as the connection, which ends if this does.
    fn upkeep(&self, _connection: &Connection) -> impl Future<Output = Failure> + Send {
        std::future::pending()
    }

    /// What the receiver's links ask for.
    fn selection(&self) -> Selection {
        Selection::default()
    }

    /// Says that the receiver has this link now, or none.
    fn note_link(&self, _receiver: Option<&Receiver>) {}

    /// Says that a delivery has arrived on `link_name`, even if the router has no room for it yet.
    fn held(&self, _serial: u64, _link_name: &str, _delivery_tag: &[u8], _payload: &Payload) {}

    /// Says that a held delivery is accepted, or gone with its link.
    fn settled(&self, _serial: u64) {}
}

/// A broker that needs nothing but the standard.
pub struct Standard(Dialect);

impl Standard {
    pub fn new(broker: &Broker) -> Self {
        let username = match &broker.login {
            Login::Plain { username, .. } => Some(username.clone()),
            Login::Anonymous | Login::External => None,
        };
        Self(Dialect {
            username,
            ..Dialect::STANDARD
        })
    }
}

impl Profile for Standard {
    type Hooks = ();

    async fn greet(&self, _: &Connection) -> Result<(), Failure> {
        Ok(())
    }

    fn dialect(&self) -> &Dialect {
        &self.0
    }
}

impl Hooks for () {}

/// The kind of node that ActiveMQ and Solace take from the start of an address.
pub(super) fn kind_by_prefix(address: &str) -> Option<&str> {
    let (prefix, _) = address.split_once("://")?;
    matches!(prefix, "topic" | "queue").then_some(prefix)
}

/// The kind of node to ask for, which must not contradict the address.
pub(super) fn capabilities(
    configured: Option<&'static str>,
    address: &str,
) -> Option<Array<Symbol>> {
    let configured = configured?;
    Some(vec![Symbol::from(kind_by_prefix(address).unwrap_or(configured))].into())
}

/// The cause and the fix.
fn describe(profile: &impl Profile, failure: &Failure) -> String {
    match failure.condition().and_then(|said| profile.advice(said)) {
        Some(advice) => format!("{failure}; {advice}"),
        None => failure.to_string(),
    }
}

/// What points to a message, if one can end a link or a connection with an error of this class.
pub(super) fn clue(class: Option<Class>) -> Option<Clue> {
    match class {
        None => Some(Clue::Silence),
        Some(Class::Message(_) | Class::Unclear) => Some(Clue::Complaint),
        Some(Class::Address | Class::Full | Class::Passing(_)) => None,
    }
}

/// Why a connection was given up, for the log.
pub(super) fn down(
    profile: &impl Profile,
    broker: &Broker,
    address: Option<&str>,
    failure: &Failure,
) -> Down {
    let cause = describe(profile, failure);
    let class = failure.condition().map(|said| profile.classify(said));
    Down {
        cause: match (failure, address) {
            (Failure::Link(_), Some(address)) => {
                format!("broker {broker}, address {address:?}: {cause}")
            }
            _ => format!("broker {broker}: {cause}"),
        },
        kind: clue(class).map_or(DownKind::Outage, DownKind::HangUp),
        retry_after: match class {
            Some(Class::Passing(wait)) => wait,
            _ => None,
        },
    }
}

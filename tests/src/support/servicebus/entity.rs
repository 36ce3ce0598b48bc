//! Queues, topics and subscriptions: their messages and locks.

use std::collections::HashMap;
use std::time::Duration;

use fe2o3_amqp::types::messaging::{Body, DeliveryState, Priority};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};

use super::message::Sent;
use super::tokens::now_ms;
use super::wire;
use crate::support::amqp10::Message;

const HEADER_DESCRIPTOR: &[u8] = &[0, 0x53, 0x70];

/// An entity's settings. The defaults are those of Azure's standard tier.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long a delivery or a renewal locks a message.
    pub lock: Duration,
    /// A message is dead-lettered when this many deliveries have failed.
    pub max_delivery_count: u32,
    /// The largest encoded message.
    pub max_message_bytes: u64,
    /// Whether each message needs a session id, and each receiver a lock on a session.
    pub requires_session: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lock: Duration::from_secs(60),
            max_delivery_count: 10,
            max_message_bytes: 256 * 1024,
            requires_session: false,
        }
    }
}

/// Where a message is in its life.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageState {
    /// Waiting for a receiver.
    Available,
    /// With a receiver. The lock outlasts its link and connection, until it expires.
    Locked,
    /// Accepted by a receiver, or taken without a lock.
    Completed,
    /// Rejected by a receiver, or out of deliveries.
    DeadLettered,
    /// Set aside by `modified` with `undeliverable-here`.
    Deferred,
    /// Past its `ttl`.
    Expired,
}

/// A message that an entity accepted, and what became of it.
#[derive(Clone, Debug)]
pub struct Stored {
    /// As it was sent.
    pub message: Message,
    /// Where it is now.
    pub stage: MessageState,
    /// How often it was sent to a receiver.
    pub deliveries: u32,
    /// How often a lock on it was renewed.
    pub renewals: u32,
    bare: Vec<u8>,
    sequence_number: i64,
    enqueued_ms: i64,
    failed_deliveries: u32,
    lock_token: LockToken,
    locked_until_ms: i64,
}

/// A UUID, in network order.
pub(super) type LockToken = [u8; 16];

impl Stored {
    /// Its data sections, joined.
    #[track_caller]
    pub fn payload(&self) -> Vec<u8> {
        match &self.message.body {
            Body::Data(sections) => sections.iter().flat_map(|data| data.0.to_vec()).collect(),
            other => panic!("the body is not data: {other:?}"),
        }
    }

    /// Its payload as text.
    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8(self.payload()).expect("the payload is text")
    }

    /// An application property.
    pub fn header(&self, name: &str) -> Option<&SimpleValue> {
        self.message.application_properties.as_ref()?.0.get(name)
    }

    /// Its session id.
    pub fn session_id(&self) -> Option<&str> {
        self.message.properties.as_ref()?.group_id.as_deref()
    }

    /// Its time to live. An absolute expiry counts for nothing.
    pub fn ttl(&self) -> Option<Duration> {
        let ttl_ms = self.message.header.as_ref()?.ttl?;
        Some(Duration::from_millis(ttl_ms.into()))
    }

    /// What a receiver gets.
    pub(super) fn encode(&self) -> Vec<u8> {
        let header = self.message.header.clone().unwrap_or_default();
        // As a plain list, because Microsoft's clients do not take a missing count for 0.
        let header = Value::List(vec![
            Value::Bool(header.durable),
            (Some(header.priority).filter(|priority| *priority != Priority::default()))
                .map_or(Value::Null, |priority| Value::Ubyte(priority.0)),
            header.ttl.map_or(Value::Null, Value::Uint),
            Value::Null,
            Value::Uint(self.failed_deliveries),
        ]);
        let mut annotations = self.message.message_annotations.clone().unwrap_or_default();
        let mut add = |name: &str, value| annotations.0.insert(name.into(), value);
        let time = |time_ms: i64| Value::Timestamp(time_ms.into());
        add("x-opt-enqueued-time", time(self.enqueued_ms));
        add("x-opt-sequence-number", Value::Long(self.sequence_number));
        if self.stage == MessageState::Locked {
            add("x-opt-locked-until", time(self.locked_until_ms));
        }
        let mut bytes = [HEADER_DESCRIPTOR, &wire::encode(&header)].concat();
        bytes.extend(wire::encode(&annotations));
        bytes.extend(&self.bare);
        bytes
    }

    /// The lock token in the byte order of a .NET GUID.
    pub(super) fn delivery_tag(&self) -> Vec<u8> {
        let order = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
        order.map(|index| self.lock_token[index]).into()
    }

    pub(super) fn lock_token(&self) -> LockToken {
        self.lock_token
    }

    fn fail_delivery(&mut self, options: &Options) {
        self.failed_deliveries += 1;
        self.stage = if self.failed_deliveries < options.max_delivery_count {
            MessageState::Available
        } else {
            MessageState::DeadLettered
        };
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Queue,
    Topic,
    Subscription,
}

pub(super) struct Store {
    pub kind: Kind,
    pub options: Options,
    /// In order of arrival, and never removed.
    pub messages: Vec<Stored>,
    /// By session id.
    pub session_locks: HashMap<String, SessionLock>,
}

pub(super) struct SessionLock {
    pub link_name: String,
    pub until_ms: i64,
}

impl Store {
    pub fn push(&mut self, sent: Sent) {
        self.messages.push(Stored {
            message: sent.message,
            stage: MessageState::Available,
            deliveries: 0,
            renewals: 0,
            bare: sent.bare,
            sequence_number: self.messages.len() as i64 + 1,
            enqueued_ms: now_ms(),
            failed_deliveries: 0,
            lock_token: LockToken::default(),
            locked_until_ms: 0,
        });
    }

    /// Ends the locks and lives whose time has come.
    pub fn expire(&mut self) {
        let now_ms = now_ms();
        self.session_locks.retain(|_, lock| lock.until_ms > now_ms);
        for stored in &mut self.messages {
            let is_over = match stored
                .session_id()
                .filter(|_| self.options.requires_session)
            {
                Some(id) => !self.session_locks.contains_key(id),
                None => stored.locked_until_ms <= now_ms,
            };
            if stored.stage == MessageState::Locked && is_over {
                stored.fail_delivery(&self.options);
            }
            let age_ms = now_ms - stored.enqueued_ms;
            let is_old = (stored.ttl()).is_some_and(|ttl| ttl.as_millis() as i64 <= age_ms);
            if stored.stage == MessageState::Available && is_old {
                stored.stage = MessageState::Expired;
            }
        }
    }

    pub fn lose_locks(&mut self) {
        (self.messages.iter_mut()).for_each(|stored| stored.locked_until_ms = 0);
        self.session_locks.clear();
    }

    /// Locks the session that is named, or else the free one with the oldest message.
    pub fn lock_session(&mut self, named: Option<&str>, link_name: &str) -> Option<String> {
        let is_free = |id: &&str| !self.session_locks.contains_key(*id);
        let mut waiting = (self.messages.iter())
            .filter(|stored| stored.stage == MessageState::Available)
            .filter_map(Stored::session_id);
        let id = named
            .or_else(|| waiting.find(is_free))
            .filter(is_free)?
            .to_owned();
        let lock = SessionLock {
            link_name: link_name.into(),
            until_ms: now_ms() + self.options.lock.as_millis() as i64,
        };
        self.session_locks.insert(id.clone(), lock);
        Some(id)
    }

    pub fn has_session_lock(&self, id: &str, link_name: &str) -> bool {
        (self.session_locks.get(id)).is_some_and(|lock| lock.link_name == link_name)
    }

    /// What its link held comes again, and has used up no delivery.
    pub fn unlock_session(&mut self, id: &str) {
        self.session_locks.remove(id);
        for stored in &mut self.messages {
            if stored.stage == MessageState::Locked && stored.session_id() == Some(id) {
                stored.stage = MessageState::Available;
            }
        }
    }

    /// Takes the oldest available message, with a lock or for good.
    pub fn deliver(&mut self, locks: bool, session: Option<&str>) -> Option<&Stored> {
        let stored = self.messages.iter_mut().find(|stored| {
            stored.stage == MessageState::Available
                && (session.is_none() || stored.session_id() == session)
        })?;
        stored.deliveries += 1;
        stored.stage = if locks {
            MessageState::Locked
        } else {
            MessageState::Completed
        };
        stored.lock_token = fastrand::u128(..).to_be_bytes();
        stored.locked_until_ms = now_ms() + self.options.lock.as_millis() as i64;
        Some(stored)
    }

    /// The messages that are still in the entity, from a sequence number on.
    pub fn peek(&self, from: i64) -> impl Iterator<Item = &Stored> {
        self.messages.iter().filter(move |stored| {
            stored.sequence_number >= from
                && matches!(
                    stored.stage,
                    MessageState::Available | MessageState::Locked | MessageState::Deferred
                )
        })
    }

    /// Renews all of the locks and returns their new end, or none if one is lost.
    pub fn renew(&mut self, tokens: &[LockToken]) -> Option<i64> {
        let indexes: Option<Vec<_>> = tokens.iter().map(|token| self.locked(token)).collect();
        let until_ms = now_ms() + self.options.lock.as_millis() as i64;
        for index in indexes? {
            self.messages[index].locked_until_ms = until_ms;
            self.messages[index].renewals += 1;
        }
        Some(until_ms)
    }

    /// Applies a receiver's outcome. False if the lock is lost.
    pub fn settle(&mut self, token: &LockToken, outcome: &DeliveryState) -> bool {
        let Some(index) = self.locked(token) else {
            return false;
        };
        let stored = &mut self.messages[index];
        match outcome {
            DeliveryState::Accepted(_) => stored.stage = MessageState::Completed,
            DeliveryState::Rejected(_) => stored.stage = MessageState::DeadLettered,
            DeliveryState::Released(_) => stored.stage = MessageState::Available,
            DeliveryState::Modified(modified) if modified.undeliverable_here == Some(true) => {
                stored.stage = MessageState::Deferred;
            }
            _ => stored.fail_delivery(&self.options),
        }
        true
    }

    fn locked(&self, token: &LockToken) -> Option<usize> {
        (self.messages.iter())
            .position(|stored| stored.stage == MessageState::Locked && stored.lock_token == *token)
    }
}

//! Keeps the messages that a receiver holds locked, by renewing their locks in batches.
//!
//! One lost lock fails its whole batch, and the service does not say which it was. The locks of a
//! failed batch go again in batches of half the size, and after those that are not in doubt.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fe2o3_amqp::types::primitives::Value;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::errors::classify;
use super::node::{Answer, Node, Request, management_request};
use crate::amqp10::connection::Connection;
use crate::amqp10::failure::{Class, Failure};
use crate::edge::{lock, unix_ms};

const BATCH_MAX: usize = 128;
const TICK: Duration = Duration::from_millis(100);
/// A lock's end is by the service's clock. The upper bound covers ours being behind it.
const WAIT_MAX: Duration = Duration::from_secs(10);
/// After a failure, and where the lock's end is unknown or seems past.
const WAIT_IN_DOUBT: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// A UUID, in network order.
pub type LockToken = [u8; 16];

/// The delivery tag is the token as .NET lays out a GUID.
pub fn lock_token(delivery_tag: &[u8]) -> Option<LockToken> {
    let mut token = LockToken::try_from(delivery_tag).ok()?;
    for field in [0..4, 4..6, 6..8] {
        token[field].reverse();
    }
    Some(token)
}

/// How long a lock that ends at `until_ms` is left alone: a third of its time, so that a failure can be made good.
pub fn renewal_wait(until_ms: Option<i64>, now_unix_ms: u64) -> Duration {
    match until_ms.map(|until_ms| until_ms.saturating_sub(now_unix_ms as i64)) {
        Some(left_ms @ 1..) => Duration::from_millis(left_ms as u64 / 3).clamp(TICK, WAIT_MAX),
        _ => WAIT_IN_DOUBT,
    }
}

struct Lock {
    token: LockToken,
    due: Instant,
    batch_max: usize,
}

/// Which locks to renew when, by the serial numbers of their deliveries.
#[derive(Default)]
pub struct HeldLocks {
    locks: HashMap<u64, Lock>,
    link_name: String,
}

impl HeldLocks {
    pub fn insert(&mut self, serial: u64, token: LockToken, due: Instant) {
        self.locks.insert(
            serial,
            Lock {
                token,
                due,
                batch_max: BATCH_MAX,
            },
        );
    }

    /// Empty if none is due.
    pub fn next_batch(&self, now: Instant) -> Vec<(u64, LockToken)> {
        let due = self.locks.iter().filter(|(_, lock)| lock.due <= now);
        let size = due
            .clone()
            .map(|(_, lock)| lock.batch_max)
            .max()
            .unwrap_or(0);
        let mut batch = Vec::from_iter(due.filter(|(_, lock)| lock.batch_max == size));
        batch.sort_unstable_by_key(|(serial, lock)| (lock.due, **serial));
        (batch.into_iter().take(size))
            .map(|(serial, lock)| (*serial, lock.token))
            .collect()
    }

    pub fn renewed(&mut self, serial: u64, due: Instant) {
        if let Some(lock) = self.locks.get_mut(&serial) {
            (lock.due, lock.batch_max) = (due, BATCH_MAX);
        }
    }

    /// Notes that the service refused this batch. True if that shows a held lock to be lost.
    pub fn refused(&mut self, batch: &[(u64, LockToken)]) -> bool {
        if let [(serial, _)] = batch {
            return self.locks.remove(serial).is_some();
        }
        for (serial, _) in batch {
            if let Some(lock) = self.locks.get_mut(serial) {
                lock.batch_max = batch.len() / 2;
            }
        }
        false
    }
}

/// The locks of one connection.
pub struct Locks {
    name: String,
    path: String,
    ledger: Mutex<HeldLocks>,
    added: Notify,
}

impl Locks {
    /// For the receiver `name`, of the entity at `path`.
    pub fn new(name: &str, path: &str) -> Self {
        Self {
            name: name.into(),
            path: path.into(),
            ledger: Mutex::default(),
            added: Notify::new(),
        }
    }

    pub fn hold(&self, serial: u64, link_name: &str, delivery_tag: &[u8], until_ms: Option<i64>) {
        let Some(token) = lock_token(delivery_tag) else {
            return;
        };
        let mut ledger = lock(&self.ledger);
        if ledger.locks.is_empty() {
            link_name.clone_into(&mut ledger.link_name);
            self.added.notify_one();
        }
        ledger.insert(
            serial,
            token,
            Instant::now() + renewal_wait(until_ms, unix_ms()),
        );
    }

    pub fn release(&self, serial: u64) {
        lock(&self.ledger).locks.remove(&serial);
    }

    pub async fn keep_locked(&self, connection: &Connection) -> Failure {
        let mut node = Node::new(format!("{}/$management", self.path));
        let (mut last_loss, mut last_failure) = (None::<Instant>, None);
        loop {
            if lock(&self.ledger).locks.is_empty() {
                self.added.notified().await;
            }
            let batch = lock(&self.ledger).next_batch(Instant::now());
            if batch.is_empty() {
                sleep(TICK).await;
                continue;
            }
            let request = renewal(&batch, &lock(&self.ledger).link_name);
            let trouble = match node.ask(connection, request).await {
                Ok(answer) => self.note(&batch, answer),
                Err(failure @ Failure::Link(_)) => Err(failure.to_string()),
                Err(failure) => return failure,
            };
            let (warning, last_warning) = match &trouble {
                Ok(false) => continue,
                Ok(true) => ("lost the lock on a held message".into(), &mut last_loss),
                Err(cause) => (
                    format!("cannot renew locks for now: {cause}"),
                    &mut last_failure,
                ),
            };
            if last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
                *last_warning = Some(Instant::now());
                tracing::warn!(
                    "{}: {warning}; a message whose lock ends is delivered again",
                    self.name
                );
            }
            if trouble.is_err() {
                sleep(WAIT_IN_DOUBT).await;
            }
        }
    }

    /// Whether a lock has turned out to be lost, or why it is too early to tell.
    fn note(&self, batch: &[(u64, LockToken)], answer: Answer) -> Result<bool, String> {
        let mut ledger = lock(&self.ledger);
        let body = match answer {
            Ok(body) => body,
            Err(refusal) => {
                let is_about_locks =
                    matches!(classify(&refusal), Class::Message(_) | Class::Unclear);
                return is_about_locks
                    .then(|| ledger.refused(batch))
                    .ok_or_else(|| refusal.to_string());
            }
        };
        let (now, now_ms, ends) = (Instant::now(), unix_ms(), expirations(&body));
        for (position, (serial, _)) in batch.iter().enumerate() {
            let until_ms = match ends.get(position) {
                Some(Value::Timestamp(end)) => Some(end.milliseconds()),
                _ => None,
            };
            ledger.renewed(*serial, now + renewal_wait(until_ms, now_ms));
        }
        Ok(false)
    }
}

fn expirations(body: &Value) -> &[Value] {
    let Value::Map(entries) = body else {
        return &[];
    };
    match entries.get(&Value::from("expirations")) {
        Some(Value::Array(ends)) => ends,
        _ => &[],
    }
}

fn renewal(batch: &[(u64, LockToken)], link_name: &str) -> Request {
    let tokens = Vec::from_iter(batch.iter().map(|(_, token)| Value::Uuid((*token).into())));
    let argument = ("lock-tokens", Value::Array(tokens.into()));
    management_request("com.microsoft:renew-lock", link_name, argument)
}

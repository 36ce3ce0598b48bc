//! What all connections share: entities, keys, the test's script, and counts.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fe2o3_amqp::types::definitions::Error;

use super::entity::{Kind, Store};
use super::message::Sent;
use super::tokens::Key;
use super::wire::{self, Violation};

/// The condition with which Service Bus throttles.
pub const SERVER_BUSY: &str = "com.microsoft:server-busy";
pub(super) const SESSION_LOCK_LOST: &str = "com.microsoft:session-lock-lost";
pub(super) const LOCK_LOST: &str = "com.microsoft:message-lock-lost";

/// Something that a test can make fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// A `put-token` request.
    PutToken,
    /// Attaching a link to an entity.
    Attach,
    /// A transfer to an entity.
    Send,
    /// A `renew-lock` request.
    RenewLock,
    /// A receiver's outcome. The message stays locked.
    Settle,
}

/// How often things have happened in a namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Connections accepted.
    pub connections: usize,
    /// Links attached to entities.
    pub links: usize,
    /// Tokens that were put and valid.
    pub tokens_accepted: usize,
    /// Tokens that were put and not valid.
    pub tokens_refused: usize,
    /// Links detached because their token had expired.
    pub expiry_detaches: usize,
    /// Links detached as idle.
    pub idle_detaches: usize,
    /// Outcomes and renewals that came for a lock that had ended.
    pub locks_lost: usize,
    /// Renewals of a lock on a session.
    pub session_renewals: usize,
    /// Operations that failed because the test said so.
    pub scripted_failures: usize,
}

#[derive(Default)]
pub(super) struct Namespace {
    /// By path, in lower case.
    pub stores: BTreeMap<String, Store>,
    pub keys: HashMap<String, Key>,
    /// Each with its expiry.
    pub entra_tokens: HashMap<String, i64>,
    /// How many more times an operation fails, and with which condition.
    pub script: HashMap<Operation, (usize, String)>,
    pub idle_timeout: Duration,
    /// Raised to void every token put so far.
    pub token_epoch: usize,
    /// Raised to detach every link attached so far.
    pub link_epoch: usize,
    pub counts: Counts,
    pub violations: Vec<Violation>,
}

impl Namespace {
    /// The entity at `path`, brought up to the present.
    pub fn store(&mut self, path: &str) -> Result<&mut Store, Error> {
        let store = self.stores.get_mut(path).ok_or_else(|| {
            let text = format!("The messaging entity '{path}' could not be found.");
            wire::error("amqp:not-found", text)
        })?;
        store.expire();
        Ok(store)
    }

    /// Fails if the script says so.
    pub fn attempt(&mut self, operation: Operation) -> Result<(), Error> {
        match self.script.get_mut(&operation) {
            Some((left @ 1.., condition)) => {
                *left -= 1;
                self.counts.scripted_failures += 1;
                Err(wire::error(condition, "The request was terminated."))
            }
            _ => Ok(()),
        }
    }

    /// Adds all of the messages or none, to a queue or to a topic and each of its subscriptions.
    pub fn enqueue(&mut self, path: &str, messages: &[Sent]) -> Result<(), Error> {
        let requires_session = self.store(path)?.options.requires_session;
        (messages.iter()).try_for_each(|sent| sent.check(requires_session))?;
        let prefix = format!("{path}/subscriptions/");
        for (name, store) in &mut self.stores {
            if name == path || (store.kind == Kind::Subscription && name.starts_with(&prefix)) {
                messages.iter().for_each(|sent| store.push(sent.clone()));
            }
        }
        Ok(())
    }
}

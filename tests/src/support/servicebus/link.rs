//! One link: what it may attach to, and when the service ends it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fe2o3_amqp::types::definitions::{Error, Role, SenderSettleMode};
use fe2o3_amqp::types::messaging::Target;
use fe2o3_amqp::types::performatives::{Attach, Transfer};
use fe2o3_amqp::types::primitives::{Symbol, Value};

use super::entity::{Kind, Options};
use super::namespace::{Namespace, Operation, SESSION_LOCK_LOST};
use super::tokens::{Grant, Rights, path_of};
use super::wire::error;

pub const SESSION_FILTER: &str = "com.microsoft:session-filter";
/// The link property that bounds the wait for a free session, and the error that ends that wait.
pub const TIMEOUT: &str = "com.microsoft:timeout";

/// How long an attachment may wait for a free session.
pub fn patience(attach: &Attach) -> Duration {
    match (attach.properties.as_ref()).and_then(|all| all.get(&Symbol::from(TIMEOUT))) {
        Some(&Value::Uint(wait_ms)) => Duration::from_millis(wait_ms.into()),
        _ => Duration::from_secs(60),
    }
}

/// What a link is attached to. Entities are named by their paths.
#[derive(Clone, PartialEq)]
pub enum Node {
    Cbs,
    Management(String),
    Entity(String),
}

pub struct Link {
    pub name: String,
    pub node: Node,
    pub client_sends: bool,
    /// The target's address, by which requests name the link for their responses.
    pub target: Option<String>,
    /// Whether the client asked for settled deliveries, which is to receive and delete.
    pub is_presettled: bool,
    pub max_message_bytes: u64,
    pub delivery_count: u32,
    pub credit: u32,
    pub drains: bool,
    /// The first frame of the delivery that is arriving, and its bytes so far.
    pub arriving: Option<(Transfer, Vec<u8>)>,
    /// Responses that wait for credit.
    pub responses: VecDeque<Vec<u8>>,
    pub last_used: Instant,
    /// The session that it has locked.
    pub session_id: Option<String>,
    epoch: usize,
}

impl Link {
    pub fn attach(
        attach: &Attach,
        namespace: &mut Namespace,
        grants: &[Grant],
    ) -> Result<Self, Error> {
        let client_sends = attach.role == Role::Sender;
        let source = attach.source.clone().and_then(|source| source.address);
        let target = attach.target.clone();
        let target = target.and_then(|target| Target::try_from(*target).ok()?.address);
        let address = if client_sends { &target } else { &source };
        let path = (address.as_deref().and_then(path_of))
            .ok_or_else(|| error("amqp:invalid-field", "The link's address is not valid."))?;
        let node = match path.strip_suffix("/$management") {
            Some(entity) => Node::Management(entity.into()),
            None if path == "$cbs" => Node::Cbs,
            None => Node::Entity(path),
        };
        let mut link = Self {
            name: attach.name.clone(),
            node,
            client_sends,
            target,
            is_presettled: attach.snd_settle_mode == SenderSettleMode::Settled,
            max_message_bytes: Options::default().max_message_bytes,
            delivery_count: (attach.initial_delivery_count.filter(|_| client_sends)).unwrap_or(0),
            credit: 0,
            drains: false,
            arriving: None,
            responses: VecDeque::new(),
            last_used: Instant::now(),
            session_id: None,
            epoch: namespace.link_epoch,
        };
        if !link.is_authorized(grants) {
            let claim = if client_sends { "Send" } else { "Listen" };
            let text = format!("Unauthorized access. '{claim}' claim(s) are required.");
            return Err(error("amqp:unauthorized-access", text));
        }
        match &link.node {
            Node::Cbs => {}
            Node::Management(path) => drop(namespace.store(path)?),
            Node::Entity(path) => {
                let store = namespace.store(path)?;
                let filters = attach
                    .source
                    .as_ref()
                    .and_then(|source| source.filter.as_ref());
                let filter = filters.and_then(|all| all.get(&Symbol::from(SESSION_FILTER)));
                let refusal = match (store.kind, client_sends) {
                    (Kind::Subscription, true) => Some("Cannot send to a subscription."),
                    (Kind::Topic, false) => Some("Cannot receive from a topic."),
                    (_, false) if filter.is_some() && !store.options.requires_session => {
                        Some("The entity has no sessions.")
                    }
                    (_, false) if filter.is_none() && store.options.requires_session => {
                        Some("An entity that requires sessions needs a session receiver.")
                    }
                    _ => None,
                };
                if let Some(text) = refusal {
                    return Err(error("amqp:not-allowed", text));
                }
                link.max_message_bytes = store.options.max_message_bytes;
                link.session_id = match filter {
                    None => None,
                    Some(Value::String(id)) => {
                        Some(store.lock_session(Some(id), &link.name).ok_or_else(|| {
                            error(
                                "com.microsoft:session-cannot-be-locked",
                                "Another receiver has the session.",
                            )
                        })?)
                    }
                    Some(Value::Null) => Some(
                        (store.lock_session(None, &link.name))
                            .ok_or_else(|| error(TIMEOUT, "No session is available."))?,
                    ),
                    Some(_) => return Err(error("amqp:invalid-field", "The filter is not valid.")),
                };
                namespace.attempt(Operation::Attach)?;
                namespace.counts.links += 1;
            }
        }
        Ok(link)
    }

    /// Fails once the service would detach the link.
    pub fn check(&self, namespace: &mut Namespace, grants: &[Grant]) -> Result<(), Error> {
        if self.node == Node::Cbs {
            return Ok(());
        }
        if !self.is_authorized(grants) {
            namespace.counts.expiry_detaches += 1;
            let text = "ExpiredToken: The link's token is expired.";
            return Err(error("amqp:unauthorized-access", text));
        }
        if let (Some(id), Node::Entity(path)) = (&self.session_id, &self.node)
            && !namespace.store(path)?.has_session_lock(id, &self.name)
        {
            namespace.counts.locks_lost += 1;
            return Err(error(SESSION_LOCK_LOST, "The session lock has expired."));
        }
        if self.epoch != namespace.link_epoch || self.last_used.elapsed() >= namespace.idle_timeout
        {
            namespace.counts.idle_detaches += 1;
            let text = "The link is force detached. IdleTimerExpired.";
            return Err(error("amqp:link:detach-forced", text));
        }
        Ok(())
    }

    /// Frees its session, as the link ends in good order.
    pub fn close(&self, namespace: &mut Namespace) {
        if let (Some(id), Node::Entity(path)) = (&self.session_id, &self.node)
            && let Ok(store) = namespace.store(path)
            && store.has_session_lock(id, &self.name)
        {
            store.unlock_session(id);
        }
    }

    fn is_authorized(&self, grants: &[Grant]) -> bool {
        let (path, needed) = match &self.node {
            Node::Cbs => return true,
            Node::Management(path) => (format!("{path}/$management"), None),
            Node::Entity(path) if self.client_sends => (path.clone(), Some(Rights::Send)),
            Node::Entity(path) => (path.clone(), Some(Rights::Listen)),
        };
        grants.iter().any(|grant| grant.allows(&path, needed))
    }
}

//! One link: what it may attach to, and when the service ends it.

use std::collections::VecDeque;
use std::time::Instant;

use fe2o3_amqp::types::definitions::{Error, Role, SenderSettleMode};
use fe2o3_amqp::types::messaging::Target;
use fe2o3_amqp::types::performatives::{Attach, Transfer};

use super::entity::{Kind, Options};
use super::namespace::{Namespace, Operation};
use super::tokens::{Grant, Rights, path_of};
use super::wire::error;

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
                let refusal = match (store.kind, client_sends) {
                    (Kind::Subscription, true) => Some("Cannot send to a subscription."),
                    (Kind::Topic, false) => Some("Cannot receive from a topic."),
                    (_, false) if store.options.requires_session => {
                        Some("An entity that requires sessions needs a session receiver.")
                    }
                    _ => None,
                };
                if let Some(text) = refusal {
                    return Err(error("amqp:not-allowed", text));
                }
                link.max_message_bytes = store.options.max_message_bytes;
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
        if self.epoch != namespace.link_epoch || self.last_used.elapsed() >= namespace.idle_timeout
        {
            namespace.counts.idle_detaches += 1;
            let text = "The link is force detached. IdleTimerExpired.";
            return Err(error("amqp:link:detach-forced", text));
        }
        Ok(())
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

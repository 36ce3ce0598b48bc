//! MQTT 5 and 3.1.1, as a state machine over [`Io`](shardbridge_core::ports::Io).
//!
//! A message comes in through `net`, `inbound`, `mapping::decode` and `sorting`, waiting in `spill`
//! if it must. It goes out through `outbound`, `mapping::encode` and `net`. `link`
//! joins the two ways, and `connection` decides when to dial and to ping.

mod acks;
mod bridging;
mod codec;
mod connection;
mod deletions;
mod dialect;
mod drops;
mod filter_tree;
mod filters;
mod flights;
mod greeting;
mod inbound;
mod leftovers;
mod link;
mod mapping;
mod options;
mod outbound;
mod oversize;
mod pace;
mod places;
mod read_ahead;
mod sorting;
mod subscriptions;
#[cfg(test)]
mod tests;
mod text;
mod topic;

use shardbridge_core::ports::Separator;
use std::any::Any;
use std::sync::Arc;

use shardbridge_core::ports::bridging::Bridging;
use shardbridge_core::ports::ledger::{Holdings, LedgerKey};
use shardbridge_core::ports::{
    Connector, Endpoints, Link, LinkPlan, LinkSetup, ReceiverPlan, SenderPlan, SessionMode,
    SourceUse, Transport, TransportKeys,
};

use codec::{Qos, Version};
use filters::Filters;
use link::MqttLink;
use options::{SenderOptions, SessionOptions};
use sorting::echoes::{Board, Boards};

/// The `mqtt` transport.
#[derive(Debug, Default)]
pub struct Mqtt {
    boards: Boards,
}

impl Transport for Mqtt {
    fn name(&self) -> &'static str {
        "mqtt"
    }

    fn keys(&self) -> TransportKeys {
        options::KEYS
    }

    fn bridging(&self) -> Option<&dyn Bridging> {
        Some(self)
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let Some(session) = &endpoints.session else {
            for endpoint in endpoints.receivers.iter().chain(&endpoints.senders) {
                endpoint.entry.error(
                    "MQTT needs a session; add one to `sessions` and name it in `session_id`",
                );
            }
            return Vec::new();
        };
        let options = SessionOptions::read(session, endpoints);
        let filters = Arc::new(options::read_filters(&endpoints.receivers));
        let site = places::site(session, &options);
        let receivers: Vec<_> = (endpoints.receivers.iter())
            .map(|receiver| ReceiverPlan {
                is_http: false,
                id: receiver.id.clone(),
                keyed_by_source: true,
                text_headers: true,
                level_separator: Separator::Slash,
                partition_header: None,
                copies_to_every_replica: options::has_unshared_filter(receiver),
                reads: Some(Arc::new(places::reads(receiver, &site, options.no_local))),
            })
            .collect();
        let mut sends_qos2 = false;
        let senders: Vec<_> = (endpoints.senders.iter())
            .map(|endpoint| {
                let mut sender = SenderOptions::read(endpoint, &options);
                sender.writes.site = site.clone();
                sends_qos2 |= sender.qos == Qos::Two;
                SenderPlan {
                    id: endpoint.id.clone(),
                    sender: Arc::new(sender),
                }
            })
            .collect();

        let name = format!("session {:?}", session.endpoint.id);
        let whole = Blueprint {
            name,
            session_id: session.endpoint.id.clone(),
            mode: session.mode,
            options,
            filters,
            sends_qos2,
            per_shard: false,
            usage: SourceUse::default(),
            board: self.boards.of(&site.name),
        };
        if !session.per_shard || senders.is_empty() {
            return vec![whole.into_plan(receivers, senders)];
        }
        let mut sending = Blueprint {
            filters: Arc::default(),
            per_shard: true,
            ..whole.clone()
        };
        if receivers.is_empty() {
            return vec![sending.into_plan(receivers, senders)];
        }
        // The lasting session and the will belong to the connection with the configured client id.
        sending.name.push_str(" (sending)");
        sending.options.session_expiry_s = 0;
        sending.options.will = None;
        let receiving = Blueprint {
            sends_qos2: false,
            ..whole
        };
        vec![
            receiving.into_plan(receivers, Vec::new()),
            sending.into_plan(Vec::new(), senders),
        ]
    }
}

/// All that the config says of one link.
#[derive(Clone)]
struct Blueprint {
    name: String,
    session_id: String,
    mode: SessionMode,
    options: SessionOptions,
    filters: Arc<Filters>,
    sends_qos2: bool,
    per_shard: bool,
    usage: SourceUse,
    board: Arc<Board>,
}

impl Blueprint {
    fn of(connector: &dyn Connector) -> Option<&Self> {
        (connector as &dyn Any).downcast_ref()
    }

    fn numbered(&self, number: u16) -> Self {
        let mut sibling = self.clone();
        sibling.name = format!("{} (connection {number})", self.name);
        sibling.options.client_id = format!("{}-r{number}", self.options.client_id);
        (sibling.options.will, sibling.sends_qos2) = (None, false);
        sibling
    }

    fn into_plan(self, receivers: Vec<ReceiverPlan>, senders: Vec<SenderPlan>) -> LinkPlan {
        LinkPlan {
            name: self.name.clone(),
            receivers,
            senders,
            per_shard: self.per_shard,
            ordered_acks: true,
            connector: Arc::new(self),
        }
    }
}

impl Connector for Blueprint {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        let mut own = self.clone();
        if let Some(instance_id) = &setup.stand_in {
            own.name.push_str(" (draining)");
            own.options.client_id = format!("{}-drain-{instance_id}", own.options.client_id);
            (own.options.session_expiry_s, own.options.will) = (0, None);
        }
        if own.per_shard {
            own.name = format!("{} on shard {}", own.name, setup.shard);
            own.options.client_id = format!("{}-s{}", own.options.client_id, setup.shard);
            own.options.will = own.options.will.filter(|_| setup.shard == 0);
        }
        let ledger = setup.ledger.as_ref().filter(|_| setup.receive);
        let account = (ledger.zip(self.holdings()))
            .map(|(ledger, held)| ledger.open(&held.key, held.is_exclusive, setup.waker.clone()));
        Box::new(MqttLink::new(own, account, &setup))
    }

    fn source_can_wait(&self) -> bool {
        false
    }

    fn holdings(&self) -> Option<Holdings> {
        (self.mode != SessionMode::Ephemeral && !self.per_shard).then(|| Holdings {
            key: LedgerKey {
                session: self.session_id.clone(),
                identity: self.options.client_id.clone(),
            },
            is_exclusive: self.mode == SessionMode::Exclusive,
            entries: self
                .filters
                .needed(self.options.version != Some(Version::V311)),
            check_entry: topic::check_filter,
        })
    }

    fn lasting(&self) -> Option<Arc<dyn Connector>> {
        let expiry_s = self.options.lasting_expiry_s.filter(|_| !self.per_shard)?;
        let mut lasting = self.clone();
        (lasting.mode, lasting.options.session_expiry_s) = (SessionMode::Persistent, expiry_s);
        Some(Arc::new(lasting))
    }

    fn sibling(&self, number: u16) -> Result<Arc<dyn Connector>, &'static str> {
        Ok(Arc::new(self.numbered(number)))
    }

    fn retired_sibling(&self, key: &LedgerKey) -> Option<Arc<dyn Connector>> {
        let number = key
            .identity
            .strip_prefix(&self.options.client_id)?
            .strip_prefix("-r")?;
        let retired = Self {
            filters: self.filters.given_up().into(),
            ..self.numbered(number.parse().ok()?)
        };
        (retired.holdings()?.key == *key).then(|| Arc::new(retired) as _)
    }

    fn fitted_to(&self, usage: SourceUse) -> Option<Arc<dyn Connector>> {
        Some(Arc::new(Self {
            usage,
            ..self.clone()
        }))
    }

    /// The session's entry is the same, so only what follows from its endpoints can differ.
    fn can_become(&self, next: &dyn Connector) -> bool {
        let terms = |own: &Self| {
            let (expiry_s, has_will) = (own.options.session_expiry_s, own.options.will.is_some());
            (own.mode, expiry_s, has_will)
        };
        Self::of(next).is_some_and(|next| terms(self) == terms(next))
    }
}

//! A route, and what is known of it without a message.

use crate::ports::Separator;
use std::sync::Arc;

use super::fixed_addresses::FixedAddresses;
use super::loops::{Guard, Mode};
use super::resolver::{Resolver, SourceBridges};
use super::shard_key::ShardKey;
use super::{Binding, Chain, DeliveryMode, Ordering, Policy};
use crate::message::{Envelope, Limits};

/// A compiled entry of `routes`.
pub struct Route {
    /// Its id.
    pub id: String,
    /// The id of its receiver.
    pub receiver_id: String,
    /// The bindings that it can select.
    pub bindings: Vec<Arc<Binding>>,
    /// When the source is acknowledged.
    pub delivery_mode: DeliveryMode,
    /// How many messages of a key may be in flight.
    pub ordering: Ordering,
    /// Whether the whole order of its source is kept. If not, a `shard_key` narrows that to each key.
    pub keeps_source_order: bool,
    /// How it retries and gives up.
    pub policy: Policy,
    pub(super) processors: Chain,
    pub(super) fixed_addresses: FixedAddresses,
    pub(super) resolver: Resolver,
    pub(super) shard_key: ShardKey,
    /// Whether a processor may write the shard key, which is then read behind the last one.
    pub(super) key_follows_processors: bool,
    pub(super) trusts_bridge_headers: bool,
    pub(super) is_from_http: bool,
    pub(crate) guard: Guard,
    pub(crate) level_separator: Separator,
    pub(super) limits: Limits,
}

impl Route {
    /// Makes it select among bridges, whose bindings it has in this order. If `is_dedicated`, every
    /// message is from the one source.
    pub(crate) fn with_bridges(mut self, sources: Vec<SourceBridges>, is_dedicated: bool) -> Self {
        self.resolver
            .set_bridges(sources, is_dedicated, self.level_separator.byte());
        self.guard.mode = Mode::Bridge;
        self.keeps_source_order = true;
        self
    }

    /// What its deliveries still need of it once it takes no more messages. It selects no binding.
    pub fn without_rules(&self) -> Self {
        Self {
            id: self.id.clone(),
            receiver_id: self.receiver_id.clone(),
            bindings: self.bindings.clone(),
            policy: self.policy.clone(),
            processors: Chain::default(),
            fixed_addresses: FixedAddresses::new(&[]),
            resolver: Resolver::none(),
            shard_key: ShardKey::None,
            guard: Guard::new(None, &[], 0),
            ..*self
        }
    }

    /// Whether bridges were compiled to it.
    pub fn has_bridges(&self) -> bool {
        self.resolver.has_bridges()
    }

    /// Whether the shard key is a `$.` path, or a field that a processor may write. Then
    /// [`decide`](Self::decide) finds it, so that no work is done twice.
    #[inline]
    pub fn has_late_key(&self) -> bool {
        self.key_follows_processors || self.shard_key.reads_payload()
    }

    /// Whether a message can still have `x-bridge.` headers, besides the loop marker, once routed.
    #[inline]
    pub fn may_keep_reserved_headers(&self) -> bool {
        self.trusts_bridge_headers || !self.processors.is_empty()
    }

    /// The hash of the shard key, which is the same in every process and version. `None` if the
    /// message has no key, or if the key [comes late](Self::has_late_key).
    #[inline]
    pub fn key(&self, envelope: &Envelope) -> Option<u64> {
        if self.key_follows_processors {
            return None;
        }
        self.shard_key.of_envelope(envelope)
    }

    /// Whether processors may deliver a message other than it came.
    pub fn changes_messages(&self) -> bool {
        self.processors.changes_messages()
    }

    /// Whether it may split a message.
    pub fn splits(&self) -> bool {
        self.processors.splits()
    }

    /// Whether `envelope` may come out many times its size.
    #[inline]
    pub fn may_swell(&self, envelope: &Envelope) -> bool {
        self.processors.changes_messages()
            && (self.processors.unpacks() || !envelope.payload().starts_with(b"{"))
    }
}

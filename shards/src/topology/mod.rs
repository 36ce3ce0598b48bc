//! A plan laid out on shards: names become indexes, and every link gets a home.
//!
//! An index stands for one name for as long as the process runs. What leaves the config at a reload
//! keeps its slot, marked as not live, so that whatever is in flight can finish.

pub(crate) mod fence;
mod fencing;
mod index;
mod placement;
pub(crate) mod quota;
mod safe_keys;
mod sidings;
mod transition;
mod vitals;

use std::sync::Arc;
use std::task::Waker;

use shardbridge_core::plan::PlannedLink;
use shardbridge_core::ports::{Room, Sender};
use shardbridge_core::routing::{Binding, RateLimit, Route};
use shardbridge_core::time::Moment;
use typed_index_collections::TiVec;

use self::fence::{Fence, UNFENCED};
pub(crate) use self::index::{BindingIndex, LegIndex, LinkIndex, RouteIndex, index};
use self::placement::Names;
use self::safe_keys::SafeKeys;
pub use self::transition::LinkChange;
pub(crate) use self::transition::{Step, Transition};
pub(crate) use self::vitals::{BindingVitals, Demand, LinkVitals, Takers};
use crate::observe::latencies::BucketCount;

/// What a delivery takes in memory beside its bytes, with room to spare.
pub(crate) const DELIVERY_COST_BYTES: usize = 2 << 10;

/// Where a link lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Shard(usize),
    EveryShard,
    /// For a leg: every shard, with each delivery staying on that of its source.
    WithSource,
}

impl Home {
    fn includes(self, shard: usize) -> bool {
        !matches!(self, Self::Shard(other) if other != shard)
    }
}

/// When a delivery that keeps its source waiting goes to the outbox instead, from the readiest to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spill {
    /// Its route is `shared_outbox`.
    AtOnce,
    /// Its route has left the config, and must not hold up those that stay.
    WhenLeftBehind,
    /// Its source cannot wait.
    WhenLate,
    /// Its source is a safer place than the disk, so only if it holds up other messages.
    WhenBlocking,
    Never,
}

#[derive(Clone)]
pub(crate) struct PlacedLink {
    pub is_live: bool,
    pub plan: PlannedLink,
    pub home: Home,
    /// The routes of each of its receivers.
    pub routes_by_receiver: Vec<Vec<RouteIndex>>,
    /// The most that it may hold unacknowledged.
    pub window: Room,
    /// Whether its source keeps what is unacknowledged for as long as it takes.
    pub can_wait: bool,
    /// Whether some of its messages are sent from other shards.
    pub sends_elsewhere: bool,
    pub vitals: Arc<LinkVitals>,
    /// The fence of its session, if that is exclusive.
    pub fence: Option<Arc<Fence>>,
    /// If it only sends, and only for exclusive sources: their fences. A standby need not connect it.
    pub feeders: Vec<Arc<Fence>>,
}

impl PlacedLink {
    pub fn receives(&self) -> bool {
        self.is_live && !self.routes_by_receiver.is_empty()
    }

    /// The routes of all its receivers.
    pub fn routes(&self) -> impl Iterator<Item = RouteIndex> + Clone {
        self.routes_by_receiver.iter().flatten().copied()
    }

    /// Whether messages can arrive on it, if only to be dead-lettered.
    pub fn takes_arrivals(&self) -> bool {
        self.window.messages > 0
    }

    /// Whether it is open only at times.
    #[inline]
    pub fn is_transient(&self) -> bool {
        self.fence.is_some() || !self.feeders.is_empty()
    }

    /// Whether new messages for it can arrive at this replica.
    pub fn has_live_feeder(&self, now: Moment) -> bool {
        self.feeders.is_empty() || self.feeders.iter().any(|fence| fence.token(now).is_some())
    }

    pub fn lives_on(&self, shard: usize) -> bool {
        self.home.includes(shard)
    }
}

#[derive(Clone)]
pub(crate) struct PlacedRoute {
    pub is_live: bool,
    pub route: Arc<Route>,
    /// The leg of each of its bindings.
    pub legs: Arc<[LegIndex]>,
    /// The most messages that it holds unacknowledged.
    pub unacknowledged_max: usize,
    /// The links that it receives from, of which there is usually one.
    pub sources: Vec<LinkIndex>,
    /// Theirs.
    pub fence: Option<Arc<Fence>>,
    pub safe_keys: Arc<SafeKeys>,
}

/// One binding of one route.
#[derive(Clone)]
pub(crate) struct Leg {
    pub is_live: bool,
    pub route: RouteIndex,
    pub binding: Arc<Binding>,
    pub link: LinkIndex,
    pub binding_index: BindingIndex,
    /// The binding's, kept here to spare each send a cache miss.
    pub sender: Arc<dyn Sender>,
    pub rate_limit: Option<Arc<RateLimit>>,
    /// Where its deliveries wait, and are stored. On every shard, they go by key.
    pub home: Home,
    pub spill: Spill,
    /// The leg that stands in for it while its route is paused.
    pub siding: Option<LegIndex>,
    /// Whether its sender has left the config.
    pub is_stranded: bool,
}

/// A binding, with the routes that share its outbox.
#[derive(Clone)]
pub(crate) struct PlacedBinding {
    pub id: Arc<str>,
    /// The live ones or, failing those, the ones that can still send. With none, its backlog waits.
    pub legs: Vec<LegIndex>,
    /// The most deliveries that one drain, or one source that cannot wait, has in its outlet.
    pub max_in_flight: usize,
    /// The links that feed it under `auto`.
    pub sources: Vec<LinkIndex>,
    /// The binding that it is a siding of.
    pub main_line: Option<BindingIndex>,
    /// The shard that keeps its order, where each has a connection to its target.
    keeper: Option<usize>,
    pub vitals: Arc<BindingVitals>,
}

#[derive(Clone)]
pub(crate) struct Topology {
    pub shard_count: usize,
    /// By shard.
    pub demands: Arc<[Demand]>,
    pub links: TiVec<LinkIndex, PlacedLink>,
    pub routes: TiVec<RouteIndex, PlacedRoute>,
    pub legs: TiVec<LegIndex, Leg>,
    pub bindings: TiVec<BindingIndex, PlacedBinding>,
    pub fences: Vec<Arc<Fence>>,
    /// `None` if no latency is recorded.
    pub latency_buckets: Option<BucketCount>,
    pub memory_budget_bytes: usize,
    /// Whether the outboxes end with the process.
    has_volatile_outbox: bool,
    /// Whether they are in a database, where a binding's backlog moves as a whole.
    pub has_shared_outbox: bool,
    names: Names,
    shards: Arc<[Waker]>,
}

impl Topology {
    /// Whether what `route` received under `token` must be given up.
    #[inline]
    pub fn has_lapsed(&self, route: RouteIndex, token: u64, now: Moment) -> bool {
        token != UNFENCED
            && (self.routes[route].fence.as_ref()).is_some_and(|fence| !fence.allows(token, now))
    }

    /// The shard that keeps the order of `key`.
    #[inline]
    pub fn shard_of(&self, key: u64) -> usize {
        ((u128::from(key) * self.shard_count as u128) >> 64) as usize
    }

    /// The shard on which a delivery to `leg` waits and is stored. Without a key, `here` will do.
    #[inline]
    pub fn home_of(&self, leg: LegIndex, key: Option<u64>, here: usize) -> usize {
        match self.leg(leg).home {
            Home::Shard(shard) => shard,
            Home::EveryShard => key.map_or(here, |key| self.shard_of(key)),
            Home::WithSource => here,
        }
    }

    /// Whether new messages of `binding` are stored on `shard`, or would be if a route used it.
    pub fn is_home(&self, binding: BindingIndex, shard: usize) -> bool {
        let legs = &self.bindings[binding].legs;
        let mut homes = legs.iter().map(|&leg| self.leg(leg).home);
        legs.is_empty() || homes.any(|home| home.includes(shard))
    }

    /// Whether `leg` is reachable, and has not ceased to take messages.
    pub fn is_taking(&self, leg: LegIndex) -> bool {
        let leg = self.leg(leg);
        self.links[leg.link].vitals.is_usable()
            && !(self.bindings[leg.binding_index].vitals).is_stuck()
    }

    #[inline]
    pub fn route(&self, route: RouteIndex) -> &Route {
        &self.routes[route].route
    }

    #[inline]
    pub fn leg(&self, leg: LegIndex) -> &Leg {
        &self.legs[leg]
    }

    /// The binding of this id, if it was ever placed.
    pub fn binding_slot(&self, id: &str) -> Option<BindingIndex> {
        self.names.bindings.get(id).copied()
    }

    /// The binding of this id, if a route uses it.
    pub fn binding_named(&self, id: &str) -> Option<BindingIndex> {
        let binding = self.binding_slot(id)?;
        let first = self.bindings[binding].legs.first()?;
        self.leg(*first).is_live.then_some(binding)
    }

    /// The route of this id, if it is in the config.
    pub fn route_named(&self, id: &str) -> Option<RouteIndex> {
        self.names
            .routes
            .get(id)
            .copied()
            .filter(|&route| self.routes[route].is_live)
    }

    /// The leg for a stored message. If its route has left the config, another route's serves.
    pub fn leg_for(&self, binding: BindingIndex, route_id: &str) -> Option<LegIndex> {
        let legs = &self.bindings[binding].legs;
        let own = legs
            .iter()
            .find(|&&leg| self.route(self.leg(leg).route).id == route_id);
        own.or(legs.first()).copied()
    }
}

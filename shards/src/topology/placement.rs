//! Placing a plan in the slots of a topology, at the start and at each reload.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use shardbridge_core::plan::{Plan, PlannedLink};
use shardbridge_core::ports::Room;
use shardbridge_core::ports::settings::StoreLocation;
use shardbridge_core::routing::{Binding, DeliveryMode, Route};
use typed_index_collections::TiVec;

use super::{
    BindingIndex, DELIVERY_COST_BYTES, Home, Leg, LegIndex, LinkIndex, PlacedBinding, PlacedLink,
    PlacedRoute, RouteIndex, Spill, Topology,
};

/// The window of a link without receivers, for the messages of subscriptions that it once had.
const LEFTOVER_WINDOW: Room = Room {
    messages: 1024,
    bytes: 1 << 20,
};

/// A source that cannot wait is read as far as MQTT's packet ids go, so that its backlog is here to be seen.
const WIDE_WINDOW_MESSAGES: usize = u16::MAX as usize;

/// The slot of everything that has ever been placed.
#[derive(Clone, Default)]
pub(super) struct Names {
    /// By name, and whether each shard has its own.
    links: HashMap<(String, bool), LinkIndex>,
    pub routes: HashMap<String, RouteIndex>,
    pub bindings: HashMap<Arc<str>, BindingIndex>,
    /// By route, binding, link and sender.
    legs: HashMap<(RouteIndex, BindingIndex, LinkIndex, String), LegIndex>,
}

/// Where the endpoints of a plan are.
#[derive(Default)]
struct Endpoints<'a> {
    /// The links of each, and its position there.
    receivers: HashMap<&'a str, Vec<(LinkIndex, usize)>>,
    senders: HashMap<&'a str, (LinkIndex, usize)>,
}

impl Topology {
    /// A topology with nothing in it, for the shards that these wake.
    pub fn empty(shards: Arc<[Waker]>) -> Self {
        Self {
            shard_count: shards.len(),
            demands: shards.iter().map(|_| Default::default()).collect(),
            links: TiVec::new(),
            routes: TiVec::new(),
            legs: TiVec::new(),
            bindings: TiVec::new(),
            fences: Vec::new(),
            latency_buckets: None,
            memory_budget_bytes: 0,
            has_volatile_outbox: false,
            has_shared_outbox: false,
            names: Names::default(),
            shards,
        }
    }

    /// Lays out `plan` over this topology. The error names an endpoint that has no link.
    pub fn with(&self, plan: &Plan) -> Result<Self, String> {
        let mut next = self.clone();
        next.latency_buckets = (plan.settings.record_latency)
            .then(|| self.latency_buckets.clone().unwrap_or_default());
        next.memory_budget_bytes = plan.settings.memory_budget_bytes;
        next.has_volatile_outbox = plan.settings.outbox == StoreLocation::Memory;
        next.has_shared_outbox = plan.settings.outbox.is_shared();
        next.links.iter_mut().for_each(|link| link.is_live = false);
        next.routes
            .iter_mut()
            .for_each(|route| route.is_live = false);
        next.legs.iter_mut().for_each(|leg| leg.is_live = false);

        let mut endpoints = Endpoints::default();
        for planned in &plan.links {
            let link = next.place_link(planned);
            let (receivers, senders) = (
                planned.receivers.iter().enumerate(),
                planned.senders.iter().enumerate(),
            );
            for (position, receiver) in receivers {
                endpoints
                    .receivers
                    .entry(&*receiver.id)
                    .or_default()
                    .push((link, position));
            }
            endpoints
                .senders
                .extend(senders.map(|(position, sender)| (&*sender.id, (link, position))));
        }
        next.place_sources();
        for route in &plan.routes {
            next.place_route(route, &endpoints)?;
        }
        for link in &mut next.links {
            link.settle_on(Home::Shard(0));
        }
        next.widen_windows();
        next.lay_sidings();
        next.gather_legs(&endpoints);
        next.raise_fences();
        for (placed, before) in next.routes.iter_mut().zip(&self.routes) {
            if before.is_live && !placed.is_live {
                placed.route = Arc::new(placed.route.without_rules());
            }
        }
        Ok(next)
    }

    /// The slot of the binding `id`, which no route need use.
    pub fn intern_binding(&mut self, id: &str) -> BindingIndex {
        *self
            .names
            .bindings
            .entry(id.into())
            .or_insert_with_key(|id| {
                self.bindings.push_and_get_key(PlacedBinding {
                    id: id.clone(),
                    legs: Vec::new(),
                    max_in_flight: 0,
                    sources: Vec::new(),
                    main_line: None,
                    keeper: None,
                    vitals: Arc::default(),
                })
            })
    }

    /// Gives the backlog of a binding that is in no route a way out, as if a reload had removed it.
    pub fn place_departed(&mut self, route: &Arc<Route>, binding: Binding) {
        let has_sender = |link: &PlacedLink| {
            (link.plan.senders.iter()).any(|sender| sender.id == binding.sender_id)
        };
        let Some(link) = self.links.position(has_sender) else {
            return;
        };
        let next = self.routes.next_key();
        let slot = *self.names.routes.entry(route.id.clone()).or_insert(next);
        if slot == next {
            self.routes.push(PlacedRoute {
                is_live: false,
                route: route.clone(),
                legs: Arc::default(),
                unacknowledged_max: 0,
                sources: vec![link],
                safe_keys: Arc::default(),
                fence: None,
            });
        }
        let leg = self.place_leg((slot, route), &[link], &Arc::new(binding), link);
        let placed = &mut self.legs[leg];
        placed.is_live = false;
        let binding = &mut self.bindings[placed.binding_index];
        (binding.legs, binding.max_in_flight) = (vec![leg], route.policy.max_in_flight);
    }

    /// A link never moves, as its shard holds its window and its queue.
    fn place_link(&mut self, plan: &PlannedLink) -> LinkIndex {
        let name = (plan.name.clone(), plan.per_shard);
        let slot = *self
            .names
            .links
            .entry(name)
            .or_insert(self.links.next_key());
        let known = self.links.get(slot);
        let placed = PlacedLink {
            is_live: true,
            plan: plan.clone(),
            home: known.map_or(Home::EveryShard, |known| known.home),
            routes_by_receiver: vec![Vec::new(); plan.receivers.len()],
            window: match plan.connector.holdings() {
                Some(_) if plan.receivers.is_empty() => LEFTOVER_WINDOW,
                _ => Room::default(),
            },
            can_wait: plan.connector.source_can_wait(),
            sends_elsewhere: false,
            vitals: known.map(|known| known.vitals.clone()).unwrap_or_default(),
            fence: None,
            feeders: Vec::new(),
        };
        put(&mut self.links, slot, placed);
        slot
    }

    /// Gives each new receiving link the shard that has the fewest, and shares the memory budget among them all.
    fn place_sources(&mut self) {
        let mut counts = vec![0; self.shard_count];
        for link in self.links.iter().filter(|link| link.receives()) {
            if let Home::Shard(shard) = link.home {
                counts[shard] += 1;
            }
        }
        let count = self.links.iter().filter(|link| link.receives()).count();
        for link in self.links.iter_mut().filter(|link| link.receives()) {
            if link.home == Home::EveryShard {
                let shard = (0..counts.len())
                    .min_by_key(|&shard| counts[shard])
                    .unwrap_or(0);
                link.settle_on(Home::Shard(shard));
                counts[shard] += 1;
            }
            link.window.bytes = (self.memory_budget_bytes / count).max(1);
        }
    }

    /// A sender that has no home yet joins the route's source, which saves a hop.
    fn place_route(&mut self, route: &Arc<Route>, endpoints: &Endpoints<'_>) -> Result<(), String> {
        let slot = *self
            .names
            .routes
            .entry(route.id.clone())
            .or_insert(self.routes.next_key());
        let receivers = (endpoints.receivers.get(&*route.receiver_id)).ok_or(&route.receiver_id)?;
        for &(source, receiver) in receivers {
            self.links[source].routes_by_receiver[receiver].push(slot);
            self.links[source].window.messages += route.policy.max_in_flight;
        }
        let sources = Vec::from_iter(receivers.iter().map(|&(source, _)| source));
        let mut legs = Vec::new();
        for binding in &route.bindings {
            let &(link, _) =
                (endpoints.senders.get(&*binding.sender_id)).ok_or(&binding.sender_id)?;
            let first_home = self.links[sources[0]].home;
            self.links[link].settle_on(first_home);
            let leg = self.place_leg((slot, route), &sources, binding, link);
            for &source in &sources {
                let (source, home) = (&mut self.links[source], self.legs[leg].home);
                source.sends_elsewhere |= home != source.home && home != Home::WithSource;
            }
            legs.push(leg);
        }
        let placed = PlacedRoute {
            is_live: true,
            route: route.clone(),
            legs: legs.into(),
            unacknowledged_max: route.policy.max_in_flight
                * sources.len().div_ceil(self.shard_count),
            sources,
            fence: None,
            safe_keys: (self.routes.get(slot))
                .map_or_else(Arc::default, |old| old.safe_keys.clone()),
        };
        put(&mut self.routes, slot, placed);
        Ok(())
    }

    /// Gives the `auto` routes of sources that cannot wait as wide a window as memory allows.
    fn widen_windows(&mut self) {
        for link in self
            .links
            .iter_mut()
            .filter(|link| link.receives() && !link.can_wait)
        {
            let copies = link
                .routes_by_receiver
                .iter()
                .map(Vec::len)
                .max()
                .unwrap_or(1);
            let affordable = link.window.bytes / DELIVERY_COST_BYTES / copies.max(1);
            let wide = affordable.min(WIDE_WINDOW_MESSAGES);
            for &route in link.routes_by_receiver.iter().flatten() {
                let placed = &mut self.routes[route];
                if placed.route.delivery_mode == DeliveryMode::Auto {
                    placed.unacknowledged_max = placed.unacknowledged_max.max(wide);
                    link.window.messages = link.window.messages.max(wide);
                }
            }
        }
    }

    fn place_leg(
        &mut self,
        (route, settings): (RouteIndex, &Route),
        sources: &[LinkIndex],
        binding: &Arc<Binding>,
        link: LinkIndex,
    ) -> LegIndex {
        let binding_index = self.intern_binding(&binding.id);
        let source = &self.links[sources[0]];
        // A backlog that is taken over comes to one shard, and nothing may pass it on another.
        let has_one_lane = self.has_shared_outbox;
        let home = match (self.links[link].home, source.home) {
            (Home::EveryShard, _)
                if settings.keeps_source_order && sources.len() > 1 && !has_one_lane =>
            {
                Home::WithSource
            }
            (Home::EveryShard, source_home) if settings.keeps_source_order || has_one_lane => {
                let keeper = &mut self.bindings[binding_index].keeper;
                Home::Shard(*keeper.get_or_insert(match source_home {
                    Home::Shard(shard) => shard,
                    _ => 0,
                }))
            }
            (home, _) => home,
        };
        let spill = match settings.delivery_mode {
            DeliveryMode::SharedOutbox => Spill::AtOnce,
            DeliveryMode::Auto if !source.can_wait => Spill::WhenLate,
            DeliveryMode::Auto if !self.has_volatile_outbox => Spill::WhenBlocking,
            DeliveryMode::Auto | DeliveryMode::DirectHold => Spill::Never,
        };
        self.put_leg(Leg {
            is_live: true,
            route,
            binding: binding.clone(),
            link,
            binding_index,
            sender: binding.sender().clone(),
            rate_limit: binding.rate_limit.clone(),
            home,
            spill,
            siding: None,
            is_stranded: false,
        })
    }

    pub(super) fn put_leg(&mut self, leg: Leg) -> LegIndex {
        let sender_id = leg.binding.sender_id.clone();
        let name = (leg.route, leg.binding_index, leg.link, sender_id);
        let next = self.legs.next_key();
        let slot = *self.names.legs.entry(name).or_insert(next);
        put(&mut self.legs, slot, leg);
        slot
    }

    /// Lists the legs of each binding. One that has left goes on with today's form of its sender.
    fn gather_legs(&mut self, endpoints: &Endpoints<'_>) {
        for leg in self.legs.iter_mut().filter(|leg| !leg.is_live) {
            let found = endpoints
                .senders
                .get(&*leg.binding.sender_id)
                .filter(|(link, _)| *link == leg.link);
            leg.is_stranded = found.is_none();
            if !self.has_volatile_outbox {
                leg.spill = leg.spill.min(Spill::WhenLeftBehind);
            }
            if let Some(&(link, position)) = found {
                leg.sender = self.links[link].plan.senders[position].sender.clone();
            }
        }
        for binding in &mut self.bindings {
            (binding.legs, binding.sources, binding.max_in_flight) = Default::default();
        }
        for is_live in [true, false] {
            for (slot, leg) in self
                .legs
                .iter_enumerated()
                .filter(|(_, leg)| leg.is_live == is_live)
            {
                let binding = &mut self.bindings[leg.binding_index];
                if is_live || (binding.legs.is_empty() && !leg.is_stranded) {
                    binding.legs.push(slot);
                    let placed = &self.routes[leg.route];
                    binding.max_in_flight =
                        (binding.max_in_flight).max(placed.route.policy.max_in_flight);
                    for source in &placed.sources {
                        if matches!(leg.spill, Spill::WhenLate | Spill::WhenBlocking)
                            && !binding.sources.contains(source)
                        {
                            binding.sources.push(*source);
                        }
                    }
                }
            }
        }
    }
}

impl PlacedLink {
    /// Gives the link `home`, unless it has one.
    fn settle_on(&mut self, home: Home) {
        if self.home == Home::EveryShard && !self.plan.per_shard {
            self.home = home;
        }
    }
}

/// Fills a slot, which may be the next new one.
fn put<I: Into<usize>, T>(slots: &mut TiVec<I, T>, slot: I, value: T) {
    match slots.raw.get_mut(slot.into()) {
        Some(known) => *known = value,
        None => slots.push(value),
    }
}

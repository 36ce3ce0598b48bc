//! Paused routes. Where leaving a route's messages at their source would harm, they go to the outbox and rest there.

use shardbridge_core::routing::DeliveryMode;
use typed_index_collections::TiVec;

use crate::topology::{BindingIndex, RouteIndex, Spill, Topology};

#[derive(Default)]
pub(super) struct Pauses {
    paused: TiVec<RouteIndex, bool>,
    /// Whether a route takes no messages.
    closed: TiVec<RouteIndex, bool>,
    /// Whether all routes of a binding are paused. Until then a paused one takes its siding.
    resting: TiVec<BindingIndex, bool>,
}

impl Pauses {
    #[inline]
    pub fn is_paused(&self, route: RouteIndex) -> bool {
        self.paused[route]
    }

    #[inline]
    pub fn is_closed(&self, route: RouteIndex) -> bool {
        self.closed[route]
    }

    #[inline]
    pub fn is_resting(&self, binding: BindingIndex) -> bool {
        self.resting[binding]
    }

    pub fn set(&mut self, route: RouteIndex, is_paused: bool, topology: &Topology) {
        self.paused[route] = is_paused;
        self.adopt(topology);
    }

    /// Follows the routes of `topology`.
    pub fn adopt(&mut self, topology: &Topology) {
        self.paused.resize(topology.routes.len(), false);
        for (is_paused, placed) in self.paused.iter_mut().zip(&topology.routes) {
            *is_paused &= placed.is_live;
        }
        let is_paused = |route: RouteIndex| self.paused[route];
        let resting = topology
            .bindings
            .iter()
            .map(|binding| (binding.legs.iter()).all(|&leg| is_paused(topology.leg(leg).route)));
        self.resting = resting.collect();
        let closed = topology.routes.iter_enumerated().map(|(route, placed)| {
            let source = &topology.links[placed.sources[0]];
            let can_store = || {
                let mut legs = placed.legs.iter().map(|&leg| topology.leg(leg));
                placed.route.delivery_mode != DeliveryMode::DirectHold
                    && legs.all(|leg| {
                        leg.spill != Spill::Never
                            && (leg.siding.is_some() || self.resting[leg.binding_index])
                    })
            };
            is_paused(route)
                && (!can_store() || (source.can_wait && source.routes().all(is_paused)))
        });
        self.closed = closed.collect();
    }
}

//! Paused routes. Where leaving a route's messages at their source would harm, they go to the outbox and rest there.

use shardbridge_core::plan::DeliveryMode;

use crate::topology::{Spill, Topology};

#[derive(Default)]
pub(super) struct Pauses {
    /// By route.
    paused: Vec<bool>,
    /// By route: whether it takes no messages.
    closed: Vec<bool>,
    /// By binding: whether all of its routes are paused. Until then a paused one takes its siding.
    resting: Vec<bool>,
}

impl Pauses {
    #[inline]
    pub fn is_paused(&self, route: u32) -> bool {
        self.paused[route as usize]
    }

    #[inline]
    pub fn is_closed(&self, route: u32) -> bool {
        self.closed[route as usize]
    }

    #[inline]
    pub fn is_resting(&self, binding: u32) -> bool {
        self.resting[binding as usize]
    }

    pub fn set(&mut self, route: u32, is_paused: bool, topology: &Topology) {
        self.paused[route as usize] = is_paused;
        self.adopt(topology);
    }

    /// Follows the routes of `topology`.
    pub fn adopt(&mut self, topology: &Topology) {
        self.paused.resize(topology.routes.len(), false);
        for (is_paused, placed) in self.paused.iter_mut().zip(&topology.routes) {
            *is_paused &= placed.is_live;
        }
        let is_paused = |route: u32| self.paused[route as usize];
        let resting = topology.bindings.iter().map(|binding| {
            (binding.targets.iter()).all(|&target| is_paused(topology.target(target).route))
        });
        self.resting = resting.collect();
        let closed = (0..).zip(&topology.routes).map(|(route, placed)| {
            let source = &topology.links[placed.source as usize];
            let can_store = || {
                let mut targets = placed.targets.iter().map(|&target| topology.target(target));
                placed.route.delivery_mode != DeliveryMode::DirectHold
                    && targets.all(|target| {
                        target.spill != Spill::Never
                            && (target.siding.is_some()
                                || self.resting[target.binding_index as usize])
                    })
            };
            is_paused(route)
                && (!can_store() || (source.can_wait && source.routes().all(is_paused)))
        });
        self.closed = closed.collect();
    }
}

//! Sidings: where a paused route's messages rest, if other routes go on sending to its binding.
//!
//! A binding has one line, in which nothing overtakes. So a siding is a binding of its own, with the same sender.

use typed_index_collections::TiVec;

use super::{BindingIndex, Leg, LegIndex, Spill, Topology};

/// Stands between the binding and the route in a siding's id, which the outbox stores.
const SEPARATOR: &str = ", held for route ";

impl Topology {
    /// Gives a siding to each `auto` route that shares a binding, or has had a siding before.
    pub(super) fn lay_sidings(&mut self) {
        let mut users: TiVec<BindingIndex, usize> = vec![0; self.bindings.len()].into();
        for leg in self.legs.iter().filter(|leg| leg.is_live) {
            users[leg.binding_index] += 1;
        }
        for slot in self.legs.keys() {
            let leg = self.leg(slot);
            if !leg.is_live || !matches!(leg.spill, Spill::WhenLate | Spill::WhenBlocking) {
                continue;
            }
            let id = format!("{}{SEPARATOR}{}", leg.binding.id, self.route(leg.route).id);
            if users
                .get(leg.binding_index)
                .is_some_and(|&users| users > 1 || self.names.bindings.contains_key(&*id))
                && self.bindings[leg.binding_index].main_line.is_none()
            {
                self.legs[slot].siding = Some(self.lay_siding(slot, &id));
            }
        }
    }

    /// Gives a way out to a backlog that was found under `id`, if that is a siding which the config does not need.
    pub fn reopen_siding(&mut self, id: &str) {
        let beside = id.split_once(SEPARATOR).and_then(|(binding, route)| {
            Some((self.leg_for(self.binding_named(binding)?, route)?, route))
        });
        let Some((slot, route)) = beside else {
            return;
        };
        let siding = self.lay_siding(slot, id);
        let leg = self.leg(slot).clone();
        if self.route(leg.route).id == route {
            self.legs[slot].siding = Some(siding);
        }
        let binding = self.leg(siding).binding_index;
        let main_line = &self.bindings[leg.binding_index];
        let (max_in_flight, sources) = (main_line.max_in_flight, main_line.sources.clone());
        let placed = &mut self.bindings[binding];
        (placed.legs, placed.max_in_flight, placed.sources) =
            (vec![siding], max_in_flight, sources);
    }

    fn lay_siding(&mut self, beside: LegIndex, id: &str) -> LegIndex {
        let (binding_index, leg) = (self.intern_binding(id), self.leg(beside).clone());
        self.bindings[binding_index].main_line = Some(leg.binding_index);
        self.put_leg(Leg {
            binding_index,
            siding: None,
            ..leg
        })
    }
}

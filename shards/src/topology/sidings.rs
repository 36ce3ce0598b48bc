//! Sidings: where a paused route's messages rest, if other routes go on sending to its binding.
//!
//! A binding has one line, in which nothing overtakes. So a siding is a binding of its own, with the same sender.

use super::{Spill, Target, Topology};

/// Stands between the binding and the route in a siding's id, which the outbox stores.
const SEPARATOR: &str = ", held for route ";

impl Topology {
    /// Gives a siding to each `auto` route that shares a binding, or has had a siding before.
    pub(super) fn lay_sidings(&mut self) {
        let mut users = vec![0; self.bindings.len()];
        for target in self.targets.iter().filter(|target| target.is_live) {
            users[target.binding_index as usize] += 1;
        }
        for slot in 0..self.targets.len() as u32 {
            let target = self.target(slot);
            if !target.is_live || !matches!(target.spill, Spill::WhenLate | Spill::WhenBlocking) {
                continue;
            }
            let id = format!(
                "{}{SEPARATOR}{}",
                target.binding.id,
                self.route(target.route).id
            );
            if users
                .get(target.binding_index as usize)
                .is_some_and(|&users| users > 1 || self.names.bindings.contains_key(&*id))
                && self.bindings[target.binding_index as usize]
                    .main_line
                    .is_none()
            {
                self.targets[slot as usize].siding = Some(self.lay_siding(slot, &id));
            }
        }
    }

    /// Gives a way out to a backlog that was found under `id`, if that is a siding which the config does not need.
    pub fn reopen_siding(&mut self, id: &str) {
        let beside = id.split_once(SEPARATOR).and_then(|(binding, route)| {
            Some((self.target_for(self.binding_named(binding)?, route)?, route))
        });
        let Some((slot, route)) = beside else {
            return;
        };
        let siding = self.lay_siding(slot, id);
        let target = self.target(slot).clone();
        if self.route(target.route).id == route {
            self.targets[slot as usize].siding = Some(siding);
        }
        let binding = self.target(siding).binding_index as usize;
        let main_line = &self.bindings[target.binding_index as usize];
        let (max_in_flight, sources) = (main_line.max_in_flight, main_line.sources.clone());
        let placed = &mut self.bindings[binding];
        (placed.targets, placed.max_in_flight, placed.sources) =
            (vec![siding], max_in_flight, sources);
    }

    fn lay_siding(&mut self, beside: u32, id: &str) -> u32 {
        let (binding_index, target) = (self.intern_binding(id), self.target(beside).clone());
        self.bindings[binding_index as usize].main_line = Some(target.binding_index);
        self.put_target(Target {
            binding_index,
            siding: None,
            ..target
        })
    }
}

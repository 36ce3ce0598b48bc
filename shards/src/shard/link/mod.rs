//! The links of a shard. Each has a [`LinkSlot`], with its connection, an [`inlet`] for what it has received and an
//! [`outlet`] for what it is to send.

mod connection;
mod gauge;
mod health;
mod inlet;
mod outlet;
mod slot;
mod window;

use std::ops::{Index, IndexMut};

use shardbridge_core::ports::{Arrival, Io, Link, LinkSetup, LinkState};
use typed_index_collections::TiVec;

use self::connection::Connection;
pub(super) use self::inlet::Inlet;
pub(super) use self::outlet::{Outlet, Sink, Waiting};
use self::slot::{Hosting, LinkSlot};
pub(super) use self::window::Slot;
use super::exits::Exits;
use super::mail::control::Milestones;
use super::pass::Pass;
use crate::observe::metrics::LinkSnapshot;
use crate::topology::{LinkIndex, Step, Topology, Transition};

pub(super) struct Links {
    /// For every link of the topology. Those that live on other shards stay empty.
    slots: TiVec<LinkIndex, LinkSlot>,
    /// Those that live here.
    hosted: Vec<LinkIndex>,
    hosting: Hosting,
}

impl Links {
    pub fn new(setup: LinkSetup, instance_id: String, seeds: fastrand::Rng) -> Self {
        Self {
            slots: TiVec::new(),
            hosted: Vec::new(),
            hosting: Hosting {
                setup,
                instance_id,
                seeds,
                arrivals: Vec::new(),
                outcomes: Vec::new(),
            },
        }
    }

    /// Gives every link of `topology` a slot.
    pub fn adopt(&mut self, topology: &Topology) {
        for (index, placed) in topology.links.iter_enumerated() {
            if index == self.slots.next_key() {
                self.slots
                    .push(LinkSlot::new(index, placed, self.hosting.seeds.u64(..)));
                self.hosted
                    .extend(placed.lives_on(self.hosting.setup.shard).then_some(index));
            }
            self.slots[index].inlet_mut().follow(placed);
        }
    }

    /// Adjusts the links to a reload from `old`, once they all have slots.
    pub fn follow(&mut self, old: &Topology, transition: &Transition, milestones: &Milestones) {
        for &index in &self.hosted {
            let placed = (old.links.get(index), &transition.topology.links[index]);
            self.slots[index].follow(
                placed,
                transition.changes[index],
                self.hosting.setup.receive,
                milestones,
            );
        }
    }

    /// The links that live here.
    pub fn hosted(&self) -> &[LinkIndex] {
        &self.hosted
    }

    /// The slots of those links.
    pub fn iter(&self) -> impl Iterator<Item = &LinkSlot> + Clone {
        self.hosted.iter().map(|&index| &self.slots[index])
    }

    pub fn for_each_outlet(&mut self, mut act: impl FnMut(&mut Outlet)) {
        self.hosted
            .iter()
            .for_each(|&index| act(self.slots[index].outlet_mut()));
    }

    /// Gives back the room that past bursts have taken.
    pub fn trim(&mut self) {
        for &index in &self.hosted {
            self.slots[index].inlet_mut().trim();
            self.slots[index].outlet_mut().trim();
        }
    }

    pub fn for_each_open(&mut self, act: impl Fn(&mut dyn Link)) {
        let open = self.slots.iter_mut().filter_map(LinkSlot::connection_mut);
        open.for_each(|connection| act(connection.link_mut()));
    }

    /// Lets a link read into [`arrivals`](Self::arrivals). Returns how many sends it has answered.
    pub fn poll(&mut self, link: LinkIndex, io: &mut dyn Io, sink: &mut Sink<'_>) -> usize {
        self.slots[link].poll(&mut self.hosting, io, sink)
    }

    /// What the last poll has brought. It must be emptied before the next.
    pub fn arrivals(&mut self) -> &mut Vec<Arrival> {
        &mut self.hosting.arrivals
    }

    /// Offers each link what waits for it.
    pub fn pump(&mut self, sink: &mut Sink<'_>) {
        self.hosted
            .iter()
            .for_each(|&index| self.slots[index].pump(sink));
    }

    /// Acknowledges what is safe, shows each such message to `release`, and lets the links write.
    pub fn flush(
        &mut self,
        io: &mut dyn Io,
        sink: &mut Sink<'_>,
        mut release: impl FnMut(&Slot, &mut Exits),
    ) {
        for &index in &self.hosted {
            self.slots[index].flush(&mut self.hosting, io, sink, &mut release);
        }
    }

    /// Has the links that a reload closes stop receiving.
    pub fn begin_leaving(&mut self, transition: &Transition, pass: Pass<'_>) {
        for &index in self
            .hosted
            .iter()
            .filter(|&&index| transition.changes[index].closes())
        {
            if let Some(connection) = self.slots[index].connection_mut() {
                connection.begin_leaving(pass);
            }
        }
    }

    /// Whether the links that a reload closes have done their part of `step`, if they have one.
    pub fn have_taken(&self, step: Step, transition: &Transition) -> Option<bool> {
        let mut closing = (self.hosted.iter())
            .filter(|&&index| transition.changes[index].closes())
            .filter_map(|&index| self.slots[index].connection());
        match step {
            Step::StopSources => Some(closing.all(Connection::has_drained)),
            Step::CloseLinks => Some(closing.next().is_none()),
            _ => None,
        }
    }

    pub fn report_milestones(&mut self, milestones: &Milestones, pass: Pass<'_>) {
        for &index in &self.hosted {
            self.slots[index].report_milestones(self.hosting.setup.receive, milestones, pass);
        }
    }

    /// Whether a source has yet to be ready for the first time.
    pub fn are_starting(&self, topology: &Topology) -> bool {
        let is_awaited = |&index: &LinkIndex| {
            topology.links[index].receives() && !self[index].health().is_ready()
        };
        self.hosting.setup.receive && self.hosted.iter().any(is_awaited)
    }

    pub fn are_closed(&self) -> bool {
        self.iter()
            .all(|slot| matches!(slot.state(), LinkState::Closed | LinkState::Broken(_)))
    }

    /// Whether a source has been held back for lack of room.
    pub fn are_full(&self) -> bool {
        self.iter()
            .filter_map(LinkSlot::connection)
            .any(Connection::is_held_back)
    }

    /// The most messages that any link is waiting on.
    pub fn in_flight(&self) -> usize {
        let loads = self
            .iter()
            .map(|slot| slot.inlet().len().max(slot.outlet().len()));
        loads.max().unwrap_or(0)
    }

    pub fn snapshot(&self, link: LinkIndex, topology: &Topology) -> Option<LinkSnapshot> {
        self[link].snapshot(&topology.links[link], self.hosting.setup.receive)
    }

    pub fn check_invariants(&self) {
        assert!(
            self.hosting.arrivals.is_empty(),
            "what arrives is admitted in the same turn"
        );
        for (index, slot) in self.slots.iter_enumerated() {
            slot.inlet().check_invariants();
            slot.outlet().check_invariants();
            let is_unused =
                slot.connection().is_none() && slot.inlet().len() + slot.outlet().len() == 0;
            assert!(
                is_unused || self.hosted.contains(&index),
                "a link is used only on its own shard"
            );
        }
    }
}

impl Index<LinkIndex> for Links {
    type Output = LinkSlot;

    #[inline(always)]
    fn index(&self, link: LinkIndex) -> &LinkSlot {
        &self.slots[link]
    }
}

impl IndexMut<LinkIndex> for Links {
    #[inline(always)]
    fn index_mut(&mut self, link: LinkIndex) -> &mut LinkSlot {
        &mut self.slots[link]
    }
}

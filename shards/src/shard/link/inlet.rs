//! The receiving side of a link: what it has brought and not yet acknowledged.

use std::collections::VecDeque;

use shardbridge_core::ports::{Arrival, Room};
use shardbridge_core::time::Moment;

use super::outlet::STREAK;
use super::window::{Slot, Window};
use crate::shard::work::{Ending, SlotIndex};
use crate::topology::fence::UNFENCED;
use crate::topology::{PlacedLink, Topology};

pub(in crate::shard) struct Inlet {
    window: Window,
    /// Arrivals behind one whose route is at its `max_in_flight`, or whose routes have no memory.
    waiting: VecDeque<(Arrival, Moment)>,
    waiting_bytes: usize,
    /// The fencing token that its link was opened under.
    token: u64,
    /// Whether a message has been given up, which only a new connection brings again.
    must_reconnect: bool,
    /// Whether it may take a message beyond its limits, as all that it holds has been refused.
    needs_witness: bool,
    acknowledged: u64,
}

impl Inlet {
    pub fn new(link: &PlacedLink) -> Self {
        Self {
            window: Window::new(link.plan.ordered_acks),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            token: UNFENCED,
            must_reconnect: false,
            needs_witness: false,
            acknowledged: 0,
        }
    }

    /// How many messages have left the window so far.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Leaves all that is unacknowledged to the source.
    pub fn void(&mut self) {
        self.window.void();
        self.waiting.clear();
        self.waiting_bytes = 0;
    }

    /// Follows a reload that has moved the receivers of the messages that still wait.
    pub fn renumber(&mut self, old: &PlacedLink, new: &PlacedLink) {
        for (arrival, _) in &mut self.waiting {
            let ids = arrival
                .receivers
                .iter()
                .filter_map(|&position| old.plan.receivers.get(usize::from(position)));
            let positions =
                ids.filter_map(|was| new.plan.receivers.iter().position(|is| is.id == was.id));
            arrival.receivers = positions.map(|position| position as u16).collect();
        }
    }

    #[inline]
    pub fn complete(&mut self, slot: SlotIndex, ending: Ending) {
        if ending == Ending::Abandoned && !self.window.is_void(slot) {
            self.void();
            self.must_reconnect = true;
        }
        self.window.complete(slot);
    }

    pub fn trim(&mut self) {
        self.window.trim();
    }

    pub fn window(&self) -> &Window {
        &self.window
    }

    pub fn follow(&mut self, link: &PlacedLink) {
        self.window.set_ordered(link.plan.ordered_acks);
    }

    #[inline]
    pub fn token(&self) -> u64 {
        self.token
    }

    pub fn set_token(&mut self, token: u64) {
        self.token = token;
    }

    pub fn take_must_reconnect(&mut self) -> bool {
        std::mem::take(&mut self.must_reconnect)
    }

    #[inline]
    pub fn needs_witness(&self) -> bool {
        self.needs_witness
    }

    /// Lets one more message in, if it is at a limit and all that it holds has been refused.
    pub fn consider_witness(&mut self, link: &PlacedLink, topology: &Topology) {
        let held = self.window.len();
        self.needs_witness = false;
        if (1..STREAK as usize).contains(&held) && (self.len() > held || !self.room(link).is_open())
        {
            let legs = link
                .routes()
                .flat_map(|route| topology.routes[route].legs.iter());
            let bindings = legs.map(|&leg| &topology.bindings[topology.leg(leg).binding_index]);
            self.needs_witness = bindings
                .map(|binding| binding.vitals.aside())
                .sum::<usize>()
                >= held;
        }
    }

    #[inline]
    pub fn first_waiting(&self) -> Option<&Arrival> {
        self.waiting.front().map(|(arrival, _)| arrival)
    }

    pub fn waiting_len(&self) -> usize {
        self.waiting.len()
    }

    pub fn keep_waiting(&mut self, arrival: Arrival, now: Moment) {
        self.waiting_bytes += arrival.envelope.size_bytes();
        self.waiting.push_back((arrival, now));
    }

    /// The first that waits, and when it arrived.
    pub fn take_waiting(&mut self) -> Option<(Arrival, Moment)> {
        let (arrival, received) = self.waiting.pop_front()?;
        self.waiting_bytes -= arrival.envelope.size_bytes();
        Some((arrival, received))
    }

    #[inline(always)]
    pub fn open(&mut self, slot: Slot) -> SlotIndex {
        self.needs_witness = false;
        self.window.open(slot)
    }

    /// Counts more bytes for a message that its route has made larger.
    pub fn grow(&mut self, slot: SlotIndex, size_bytes: usize) {
        self.window.grow(slot, size_bytes);
    }

    /// Removes the next message that may be acknowledged.
    #[inline]
    pub fn pop_safe(&mut self) -> Option<Slot> {
        let slot = self.window.pop_safe()?;
        self.acknowledged += 1;
        Some(slot)
    }

    pub fn check_invariants(&self) {
        self.window.check_invariants();
        let sizes = self
            .waiting
            .iter()
            .map(|(arrival, _)| arrival.envelope.size_bytes());
        assert_eq!(
            self.waiting_bytes,
            sizes.sum::<usize>(),
            "an inlet counts the bytes that wait"
        );
    }

    pub fn len(&self) -> usize {
        self.window.len() + self.waiting.len()
    }

    /// What it has unacknowledged.
    pub fn held(&self) -> Room {
        Room {
            messages: self.len(),
            bytes: self.window.size_bytes() + self.waiting_bytes,
        }
    }

    pub fn room(&self, link: &PlacedLink) -> Room {
        let (held, least) = (
            self.held(),
            usize::from(self.needs_witness && self.waiting.is_empty()),
        );
        Room {
            messages: link
                .window
                .messages
                .saturating_sub(held.messages)
                .max(least),
            bytes: link.window.bytes.saturating_sub(held.bytes).max(least),
        }
    }
}

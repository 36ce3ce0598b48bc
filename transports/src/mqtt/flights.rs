//! The messages that await the broker's answer, by packet id.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use shardbridge_core::ports::Ticket;

#[derive(Clone, Copy)]
pub struct Flight {
    pub ticket: Ticket,
    pub serial: u64,
    /// Where its packet starts in the output.
    pub position: u64,
}

/// The flights of one QoS, whose packet ids follow one another round a range.
pub struct Flights {
    ids: RangeInclusive<u16>,
    /// How far into the range the id of `flights[0]` is.
    start: usize,
    /// `None` where a later message was answered before an earlier one.
    flights: VecDeque<Option<Flight>>,
}

impl Flights {
    pub fn new(ids: RangeInclusive<u16>) -> Self {
        Self {
            ids,
            start: 0,
            flights: VecDeque::new(),
        }
    }

    #[inline]
    fn wrap(&self, offset: usize) -> usize {
        offset.checked_sub(self.ids.len()).unwrap_or(offset)
    }

    #[inline]
    pub fn next_id(&self, may_wrap: bool) -> Option<u16> {
        let end = self.start + self.flights.len();
        let used = if may_wrap { self.flights.len() } else { end };
        (used < self.ids.len()).then(|| self.ids.start() + self.wrap(end) as u16)
    }

    #[inline]
    pub fn slot(&mut self, packet_id: u16) -> Option<&mut Option<Flight>> {
        if !self.ids.contains(&packet_id) {
            return None;
        }
        let index =
            self.wrap(usize::from(packet_id - self.ids.start()) + self.ids.len() - self.start);
        self.flights.get_mut(index)
    }

    #[inline(always)]
    pub fn remove(&mut self, packet_id: u16) -> Option<Flight> {
        let flight = self.slot(packet_id)?.take();
        while self
            .flights
            .pop_front_if(|flight| flight.is_none())
            .is_some()
        {
            self.start = self.wrap(self.start + 1);
        }
        flight
    }

    #[inline]
    pub fn push(&mut self, flight: Flight) {
        self.flights.push_back(Some(flight));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.flights.iter().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.flights.is_empty()
    }

    /// How many ids have been used, if they have not wrapped.
    pub fn used(&self) -> usize {
        self.start + self.flights.len()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Flight> {
        self.start = 0;
        self.flights.drain(..).flatten()
    }
}

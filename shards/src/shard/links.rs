//! The links that live on a shard, and their turns.

use shardbridge_core::ports::{Io, Link, LinkState, Room, Turn};

use super::gauge::{self, Gauge};
use super::lifecycle::Phase;
use super::outlet::{STREAK, Sink};
use super::tenure::{Role, Stage, Stillness};
use super::{Pass, Shard};
use crate::fence::Fence;
use crate::topology::Takers;

pub(super) struct Hosted {
    pub link: Box<dyn Link>,
    pub role: Role,
    pub stage: Stage,
    pub stillness: Stillness,
    pub receives: bool,
    /// Whether it had room when it was last polled, and brought nothing.
    pub is_dry: bool,
    /// Whether its room was closed when it was last polled.
    pub held_back: bool,
    pub gauge: Gauge,
    /// What it was last told about fetching.
    pub is_fetching: Option<bool>,
}

impl Shard {
    /// Lets a link read, and acts on what it brings. Returns how much that was.
    pub(super) fn poll_link(&mut self, index: usize, io: &mut dyn Io, pass: Pass<'_>) -> usize {
        self.tend(index, io, pass);
        self.steer_source(index, pass);
        let room = self.room(index, pass);
        let (room_left, outcome_count) =
            self.visit(index, room, io, pass, |link, turn| link.poll(turn));
        if let Some(hosted) = &mut self.links[index] {
            hosted.held_back = hosted.receives && !room_left.is_open();
            let was_dry = std::mem::replace(
                &mut hosted.is_dry,
                !hosted.held_back && self.arrivals.is_empty(),
            );
            if hosted.stage != Stage::Serving && !was_dry && !hosted.held_back {
                self.deadline = pass.now.moment;
            }
        }
        if self.outlets[index].has_timed_out(pass) {
            self.visit(index, Room::default(), io, pass, |link, turn| {
                link.send_timed_out(turn)
            });
        }

        let mut arrivals = std::mem::take(&mut self.arrivals);
        let arrival_count = arrivals.len();
        let start = if arrivals.is_empty() {
            pass.now.moment
        } else {
            pass.stopwatch(io)
        };
        self.admit(index, &mut arrivals, pass);
        self.arrivals = arrivals;
        if !self.tally.is_empty() {
            self.record_routing(start, pass.stopwatch(io));
        }
        self.gauge_source(index, arrival_count, pass);
        self.report_health(index, pass);
        arrival_count + outcome_count
    }

    /// Has a queue fetch only while its messages can go somewhere, and lets a source bring evidence.
    fn steer_source(&mut self, index: usize, pass: Pass<'_>) {
        let (placed, inlet) = (&pass.topology.links[index], &mut self.inlets[index]);
        let Some(hosted) = self.links[index].as_mut().filter(|hosted| hosted.receives) else {
            if !placed.plan.per_shard {
                placed.vitals.set_demand(Takers::None, false, false);
            }
            return;
        };
        let held = inlet.window.len();
        inlet.needs_witness = false;
        if (1..STREAK as usize).contains(&held)
            && (inlet.len() > held || !inlet.room(placed).is_open())
        {
            let targets = placed
                .routes()
                .flat_map(|route| pass.topology.routes[route as usize].targets.iter());
            let bindings = targets.map(|&target| {
                &pass.topology.bindings[pass.topology.target(target).binding_index as usize]
            });
            inlet.needs_witness = bindings
                .map(|binding| binding.vitals.aside())
                .sum::<usize>()
                >= held;
        }
        if placed.can_wait {
            let (takers, is_wanted) = gauge::demand(placed, &self.pauses, pass.topology);
            if hosted.is_fetching.replace(is_wanted) != Some(is_wanted) {
                hosted.link.set_fetching(is_wanted);
            }
            let is_worn = hosted
                .gauge
                .is_worn(hosted.link.redeliveries(), inlet.len());
            if placed.vitals.set_demand(takers, is_worn, !is_wanted) && placed.sends_elsewhere {
                self.exits.handoff.ring_all();
            }
        }
    }

    /// Tells the lanes of a source that cannot wait how long they may keep it waiting.
    fn gauge_source(&mut self, index: usize, arrivals: usize, pass: Pass<'_>) {
        let placed = &pass.topology.links[index];
        let Some(hosted) = self.links[index]
            .as_mut()
            .filter(|hosted| hosted.receives && !placed.can_wait)
        else {
            return;
        };
        let window = Room {
            messages: placed.window.messages.min(hosted.link.source_window()),
            ..placed.window
        };
        let patience =
            (hosted.gauge).patience(arrivals, self.inlets[index].held(), window, pass.now.moment);
        let before = placed.vitals.patience();
        if patience != before {
            placed.vitals.set_patience(patience);
            if patience < before / 2 && placed.sends_elsewhere {
                self.exits.handoff.ring_all();
            }
        }
    }

    /// Tells the sources whether a link can send.
    fn report_health(&mut self, index: usize, pass: Pass<'_>) {
        let (placed, reported) = (&pass.topology.links[index], &mut self.reported[index]);
        // While another replica has the session, a stand-in opens once there is something to send.
        let is_elsewhere =
            |fence: &Fence| fence.is_decided() && fence.token(pass.now.moment).is_none();
        let is_usable = self.links[index].as_ref().map_or_else(
            || placed.fence.as_deref().is_some_and(is_elsewhere),
            |hosted| matches!(hosted.link.state(), LinkState::Up | LinkState::Exhausted),
        );
        if is_usable != std::mem::replace(&mut reported.is_usable, is_usable) {
            reported.has_failed = !is_usable && reported.has_been_up;
            reported.unusable_since = Some(pass.now.moment).filter(|_| !is_usable);
            placed.vitals.turn_usable(is_usable);
            self.exits.handoff.ring_all();
        }
        if !is_usable {
            reported.unusable_since.get_or_insert(pass.now.moment);
        }
        reported.has_been_up = self.links[index].is_some() && (reported.has_been_up || is_usable);
    }

    #[inline]
    fn room(&self, index: usize, pass: Pass<'_>) -> Room {
        if matches!(self.phase, Phase::Closing(_)) || self.is_held() {
            return Room::default();
        }
        let placed = &pass.topology.links[index];
        if placed.receives() && placed.routes().all(|route| self.pauses.is_closed(route)) {
            return Room::default();
        }
        self.inlets[index].room(placed)
    }

    /// Offers a link what waits for it.
    pub(super) fn pump_link(&mut self, index: usize, pass: Pass<'_>) {
        let (outlet, hosted) = (&mut self.outlets[index], &mut self.links[index]);
        let is_closed = hosted.is_none();
        let link = hosted
            .as_mut()
            .filter(|hosted| hosted.stage < Stage::Quieting);
        let wanted_link = outlet.wants_link();
        let mut sink = Sink {
            exits: &mut self.exits,
            lanes: &mut self.lanes,
            pass,
        };
        outlet.pump(link.map(|hosted| &mut *hosted.link as _), &mut sink);
        if is_closed && outlet.wants_link() && !wanted_link {
            self.deadline = pass.now.moment;
        }
    }

    /// Gives a link its acknowledgements, and lets it write.
    pub(super) fn flush_link(&mut self, index: usize, io: &mut dyn Io, pass: Pass<'_>) {
        self.drop_if_deposed(index, io, pass);
        if std::mem::take(&mut self.inlets[index].must_reconnect) {
            self.remove_link(index, io, pass);
        }
        let unblocked = self.acknowledge(index, pass);
        let (_, outcome_count) = self.visit(index, Room::default(), io, pass, |link, turn| {
            link.flush(turn)
        });
        let reopened = self.links[index]
            .as_ref()
            .is_some_and(|hosted| hosted.held_back)
            && self.room(index, pass).is_open();
        let due = if unblocked || reopened || outcome_count > 0 {
            pass.now.moment
        } else {
            self.outlets[index].deadline()
        };
        self.deadline = self.deadline.min(due);
        if self.links[index]
            .as_ref()
            .is_some_and(|hosted| hosted.stage != Stage::Serving)
        {
            self.tend(index, io, pass);
        }
    }

    /// Gives a link a [`Turn`] and settles the outcomes that it reports. Returns the room that it
    /// left, and the number of outcomes.
    fn visit(
        &mut self,
        index: usize,
        room: Room,
        io: &mut dyn Io,
        pass: Pass<'_>,
        action: impl FnOnce(&mut dyn Link, &mut Turn<'_>),
    ) -> (Room, usize) {
        let Some(hosted) = &mut self.links[index] else {
            return (room, 0);
        };
        let (arrivals, outcomes) = (&mut self.arrivals, &mut self.outcomes);
        let mut turn = Turn {
            now: pass.now,
            io,
            room,
            arrivals,
            outcomes,
            deadline: self.deadline,
        };
        action(&mut *hosted.link, &mut turn);
        self.deadline = turn.deadline;
        let report = (turn.room, self.outcomes.len());
        let mut sink = Sink {
            exits: &mut self.exits,
            lanes: &mut self.lanes,
            pass,
        };
        for (ticket, outcome) in self.outcomes.drain(..) {
            self.outlets[index].settle(ticket, outcome, &mut sink);
        }
        report
    }
}

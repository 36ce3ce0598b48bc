//! One link's place on a shard. Its messages stay here while its connection comes and goes.

use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::{
    Arrival, Io, Link, LinkSetup, LinkState, Outcome, Room, Ticket, Turn,
};
use shardbridge_core::time::Moment;

use super::connection::{Connection, Leaving, Role};
use super::health::Health;
use super::inlet::Inlet;
use super::outlet::{Outlet, Sink};
use super::window::Slot;
use crate::observe::metrics::LinkSnapshot;
use crate::shard::exits::Exits;
use crate::shard::mail::control::Milestones;
use crate::shard::pass::Pass;
use crate::topology::fence::UNFENCED;
use crate::topology::{LinkChange, LinkIndex, PlacedLink, Takers};

/// What the links of a shard share.
pub(super) struct Hosting {
    pub setup: LinkSetup,
    pub instance_id: String,
    /// Gives each slot and each connection a seed of its own.
    pub seeds: fastrand::Rng,
    pub arrivals: Vec<Arrival>,
    pub outcomes: Vec<(Ticket, Outcome)>,
}

pub(in crate::shard) struct LinkSlot {
    index: LinkIndex,
    connection: Option<Connection>,
    inlet: Inlet,
    outlet: Outlet,
    health: Health,
}

impl LinkSlot {
    pub(super) fn new(index: LinkIndex, placed: &PlacedLink, seed: u64) -> Self {
        Self {
            index,
            connection: None,
            inlet: Inlet::new(placed),
            outlet: Outlet::new(seed),
            health: Health::default(),
        }
    }

    #[inline(always)]
    pub fn inlet(&self) -> &Inlet {
        &self.inlet
    }

    #[inline(always)]
    pub fn inlet_mut(&mut self) -> &mut Inlet {
        &mut self.inlet
    }

    pub fn outlet(&self) -> &Outlet {
        &self.outlet
    }

    #[inline(always)]
    pub fn outlet_mut(&mut self) -> &mut Outlet {
        &mut self.outlet
    }

    #[inline(always)]
    pub fn health(&self) -> &Health {
        &self.health
    }

    pub(super) fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref()
    }

    pub(super) fn connection_mut(&mut self) -> Option<&mut Connection> {
        self.connection.as_mut()
    }

    pub(super) fn state(&self) -> LinkState<'_> {
        (self.connection()).map_or(LinkState::Closed, |connection| connection.link().state())
    }

    /// Lets the link read. Returns how many sends it has answered.
    pub(super) fn poll(
        &mut self,
        hosting: &mut Hosting,
        io: &mut dyn Io,
        sink: &mut Sink<'_>,
    ) -> usize {
        let pass = sink.pass;
        self.tend(hosting, io, sink);
        self.steer_source(sink);
        let (room_left, answers) = self.visit(self.room(pass), hosting, io, sink, |link, turn| {
            link.poll(turn)
        });
        if let Some(connection) = &mut self.connection {
            connection.note_poll(room_left, !hosting.arrivals.is_empty(), pass);
        }
        if self.outlet.has_timed_out(pass) {
            self.visit(Room::default(), hosting, io, sink, |link, turn| {
                link.send_timed_out(turn)
            });
        }
        answers
    }

    /// Tells the other shards how the link fares, after its `arrivals` have been admitted.
    pub fn publish_vitals(&mut self, arrivals: usize, exits: &mut Exits, pass: Pass<'_>) {
        let (placed, now) = (&pass.topology.links[self.index], pass.now.moment);
        if let Some(connection) = &mut self.connection
            && connection.receives()
            && !placed.can_wait
            && connection.gauge(placed, &self.inlet, arrivals, now)
            && placed.sends_elsewhere
        {
            exits.handoff().ring_all();
        }
        // While another replica has the session, a stand-in opens once there is something to send.
        let is_open = self.connection.is_some();
        let is_usable = if is_open {
            self.is_up()
        } else {
            stands_by(placed, now)
        };
        if self.health.note_use(is_open, is_usable, now) {
            placed.vitals.turn_usable(is_usable);
            exits.handoff().ring_all();
        }
    }

    /// Offers the link what waits for it.
    pub(super) fn pump(&mut self, sink: &mut Sink<'_>) {
        let was_content = self.connection.is_none() && !self.outlet.wants_link();
        let sending = self
            .connection
            .as_mut()
            .filter(|connection| connection.takes_sends());
        self.outlet.pump(sending.map(Connection::link_mut), sink);
        if was_content && self.outlet.wants_link() {
            sink.pass.wake_at_once();
        }
    }

    /// Acknowledges what is safe, shows each such message to `release`, and lets the link write.
    pub(super) fn flush(
        &mut self,
        hosting: &mut Hosting,
        io: &mut dyn Io,
        sink: &mut Sink<'_>,
        mut release: impl FnMut(&Slot, &mut Exits),
    ) {
        let pass = sink.pass;
        self.drop_if_deposed(io, sink);
        if self.inlet.take_must_reconnect() {
            self.disconnect(io, sink);
        }
        let acknowledged_before = self.inlet.acknowledged();
        while let Some(slot) = self.inlet.pop_safe() {
            if let (Some(connection), Some(receipt)) = (&mut self.connection, slot.receipt) {
                connection.link_mut().acknowledge(receipt);
            }
            release(&slot, sink.exits);
        }
        let is_unblocked =
            self.inlet.acknowledged() > acknowledged_before && self.inlet.first_waiting().is_some();
        let (_, answers) = self.visit(Room::default(), hosting, io, sink, |link, turn| {
            link.flush(turn)
        });
        let has_reopened =
            self.connection().is_some_and(Connection::is_held_back) && self.room(pass).is_open();
        if is_unblocked || has_reopened || answers > 0 {
            pass.wake_at_once();
        } else {
            pass.wake_at(self.outlet.deadline());
        }
        if self
            .connection()
            .is_some_and(|connection| !connection.is_serving())
        {
            self.tend(hosting, io, sink);
        }
    }

    /// Follows a reload from `old`. An engine that only redrives does not `receive`.
    pub(super) fn follow(
        &mut self,
        (old, new): (Option<&PlacedLink>, &PlacedLink),
        change: LinkChange,
        receive: bool,
        milestones: &Milestones,
    ) {
        let was_source = old.is_some_and(PlacedLink::receives);
        if receive && was_source != new.receives() {
            self.health.change_role(was_source, milestones);
        }
        if let (LinkChange::Adjusted, Some(connection), Some(old)) =
            (change, &mut self.connection, old)
        {
            connection.link_mut().adjust(&*new.plan.connector);
            self.inlet.renumber(old, new);
        }
    }

    pub(super) fn report_milestones(
        &mut self,
        receive: bool,
        milestones: &Milestones,
        pass: Pass<'_>,
    ) {
        let (placed, is_up) = (&pass.topology.links[self.index], self.is_up());
        let connection = self.connection.as_ref();
        let state = connection.map_or(LinkState::Closed, |connection| connection.link().state());
        self.health
            .report_break(&placed.plan.name, state, milestones);
        if receive && placed.receives() {
            let is_subscribed = is_up && connection.is_some_and(Connection::receives);
            let is_ready = is_subscribed || stands_by(placed, pass.now.moment);
            let has_ended = state == LinkState::Exhausted && self.inlet.len() == 0;
            self.health.report_source(is_ready, has_ended, milestones);
        }
    }

    pub(super) fn snapshot(&self, placed: &PlacedLink, receive: bool) -> Option<LinkSnapshot> {
        let (connection, link) = (self.connection(), self.connection().map(Connection::link));
        let state = match link {
            Some(link) => link.state(),
            None if placed.is_live && placed.is_transient() => LinkState::Down("standing by"),
            None if placed.is_live && receive => LinkState::Down("connecting"),
            None => return None,
        };
        Some(LinkSnapshot {
            name: placed.plan.name.clone(),
            is_standing_by: link.is_none() && placed.is_transient(),
            is_stand_in: connection.is_some_and(Connection::is_stand_in),
            down: match state {
                LinkState::Up | LinkState::Exhausted => None,
                LinkState::Down(cause) | LinkState::Broken(cause) => Some(cause.into()),
                LinkState::Closed => Some("closed".into()),
            },
            awaits_client: link.is_some_and(Link::awaits_client),
            retirement: match connection {
                Some(connection) if connection.receives() => connection.link().retirement(),
                // The replica that has the session reads by its own bridges.
                _ if placed.is_transient() => Retirement::Over,
                _ => Retirement::Open,
            },
            is_broken: matches!(state, LinkState::Broken(_)),
            unacknowledged: self.inlet.len() as u64,
            undelivered: self.outlet.len() as u64,
            broker_drops: link.and_then(Link::broker_drops),
            fields_adapted: link.map_or(0, Link::fields_adapted),
        })
    }

    fn is_up(&self) -> bool {
        matches!(self.state(), LinkState::Up | LinkState::Exhausted)
    }

    fn steer_source(&mut self, sink: &mut Sink<'_>) {
        let (pass, placed) = (sink.pass, &sink.pass.topology.links[self.index]);
        let Some(source) = self
            .connection
            .as_mut()
            .filter(|connection| connection.receives())
        else {
            if !placed.plan.per_shard {
                placed.vitals.set_demand(Takers::None, false, false);
            }
            return;
        };
        self.inlet.consider_witness(placed, pass.topology);
        if placed.can_wait && source.steer(placed, &self.inlet, pass) && placed.sends_elsewhere {
            sink.exits.handoff().ring_all();
        }
    }

    #[inline]
    fn room(&self, pass: Pass<'_>) -> Room {
        let (placed, orders) = (&pass.topology.links[self.index], pass.orders);
        let is_paused =
            || placed.receives() && placed.routes().all(|route| orders.pauses.is_closed(route));
        if orders.is_closing() || orders.is_held() || is_paused() {
            return Room::default();
        }
        self.inlet.room(placed)
    }

    /// Gives the link a [`Turn`] and settles the outcomes that it reports. Returns the room that it
    /// left, and the number of outcomes.
    fn visit(
        &mut self,
        room: Room,
        hosting: &mut Hosting,
        io: &mut dyn Io,
        sink: &mut Sink<'_>,
        action: impl FnOnce(&mut dyn Link, &mut Turn<'_>),
    ) -> (Room, usize) {
        let Some(connection) = &mut self.connection else {
            return (room, 0);
        };
        let mut turn = Turn {
            now: sink.pass.now,
            io,
            room,
            arrivals: &mut hosting.arrivals,
            outcomes: &mut hosting.outcomes,
            deadline: sink.pass.deadline(),
        };
        action(connection.link_mut(), &mut turn);
        sink.pass.wake_at(turn.deadline);
        let report = (turn.room, hosting.outcomes.len());
        for (ticket, outcome) in hosting.outcomes.drain(..) {
            self.outlet.settle(ticket, outcome, sink);
        }
        report
    }

    /// Opens, retires or drops the connection, as its fence and its work demand.
    fn tend(&mut self, hosting: &mut Hosting, io: &mut dyn Io, sink: &mut Sink<'_>) {
        let (pass, placed) = (sink.pass, &sink.pass.topology.links[self.index]);
        if self.connection().is_some_and(Connection::is_serving) && !placed.is_transient() {
            return;
        }
        self.drop_if_deposed(io, sink);
        if let Some(connection) = &mut self.connection
            && connection.is_serving()
            && connection.should_leave(placed, &self.outlet, pass)
        {
            connection.begin_leaving(pass);
        }
        while let Some(connection) = &mut self.connection {
            match connection.advance_leaving(self.index, &self.inlet, &self.outlet, pass) {
                Leaving::Nothing => break,
                Leaving::Stepped => {}
                Leaving::Ended => self.disconnect(io, sink),
            }
        }
        if self.connection.is_none()
            && let Some(role) = Role::for_vacancy(
                self.index,
                self.outlet.wants_link(),
                hosting.setup.receive,
                pass,
            )
        {
            self.connect(role, hosting, pass);
        }
        if let Some(hold) = self.connection().and_then(Connection::hold) {
            pass.wake_at(hold.fence.until());
        }
    }

    #[cold]
    fn connect(&mut self, role: Role, hosting: &mut Hosting, pass: Pass<'_>) {
        let (placed, is_stand_in) = (
            &pass.topology.links[self.index],
            matches!(role, Role::StandIn),
        );
        let setup = LinkSetup {
            seed: hosting.seeds.u64(..),
            receive: hosting.setup.receive && placed.takes_arrivals() && !is_stand_in,
            stand_in: is_stand_in.then(|| hosting.instance_id.clone()),
            ..hosting.setup.clone()
        };
        let connection = Connection::open(placed, role, setup, pass.now.moment);
        self.inlet
            .set_token(connection.hold().map_or(UNFENCED, |hold| hold.token));
        self.connection = Some(connection);
    }

    /// Drops an owner's connection, with all that it has queued, if its fence has lapsed.
    #[inline]
    fn drop_if_deposed(&mut self, io: &mut dyn Io, sink: &mut Sink<'_>) {
        // The turn's own time may be from before the process was paused.
        if let Some(hold) = self.connection().and_then(Connection::hold)
            && !hold.is_valid(io.now().moment)
        {
            let name = &sink.pass.topology.links[self.index].plan.name;
            tracing::warn!(
                token = hold.token,
                "{name}: the lease has ended, so the connection is dropped"
            );
            self.disconnect(io, sink);
        }
    }

    /// Ends the connection. Its open sends go out again, and its source keeps what is not acknowledged.
    fn disconnect(&mut self, io: &mut dyn Io, sink: &mut Sink<'_>) {
        if let Some(mut connection) = self.connection.take() {
            connection.link_mut().abort(io);
            self.inlet.void();
            self.outlet.interrupt(sink);
            sink.pass.wake_at_once();
        }
    }
}

/// Whether another replica has the link's session.
fn stands_by(placed: &PlacedLink, now: Moment) -> bool {
    (placed.fence.as_ref()).is_some_and(|fence| fence.is_decided() && fence.token(now).is_none())
}

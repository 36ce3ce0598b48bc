//! When a link is open, and as whom.
//!
//! An ordinary link is open for good. That of an exclusive session is open as itself only under a
//! [`Hold`]. It leaves in steps when the fence is released, and at once when the fence lapses. While
//! another replica has the session, a stand-in with another identity sends what is left to send.
//! A link that only sends for exclusive sources follows them in the same way.

use std::time::Duration;

use shardbridge_core::ports::{Link, LinkSetup, LinkState, Room};
use shardbridge_core::time::Moment;

use super::gauge::{self, Gauge};
use super::inlet::Inlet;
use super::outlet::Outlet;
use crate::shard::pass::{Pass, Phase};
use crate::topology::fence::Hold;
use crate::topology::{LinkIndex, PlacedLink, Step};

/// How long a leaving link waits for the next of its messages to settle.
const PATIENCE: Duration = Duration::from_secs(3);
const GOODBYE: Duration = Duration::from_secs(2);
/// How long a stand-in outlasts its work.
const STAND_IN_LINGER: Duration = Duration::from_secs(30);

/// Why a link is open.
pub(super) enum Role {
    /// It needs no fence.
    Resident,
    /// This replica owns its session.
    Owner(Hold),
    /// It sends for a session that is elsewhere.
    StandIn,
}

/// How far a link has got in leaving.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Departure {
    Serving,
    /// It takes no more messages, and settles those that it took.
    Draining,
    /// It only sends, for as long as other links may bring it messages.
    Lingering,
    /// It gets no more sends, and awaits the answers to those that it has.
    Quieting,
    Closing,
}

/// Tells how long some amount of work has stayed the same.
#[derive(Clone, Copy, Default)]
struct Stillness {
    amount: u64,
    since: Moment,
}

impl Stillness {
    fn new(now: Moment) -> Self {
        Self {
            amount: 0,
            since: now,
        }
    }

    /// When `amount` will have stayed the same for `span`.
    fn due(&mut self, amount: u64, span: Duration, now: Moment) -> Moment {
        if std::mem::replace(&mut self.amount, amount) != amount {
            self.since = now;
        }
        self.since + span
    }
}

impl Role {
    /// As whom a closed link should open now, if at all. An engine that only redrives does not `receive`.
    pub fn for_vacancy(
        index: LinkIndex,
        has_work: bool,
        receive: bool,
        pass: Pass<'_>,
    ) -> Option<Self> {
        let (placed, now) = (&pass.topology.links[index], pass.now.moment);
        let is_running = pass.orders.phase == Phase::Running;
        if !placed.is_live || pass.orders.suspends(index) || pass.orders.is_closing() {
            return None;
        }
        let Some(fence) = &placed.fence else {
            // The replica that has its sources may be connected under the same identity.
            if !placed.has_live_feeder(now) {
                let is_decided = placed.feeders.iter().all(|fence| fence.is_decided());
                return (has_work && is_decided).then_some(Self::StandIn);
            }
            return (has_work || (receive && is_running)).then_some(Self::Resident);
        };
        if is_running
            && (receive || has_work)
            && fence.token(now).is_some()
            && let Some(hold) = fence.hold(placed.receives(), now)
        {
            return Some(Self::Owner(hold));
        }
        (has_work && fence.is_decided()).then_some(Self::StandIn)
    }
}

/// What a leaving link has done when it was looked at.
pub(super) enum Leaving {
    Nothing,
    Stepped,
    Ended,
}

/// A link that is open.
pub(super) struct Connection {
    link: Box<dyn Link>,
    role: Role,
    departure: Departure,
    stillness: Stillness,
    receives: bool,
    /// Whether it had room when it was last polled, and brought nothing.
    is_dry: bool,
    /// Whether its room was closed when it was last polled.
    is_held_back: bool,
    gauge: Gauge,
    /// What it was last told about fetching.
    is_fetching: Option<bool>,
}

impl Connection {
    pub fn open(placed: &PlacedLink, role: Role, setup: LinkSetup, now: Moment) -> Self {
        Self {
            receives: setup.receive,
            link: placed.plan.connector.open(setup),
            role,
            departure: Departure::Serving,
            stillness: Stillness::new(now),
            is_dry: false,
            is_held_back: false,
            gauge: Gauge::default(),
            is_fetching: None,
        }
    }

    pub fn link(&self) -> &dyn Link {
        &*self.link
    }

    #[inline]
    pub fn link_mut(&mut self) -> &mut dyn Link {
        &mut *self.link
    }

    #[inline]
    pub fn hold(&self) -> Option<&Hold> {
        match &self.role {
            Role::Owner(hold) => Some(hold),
            _ => None,
        }
    }

    pub fn is_stand_in(&self) -> bool {
        matches!(self.role, Role::StandIn)
    }

    pub fn receives(&self) -> bool {
        self.receives
    }

    pub fn is_held_back(&self) -> bool {
        self.is_held_back
    }

    pub fn is_serving(&self) -> bool {
        self.departure == Departure::Serving
    }

    /// Whether it is leaving, and has settled all that it received.
    pub fn has_drained(&self) -> bool {
        self.departure >= Departure::Lingering
    }

    pub fn takes_sends(&self) -> bool {
        self.departure < Departure::Quieting
    }

    pub fn note_poll(&mut self, room_left: Room, has_brought_any: bool, pass: Pass<'_>) {
        self.is_held_back = self.receives && !room_left.is_open();
        let was_dry = std::mem::replace(&mut self.is_dry, !self.is_held_back && !has_brought_any);
        if !self.is_serving() && !was_dry && !self.is_held_back {
            pass.wake_at_once();
        }
    }

    /// Has a queue fetch only while its messages can go somewhere. True if that is news to its lanes.
    pub fn steer(&mut self, placed: &PlacedLink, inlet: &Inlet, pass: Pass<'_>) -> bool {
        let (takers, is_wanted) = gauge::demand(placed, &pass.orders.pauses, pass.topology);
        if self.is_fetching.replace(is_wanted) != Some(is_wanted) {
            self.link.set_fetching(is_wanted);
        }
        let is_worn = self.gauge.is_worn(self.link.redeliveries(), inlet.len());
        placed.vitals.set_demand(takers, is_worn, !is_wanted)
    }

    /// Tells the lanes of a source that cannot wait how long they may keep it waiting. True if they must hurry.
    pub fn gauge(
        &mut self,
        placed: &PlacedLink,
        inlet: &Inlet,
        arrivals: usize,
        now: Moment,
    ) -> bool {
        let window = Room {
            messages: placed.window.messages.min(self.link.source_window()),
            ..placed.window
        };
        let patience = self.gauge.patience(arrivals, inlet.held(), window, now);
        let before = placed.vitals.patience();
        if patience != before {
            placed.vitals.set_patience(patience);
        }
        patience < before / 2
    }

    pub fn should_leave(&mut self, placed: &PlacedLink, outlet: &Outlet, pass: Pass<'_>) -> bool {
        let now = pass.now.moment;
        let is_back = match (&self.role, &placed.fence) {
            (Role::Owner(hold), _) => return hold.fence.is_releasing(),
            (Role::Resident, _) => return !placed.has_live_feeder(now),
            (Role::StandIn, Some(fence)) => fence.token(now).is_some() && !fence.is_releasing(),
            (Role::StandIn, None) => placed.has_live_feeder(now),
        };
        let due = self.stillness.due(outlet.finished(), STAND_IN_LINGER, now);
        if due > now {
            pass.wake_at(due);
        }
        is_back || (due <= now && outlet.len() == 0)
    }

    pub fn begin_leaving(&mut self, pass: Pass<'_>) {
        if self.is_serving() {
            self.link.stop_receiving();
            (self.departure, self.stillness) =
                (Departure::Draining, Stillness::new(pass.now.moment));
            self.is_dry = !self.receives;
            pass.wake_at_once();
        }
    }

    pub fn advance_leaving(
        &mut self,
        index: LinkIndex,
        inlet: &Inlet,
        outlet: &Outlet,
        pass: Pass<'_>,
    ) -> Leaving {
        let (state, now) = (self.link.state(), pass.now.moment);
        let is_down = matches!(state, LinkState::Down(_));
        let mut sends_stall = || self.stillness.due(outlet.finished(), PATIENCE, now);
        let (is_done, due) = match self.departure {
            Departure::Serving => return Leaving::Nothing,
            Departure::Draining => (
                (self.is_dry && inlet.len() == 0) || is_down,
                self.stillness.due(inlet.acknowledged(), PATIENCE, now),
            ),
            Departure::Lingering if pass.orders.suspends(index) => match pass.orders.step() {
                Some(Step::CloseLinks) => (outlet.len() == 0 || is_down, sends_stall()),
                _ => (false, Moment::NEVER),
            },
            // The other sources of its fence wake the shard when they are done.
            Departure::Lingering => match &self.role {
                Role::Owner(hold) if hold.fence.is_releasing() => {
                    (!hold.fence.has_sources(), Moment::NEVER)
                }
                _ => (true, now),
            },
            Departure::Quieting => (outlet.open_sends() == 0, sends_stall()),
            Departure::Closing => (
                matches!(state, LinkState::Closed | LinkState::Broken(_)),
                self.stillness.due(0, GOODBYE, now),
            ),
        };
        if !is_done && now < due {
            pass.wake_at(due);
            return Leaving::Nothing;
        }
        self.stillness = Stillness::new(now);
        pass.wake_at_once();
        self.departure = match self.departure {
            Departure::Serving | Departure::Draining => {
                if let Role::Owner(hold) = &mut self.role {
                    hold.end_source();
                }
                Departure::Lingering
            }
            Departure::Lingering if is_done => Departure::Quieting,
            Departure::Lingering | Departure::Quieting => {
                self.link.close();
                Departure::Closing
            }
            Departure::Closing => return Leaving::Ended,
        };
        Leaving::Stepped
    }
}

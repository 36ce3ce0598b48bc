//! When a link is open, and as whom.
//!
//! An ordinary link is open for good. That of an exclusive session is open as itself only under a
//! [`Hold`]. It leaves in steps when the fence is released, and at once when the fence lapses. While
//! another replica has the session, a stand-in with another identity sends what is left to send.
//! A link that only sends for exclusive sources follows them in the same way.

use std::time::Duration;

use shardbridge_core::ports::{Io, LinkSetup, LinkState};
use shardbridge_core::time::Moment;

use super::lifecycle::Phase;
use super::links::Hosted;
use super::{Pass, Shard};
use crate::fence::Hold;
use crate::topology::PlacedLink;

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
pub(super) enum Stage {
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
pub(super) struct Stillness {
    amount: u64,
    since: Moment,
}

impl Stillness {
    pub fn new(now: Moment) -> Self {
        Self {
            amount: 0,
            since: now,
        }
    }

    /// When `amount` will have stayed the same for `span`.
    pub fn due(&mut self, amount: u64, span: Duration, now: Moment) -> Moment {
        if std::mem::replace(&mut self.amount, amount) != amount {
            self.since = now;
        }
        self.since + span
    }
}

impl Shard {
    /// Opens, retires or drops the link at `index`, as its fence and its work demand.
    #[inline]
    pub(super) fn tend(&mut self, index: usize, io: &mut dyn Io, pass: Pass<'_>) {
        let placed = &pass.topology.links[index];
        let is_settled = |hosted: &Hosted| hosted.stage == Stage::Serving && !placed.is_transient();
        if !self.links[index].as_ref().is_some_and(is_settled) {
            self.tend_transient(index, placed, io, pass);
        }
    }

    fn tend_transient(
        &mut self,
        index: usize,
        placed: &PlacedLink,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        self.drop_if_deposed(index, io, pass);
        if self.links[index]
            .as_ref()
            .is_some_and(|hosted| hosted.stage == Stage::Serving)
            && self.should_leave(index, placed, pass)
        {
            self.begin_leaving(index, pass);
        }
        while self.advance_leaving(index, io, pass) {}
        if self.links[index].is_none()
            && let Some(role) = self.vacant_role(index, placed, pass)
        {
            self.open_link(index, placed, role, pass.now.moment);
        }
        if let Some(Hosted {
            role: Role::Owner(hold),
            ..
        }) = &self.links[index]
        {
            self.deadline = self.deadline.min(hold.fence.until());
        }
    }

    /// Drops an owner's link, with all that it has queued, if its fence has lapsed.
    #[inline]
    pub(super) fn drop_if_deposed(&mut self, index: usize, io: &mut dyn Io, pass: Pass<'_>) {
        // The turn's own time may be from before the process was paused.
        if let Some(Hosted {
            role: Role::Owner(hold),
            ..
        }) = &self.links[index]
            && !hold.is_valid(io.now().moment)
        {
            let name = &pass.topology.links[index].plan.name;
            tracing::warn!(
                token = hold.token,
                "{name}: the lease has ended, so the connection is dropped"
            );
            self.remove_link(index, io, pass);
        }
    }

    fn vacant_role(&self, index: usize, placed: &PlacedLink, pass: Pass<'_>) -> Option<Role> {
        let (now, has_work) = (pass.now.moment, self.outlets[index].wants_link());
        let is_running = matches!(self.phase, Phase::Running);
        let is_suspended = self
            .reloading
            .as_ref()
            .is_some_and(|reloading| reloading.suspends(index));
        if !placed.is_live || is_suspended || matches!(self.phase, Phase::Closing(_)) {
            return None;
        }
        let Some(fence) = &placed.fence else {
            // The replica that has its sources may be connected under the same identity.
            if !placed.has_live_feeder(now) {
                let is_decided = placed.feeders.iter().all(|fence| fence.is_decided());
                return (has_work && is_decided).then_some(Role::StandIn);
            }
            // An engine that only redrives opens a link when it has something for it.
            let is_wanted = self.setup.receive && is_running;
            return (has_work || is_wanted).then_some(Role::Resident);
        };
        if is_running
            && (self.setup.receive || has_work)
            && fence.token(now).is_some()
            && let Some(hold) = fence.hold(placed.receives(), now)
        {
            return Some(Role::Owner(hold));
        }
        (has_work && fence.is_decided()).then_some(Role::StandIn)
    }

    fn should_leave(&mut self, index: usize, placed: &PlacedLink, pass: Pass<'_>) -> bool {
        let (Some(hosted), now) = (&mut self.links[index], pass.now.moment) else {
            return false;
        };
        let is_back = match (&hosted.role, &placed.fence) {
            (Role::Owner(hold), _) => return hold.fence.is_releasing(),
            (Role::Resident, _) => return !placed.has_live_feeder(now),
            (Role::StandIn, Some(fence)) => fence.token(now).is_some() && !fence.is_releasing(),
            (Role::StandIn, None) => placed.has_live_feeder(now),
        };
        let outlet = &self.outlets[index];
        let due = hosted
            .stillness
            .due(outlet.finished(), STAND_IN_LINGER, now);
        if due > now {
            self.deadline = self.deadline.min(due);
        }
        is_back || (due <= now && outlet.len() == 0)
    }

    pub(super) fn begin_leaving(&mut self, index: usize, pass: Pass<'_>) {
        if let Some(hosted) = self.links[index]
            .as_mut()
            .filter(|hosted| hosted.stage == Stage::Serving)
        {
            hosted.link.stop_receiving();
            (hosted.stage, hosted.stillness) = (Stage::Draining, Stillness::new(pass.now.moment));
            hosted.is_dry = !hosted.receives;
            self.deadline = pass.now.moment;
        }
    }

    /// True if the link has taken a step.
    fn advance_leaving(&mut self, index: usize, io: &mut dyn Io, pass: Pass<'_>) -> bool {
        let (Some(hosted), now) = (&mut self.links[index], pass.now.moment) else {
            return false;
        };
        let (inlet, outlet, state) = (
            &self.inlets[index],
            &self.outlets[index],
            hosted.link.state(),
        );
        let (is_done, due) = match hosted.stage {
            Stage::Serving => return false,
            Stage::Draining => {
                let due = hosted.stillness.due(inlet.acknowledged(), PATIENCE, now);
                let is_drained =
                    (hosted.is_dry && inlet.len() == 0) || matches!(state, LinkState::Down(_));
                (is_drained, due)
            }
            // The other sources of its fence wake the shard when they are done.
            Stage::Lingering => match (
                &hosted.role,
                self.reloading
                    .as_ref()
                    .filter(|reloading| reloading.suspends(index)),
            ) {
                (_, Some(reloading)) if !reloading.is_closing_links() => (false, Moment::NEVER),
                (_, Some(_)) => (
                    outlet.len() == 0 || matches!(state, LinkState::Down(_)),
                    hosted.stillness.due(outlet.finished(), PATIENCE, now),
                ),
                (Role::Owner(hold), None) if hold.fence.is_releasing() => {
                    (!hold.fence.has_sources(), Moment::NEVER)
                }
                _ => (true, now),
            },
            Stage::Quieting => (
                outlet.open_sends() == 0,
                hosted.stillness.due(outlet.finished(), PATIENCE, now),
            ),
            Stage::Closing => (
                matches!(state, LinkState::Closed | LinkState::Broken(_)),
                hosted.stillness.due(0, GOODBYE, now),
            ),
        };
        if !is_done && now < due {
            self.deadline = self.deadline.min(due);
            return false;
        }
        (hosted.stillness, self.deadline) = (Stillness::new(now), now);
        match hosted.stage {
            Stage::Serving | Stage::Draining => {
                if let Role::Owner(hold) = &mut hosted.role {
                    hold.end_source();
                }
                hosted.stage = Stage::Lingering;
            }
            Stage::Lingering if is_done => hosted.stage = Stage::Quieting,
            Stage::Lingering | Stage::Quieting => {
                hosted.link.close();
                hosted.stage = Stage::Closing;
            }
            Stage::Closing => self.remove_link(index, io, pass),
        }
        true
    }

    #[cold]
    fn open_link(&mut self, index: usize, placed: &PlacedLink, role: Role, now: Moment) {
        let is_stand_in = matches!(role, Role::StandIn);
        let receives = self.setup.receive && placed.takes_arrivals() && !is_stand_in;
        self.serial = self.serial.wrapping_add(1);
        let link = placed.plan.connector.open(LinkSetup {
            seed: self.serial,
            receive: receives,
            stand_in: is_stand_in.then(|| self.instance_id.clone()),
            ..self.setup.clone()
        });
        self.inlets[index].token = match &role {
            Role::Owner(hold) => hold.token,
            _ => crate::fence::UNFENCED,
        };
        self.links[index] = Some(Hosted {
            link,
            role,
            stage: Stage::Serving,
            stillness: Stillness::new(now),
            receives,
            is_dry: false,
            held_back: false,
            gauge: Default::default(),
            is_fetching: None,
        });
    }

    /// Ends a link. Its open sends go out again, and its source keeps what is not acknowledged.
    pub(super) fn remove_link(&mut self, index: usize, io: &mut dyn Io, pass: Pass<'_>) {
        if let Some(mut hosted) = self.links[index].take() {
            hosted.link.abort(io);
            self.inlets[index].void();
            let (outlet, mut sink) = self.outlet(index, pass);
            outlet.interrupt(&mut sink);
            self.deadline = pass.now.moment;
        }
    }
}

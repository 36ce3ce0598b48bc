//! A shard's life apart from messages: commands, readiness, draining and closing.

use crossbeam_channel::Sender;
use shardbridge_core::ports::{Io, LinkState};
use shardbridge_core::time::Moment;

use super::{Pass, Shard};
use crate::control::{Command, Event, Milestones};
use crate::fence::Fence;
use crate::metrics::ShardSnapshot;

pub(super) enum Phase {
    Running,
    /// Receiving has stopped. The sender is dropped once all that was received is acknowledged.
    Draining(Option<Sender<()>>),
    /// The outbox is finishing. The sender is dropped once it has.
    Settling(Option<Sender<()>>),
    /// The links are saying goodbye, until this moment at most.
    Closing(Moment),
}

/// What has been reported of a link.
#[derive(Default)]
pub(super) struct Reported {
    pub ready: bool,
    ended: bool,
    broken: bool,
    pub is_usable: bool,
    pub unusable_since: Option<Moment>,
    /// Whether it has been up since it was opened, and whether it has gone down after that.
    pub has_been_up: bool,
    pub has_failed: bool,
}

impl Reported {
    /// Notes that a reload has made the link a source, or has ended that.
    pub fn reset(&mut self, was_source: bool, milestones: &Milestones) {
        if !was_source {
            milestones.source_added();
        } else if !self.ended {
            milestones.source_removed();
        }
        if was_source && !self.ready {
            milestones.source_ready();
        }
        // Readiness is about the sources that the router started with.
        (self.ready, self.ended, self.broken) = (true, false, false);
    }
}

impl Shard {
    pub(super) fn obey(&mut self, command: Command, io: &mut dyn Io) {
        let now = io.now();
        let topology = self.topology.clone();
        let pass = Pass {
            topology: &topology,
            now,
        };
        match command {
            Command::Snapshot(detail, reply) => {
                let cpu_time = io.cpu_time();
                // The reader may have given up waiting.
                let _ = reply.send(ShardSnapshot {
                    cpu_time,
                    ..self.snapshot(detail)
                });
            }
            Command::Ping(unseen) => drop(unseen),
            Command::Pause(route, is_paused) => self.pauses.set(route, is_paused, pass.topology),
            Command::Tap(probe) => self.probes.push(probe),
            Command::Drain(drained) => {
                self.links
                    .iter_mut()
                    .flatten()
                    .for_each(|hosted| hosted.link.stop_receiving());
                self.phase = Phase::Draining(Some(drained));
            }
            Command::Settle(settled) => {
                self.outbox.begin_stop(pass.now.moment);
                self.phase = Phase::Settling(Some(settled));
            }
            Command::Redrive(batch, answers) => match &mut self.reloading {
                Some(reloading) => reloading.deferred.push(Command::Redrive(batch, answers)),
                None => self.redrive(batch, &answers, pass),
            },
            Command::Reload(transition, step, busy) => {
                self.begin_step(transition, step, busy, io, pass)
            }
            Command::Close(grace) => {
                self.links
                    .iter_mut()
                    .flatten()
                    .for_each(|hosted| hosted.link.close());
                self.phase = Phase::Closing(pass.now.moment + grace);
            }
        }
    }

    /// Reports what this turn has reached. True once the shard is done. `at_rest` means that no
    /// link wants another turn at once, as one with more to hand over would.
    pub(super) fn advance_phase(&mut self, at_rest: bool, pass: Pass<'_>) -> bool {
        self.report_milestones(pass);
        match &mut self.phase {
            Phase::Running => false,
            Phase::Draining(drained) => {
                // What waits in front of an empty window does so for a paused route, and stays at its source.
                if at_rest && self.inlets.iter().all(|inlet| inlet.window.len() == 0) {
                    *drained = None;
                }
                false
            }
            Phase::Settling(settled) => {
                if self.outbox.try_settle(pass.now.moment) {
                    *settled = None;
                }
                false
            }
            Phase::Closing(deadline) => {
                let is_over = |state| matches!(state, LinkState::Closed | LinkState::Broken(_));
                *deadline <= pass.now.moment
                    || self
                        .links
                        .iter()
                        .flatten()
                        .all(|hosted| is_over(hosted.link.state()))
            }
        }
    }

    fn report_milestones(&mut self, pass: Pass<'_>) {
        for &index in &self.hosted {
            let (hosted, placed) = (&self.links[index], &pass.topology.links[index]);
            let state = hosted
                .as_ref()
                .map_or(LinkState::Closed, |hosted| hosted.link.state());
            let reported = &mut self.reported[index];
            let first_time = |reported: &mut bool| !std::mem::replace(reported, true);
            if let LinkState::Broken(cause) = state
                && first_time(&mut reported.broken)
            {
                self.milestones
                    .announce(Event::Failed(format!("{}: {cause}", placed.plan.name)));
            }
            if !(self.setup.receive && placed.receives()) {
                continue;
            }
            let is_subscribed = hosted.as_ref().is_some_and(|hosted| hosted.receives)
                && matches!(state, LinkState::Up | LinkState::Exhausted);
            let stands_by =
                |fence: &Fence| fence.is_decided() && fence.token(pass.now.moment).is_none();
            if !reported.ready && (is_subscribed || placed.fence.as_deref().is_some_and(stands_by))
            {
                reported.ready = true;
                self.milestones.source_ready();
            }
            if state == LinkState::Exhausted
                && self.inlets[index].len() == 0
                && first_time(&mut reported.ended)
            {
                self.milestones.source_ended();
            }
        }
        self.milestones
            .check_end(|| self.outbox.account.quotas().is_empty(pass.topology));
    }
}

//! The three ends of a message: delivered, filtered or dead-lettered. Each is counted here, and
//! nothing else tells a source that its message is safe.

pub(crate) mod dead_letter;

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::{Fault, ScratchRange};
use shardbridge_core::routing::{Disposal, Redo};
use shardbridge_core::time::Moment;
use typed_index_collections::TiVec;

use self::dead_letter::{Claim, PendingLetters};
use super::mail::handoff::Handoff;
use super::mail::writer::Writer;
use super::pass::Pass;
use super::work::{Delivery, Ending, Job, Message, Origin, Waiter};
use crate::observe::metrics::{Detail, LegTally, RouteMetrics, RouteSnapshot, Stage};
use crate::observe::trace::{Context, Outcome, Tracer};
use crate::store::{DeadLetter, FailedIn, StoreError, original_of};
use crate::topology::{LegIndex, RouteIndex, Topology};

/// The ways by which a message, or the news of its end, leaves a shard.
pub(super) struct Exits {
    handoff: Handoff,
    writer: Box<dyn Writer + Send>,
    letters: PendingLetters,
    metrics: TiVec<RouteIndex, RouteMetrics>,
    legs: TiVec<LegIndex, LegTally>,
    /// For messages that no route takes.
    unclaimed: RouteMetrics,
    tracer: Option<Tracer>,
}

impl Exits {
    pub fn new(handoff: Handoff, writer: Box<dyn Writer + Send>, tracer: Option<Tracer>) -> Self {
        Self {
            handoff,
            writer,
            letters: PendingLetters::default(),
            metrics: TiVec::new(),
            legs: TiVec::new(),
            unclaimed: RouteMetrics::default(),
            tracer,
        }
    }

    /// Follows a change from `old`, if there was one, to `topology`.
    pub fn adopt(&mut self, old: Option<&Topology>, topology: &Topology) {
        let new_metrics = || RouteMetrics::new(topology.latency_buckets.clone());
        self.metrics.resize_with(topology.routes.len(), new_metrics);
        self.legs.resize(topology.legs.len(), LegTally::default());
        // Whoever reads the histograms has had one reload's time to take their last values.
        for (route, placed) in old.iter().flat_map(|old| old.routes.iter_enumerated()) {
            if !placed.is_live && !topology.routes[route].is_live {
                self.metrics[route].forget_latency();
            }
        }
    }

    #[inline(always)]
    pub fn handoff(&mut self) -> &mut Handoff {
        &mut self.handoff
    }

    pub fn writer(&mut self) -> &mut dyn Writer {
        &mut *self.writer
    }

    #[inline]
    pub fn letters(&self) -> &PendingLetters {
        &self.letters
    }

    #[inline(always)]
    pub fn metrics(&mut self, route: RouteIndex) -> &mut RouteMetrics {
        &mut self.metrics[route]
    }

    #[inline(always)]
    pub fn tracer(&mut self) -> Option<&mut Tracer> {
        self.tracer.as_mut()
    }

    pub fn legs(&self) -> &TiVec<LegIndex, LegTally> {
        &self.legs
    }

    /// The counts of the messages that no route took, if there were any.
    pub fn unclaimed(&mut self, detail: Detail) -> Option<RouteSnapshot> {
        (self.unclaimed.counts.received > 0).then(|| self.unclaimed.snapshot("", detail))
    }

    /// Starts to write the dead letters that wait.
    pub fn write_letters(&mut self, pass: Pass<'_>) {
        pass.wake_at(self.letters.flush(&mut *self.writer, pass.now.moment));
    }

    /// Takes the writer's answer. Counts the letters that are now on disk, and lets their sources go.
    pub fn letters_written(
        &mut self,
        letters: Vec<DeadLetter>,
        result: Result<(), StoreError>,
        now: Moment,
    ) {
        for (claim, code) in self.letters.take_answer(letters, result, now) {
            let metrics =
                (claim.route).map_or(&mut self.unclaimed, |route| &mut self.metrics[route]);
            metrics.counts.dead_lettered[code as usize] += 1;
            self.handoff.complete(claim.origin, Ending::DeadLettered);
        }
    }

    #[inline(always)]
    pub fn end_delivered(&mut self, delivery: &Delivery, pass: Pass<'_>) {
        let metrics = &mut self.metrics[pass.topology.leg(delivery.leg).route];
        metrics.counts.delivered += 1;
        let tally = &mut self.legs[delivery.leg];
        (tally.delivered, tally.last_ending) = (tally.delivered + 1, pass.now.moment);
        metrics.record(
            Stage::TargetAck,
            pass.now.moment - delivery.message.received,
            1,
        );
        self.handoff.complete(delivery.message.origin, Ending::Safe);
        if self.tracer.is_some() {
            let outcome = match delivery.message.origin.waiter {
                Waiter::Outbox { .. } => Outcome::DeliveredFromOutbox,
                _ => Outcome::Delivered,
            };
            self.trace(delivery, outcome, pass);
        }
    }

    #[inline(never)]
    fn trace(&mut self, delivery: &Delivery, outcome: Outcome, pass: Pass<'_>) {
        if let Some(tracer) = &mut self.tracer
            && let Some(parent) = Context::sampled_in(&delivery.message.envelope)
        {
            let leg = pass.topology.leg(delivery.leg);
            let place = (&pass.topology.routes[leg.route].route, Some(&leg.binding));
            tracer.record(
                parent,
                place,
                [delivery.message.received, pass.now.moment],
                outcome,
            );
        }
    }

    #[inline]
    pub fn filter(&mut self, route: RouteIndex, origin: Origin, code: ReasonCode) {
        self.metrics[route].counts.filtered[code as usize] += 1;
        self.handoff.complete(origin, Ending::Filtered);
    }

    /// Counts the copies of a fan-out that would have gone back to where their message has been.
    #[inline]
    pub fn count_looped(&mut self, route: RouteIndex, copies: usize) {
        if copies > 0 {
            let counts = &mut self.metrics[route].counts;
            counts.copies += copies as u64;
            counts.filtered[ReasonCode::Filtered as usize] += copies as u64;
        }
    }

    /// Gives up a message whose lease has ended. Its source is not acknowledged.
    #[cold]
    pub fn abandon(&mut self, route: RouteIndex, origin: Origin, deliveries: usize) {
        self.metrics[route].counts.abandoned += deliveries as u64;
        self.handoff.complete(origin, Ending::Abandoned);
    }

    /// Ends a message that no route takes.
    #[cold]
    pub fn end_unclaimed(
        &mut self,
        message: Message,
        reason: Reason,
        payload: Option<ScratchRange>,
        pass: Pass<'_>,
    ) {
        self.unclaimed.counts.received += 1;
        let claim = Claim {
            origin: message.origin,
            route: None,
        };
        self.letters.push(
            DeadLetter {
                payload,
                ..letter(message, "", reason, pass)
            },
            claim,
        );
    }

    /// Ends a message that its source could not make whole.
    #[cold]
    pub fn end_faulty(&mut self, job: Job, fault: Fault, pass: Pass<'_>) {
        let origin = job.message.origin;
        let letter = letter(
            job.message,
            &pass.topology.route(job.route).id,
            fault.reason,
            pass,
        );
        self.dispose(
            job.route,
            origin,
            DeadLetter {
                payload: fault.payload,
                ..letter
            },
            pass,
        );
    }

    /// Ends a message that its route has chosen to dead-letter.
    #[cold]
    pub fn end_unroutable(
        &mut self,
        job: Job,
        reason: Reason,
        binding: Option<u32>,
        pass: Pass<'_>,
    ) {
        let route = pass.topology.route(job.route);
        let claim = Claim {
            origin: job.message.origin,
            route: Some(job.route),
        };
        let binding = binding.map(|position| route.bindings[position as usize].id.clone());
        self.letters.push(
            DeadLetter {
                binding,
                ..letter(job.message, &route.id, reason, pass)
            },
            claim,
        );
    }

    /// Ends a delivery that its target will not take.
    #[cold]
    pub fn end_undeliverable(
        &mut self,
        mut delivery: Delivery,
        reason: Reason,
        attempts: u32,
        pass: Pass<'_>,
    ) {
        self.trace(&delivery, Outcome::Failed(reason.code), pass);
        // A redrive would send the token when it is long stale.
        delivery.message.strip_fence();
        self.legs[delivery.leg].last_ending = pass.now.moment;
        let leg = pass.topology.leg(delivery.leg);
        let origin = delivery.message.origin;
        let mut letter = DeadLetter {
            binding: Some(leg.binding.id.clone()),
            stage: FailedIn::Delivery,
            address: delivery.address.into_vec(),
            attempts,
            ..letter(
                delivery.message,
                &pass.topology.route(leg.route).id,
                reason,
                pass,
            )
        };
        if let Some(original) = original_of(&letter.envelope) {
            letter.envelope = original;
            letter.set_redo(Redo::All);
        } else if !pass.topology.route(leg.route).changes_messages() {
            letter.set_redo(Redo::Processors);
        }
        self.dispose(leg.route, origin, letter, pass);
    }

    fn dispose(&mut self, route: RouteIndex, origin: Origin, letter: DeadLetter, pass: Pass<'_>) {
        match pass
            .topology
            .route(route)
            .policy
            .disposal(letter.reason.code)
        {
            // A redrive that fails must not destroy what it was to rescue.
            Disposal::Drop if !matches!(origin.waiter, Waiter::Redrive { .. }) => {
                self.filter(route, origin, letter.reason.code)
            }
            _ => self.letters.push(
                letter,
                Claim {
                    origin,
                    route: Some(route),
                },
            ),
        }
    }
}

fn letter(message: Message, route: &str, reason: Reason, pass: Pass<'_>) -> DeadLetter {
    DeadLetter {
        route: route.into(),
        binding: None,
        stage: FailedIn::Routing,
        address: Vec::new(),
        reason,
        attempts: 0,
        unix_ms: pass.now.unix_ms,
        serial: message.serial,
        key: message.key,
        envelope: message.envelope,
        payload: None,
    }
}

//! The three ends of a message: delivered, filtered or dead-lettered. Each is counted here, and
//! nothing else tells a source that its message is safe.

use shardbridge_core::plan::Disposal;
use shardbridge_core::ports::{Fault, ScratchRange};
use shardbridge_core::reason::{Reason, ReasonCode};

use super::Pass;
use super::dead_letter::{Claim, PendingLetters};
use crate::handoff::Handoff;
use crate::metrics::{RouteMetrics, Stage, TargetTally};
use crate::store::{self, DeadLetter};
use crate::work::{Delivery, Ending, Job, Message, Origin, Waiter};

pub(super) struct Exits {
    pub handoff: Handoff,
    pub letters: PendingLetters,
    /// By route.
    pub metrics: Vec<RouteMetrics>,
    pub targets: Vec<TargetTally>,
    /// For messages that no route takes.
    pub unclaimed: RouteMetrics,
}

impl Exits {
    #[inline(always)]
    pub fn end_delivered(&mut self, delivery: &Delivery, pass: Pass<'_>) {
        let metrics = &mut self.metrics[pass.topology.target(delivery.target).route as usize];
        metrics.counts.delivered += 1;
        let tally = &mut self.targets[delivery.target as usize];
        (tally.delivered, tally.last_ending) = (tally.delivered + 1, pass.now.moment);
        metrics.record(
            Stage::TargetAck,
            pass.now.moment - delivery.message.received,
            1,
        );
        self.handoff.complete(delivery.message.origin, Ending::Safe);
    }

    #[inline]
    pub fn filter(&mut self, route: u32, origin: Origin, code: ReasonCode) {
        self.metrics[route as usize].counts.filtered[code as usize] += 1;
        self.handoff.complete(origin, Ending::Filtered);
    }

    /// Counts the copies of a fan-out that would have gone back to where their message has been.
    #[inline]
    pub fn count_looped(&mut self, route: u32, copies: usize) {
        if copies > 0 {
            let counts = &mut self.metrics[route as usize].counts;
            counts.copies += copies as u64;
            counts.filtered[ReasonCode::Filtered as usize] += copies as u64;
        }
    }

    /// Gives up a message whose lease has ended. Its source is not acknowledged.
    #[cold]
    pub fn abandon(&mut self, route: u32, origin: Origin, deliveries: usize) {
        self.metrics[route as usize].counts.abandoned += deliveries as u64;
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
        // A redrive would send the token when it is long stale.
        delivery.message.strip_fence();
        self.targets[delivery.target as usize].last_ending = pass.now.moment;
        let target = pass.topology.target(delivery.target);
        let origin = delivery.message.origin;
        let letter = DeadLetter {
            binding: Some(target.binding.id.clone()),
            stage: store::Stage::Delivery,
            address: delivery.address.into_vec(),
            attempts,
            ..letter(
                delivery.message,
                &pass.topology.route(target.route).id,
                reason,
                pass,
            )
        };
        self.dispose(target.route, origin, letter, pass);
    }

    /// Counts a dead letter that is now on disk, and lets its source go.
    pub fn end_dead_lettered(&mut self, claim: Claim, code: ReasonCode) {
        let metrics = claim.route.map_or(&mut self.unclaimed, |route| {
            &mut self.metrics[route as usize]
        });
        metrics.counts.dead_lettered[code as usize] += 1;
        self.handoff.complete(claim.origin, Ending::DeadLettered);
    }

    fn dispose(&mut self, route: u32, origin: Origin, letter: DeadLetter, pass: Pass<'_>) {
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
        stage: store::Stage::Routing,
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

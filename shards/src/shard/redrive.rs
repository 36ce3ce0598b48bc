//! Redrive: dead letters go straight to their targets again, and whoever asked learns how each ended.

use crossbeam_channel::Sender;
use shardbridge_core::message::{Property, Reason, ReasonCode};
use shardbridge_core::routing::{Dispatch, Piece, Redo, Route, Verdict, Workspace};
use slab::Slab;

use super::ingress::Routing;
use super::mail::control::{Redrive, Redriven};
use super::pass::Pass;
use super::work::{Delivery, Ending, Job, Message, Origin, RedriveIndex, Waiter, serial_of_piece};
use crate::store::{DeadLetter, FailedIn};
use crate::topology::RouteIndex;
use crate::topology::fence::UNFENCED;

/// Callers that give up on a dead target leave their messages behind, up to this many.
const OPEN_MAX: usize = 8192;

struct Open {
    position: usize,
    answers: Sender<(usize, Redriven)>,
    awaited: usize,
    worst: Ending,
}

#[derive(Default)]
pub(super) struct Redrives(Slab<Open>);

impl Redrives {
    pub fn finish(&mut self, slot: RedriveIndex, ending: Ending) {
        let open = &mut self.0[slot.into()];
        (open.awaited, open.worst) = (open.awaited - 1, open.worst.max(ending));
        if open.awaited == 0 {
            let Open {
                position,
                answers,
                worst,
                ..
            } = self.0.remove(slot.into());
            let answer = match worst {
                Ending::Safe => Redriven::Delivered,
                Ending::Filtered => Redriven::Filtered,
                Ending::DeadLettered => Redriven::FailedAgain,
                Ending::Abandoned => Redriven::Skipped("its lease ended".into()),
            };
            // If the caller has gone, its entry stays in the queue.
            let _ = answers.send((position, answer));
        }
    }

    pub fn start(
        &mut self,
        batch: Vec<Redrive>,
        answers: &Sender<(usize, Redriven)>,
        next: &mut Routing<'_>,
        pass: Pass<'_>,
    ) {
        for (position, Redrive { mut letter, route }) in batch.into_iter().enumerate() {
            if let Some(route) = route {
                if !Self::is_renamed(&letter, &route, pass) {
                    letter.stage = FailedIn::Routing;
                }
                letter.route = route;
            }
            if letter.reason.code == ReasonCode::Expired {
                letter.envelope.remove_property(Property::ExpiresAt);
            }
            let open = Open {
                position,
                answers: answers.clone(),
                awaited: 1,
                worst: Ending::Safe,
            };
            if let Err(cause) = self.start_one(letter, open, next, pass) {
                let _ = answers.send((position, Redriven::Skipped(cause)));
            }
        }
    }

    /// Whether `route` has taken over the letter's binding from a route that is gone. The letter then goes to that
    /// binding alone, as the others have had it.
    fn is_renamed(letter: &DeadLetter, route: &str, pass: Pass<'_>) -> bool {
        let has_binding = |route| {
            let mut bindings = pass.topology.route(route).bindings.iter();
            bindings.any(|binding| Some(&binding.id) == letter.binding.as_ref())
        };
        pass.topology.route_named(&letter.route).is_none()
            && pass.topology.route_named(route).is_some_and(has_binding)
    }

    fn start_one(
        &mut self,
        letter: DeadLetter,
        open: Open,
        next: &mut Routing<'_>,
        pass: Pass<'_>,
    ) -> Result<(), String> {
        if self.0.len() >= OPEN_MAX {
            return Err("too many earlier redrives still wait for their targets".into());
        }
        let (route, binding) = Self::destination_of(&letter, pass)?;
        let (placed, serial) = (&pass.topology.routes[route], letter.serial);
        if pass.orders.pauses.is_paused(route) {
            return Err(format!(
                "the route {:?} is paused; resume it first",
                placed.route.id
            ));
        }
        let pieces = Self::decide(
            letter,
            &placed.route,
            binding,
            next.router.workspace(),
            pass,
        )?;
        let deliveries = pieces.iter().map(|piece| piece.dispatches.len().max(1));
        let awaited = deliveries.sum();
        let slot = RedriveIndex::from(self.0.insert(Open { awaited, ..open }));
        let origin = Origin {
            shard: pass.orders.shard as u16,
            waiter: Waiter::Redrive { slot },
        };
        let counts = &mut next.to.exits.metrics(route).counts;
        (counts.received, counts.copies) =
            (counts.received + 1, counts.copies + awaited as u64 - 1);
        (next.to.exits).count_looped(
            route,
            std::mem::take(&mut next.router.workspace().looped_copies),
        );

        for (number, piece) in pieces.into_iter().enumerate() {
            let message = Message {
                envelope: piece.envelope,
                origin,
                key: piece.key,
                serial: serial_of_piece(serial, number as u64),
                token: UNFENCED,
                received: pass.now.moment,
            };
            for Dispatch { binding, address } in piece.dispatches {
                let (message, leg) = (message.copy_for(origin), placed.legs[binding as usize]);
                next.egress.forward(
                    Delivery {
                        message,
                        leg,
                        address,
                    },
                    &mut next.to,
                    pass,
                );
            }
            let (exits, job) = (&mut *next.to.exits, Job { message, route });
            match piece.verdict {
                Verdict::Deliver | Verdict::Split(_) => {}
                Verdict::Filtered(reason) if is_chosen(&reason) => {
                    exits.filter(route, origin, reason.code)
                }
                Verdict::Filtered(reason) => exits.end_unroutable(job, reason, None, pass),
                Verdict::DeadLetter { reason, binding } => {
                    exits.end_unroutable(job, reason, binding, pass)
                }
            }
        }
        Ok(())
    }

    /// What today's route makes of the letter. Nothing counts as a repeat.
    fn decide(
        letter: DeadLetter,
        route: &Route,
        binding: Option<u32>,
        workspace: &mut Workspace,
        pass: Pass<'_>,
    ) -> Result<Vec<Piece>, String> {
        let redo = letter
            .redo()
            .filter(|redo| *redo == Redo::All || route.changes_messages());
        let (mut envelope, unix_ms) = (letter.envelope, pass.now.unix_ms);
        let key = binding.map_or_else(|| route.key(&envelope), |_| letter.key);
        let verdict = match (binding, redo) {
            (None, _) => route.decide(&mut envelope, unix_ms, workspace),
            (Some(binding), Some(redo)) => {
                route.decide_for(binding, redo, &mut envelope, unix_ms, workspace)
            }
            (Some(binding), None) => {
                let dispatch = route
                    .dispatch_to(binding, &envelope, workspace)
                    .map_err(|reason| reason.to_string())?;
                (
                    workspace.dispatches,
                    workspace.late_key,
                    workspace.looped_copies,
                ) = (vec![dispatch], None, 0);
                Verdict::Deliver
            }
        };
        let pieces = workspace.take_piece(envelope, verdict, key).into_leaves();
        // As a failure in routing, it would next go to the bindings that have it already.
        let failure = pieces.iter().find_map(|piece| match &piece.verdict {
            Verdict::Filtered(reason) if is_chosen(reason) => None,
            verdict => verdict.reason().filter(|_| binding.is_some()),
        });
        failure.map(ToString::to_string).map_or(Ok(pieces), Err)
    }

    /// The letter's route and, if it was past routing, the position of its binding.
    fn destination_of(
        letter: &DeadLetter,
        pass: Pass<'_>,
    ) -> Result<(RouteIndex, Option<u32>), String> {
        let topology = pass.topology;
        let Some(binding_id) = letter
            .binding
            .as_deref()
            .filter(|_| letter.stage == FailedIn::Delivery)
        else {
            let route = topology.route_named(&letter.route);
            return route
                .map(|route| (route, None))
                .ok_or_else(|| match letter.route.as_str() {
                    "" => "no route took it; name one to redrive it through".into(),
                    id => format!(
                        "the route {id:?} is not in the config; name another to redrive it through"
                    ),
                });
        };
        let leg = topology
            .binding_named(binding_id)
            .and_then(|binding| topology.leg_for(binding, &letter.route))
            .ok_or_else(|| format!("no route uses the binding {binding_id:?} any more"))?;

        let route = topology.leg(leg).route;
        let placed = &topology.routes[route];
        let position = placed
            .legs
            .iter()
            .position(|known| *known == leg)
            .expect("a route lists its legs");
        if letter.redo() == Some(Redo::All) && placed.route.id != letter.route {
            return Err(format!(
                "it has not been through the processors of the route {:?}, which no longer uses its binding; name another route to redrive it through",
                letter.route
            ));
        }
        Ok((route, Some(position as u32)))
    }
}

/// Only a filter or a rule may drop a letter: the policy must not destroy what is being rescued.
fn is_chosen(reason: &Reason) -> bool {
    matches!(reason.code, ReasonCode::Filtered | ReasonCode::Unmatched)
}

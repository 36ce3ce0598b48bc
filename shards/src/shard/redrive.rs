//! Redrive: dead letters go straight to their targets again, and whoever asked learns how each ended.

use crossbeam_channel::Sender;
use shardbridge_core::message::{Property, ReasonCode};
use shardbridge_core::routing::{Dispatch, Verdict};
use slab::Slab;

use super::ingress::Routing;
use super::mail::control::{Redrive, Redriven};
use super::pass::Pass;
use super::work::{Delivery, Ending, Job, Message, Origin, RedriveIndex, Waiter};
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
            letter.route = route.unwrap_or(letter.route);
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
        let (route, dispatch) = Self::destination_of(&letter, next, pass)?;
        let slot = RedriveIndex::from(self.0.insert(open));
        let origin = Origin {
            shard: pass.orders.shard as u16,
            waiter: Waiter::Redrive { slot },
        };
        let DeadLetter {
            envelope,
            key,
            serial,
            ..
        } = letter;
        let mut message = Message {
            envelope,
            origin,
            key,
            serial,
            token: UNFENCED,
            received: pass.now.moment,
        };
        next.to.exits.metrics(route).counts.received += 1;

        let placed = &pass.topology.routes[route];
        let dispatches = match dispatch {
            Some(dispatch) => vec![dispatch],
            None => {
                message.key = placed.route.key(&message.envelope);
                match placed.route.decide(
                    &mut message.envelope,
                    pass.now.unix_ms,
                    next.router.workspace(),
                ) {
                    Verdict::Deliver => {
                        next.to
                            .exits
                            .count_looped(route, next.router.workspace().looped_copies);
                        std::mem::take(&mut next.router.workspace().dispatches)
                    }
                    // Only a filter or a rule may drop it: the policy must not destroy what is being rescued.
                    Verdict::Filtered(reason)
                        if matches!(reason.code, ReasonCode::Filtered | ReasonCode::Unmatched) =>
                    {
                        next.to.exits.filter(route, origin, reason.code);
                        return Ok(());
                    }
                    Verdict::Filtered(reason) => {
                        next.to
                            .exits
                            .end_unroutable(Job { message, route }, reason, None, pass);
                        return Ok(());
                    }
                    Verdict::DeadLetter { reason, binding } => {
                        next.to
                            .exits
                            .end_unroutable(Job { message, route }, reason, binding, pass);
                        return Ok(());
                    }
                }
            }
        };
        message.key = message.key.or(next.router.workspace().late_key.take());
        self.0[slot.into()].awaited = dispatches.len();
        next.to.exits.metrics(route).counts.copies += dispatches.len() as u64 - 1;
        for Dispatch { binding, address } in dispatches {
            let message = message.copy_for(origin);
            next.egress.forward(
                Delivery {
                    message,
                    leg: placed.legs[binding as usize],
                    address,
                },
                &mut next.to,
                pass,
            );
        }
        Ok(())
    }

    /// The letter's route and, if it was past routing, its binding with today's address.
    fn destination_of(
        letter: &DeadLetter,
        next: &mut Routing<'_>,
        pass: Pass<'_>,
    ) -> Result<(RouteIndex, Option<Dispatch>), String> {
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
        let dispatch =
            placed
                .route
                .dispatch_to(position as u32, &letter.envelope, next.router.workspace());
        Ok((route, Some(dispatch.map_err(|reason| reason.to_string())?)))
    }
}

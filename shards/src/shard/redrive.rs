//! Redrive: dead letters go straight to their targets again, and whoever asked learns how each ended.

use crossbeam_channel::Sender;
use shardbridge_core::envelope::Property;
use shardbridge_core::reason::ReasonCode;
use shardbridge_core::routing::{Dispatch, Verdict};
use slab::Slab;

use super::{Pass, Shard};
use crate::control::{Redrive, Redriven};
use crate::fence::UNFENCED;
use crate::store::{DeadLetter, Stage};
use crate::work::{Delivery, Ending, Job, Message, Origin, Waiter};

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
    pub fn finish(&mut self, slot: u32, ending: Ending) {
        let open = &mut self.0[slot as usize];
        (open.awaited, open.worst) = (open.awaited - 1, open.worst.max(ending));
        if open.awaited == 0 {
            let Open {
                position,
                answers,
                worst,
                ..
            } = self.0.remove(slot as usize);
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
}

impl Shard {
    pub(super) fn redrive(
        &mut self,
        batch: Vec<Redrive>,
        answers: &Sender<(usize, Redriven)>,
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
            if let Err(cause) = self.redrive_one(letter, open, pass) {
                let _ = answers.send((position, Redriven::Skipped(cause)));
            }
        }
    }

    fn redrive_one(
        &mut self,
        letter: DeadLetter,
        open: Open,
        pass: Pass<'_>,
    ) -> Result<(), String> {
        if self.redrives.0.len() >= OPEN_MAX {
            return Err("too many earlier redrives still wait for their targets".into());
        }
        let (route, dispatch) = self.destination_of(&letter, pass)?;
        let slot = self.redrives.0.insert(open) as u32;
        let origin = Origin {
            shard: self.index as u16,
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
        self.exits.metrics[route as usize].counts.received += 1;

        let placed = &pass.topology.routes[route as usize];
        let dispatches = match dispatch {
            Some(dispatch) => vec![dispatch],
            None => {
                message.key = placed.route.key(&message.envelope);
                match placed.route.decide(
                    &mut message.envelope,
                    pass.now.unix_ms,
                    &mut self.workspace,
                ) {
                    Verdict::Deliver => {
                        self.exits.count_looped(route, self.workspace.looped_copies);
                        std::mem::take(&mut self.workspace.dispatches)
                    }
                    // Only a filter or a rule may drop it: the policy must not destroy what is being rescued.
                    Verdict::Filtered(reason)
                        if matches!(reason.code, ReasonCode::Filtered | ReasonCode::Unmatched) =>
                    {
                        self.exits.filter(route, origin, reason.code);
                        return Ok(());
                    }
                    Verdict::Filtered(reason) => {
                        self.exits
                            .end_unroutable(Job { message, route }, reason, None, pass);
                        return Ok(());
                    }
                    Verdict::DeadLetter { reason, binding } => {
                        self.exits
                            .end_unroutable(Job { message, route }, reason, binding, pass);
                        return Ok(());
                    }
                }
            }
        };
        message.key = message.key.or(self.workspace.late_key.take());
        self.redrives.0[slot as usize].awaited = dispatches.len();
        self.exits.metrics[route as usize].counts.copies += dispatches.len() as u64 - 1;
        for Dispatch { binding, address } in dispatches {
            let message = message.copy_for(origin);
            self.forward(
                Delivery {
                    message,
                    target: placed.targets[binding as usize],
                    address,
                },
                pass,
            );
        }
        Ok(())
    }

    /// The letter's route and, if it was past routing, its binding with today's address.
    fn destination_of(
        &mut self,
        letter: &DeadLetter,
        pass: Pass<'_>,
    ) -> Result<(u32, Option<Dispatch>), String> {
        let topology = pass.topology;
        let Some(binding_id) = letter
            .binding
            .as_deref()
            .filter(|_| letter.stage == Stage::Delivery)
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
        let target = topology
            .binding_named(binding_id)
            .and_then(|binding| topology.target_for(binding, &letter.route))
            .ok_or_else(|| format!("no route uses the binding {binding_id:?} any more"))?;

        let route = topology.target(target).route;
        let placed = &topology.routes[route as usize];
        let position = placed
            .targets
            .iter()
            .position(|known| *known == target)
            .expect("a route lists its targets");
        let dispatch =
            placed
                .route
                .dispatch_to(position as u32, &letter.envelope, &mut self.workspace);
        Ok((route, Some(dispatch.map_err(|reason| reason.to_string())?)))
    }
}

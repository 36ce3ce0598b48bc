//! Giving up the backlogs of a shared outbox and taking them over, as [`Custody`] decides.
//!
//! Both happen between two commits, and the next waits for them. So a backlog that is taken over comes before all that
//! this shard has yet to store, and until it has come nothing of its binding takes the direct path.

use std::collections::HashSet;
use std::sync::Arc;

use shardbridge_core::ports::database::Claim;

use super::Outbox;
use super::commit::CURRENT;
use super::custody::Custody;
use crate::shard::exits::Exits;
use crate::shard::flaw::Flaw;
use crate::shard::mail::writer::{Handover, Task};
use crate::shard::pass::Pass;
use crate::shard::work::Delivery;
use crate::store::StoreError;
use crate::store::outbox::{Inheritance, Receipt, Tenancy};
use crate::topology::fence::UNFENCED;
use crate::topology::{BindingIndex, RouteIndex, Topology};

/// What an outbox has if it is shared.
pub(super) struct Sharing {
    pub custody: Custody,
    /// What the database has yet to be told.
    pub handover: Handover,
    /// The bindings whose parts a commit has left out. Their sources must not be acknowledged.
    deposed: Vec<BindingIndex>,
    turnover: Turnover,
}

/// What the lanes and the outlets have to follow.
#[derive(Default)]
pub(in crate::shard) struct Turnover {
    /// The bindings that have been granted, and may have a backlog ahead of what waits in their lanes.
    pub granted: Vec<BindingIndex>,
    /// Those whose deliveries are another replica's to send.
    pub forsaken: Vec<BindingIndex>,
}

impl Sharing {
    pub fn new(tenancy: Arc<Tenancy>, shard: usize) -> Self {
        let custody = Custody::new(tenancy, shard);
        Self {
            custody,
            handover: Handover::default(),
            deposed: Vec::new(),
            turnover: Turnover::default(),
        }
    }

    pub fn has_handover(&self) -> bool {
        !(self.handover.released.is_empty() && self.handover.claims.is_empty())
    }

    /// Notes what a commit has found, and gives the routes whose messages may not have been stored.
    pub fn take_receipt(&mut self, receipt: &Receipt, topology: &Topology) -> Vec<RouteIndex> {
        for binding in receipt
            .lost
            .iter()
            .filter_map(|id| topology.binding_slot(id))
        {
            self.custody.note_loss(binding);
        }
        for binding in receipt
            .deposed
            .iter()
            .filter_map(|id| topology.binding_slot(id))
        {
            self.custody.note_refusal(binding, topology);
            self.deposed.push(binding);
        }
        let legs = self.deposed.iter().flat_map(|&binding| {
            topology
                .legs
                .iter()
                .filter(move |leg| leg.binding_index == binding)
        });
        legs.map(|leg| leg.route).collect()
    }
}

impl Outbox {
    /// What has changed hands, if anything has.
    #[inline]
    pub fn turnover(&mut self) -> Option<&mut Turnover> {
        let turnover = &mut self.sharing.as_mut()?.turnover;
        (turnover.granted.len() + turnover.forsaken.len() > 0).then_some(turnover)
    }

    /// Whether a delivery may leave its lane, as far as the backlogs of other replicas go.
    #[inline]
    pub fn is_open_to(&self, delivery: &Delivery, pass: Pass<'_>) -> bool {
        let (leg, token) = (pass.topology.leg(delivery.leg), delivery.message.token);
        // One that no claim will ever cover must go on, if only to be given up.
        token < self.own_drain(leg.binding_index).open_below
            || pass.topology.has_lapsed(leg.route, token, pass.now.moment)
            || (token == UNFENCED
                && (self.sharing.as_ref())
                    .is_some_and(|it| it.custody.is_fenced(leg.binding_index, pass.topology)))
    }

    /// Takes the writer's answer to a patrol.
    pub fn patrolled(&mut self, pass: Pass<'_>) {
        self.sharing
            .iter_mut()
            .for_each(|sharing| sharing.custody.end_patrol(pass.now.moment));
    }

    /// Goes through the bindings if their courses `may_differ`, and starts what the database has to do.
    pub(super) fn follow_custody(&mut self, may_differ: bool, exits: &mut Exits, pass: Pass<'_>) {
        let Some(mut sharing) = self.sharing.take() else {
            return;
        };
        let is_idle = self.journals[CURRENT].is_idle();
        if may_differ {
            self.steer(&mut sharing, is_idle, exits, pass);
        }
        let (journal, has_handover) = (&mut self.journals[CURRENT], sharing.has_handover());
        sharing.custody.drop_holds(is_idle && !has_handover, pass);
        if is_idle && has_handover && journal.try_begin(&mut sharing.handover.done, pass) {
            exits
                .writer()
                .submit(Task::Handover(std::mem::take(&mut sharing.handover)));
        }
        sharing.custody.patrol(exits.writer(), pass);
        self.sharing = Some(sharing);
    }

    fn steer(&mut self, sharing: &mut Sharing, is_idle: bool, exits: &mut Exits, pass: Pass<'_>) {
        let mut uncommitted = None;
        for (binding, placed) in pass.topology.bindings.iter_enumerated() {
            let course = sharing.custody.course(binding, pass);
            let drain = &mut self.drains[self.own_drains[binding]];
            drain.is_suspended = course.is_suspended;
            if course.ends_by.is_none() && course.claim.is_none() {
                continue;
            }
            let lingers_until = course
                .ends_by
                .filter(|end| drain.in_flight > 0 && *end > pass.now.moment);
            if !is_idle || lingers_until.is_some() {
                lingers_until.into_iter().for_each(|end| pass.wake_at(end));
                sharing.custody.put_off();
                continue;
            }
            let (handover, forsaken) = (&mut sharing.handover, &mut sharing.turnover.forsaken);
            handover.claims.retain(|claim| claim.binding != placed.id);
            if course.ends_by.is_some() {
                let uncommitted = uncommitted.get_or_insert_with(|| {
                    self.report_partial(pass);
                    self.intake.uncommitted(pass.topology)
                });
                self.disown(binding, uncommitted, exits, pass);
                sharing.custody.note_release(binding);
                sharing.deposed.retain(|other| *other != binding);
                handover.released.push(placed.id.clone());
                forsaken.extend(course.is_forsaken.then_some(binding));
            }
            if let Some(token) = course.claim {
                sharing.custody.note_claim(binding, token);
                handover.claims.push(Claim {
                    binding: placed.id.clone(),
                    token,
                    takes_over: !course.is_suspended || !Flaw::LateTakeover.is_planted(),
                });
            }
        }
    }

    /// Forgets what `binding` has stored and not handed out. It stays in the database, for the next claim.
    fn disown(
        &mut self,
        binding: BindingIndex,
        uncommitted: &HashSet<(BindingIndex, u64)>,
        exits: &mut Exits,
        pass: Pass<'_>,
    ) {
        let (drain, topology) = (&mut self.drains[self.own_drains[binding]], pass.topology);
        let mut abandon = |route: &str, count: u64| {
            if let Some(leg) = topology.leg_for(binding, route) {
                exits.metrics(topology.leg(leg).route).counts.abandoned += count;
            }
        };
        self.held_bytes -= drain.held_bytes;
        let (parts, unread) = drain.abandon(&mut self.progress);
        self.held_bytes += drain.held_bytes;
        let (mut records, mut bytes, mut twins) = (unread.messages, unread.bytes, 0);
        for (part, is_inherited) in parts {
            for stored in part.clone() {
                (records, bytes) = (records + 1, bytes + stored.bytes);
                // The delivery of a twin is counted when it ends, and an inherited one only once it has begun.
                if self.twins.give_up(binding, stored.stamp.serial) {
                    twins += 1;
                } else if !is_inherited {
                    abandon(&part.routes()[stored.route as usize], 1);
                }
            }
        }
        let unread_twins = self.twins.give_up_stored(binding, uncommitted);
        abandon(
            "",
            unread
                .messages
                .saturating_sub(unread.inherited + unread_twins),
        );
        let skipped = records - twins - unread_twins;
        drain.handed_out += skipped;
        self.quota.refund(binding, records, bytes);
        self.quota.pass_older(binding, drain.age, skipped);
    }

    /// Takes the writer's answer to a hand-over.
    pub fn handed_over(
        &mut self,
        handover: Handover,
        result: Result<Vec<Option<Inheritance>>, StoreError>,
        pass: Pass<'_>,
    ) {
        let journal = &mut self.journals[CURRENT];
        journal.end(result.as_ref().err(), pass.now.moment);
        let Some(mut sharing) = self.sharing.take() else {
            return;
        };
        match result {
            Ok(answers) => self.inherit(&mut sharing, &handover.claims, answers, pass),
            Err(_) => sharing.handover = handover,
        }
        self.sharing = Some(sharing);
    }

    fn inherit(
        &mut self,
        sharing: &mut Sharing,
        claims: &[Claim],
        answers: Vec<Option<Inheritance>>,
        pass: Pass<'_>,
    ) {
        let (topology, mut heirs) = (pass.topology, Vec::new());
        for (claim, answer) in claims.iter().zip(answers) {
            let Some(binding) = topology.binding_slot(&claim.binding) else {
                continue;
            };
            let Some(inheritance) = answer else {
                sharing.custody.note_refusal(binding, topology);
                continue;
            };
            sharing.custody.note_grant(binding);
            sharing.turnover.granted.push(binding);
            sharing.turnover.forsaken.retain(|other| *other != binding);
            let (
                index,
                Inheritance {
                    messages, bytes, ..
                },
            ) = (self.own_drains[binding], &inheritance);
            let drain = &mut self.drains[index];
            drain.open_below = if claim.token == UNFENCED {
                u64::MAX
            } else {
                claim.token + 1
            };
            if *messages > 0 {
                tracing::info!(binding = ?claim.binding, messages, bytes, "taking over a backlog from the shared outbox");
                (self.quota.quotas()).add_backlog(binding, drain.age, *messages, *bytes);
                drain.inherit(inheritance);
                self.list(index);
                heirs.push(binding);
            }
        }
        for siding in heirs {
            if let Some(main_line) = topology.bindings[siding].main_line {
                self.put_behind(siding, main_line);
            }
        }
    }
}

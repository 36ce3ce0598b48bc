//! The outbox: a message is acknowledged once it is on disk, and delivered from there.
//!
//! [`intake`] encodes it, [`commit`] has it synced, a [`drain`] for each of its bindings hands it
//! to an outlet, and [`progress`] says when it may be deleted. In a shared outbox, [`takeover`] moves backlogs between replicas.

mod commit;
mod custody;
mod drain;
mod intake;
mod progress;
mod ration;
mod survey;
mod takeover;
mod twins;

use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::time::Moment;
use typed_index_collections::TiVec;

use self::commit::{CURRENT, Journal};
use self::drain::{Drain, Handout};
use self::intake::{Destinations, Intake, Staged};
use self::progress::Progress;
use self::ration::{READ_BYTES, Rations};
use self::takeover::Sharing;
use self::twins::Twins;
use super::exits::Exits;
use super::mail::writer::{Read, Task, Writer};
use super::pass::Pass;
use super::work::{Delivery, DrainIndex, Ending, Message, Origin, PartIndex, TwinIndex, Waiter};
use crate::store::StoreError;
use crate::store::outbox::{Inheritance, Page, Part, SegmentBuilder, Tenancy};
use crate::topology::quota::{QuotaShare, Quotas};
use crate::topology::{BindingIndex, LegIndex, RouteIndex, Topology};

const READ_RETRY: Duration = Duration::from_secs(5);
/// A stop waits this long for a target to answer. What is left is safe on disk.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// A shard's part in the outboxes, as found at the start.
pub(crate) struct OutboxSetup {
    pub quotas: Arc<Quotas>,
    pub builder: SegmentBuilder,
    /// What is in its own file, and then in each of those that it adopts.
    pub files: Vec<Vec<FoundBacklog>>,
    pub memory_bytes_max: usize,
    /// Whether the files end with the process.
    pub is_volatile: bool,
    /// Set if the outbox is shared.
    pub tenancy: Option<Arc<Tenancy>>,
}

/// What one binding has in one file.
pub(crate) struct FoundBacklog {
    pub binding: BindingIndex,
    /// Its place in the order of the binding's files.
    pub age: u32,
    pub messages: u64,
    pub bytes: u64,
    pub newest_segment: u64,
}

pub(super) struct Outbox {
    shard: u16,
    intake: Intake,
    /// How many messages the intake has been given.
    intake_count: u64,
    twins: Twins,
    /// The messages of the commit under way.
    committing: Vec<Staged>,
    journals: Vec<Journal>,
    drains: TiVec<DrainIndex, Drain>,
    /// Each binding's drain in the shard's own file. The others are of adopted files.
    own_drains: TiVec<BindingIndex, DrainIndex>,
    listed: Vec<DrainIndex>,
    progress: Progress,
    quota: QuotaShare,
    held_bytes: usize,
    memory_bytes_max: usize,
    is_volatile: bool,
    upkeep_at: Option<Moment>,
    /// While stopping: when it gives up on the targets.
    patience_ends: Option<Moment>,
    /// Whether a stop has ceased to wait for it.
    is_settled: bool,
    sharing: Option<Box<Sharing>>,
}

impl Outbox {
    pub fn new(setup: OutboxSetup, shard: usize, topology: &Topology) -> Self {
        let mut outbox = Self {
            shard: shard as u16,
            intake_count: 0,
            twins: Twins::default(),
            intake: Intake::new(setup.builder),
            committing: Vec::new(),
            journals: setup.files.iter().map(|_| Journal::default()).collect(),
            drains: TiVec::new(),
            own_drains: TiVec::new(),
            listed: Vec::new(),
            progress: Progress::default(),
            quota: QuotaShare::new(setup.quotas.clone()),
            held_bytes: 0,
            memory_bytes_max: setup.memory_bytes_max,
            is_volatile: setup.is_volatile,
            // A file may have been emptied just before the last stop.
            upkeep_at: Some(Moment::default()),
            patience_ends: None,
            is_settled: false,
            sharing: setup
                .tenancy
                .map(|tenancy| Box::new(Sharing::new(tenancy, shard))),
        };
        outbox.adopt(setup.quotas, topology);
        for (file, found) in setup.files.iter().enumerate() {
            for backlog in found {
                let mut index = outbox.own_drains[backlog.binding];
                if file != CURRENT {
                    index = outbox.drains.next_key();
                    outbox
                        .drains
                        .push(Drain::new(file, backlog.binding, backlog.age));
                }
                outbox.drains[index].inherit(Inheritance {
                    messages: backlog.messages,
                    bytes: backlog.bytes,
                    segments: 0..=backlog.newest_segment,
                });
                outbox.list(index);
            }
        }
        for index in outbox.listed.clone() {
            let binding = outbox.drains[index].binding;
            let main_line = topology.bindings[binding].main_line;
            outbox.drains[index].behind = main_line.map(|line| (line, outbox.taken(line)));
        }
        outbox
    }

    /// Follows the bindings of `topology`.
    pub fn adopt(&mut self, quotas: Arc<Quotas>, topology: &Topology) {
        let youngest = quotas.youngest();
        self.quota.adopt(quotas);
        for binding in topology.bindings.keys().skip(self.own_drains.len()) {
            self.own_drains.push(self.drains.next_key());
            let mut drain = Drain::new(CURRENT, binding, youngest);
            if self.sharing.is_some() {
                (drain.is_suspended, drain.open_below) = (true, 0);
            }
            self.drains.push(drain);
        }
        self.sharing
            .iter_mut()
            .for_each(|sharing| sharing.custody.adopt(topology));
        for drain in &mut self.drains {
            drain.retarget(topology);
            drain.is_oldest = false;
            // What stays behind when a binding moves to another shard goes ahead of what is stored there.
            let age = youngest - u32::from(!topology.is_home(drain.binding, self.shard.into()));
            if drain.file == CURRENT && drain.age != age {
                let left = drain.taken - drain.handed_out;
                self.quota.pass_older(drain.binding, drain.age, left);
                self.quota.quotas().await_older(drain.binding, age, left);
                drain.age = age;
            }
        }
    }

    /// Takes a routed message.
    #[inline]
    pub fn accept<'a>(
        &mut self,
        message: &Message,
        route: RouteIndex,
        destinations: impl Destinations<'a>,
        pass: Pass<'_>,
    ) {
        for (leg, _) in destinations.clone() {
            let binding = pass.topology.leg(leg).binding_index;
            let drain = &mut self.drains[self.own_drains[binding]];
            drain.taken += 1;
            if drain.age < self.quota.quotas().youngest() {
                self.quota.quotas().await_older(binding, drain.age, 1);
            }
        }
        self.intake_count += 1;
        self.intake
            .accept(message, route, destinations, &mut self.quota, pass);
    }

    /// Takes a delivery that was on the direct path.
    #[inline]
    pub fn accept_delivery(&mut self, delivery: &Delivery, pass: Pass<'_>) {
        let route = pass.topology.leg(delivery.leg).route;
        let destinations = std::iter::once((delivery.leg, &delivery.address));
        self.accept(&delivery.message, route, destinations, pass);
    }

    /// Stores a copy of a delivery that stays in its outlet. Its source then waits for the commit instead.
    pub fn twin(&mut self, delivery: &mut Delivery, pass: Pass<'_>) {
        let (leg, message) = (pass.topology.leg(delivery.leg), &mut delivery.message);
        message.strip_fence();
        let destinations = std::iter::once((delivery.leg, &delivery.address));
        self.intake_count += 1;
        self.intake
            .accept(message, leg.route, destinations, &mut self.quota, pass);
        let slot = self.twins.open(leg.binding_index, message.serial);
        message.origin = Origin {
            shard: self.shard,
            waiter: Waiter::Twin { slot },
        };
        // The source's window no longer bounds the receive buffers that it keeps.
        message.envelope.detach();
    }

    /// Notes that the delivery of a twin has ended. Returns its record, if that is done now.
    pub fn end_twin(&mut self, slot: TwinIndex) -> Option<Origin> {
        self.twins.end(slot)
    }

    /// Changes whenever it takes a message.
    pub fn intake_count(&self) -> u64 {
        self.intake_count
    }

    /// How many records of `binding` it has taken so far, which a later delivery must not overtake.
    pub fn taken(&self, binding: BindingIndex) -> u64 {
        self.own_drain(binding).taken
    }

    /// Whether so many records of `binding`, and all in older files, have gone to their outlet.
    #[inline]
    pub fn has_handed_out(&self, binding: BindingIndex, count: u64) -> bool {
        let drain = self.own_drain(binding);
        drain.handed_out >= count.min(drain.taken)
            && (drain.is_oldest || self.quota.is_oldest(binding, drain.age))
    }

    /// Whether a delivery of `binding` that came under `token` would overtake nothing in any outbox.
    #[inline(always)]
    pub fn is_clear(&mut self, binding: BindingIndex, token: u64) -> bool {
        let drain = &mut self.drains[self.own_drains[binding]];
        drain.is_oldest = drain.is_oldest || self.quota.is_oldest(binding, drain.age);
        drain.is_oldest && drain.handed_out == drain.taken && token < drain.open_below
    }

    /// Whether all that was ever stored for `binding` has been delivered.
    pub fn is_empty(&self, binding: BindingIndex) -> bool {
        self.has_handed_out(binding, u64::MAX) && self.quota.usage(binding).0 == 0
    }

    /// Keeps what `siding` takes from now on behind all that `main_line` has taken so far.
    pub fn put_behind(&mut self, siding: BindingIndex, main_line: BindingIndex) {
        let taken = self.taken(main_line);
        self.drains[self.own_drains[siding]].behind = Some((main_line, taken));
    }

    /// Whether `binding` has handed out all that is committed.
    pub fn is_caught_up(&self, binding: BindingIndex) -> bool {
        !self.own_drain(binding).has_more() && self.has_handed_out(binding, 0)
    }

    #[inline]
    fn own_drain(&self, binding: BindingIndex) -> &Drain {
        &self.drains[self.own_drains[binding]]
    }

    /// Notes that a delivery has ended. Unless it was abandoned, it is at its target or in the dead-letter queue.
    #[inline]
    pub fn finish(
        &mut self,
        part: PartIndex,
        record: u32,
        size_bytes: u32,
        ending: Ending,
        pass: Pass<'_>,
    ) {
        if ending == Ending::Abandoned {
            self.progress.spoil(part);
        }
        let (index, report) = self.progress.finish(part, record, size_bytes);
        let drain = &mut self.drains[index];
        drain.in_flight -= 1;
        drain.held_bytes -= size_bytes as usize;
        self.held_bytes -= size_bytes as usize;
        self.quota.refund(drain.binding, 1, size_bytes.into());
        self.schedule_upkeep(pass.now.moment);
        if let Some(end) = &mut self.patience_ends {
            *end = pass.now.moment + STOP_PATIENCE;
        }
        if let Some(report) = report {
            self.report(report, pass);
        }
    }

    /// Appends to `out` the deliveries that the drains have room for.
    pub fn release(&mut self, out: &mut Vec<Delivery>, exits: &mut Exits, pass: Pass<'_>) {
        for position in 0..self.listed.len() {
            let index = self.listed[position];
            if (self.drains[index].behind)
                .is_some_and(|(line, count)| self.has_handed_out(line, count))
            {
                self.drains[index].behind = None;
            }
        }
        let mut to = Handout {
            shard: self.shard,
            youngest: self.quota.quotas().youngest(),
            progress: &mut self.progress,
            twins: &mut self.twins,
            exits,
            out,
        };
        for &index in &self.listed {
            let drain = &mut self.drains[index];
            drain.may_send = !self.is_settled
                && !drain.is_suspended
                && drain.behind.is_none()
                && !pass.orders.pauses.is_resting(drain.binding)
                && self.quota.is_oldest(drain.binding, drain.age);
            self.held_bytes -= drain.held_bytes;
            drain.release(index, &mut to, pass);
            self.held_bytes += drain.held_bytes;
        }
    }

    /// Notes that a delivery from an older drain has reached its outlet, which younger ones wait for.
    pub fn pass_older(&mut self, binding: BindingIndex, age: u32) {
        self.quota.pass_older(binding, age, 1);
    }

    /// Shows the other shards what it holds. True if they may be waiting for that.
    pub fn publish_usage(&mut self) -> bool {
        self.quota.publish()
    }

    /// Whether no shard's outbox holds anything that `topology` can deliver.
    pub fn are_all_empty(&self, topology: &Topology) -> bool {
        self.quota.quotas().is_empty(topology)
    }

    /// Starts the commits that are due.
    pub fn start_commits(&mut self, exits: &mut Exits, pass: Pass<'_>) {
        self.intake.retry_held_back(&mut self.quota, pass);
        // The fences are looked at first, so that all which came under one that has ended is abandoned in time.
        let may_differ = self
            .sharing
            .as_mut()
            .is_some_and(|it| it.custody.look(pass));
        if !pass.topology.fences.is_empty() && self.can_commit() {
            self.abandon_lapsed(exits, pass);
        }
        self.follow_custody(may_differ, exits, pass);
        pass.wake_at(self.commit(exits.writer(), pass));
    }

    fn abandon_lapsed(&mut self, exits: &mut Exits, pass: Pass<'_>) {
        for (leg, serial) in self
            .intake
            .abandon_lapsed(&mut self.quota, exits.handoff(), pass)
        {
            let leg = pass.topology.leg(leg);
            // The delivery of a twin goes on, and is counted when it ends.
            if !self.twins.give_up(leg.binding_index, serial) {
                let drain = &mut self.drains[self.own_drains[leg.binding_index]];
                drain.taken -= 1;
                self.quota.pass_older(drain.binding, drain.age, 1);
                exits.metrics(leg.route).counts.abandoned += 1;
            }
        }
    }

    /// Starts the reads that are due.
    pub fn start_reads(&mut self, writer: &mut dyn Writer, pass: Pass<'_>) {
        let patience = self
            .patience_ends
            .filter(|end| *end > pass.now.moment)
            .unwrap_or(Moment::NEVER);
        pass.wake_at(self.read_ahead(writer, pass).min(patience));
    }

    /// Takes the writer's answer to a read.
    pub fn read_back(
        &mut self,
        index: DrainIndex,
        result: Result<Page, StoreError>,
        pass: Pass<'_>,
    ) {
        let drain = &mut self.drains[index];
        let page = match result {
            Ok(page) => page,
            Err(error) => {
                tracing::error!("cannot read the outbox, so its messages wait: {error}");
                drain.read_at = pass.now.moment + READ_RETRY;
                return;
            }
        };
        drain.read_at = Moment::default();
        // It was given up while the read was under way.
        if Some(page.through) <= drain.queued_through {
            return;
        }
        for damaged in page.damaged {
            drain.note_read(page.through, damaged.messages, damaged.bytes);
            tracing::error!(
                "skipping {} messages of the outbox: {}",
                damaged.messages,
                damaged.error
            );
            self.quota
                .refund(drain.binding, damaged.messages, damaged.bytes);
            let skipped = damaged.messages.min(drain.taken - drain.handed_out);
            drain.handed_out += skipped;
            self.quota.pass_older(drain.binding, drain.age, skipped);
        }
        for part in page.parts {
            if self.sharing.is_some() {
                drain.note_read(
                    part.segment(),
                    part.remaining() as u64,
                    part.remaining_bytes(),
                );
            }
            self.held_bytes += part.segment_bytes();
            drain.enqueue(part);
        }
        drain.queued_through = Some(page.through);
        if let Some(sharing) = self.sharing.as_mut().filter(|_| drain.is_short()) {
            sharing.custody.note_loss(drain.binding);
        }
    }

    /// From now on, finishes only what is in memory, unless the rest would be lost.
    pub fn begin_stop(&mut self, now: Moment) {
        self.patience_ends = (!self.is_volatile).then_some(now + STOP_PATIENCE);
    }

    /// Whether a stop has nothing to wait for here. After that nothing more is handed out, as the
    /// links may close before its answer, and the next start would send it again.
    pub fn try_settle(&mut self, now: Moment) -> bool {
        self.is_settled |= match self.patience_ends {
            Some(end) => self.held_bytes == 0 || end <= now,
            None => self.held_bytes == 0 && self.listed.is_empty(),
        };
        self.is_settled
    }

    /// Gives the parts of a committed segment to the drains that are keeping up.
    fn offer(&mut self, parts: impl Iterator<Item = (u32, Part)>, pass: Pass<'_>) {
        let mut rations = Rations::new(self.memory_bytes_max.saturating_sub(self.held_bytes));
        for (leg, part) in parts {
            let leg = LegIndex(leg);
            let index = self.own_drains[pass.topology.leg(leg).binding_index];
            let keeps_up = !self.drains[index].is_behind()
                && self.drains[index].flowing_bytes(pass.topology)
                    < rations.allowance(&self.drains, index, pass.topology);
            let drain = &mut self.drains[index];
            drain.newest = Some(part.segment());
            if let Some(sharing) = &mut self.sharing {
                if !keeps_up {
                    drain.note_unread(&part);
                }
                // It came too late for this replica, and is left to the binding's holder.
                if !sharing.custody.is_claimed(drain.binding) {
                    sharing.custody.note_loss(drain.binding);
                }
            }
            if keeps_up {
                rations.spend(drain, part.segment_bytes(), pass.topology);
                self.held_bytes += part.segment_bytes();
                drain.enqueue(part);
            }
            self.list(index);
        }
    }

    /// Starts reads for the drains that are behind, and drops the idle ones from the list.
    fn read_ahead(&mut self, writer: &mut dyn Writer, pass: Pass<'_>) -> Moment {
        let is_reading = |&&index: &&DrainIndex| self.drains[index].read_at == Moment::NEVER;
        let expected_bytes =
            self.held_bytes + READ_BYTES * self.listed.iter().filter(is_reading).count();
        let mut rations = Rations::new(self.memory_bytes_max.saturating_sub(expected_bytes));
        let (mut deadline, mut served) = (Moment::NEVER, Vec::new());
        self.listed.retain(|&index| {
            let drain = &self.drains[index];
            let may_read = drain.is_behind()
                && !drain.is_suspended
                && !pass.topology.bindings[drain.binding].legs.is_empty()
                && self.patience_ends.is_none();
            let allowed_bytes = if may_read {
                rations.allowance(&self.drains, index, pass.topology)
            } else {
                0
            };
            let drain = &mut self.drains[index];
            let wants_more = drain.flowing_bytes(pass.topology) < allowed_bytes / 2;
            if wants_more && drain.read_at > pass.now.moment {
                deadline = deadline.min(drain.read_at);
            } else if wants_more && self.quota.is_oldest(drain.binding, drain.age) {
                writer.submit(Task::Read(Read {
                    file: drain.file,
                    drain: index,
                    binding: pass.topology.bindings[drain.binding].id.clone(),
                    after: drain.queued_through,
                    through: drain.newest.unwrap_or_default(),
                    bytes_max: READ_BYTES.min(allowed_bytes),
                }));
                rations.spend(drain, READ_BYTES, pass.topology);
                drain.read_at = Moment::NEVER;
                served.push(index);
                return false;
            }
            drain.is_listed = drain.has_more();
            drain.is_listed
        });
        // They take turns, where memory is short.
        self.listed.append(&mut served);
        deadline
    }

    fn list(&mut self, index: DrainIndex) {
        if !std::mem::replace(&mut self.drains[index].is_listed, true) {
            self.listed.push(index);
        }
    }
}

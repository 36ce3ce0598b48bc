//! A drain: the messages of one binding in one file, on their way out in the order of commit.
//!
//! While the target keeps up, committed segments go straight into the queue. Once they do not fit,
//! the drain is behind, and reads from the file until it has caught up.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use shardbridge_core::time::Moment;
use smallvec::SmallVec;

use super::progress::Progress;
use super::twins::Twins;
use crate::shard::exits::Exits;
use crate::shard::pass::Pass;
use crate::shard::work::{Delivery, DrainIndex, Ending, Message, Origin, PartIndex, Waiter};
use crate::store::outbox::{Inheritance, Part};
use crate::topology::fence::UNFENCED;
use crate::topology::{BindingIndex, LegIndex, Topology};

/// A part that is being handed out.
struct Current {
    part: Part,
    /// Its entry in [`Progress`].
    index: PartIndex,
    /// The leg for each route that the segment names.
    legs: SmallVec<[LegIndex; 2]>,
    is_inherited: bool,
}

/// The records of a shared outbox that are committed, and not in memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Unread {
    pub messages: u64,
    pub bytes: u64,
    /// Those of the messages that another process stored.
    pub inherited: u64,
}

/// What a drain hands its records to.
pub(super) struct Handout<'a> {
    pub shard: u16,
    /// The age of the drains that nobody waits for.
    pub youngest: u32,
    pub progress: &'a mut Progress,
    pub twins: &'a mut Twins,
    pub exits: &'a mut Exits,
    pub out: &'a mut Vec<Delivery>,
}

pub(super) struct Drain {
    pub file: usize,
    pub binding: BindingIndex,
    /// Its place in the order of its binding's drains, and whether all before it are through.
    pub age: u32,
    pub is_oldest: bool,
    /// How many records it has been given, committed or not, and how many it has handed out. Twins do not count.
    pub taken: u64,
    pub handed_out: u64,
    /// Of a siding: its main line, and how many records that must hand out first.
    pub behind: Option<(BindingIndex, u64)>,
    queue: VecDeque<Part>,
    current: Option<Current>,
    /// The last segment that has been queued, and the last that has been committed.
    pub queued_through: Option<u64>,
    pub newest: Option<u64>,
    /// The segments that other processes wrote.
    inherited: Vec<RangeInclusive<u64>>,
    unread: Unread,
    /// The last segment that it has given up. What becomes of those is no longer recorded.
    pub abandoned_through: Option<u64>,
    /// Whether its backlog is not, or not yet, this replica's.
    pub is_suspended: bool,
    /// A delivery that came under this token or a later one waits for a backlog that is yet to be taken over.
    pub open_below: u64,
    /// When it may read. Never while a read is under way.
    pub read_at: Moment,
    /// Of its queued segments and its deliveries in flight.
    pub held_bytes: usize,
    pub in_flight: usize,
    /// Whether it is on the list of drains that get a turn.
    pub is_listed: bool,
    /// Whether it could hand out deliveries at its last turn.
    pub may_send: bool,
}

impl Drain {
    pub fn new(file: usize, binding: BindingIndex, age: u32) -> Self {
        Self {
            file,
            binding,
            age,
            is_oldest: false,
            taken: 0,
            handed_out: 0,
            behind: None,
            queue: VecDeque::new(),
            current: None,
            queued_through: None,
            newest: None,
            inherited: Vec::new(),
            unread: Unread::default(),
            abandoned_through: None,
            is_suspended: false,
            open_below: u64::MAX,
            read_at: Moment::default(),
            held_bytes: 0,
            in_flight: 0,
            is_listed: false,
            may_send: true,
        }
    }

    pub fn is_behind(&self) -> bool {
        self.queued_through < self.newest
    }

    /// Whether it has more to hand out, now or after a read.
    pub fn has_more(&self) -> bool {
        self.current.is_some() || !self.queue.is_empty() || self.is_behind()
    }

    /// What it holds in memory, except for deliveries that are set aside.
    pub fn flowing_bytes(&self, topology: &Topology) -> usize {
        let aside_bytes = topology.bindings[self.binding].vitals.aside_bytes();
        self.held_bytes.saturating_sub(aside_bytes)
    }

    /// The part that the next delivery comes from, if that is in memory.
    pub fn next_part(&self) -> Option<&Part> {
        self.current
            .as_ref()
            .map(|current| &current.part)
            .or(self.queue.front())
    }

    pub fn enqueue(&mut self, part: Part) {
        self.held_bytes += part.segment_bytes();
        self.queued_through = Some(part.segment());
        self.queue.push_back(part);
    }

    /// Adds a backlog that another process stored, behind all that is committed.
    pub fn inherit(
        &mut self,
        Inheritance {
            messages,
            bytes,
            segments,
        }: Inheritance,
    ) {
        if !self.has_more() {
            self.inherited.clear();
        }
        (self.newest, self.taken) = (Some(*segments.end()), self.taken + messages);
        self.inherited.push(segments);
        let unread = &mut self.unread;
        (unread.messages, unread.bytes, unread.inherited) = (
            unread.messages + messages,
            unread.bytes + bytes,
            unread.inherited + messages,
        );
    }

    pub fn note_unread(&mut self, part: &Part) {
        self.unread.messages += part.remaining() as u64;
        self.unread.bytes += part.remaining_bytes();
    }

    pub fn note_read(&mut self, segment: u64, messages: u64, bytes: u64) {
        let inherited = if self.is_inherited(segment) {
            messages
        } else {
            0
        };
        self.unread = Unread {
            messages: self.unread.messages.saturating_sub(messages),
            bytes: self.unread.bytes.saturating_sub(bytes),
            inherited: self.unread.inherited.saturating_sub(inherited),
        };
    }

    /// Whether it has read to the end, and found less than it had counted on.
    pub fn is_short(&self) -> bool {
        !self.is_behind() && self.unread.messages > 0
    }

    /// Gives up all that is committed and not handed out: the parts in memory, each with whether it is inherited,
    /// and the rest.
    pub fn abandon(&mut self, progress: &mut Progress) -> (Vec<(Part, bool)>, Unread) {
        let current = self.current.take().map(|current| {
            progress.cut(current.index, current.part.remaining());
            current.part
        });
        let parts = current.into_iter().chain(std::mem::take(&mut self.queue));
        let parts = parts.map(|part| {
            self.held_bytes -= part.segment_bytes();
            let is_inherited = self.is_inherited(part.segment());
            (part, is_inherited)
        });
        let parts = parts.collect();
        (self.queued_through, self.abandoned_through, self.open_below) =
            (self.newest, self.newest, 0);
        (parts, std::mem::take(&mut self.unread))
    }

    fn is_inherited(&self, segment: u64) -> bool {
        self.inherited.iter().any(|range| range.contains(&segment))
    }

    /// Looks its legs up again, after a reload.
    pub fn retarget(&mut self, topology: &Topology) {
        if let Some(current) = &mut self.current {
            current.legs = legs_of(&current.part, self.binding, topology);
        }
    }

    /// Hands out deliveries until its window is full. Unless it may send, it only gets past twins.
    pub fn release(&mut self, own_index: DrainIndex, to: &mut Handout<'_>, pass: Pass<'_>) {
        let binding = &pass.topology.bindings[self.binding];
        let window = binding.max_in_flight + binding.vitals.aside();
        while !binding.legs.is_empty()
            && !self.is_suspended
            && ((self.may_send && self.in_flight < window)
                || (to.twins.awaits_any() && self.has_twin_next(to.twins)))
        {
            let current = match &mut self.current {
                Some(current) => current,
                None => {
                    let Some(part) = self.queue.pop_front() else {
                        return;
                    };
                    let index = to
                        .progress
                        .open(own_index, part.segment(), part.remaining());
                    let legs = legs_of(&part, self.binding, pass.topology);
                    let is_inherited = self.is_inherited(part.segment());
                    self.current.insert(Current {
                        part,
                        index,
                        legs,
                        is_inherited,
                    })
                }
            };
            let segment_bytes = current.part.segment_bytes();
            let share_of_segment = to.progress.size(current.index);
            let Some(mut stored) = current.part.next() else {
                self.held_bytes -= segment_bytes;
                self.current = None;
                continue;
            };
            self.in_flight += 1;
            self.held_bytes += stored.bytes as usize;
            let is_twin =
                to.twins.awaits_any() && to.twins.awaits(self.binding, stored.stamp.serial);
            let waiter = Waiter::Outbox {
                part: current.index,
                record: stored.record,
                size_bytes: stored.bytes as u32,
                awaited_age: (self.age < to.youngest).then_some(self.age),
            };
            let origin = Origin {
                shard: to.shard,
                waiter,
            };
            if is_twin {
                if let Some(record) = to.twins.join(self.binding, stored.stamp.serial, origin) {
                    to.exits.handoff().complete(record, Ending::Safe);
                }
            } else {
                // A few messages must not keep a segment of other bindings' messages in memory.
                if share_of_segment * stored.bytes as usize * 4 < segment_bytes {
                    stored.envelope.detach();
                }
                let message = Message {
                    envelope: stored.envelope,
                    origin,
                    key: stored.stamp.key,
                    serial: stored.stamp.serial,
                    token: UNFENCED,
                    received: Moment::from_nanos(stored.stamp.received_unix_ns),
                };
                let leg = current.legs[stored.route as usize];
                if current.is_inherited {
                    let route = pass.topology.leg(leg).route;
                    to.exits.metrics(route).counts.resumed += 1;
                }
                self.handed_out += 1;
                to.out.push(Delivery {
                    message,
                    leg,
                    address: stored.address,
                });
            }
            if current.part.remaining() == 0 {
                self.held_bytes -= segment_bytes;
                self.current = None;
            }
        }
    }

    #[cold]
    fn has_twin_next(&self, twins: &Twins) -> bool {
        let next = self.next_part().and_then(|part| part.clone().next());
        next.is_some_and(|stored| twins.awaits(self.binding, stored.stamp.serial))
    }
}

fn legs_of(part: &Part, binding: BindingIndex, topology: &Topology) -> SmallVec<[LegIndex; 2]> {
    part.routes()
        .iter()
        .filter_map(|route| topology.leg_for(binding, route))
        .collect()
}

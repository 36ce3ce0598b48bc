//! Shards on one thread and a virtual clock.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use shardbridge_core::compile;
use shardbridge_core::message::Envelope;
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::{Io, Outcome, Receipt, ScratchFile, SocketId};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::time::{Moment, Now};

use super::wire::{Scripted, Wire};
use crate::engine::assembly::{Assembly, Kit, Remote, assemble};
use crate::engine::changeover::Changeover;
use crate::observe::metrics::{Detail, ShardSnapshot};
use crate::shard::Shard;
use crate::shard::mail::control::Command;
use crate::shard::mail::writer::{Reply, Stores, Task, Writer};
use crate::store::outbox::Outboxes;
use crate::store::{DeadLetters, Filter, MemoryDisk, StoreError};
use crate::topology::quota::Quotas;
use crate::topology::{Topology, Transition};

#[derive(Default)]
struct Clock {
    now: Now,
    has_deferred_writes: bool,
    stopwatch: Moment,
}

impl Io for Clock {
    fn now(&mut self) -> Now {
        self.now
    }

    /// Every route is dear, so that several shards share it.
    fn stopwatch(&mut self) -> Moment {
        self.stopwatch = self.stopwatch + Duration::from_millis(50);
        self.stopwatch
    }

    fn connect(&mut self, _: &str, _: u16, _: shardbridge_core::ports::Dial) -> SocketId {
        SocketId(0)
    }

    fn read(&mut self, _: SocketId, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn write(&mut self, _: SocketId, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn allow_deferred_writes(&mut self, is_allowed: bool) {
        self.has_deferred_writes |= is_allowed;
    }

    fn close(&mut self, _: SocketId) {}

    fn scratch_file(&mut self) -> io::Result<Arc<dyn ScratchFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

struct InlineWriter {
    stores: Stores,
    disk_is_full: Arc<AtomicBool>,
    replies: VecDeque<Reply>,
}

impl Writer for InlineWriter {
    fn submit(&mut self, task: Task) {
        let full = || StoreError::Io {
            path: "store".into(),
            cause: io::ErrorKind::StorageFull.into(),
        };
        let is_full = self.disk_is_full.load(Relaxed);
        self.replies.extend(match task {
            Task::DeadLetter(letters) if is_full => Some(Reply::DeadLetter(letters, Err(full()))),
            Task::Commit(commit) if is_full => Some(Reply::Commit(commit, Err(full()))),
            task => self.stores.execute(task),
        });
    }

    fn poll(&mut self) -> Option<Reply> {
        self.replies.pop_front()
    }
}

pub fn config_text(session_mode: &str, address: &str, route_keys: &str) -> String {
    format!(
        "sessions: [{{id: s, transport: scripted, session_mode: {session_mode}}}]\n\
         receivers: [{{id: in, session_id: s}}]\nsenders: [{{id: out, session_id: s}}]\n\
         bindings: [{{id: b, sender_id: out, address: '{address}'}}]\n\
         routes: [{{id: r, receiver_id: in, bindings: [b], {route_keys}}}]"
    )
}

/// A route from the session `s` to the binding `b` on `t` and, if it fans out, to `c` on `u`.
pub fn bridge_text(source: Source, route_keys: &str) -> String {
    let options = if source == Source::Drops {
        "{drops: true}"
    } else {
        "{}"
    };
    let bindings = if route_keys.contains("fan_out") {
        "b, c"
    } else {
        "b"
    };
    format!(
        "sessions: [{{id: s, transport: scripted}}, {{id: t, transport: scripted}}, {{id: u, transport: scripted}}]\n\
         receivers: [{{id: in, session_id: s, options: {options}}}]\n\
         senders: [{{id: to-t, session_id: t}}, {{id: to-u, session_id: u}}]\n\
         bindings: [{{id: b, sender_id: to-t, address: '{{source}}'}}, {{id: c, sender_id: to-u, address: c}}]\n\
         routes: [{{id: r, receiver_id: in, bindings: [{bindings}], {route_keys}}}]"
    )
}

/// What a source does with the messages that it cannot deliver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Drops,
    Queues,
}

fn plan_of(text: &str, transport: &Scripted) -> Plan {
    let extensions = Extensions::with_transports([Arc::new(transport.clone()) as _]);
    let loaded = compile::load("rig.yaml".as_ref(), text.as_bytes(), &extensions, &|_| None);
    loaded
        .plan
        .unwrap_or_else(|| panic!("{:?}", loaded.diagnostics))
}

pub struct Rig {
    remotes: Vec<Remote>,
    quotas: Arc<Quotas>,
    changeover: Option<Changeover>,
    pub topology: Arc<Topology>,
    pub shards: Vec<Shard>,
    pub disk_is_full: Arc<AtomicBool>,
    pub chance: fastrand::Rng,
    transport: Scripted,
    dead_letters: Arc<DeadLetters>,
    clock: Clock,
    pub published: u64,
}

impl Rig {
    /// One route to `address`, with `route_keys` added to it.
    pub fn new(shard_count: usize, address: &str, route_keys: &str) -> Self {
        Self::on(Arc::default(), shard_count, address, route_keys)
    }

    /// As `new`, with the outboxes on `disk`.
    pub fn on(disk: Arc<MemoryDisk>, shard_count: usize, address: &str, route_keys: &str) -> Self {
        Self::of(
            disk,
            shard_count,
            &config_text("persistent", address, route_keys),
        )
    }

    /// As `new`, on an exclusive session.
    pub fn exclusive(shard_count: usize, route_keys: &str) -> Self {
        Self::of(
            Arc::default(),
            shard_count,
            &config_text("exclusive", "out", route_keys),
        )
    }

    /// The config of [`bridge_text`], with its links open.
    pub fn bridge(source: Source, route_keys: &str) -> Self {
        let mut rig = Self::of(Arc::default(), 1, &bridge_text(source, route_keys));
        rig.run(Duration::ZERO);
        rig
    }

    /// Any config on the scripted transport.
    pub fn of(disk: Arc<MemoryDisk>, shard_count: usize, text: &str) -> Self {
        let transport = Scripted::default();
        let plan = plan_of(text, &transport);
        let dead_letters =
            DeadLetters::open_on(Arc::new(MemoryDisk::default()), u64::MAX, shard_count);
        let dead_letters = Arc::new(dead_letters.unwrap());
        let outboxes = Outboxes::open_on(disk, shard_count).unwrap();
        let disk_is_full = Arc::<AtomicBool>::default();
        let Assembly {
            kits,
            topology,
            remotes,
            quotas,
            ..
        } = assemble(&plan, outboxes, &dead_letters, None, true, 0).unwrap();
        let shards = kits.into_iter().map(|Kit { parts, stores }| {
            let disk_is_full = disk_is_full.clone();
            Shard::new(
                parts,
                Box::new(InlineWriter {
                    stores,
                    disk_is_full,
                    replies: VecDeque::new(),
                }),
            )
        });
        let (shards, chance, clock) = (
            shards.collect(),
            fastrand::Rng::with_seed(0),
            Clock::default(),
        );
        Self {
            remotes,
            quotas,
            changeover: None,
            topology,
            shards,
            disk_is_full,
            chance,
            transport,
            dead_letters,
            clock,
            published: 0,
        }
    }

    pub fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire_of("s")
    }

    pub fn wire_of(&self, session: &str) -> MutexGuard<'_, Wire> {
        self.transport.wire_of(session)
    }

    /// The messages and bytes that all outboxes are charged with.
    pub fn in_outbox(&self) -> (u64, u64) {
        let usage = self
            .topology
            .bindings
            .keys()
            .map(|binding| self.quotas.usage(binding));
        usage.fold((0, 0), |sum, (messages, bytes)| {
            (sum.0 + messages, sum.1 + bytes)
        })
    }

    /// Queues `count` more messages. Message `n` has the payload `n` and the key `n % keys`.
    pub fn publish(&mut self, count: u64, keys: u64) {
        for number in self.published..self.published + count {
            let mut envelope = Envelope::new(number.to_string());
            envelope.set_source(&format!("key/{}", number % keys));
            self.wire().incoming.push_back((envelope, Receipt(number)));
        }
        self.published += count;
    }

    /// Answers every open send.
    pub fn answer(&mut self, outcome_of: impl FnMut(u64) -> Outcome) {
        self.answer_on("s", outcome_of);
    }

    /// For `time`, in steps of 10 ms, answers the sends of `session`. Returns those that it has accepted.
    pub fn serve(
        &mut self,
        session: &str,
        time: Duration,
        mut outcome_of: impl FnMut(u64) -> Outcome,
    ) -> Vec<u64> {
        let (step, mut accepted) = (Duration::from_millis(10), Vec::new());
        for _ in 0..time.as_millis() / step.as_millis() {
            self.answer_on(session, |number| {
                let outcome = outcome_of(number);
                accepted.extend((outcome == Outcome::Accepted).then_some(number));
                outcome
            });
            self.pass(step, 3);
        }
        accepted
    }

    pub fn answer_on(&mut self, session: &str, mut outcome_of: impl FnMut(u64) -> Outcome) {
        let wire = &mut *self.wire_of(session);
        wire.answers.extend(
            wire.unanswered
                .drain(..)
                .map(|(ticket, number)| (ticket, outcome_of(number))),
        );
    }

    /// Accepts sends until there can be no more.
    pub fn deliver_all(&mut self) {
        for _ in 0..8 {
            self.run(Duration::from_secs(10));
            self.answer(|_| Outcome::Accepted);
        }
    }

    /// Pauses or resumes the route `r`.
    pub fn set_paused(&self, is_paused: bool) {
        let route = self.topology.route_named("r").unwrap();
        self.remotes
            .iter()
            .for_each(|remote| remote.tell(Command::Pause(route, is_paused)));
    }

    pub fn survey(&mut self) -> Vec<ShardSnapshot> {
        self.shards
            .iter_mut()
            .map(|shard| shard.snapshot(Detail::Counts))
            .collect()
    }

    pub fn has_deferred_writes(&self) -> bool {
        self.clock.has_deferred_writes
    }

    pub fn now(&self) -> Moment {
        self.clock.now.moment
    }

    /// Starts a reload, which goes on as the shards turn.
    pub fn reload(&mut self, text: &str) {
        let transition = Transition::new(
            &self.topology,
            &self.quotas,
            &plan_of(text, &self.transport),
        )
        .unwrap();
        (self.topology, self.quotas) = (transition.topology.clone(), transition.quotas.clone());
        self.changeover = Some(Changeover::new(Arc::new(transition)));
    }

    pub fn is_reloading(&mut self) -> bool {
        self.changeover
            .take_if(|changeover| changeover.poll(&self.remotes));
        self.changeover.is_some()
    }

    pub fn turn_one_at_random(&mut self) {
        self.is_reloading();
        let shard = self.chance.usize(..self.shards.len());
        self.clock.now.moment = self.clock.now.moment + Duration::from_micros(50);
        self.shards[shard].turn(&mut self.clock);
        self.shards[shard].check_invariants();
    }

    /// Lets `time` pass, and turns the shards often enough for the longest chain of hops.
    pub fn run(&mut self, time: Duration) {
        self.pass(time, 24);
    }

    fn pass(&mut self, time: Duration, turns: usize) {
        self.clock.now.moment = self.clock.now.moment + time;
        self.clock.now.unix_ms += time.as_millis() as u64;
        for _ in 0..turns {
            self.is_reloading();
            self.shards
                .iter_mut()
                .for_each(|shard| _ = shard.turn(&mut self.clock));
        }
    }

    /// The payload, reason and attempts of each dead letter.
    pub fn dead_letters(&self) -> Vec<(String, String, u32)> {
        let letters = self
            .dead_letters
            .list(&Filter::default(), None)
            .map(|entry| entry.unwrap().letter);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        letters
            .map(|letter| {
                (
                    text(letter.envelope.payload()),
                    letter.reason.to_string(),
                    letter.attempts,
                )
            })
            .collect()
    }
}

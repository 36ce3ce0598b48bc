//! Everything in one run, and the loop that picks who acts next. The seed decides every choice.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use shardbridge_core::time::Moment;
use shardbridge_tests::oracle::{Message, Oracle, Violation};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::broker::{Action, Broker};
use crate::disk::Drive;
use crate::fault::Fault;
use crate::host::{Host, Thread};
use crate::lease_store::LeaseClient;
use crate::network::{Connection, End, Written};
use crate::plant::Plant;
use crate::rabbit::{Around, Rabbit};
use crate::scenario::{Climate, SHARDS_MAX, Scenario, Tuning, one_of};
use crate::temper::{IMPLEMENTATION_ERROR, NOT_AUTHORIZED, QUOTA_EXCEEDED, Rebuff};

/// The router's clock starts at the Unix time.
pub const START: Moment = Moment::from_nanos(1_800_000_000_000_000_000);
/// Far more than any run needs. Beyond it, something is spinning.
const STEPS_MAX: u64 = 5_000_000;

const BATCH_MESSAGES_MAX: usize = 5;
/// How long a message may take to a healthy target: from a broker that drops, and from a queue.
const ISOLATION: [Duration; 2] = [Duration::from_millis(1500), Duration::from_secs(4)];
/// The share of a target's capacity at which it is the limit. Refusals take some of the rest.
const SATURATION: f64 = 0.9;
/// A stock Mosquitto's window. Its queue is cut to a tenth, as the traffic is slow.
const BROKER_LIMITS: (usize, usize) = (20, 100);

/// Something that the run does at a set time.
#[derive(Clone, Copy, Debug)]
pub enum Chore {
    Publish {
        stream: usize,
        count: u32,
    },
    Inject(Fault),
    /// Ends the process, for a new one to start at once.
    Restart,
    MendDisk(usize),
    Resume(usize),
}

#[derive(Clone, Copy)]
enum Actor {
    Chore,
    Broker(usize),
    Start(usize),
    Thread(usize, Thread),
}

pub struct World {
    pub now: Moment,
    pub stopwatch: Moment,
    pub chance: Rng,
    pub scenario: Scenario,
    pub plant: Option<Plant>,
    pub oracle: Oracle,
    pub broker: Broker,
    pub rabbit: Rabbit,
    pub hosts: Vec<Host>,
    pub connections: BTreeMap<usize, Connection>,
    pub last_connection: usize,
    /// Until when each port refuses connections.
    pub outages: BTreeMap<u16, Moment>,
    /// The kinds of fault that this seed has.
    pub kinds: Vec<Fault>,
    /// How many more may strike at a step of a shard, which finds the busy moments that a set time would miss.
    pub ambushes: u32,
    pub is_healed: bool,
    pub violation: Option<Violation>,
    pub fired: BTreeMap<Fault, u64>,
    /// A hash of every byte that a router has sent, and of when.
    pub digest: u64,
    /// By stream: whether it has ever had a subscriber, after which none may be missing.
    is_open: Vec<bool>,
    pub was_paused: Vec<bool>,
    published_at: BTreeMap<u64, Moment>,
    /// By port, when it accepted each of those.
    accepted_at: BTreeMap<u16, Vec<Moment>>,
    chores: BTreeMap<(Moment, u64), Chore>,
    steps: u64,
}

impl World {
    pub fn new(seed: u64, plant: Option<Plant>) -> Self {
        let mut chance = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut chance);
        let (tuning, leases) = (
            Tuning::first(scenario.climate, &mut chance),
            LeaseClient::default(),
        );
        let hosts = (0..scenario.hosts).map(|_| {
            let drive = Drive::default();
            drive.state().condition.ignores_sync = plant == Some(Plant::NoFsync);
            Host {
                drive,
                leases: leases.for_new_host(),
                tuning: tuning.clone(),
                shards: chance.usize(1..=SHARDS_MAX),
                process: None,
                starts_at: START,
                freeze: None,
                doom: Fault::CrashInWrite,
                last_token: 0,
                stopped: None,
            }
        });
        let hosts = hosts.collect();
        let mut broker = Broker::default();
        broker.receive_maximum = scenario.broker_receive_maximum;
        broker.limits = (scenario.climate == Climate::BadTarget).then_some(BROKER_LIMITS);
        let rebuffs = [IMPLEMENTATION_ERROR, NOT_AUTHORIZED, QUOTA_EXCEEDED].map(Rebuff::Code);
        let poison = (
            one_of(&mut chance, [37, 101]),
            one_of(
                &mut chance,
                [rebuffs[0], rebuffs[1], rebuffs[2], Rebuff::HangUp],
            ),
        );
        broker.temper.poison = (chance.u8(..4) == 0).then_some(poison);
        broker.expects_no_acks = plant == Some(Plant::AckBeforeCommit);
        tracing::info!("{scenario:?} {tuning:?}, poison {:?}", broker.temper.poison);
        Self {
            now: START,
            stopwatch: START,
            hosts,
            chance,
            oracle: Oracle::new(scenario.streams.clone()),
            is_open: vec![false; scenario.streams.len()],
            was_paused: vec![false; scenario.streams.len()],
            published_at: BTreeMap::new(),
            accepted_at: BTreeMap::new(),
            rabbit: Rabbit::new(if scenario.climate == Climate::Siege {
                3
            } else {
                u32::MAX
            }),
            scenario,
            plant,
            broker,
            connections: BTreeMap::new(),
            last_connection: 0,
            outages: BTreeMap::new(),
            kinds: Vec::new(),
            ambushes: 0,
            is_healed: false,
            violation: None,
            fired: BTreeMap::new(),
            digest: 0,
            chores: BTreeMap::new(),
            steps: 0,
        }
    }

    /// A time up to `most`, and as often short as long.
    pub fn span_up_to(&mut self, most: Duration) -> Duration {
        let share = self.chance.f64();
        most.mul_f64(share * share)
    }

    pub fn plan_chore(&mut self, at: Moment, chore: Chore) {
        self.chores.insert((at, self.chance.u64(..)), chore);
    }

    /// Plans a fault, and messages to meet it.
    pub fn plan_fault(&mut self, at: Moment) {
        let fault = self.kinds[self.chance.usize(..self.kinds.len())];
        self.plan_chore(at, Chore::Inject(fault));
        let soon = at + self.span_up_to(Duration::from_millis(100));
        self.plan_burst(soon);
    }

    pub fn plan_burst(&mut self, at: Moment) {
        let (stream, count) = (
            self.chance.usize(..self.scenario.streams.len()),
            one_of(&mut self.chance, [1, 1, 5, 12, 50]),
        );
        self.plan_chore(at, Chore::Publish { stream, count });
    }

    /// Keeps the first violation, which ends the run.
    pub fn judge(&mut self, result: Result<(), Violation>) {
        if let Err(violation) = result {
            self.note(format_args!("{violation}"));
            self.violation.get_or_insert(violation);
        }
    }

    pub fn note(&self, text: fmt::Arguments<'_>) {
        tracing::info!("at {:.6} s: {text}", (self.now - START).as_secs_f64());
    }

    pub fn fire(&mut self, fault: Fault, detail: fmt::Arguments<'_>) {
        self.note(format_args!("{}: {detail}", fault.name()));
        *self.fired.entry(fault).or_default() += 1;
    }

    pub fn note_write(&mut self, bytes: &[u8], is_partial: bool) {
        self.digest = xxh3_64_with_seed(bytes, self.digest ^ self.now.as_nanos());
        *self.fired.entry(Fault::PartialWrite).or_default() += u64::from(is_partial);
    }

    /// Runs until `end`, a violation, or `is_done`.
    pub fn run_until(&mut self, end: Moment, is_done: impl Fn(&Self) -> bool) {
        let mut actors = Vec::new();
        while self.violation.is_none() && self.now < end && !is_done(self) {
            self.list_actors(&mut actors);
            self.now = actors
                .iter()
                .map(|(_, due)| *due)
                .fold(end, Moment::min)
                .max(self.now);
            self.hosts[0].leases.service().now = self.now;
            actors.retain(|(_, due)| *due <= self.now);
            let Some(&(actor, _)) = self.chance.choice(&actors) else {
                break;
            };
            match actor {
                Actor::Chore => self.do_chore(),
                Actor::Broker(connection) => self.serve(connection),
                Actor::Start(host) => self.start_process(host),
                Actor::Thread(host, thread) => self.run_thread(host, thread),
            }
            if matches!(actor, Actor::Thread(_, Thread::Shard(_)))
                && self.ambushes > 0
                && self.chance.u8(..100) == 0
            {
                self.ambushes -= 1;
                self.plan_fault(self.now);
            }
            self.now = self.now + Duration::from_nanos(self.chance.u64(1_000..40_000));
            self.steps += 1;
            if self.steps > STEPS_MAX {
                self.judge(Err(Violation::Other(
                    "a thread spins: the run takes too many steps".into(),
                )));
            }
        }
    }

    fn list_actors(&mut self, actors: &mut Vec<(Actor, Moment)>) {
        actors.clear();
        actors.extend(
            self.chores
                .keys()
                .next()
                .map(|(due, _)| (Actor::Chore, *due)),
        );
        self.connections.retain(|_, connection| {
            // The broker would learn of a silent one's end only from its keep-alive, and need not.
            connection.socket.is_some()
                || (connection.is_served && connection.to_broker.held_until < Moment::NEVER)
        });
        for (&id, connection) in &self.connections {
            if connection.is_served {
                actors.push((Actor::Broker(id), connection.to_broker.due()));
            }
            if let Some(socket) = &connection.socket
                && let Some(process) = &self.hosts[socket.host].process
            {
                let thread = Thread::Shard(socket.shard);
                actors.push((
                    Actor::Thread(socket.host, thread),
                    connection.wakes_shard_at().max(process.runs_from(thread)),
                ));
            }
        }
        for (index, host) in self.hosts.iter().enumerate() {
            match &host.process {
                Some(process) => actors.extend(process.threads(self.now).map(|(thread, due)| {
                    (
                        Actor::Thread(index, thread),
                        due.max(process.runs_from(thread)),
                    )
                })),
                None => actors.push((Actor::Start(index), host.starts_at)),
            }
        }
    }

    fn do_chore(&mut self) {
        let Some((_, chore)) = self.chores.pop_first() else {
            return;
        };
        match chore {
            Chore::Publish { stream, count } if !self.is_healed && self.is_open(stream) => {
                let messages = Vec::from_iter((0..count).map(|_| self.oracle.next_message(stream)));
                let size = if self.scenario.streams[stream].is_batched {
                    BATCH_MESSAGES_MAX
                } else {
                    1
                };
                messages.chunks(size).for_each(|batch| self.publish(batch));
            }
            Chore::Inject(fault) if !self.is_healed => self.inject(fault),
            Chore::Publish { .. } | Chore::Inject(_) => {}
            Chore::Restart => {
                let fault = one_of(&mut self.chance, [Fault::Crash, Fault::PowerLoss]);
                self.strike_process(fault, 0, Duration::ZERO);
                self.hosts[0].starts_at = self.now;
            }
            Chore::MendDisk(host) => self.hosts[host].drive.state().condition.failure = None,
            Chore::Resume(host) => match &self.hosts[host].process {
                Some(process) => (0..self.scenario.streams.len()).for_each(|stream| {
                    _ = process
                        .engine
                        .handle()
                        .set_paused(&format!("route-{stream}"), false)
                }),
                // It is frozen in a turn.
                None if self.hosts[host].starts_at == Moment::NEVER => {
                    self.plan_chore(self.now + Duration::from_secs(1), chore)
                }
                None => {}
            },
        }
    }

    /// Gives messages to their source, as one.
    pub fn publish(&mut self, batch: &[Message]) {
        let mut message = batch[batch.len() - 1].clone();
        if self.scenario.streams[message.stream].is_batched {
            message.batch = batch.to_vec();
        }
        if self.scenario.climate == Climate::BadTarget {
            self.published_at.insert(message.id, self.now);
        }
        if self.scenario.wirings[message.stream].is_queue {
            self.rabbit.publish(message, &mut self.broker.actions);
            return self.obey_broker();
        }
        let published = self.broker.publish(&message);
        self.judge(published);
        self.obey_broker();
    }

    /// What a healthy target accepts must not have waited for another.
    fn check_isolation(&mut self, port: u16, id: u64) {
        let stream = id as usize % Oracle::STREAMS_MAX;
        let Some(&published_at) = self.published_at.get(&id) else {
            return;
        };
        self.accepted_at.entry(port).or_default().push(self.now);
        let (took, is_queue) = (
            self.now - published_at,
            self.scenario.wirings[stream].is_queue,
        );
        // A queue is paced by a target that is only slow, which is no reason to take its messages to disk.
        let is_exempt = self.scenario.climate.may_strike(port)
            || self.was_paused[stream]
            // Earlier poison had traffic enough behind it to be found out, and is never accepted.
            || (self.broker.temper.is_poison(id) && published_at > START + Duration::from_secs(6))
            || (is_queue && self.kinds.iter().any(|kind| *kind != Fault::Outage));
        if !is_exempt
            && took > ISOLATION[usize::from(is_queue)]
            && !self.was_saturated(port, published_at)
        {
            self.judge(Err(Violation::HeldUp(id, took)));
        }
    }

    /// Whether an MQTT target has taken nearly all that its window and its distance allow, so that no router could be quicker.
    fn was_saturated(&self, port: u16, since: Moment) -> bool {
        let round_trips = f64::from(self.hosts[0].tuning.sender_qos);
        let capacity_per_second: f64 = (self.connections.iter())
            .filter(|(id, connection)| connection.port == port && self.broker.has_client(**id))
            .map(|(_, connection)| 2.0 * connection.latency.as_secs_f64() * round_trips)
            .map(|seconds| f64::from(self.broker.receive_maximum) / seconds)
            .sum();
        let accepted = self.accepted_at[&port]
            .iter()
            .filter(|at| **at > since)
            .count();
        capacity_per_second > 0.0
            && accepted as f64
                >= SATURATION * capacity_per_second * (self.now - since).as_secs_f64()
    }

    pub fn is_open(&mut self, stream: usize) -> bool {
        self.is_open[stream] |= self.scenario.wirings[stream].is_queue
            || self.broker.is_subscribed(&format!("in/{stream}/0"));
        self.is_open[stream]
    }

    /// Lets the broker read what has arrived on a connection.
    fn serve(&mut self, id: usize) {
        let connection = self.connections.get_mut(&id).expect("it was due");
        let Some(written) = connection.to_broker.pop(self.now) else {
            self.broker.disconnected(id);
            let returned = self.rabbit.disconnected(id, &mut self.broker.actions);
            self.judge(returned);
            self.broker.actions.push(Action::Close(id));
            return self.obey_broker();
        };
        let port = connection.port;
        let frames = match written {
            Written::Mqtt(frames) => frames,
            Written::Amqp(bytes) => {
                let mut around = Around {
                    broker: &mut self.broker,
                    oracle: &mut self.oracle,
                    now: self.now,
                };
                let received = self.rabbit.receive((id, port), &bytes, &mut around);
                self.judge(received);
                Vec::new()
            }
        };
        for frame in frames {
            let had_client = self.broker.has_client(id);
            let received = self
                .broker
                .receive((id, port), &frame, &mut self.oracle, self.now);
            self.judge(received);
            if had_client && !self.broker.has_client(id) {
                break;
            }
        }
        for (port, id) in std::mem::take(&mut self.broker.accepted) {
            self.check_isolation(port, id);
        }
        self.obey_broker();
    }

    pub fn obey_broker(&mut self) {
        for action in self.broker.actions.drain(..) {
            let (Action::Send(id, _) | Action::Close(id)) = action;
            let Some(connection) = self.connections.get_mut(&id) else {
                continue;
            };
            let arrival = self.now + connection.latency;
            match action {
                Action::Send(_, bytes) => connection.to_router.push(arrival, bytes.len(), bytes),
                Action::Close(_) => {
                    connection.to_router.end(arrival, End::Closed);
                    connection.is_served = false;
                }
            }
        }
    }
}

//! A host with its drive, and the router's process on it, whose threads run one step at a time.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::ports::cluster::{ClusterStore, Failure, Reply};
use shardbridge_core::time::Moment;
use shardbridge_shards::cluster::{Coordinator, Identity, Solo, Step};
use shardbridge_shards::{Event, Fence, SteppedEngine, Stopped};
use shardbridge_tests::oracle::Violation;

use crate::disk::Drive;
use crate::fault::Fault;
use crate::lease_store::LeaseClient;
use crate::machine::Machine;
use crate::plant::Plant;
use crate::scenario::{LEASE_TTL, SHARDS_MAX, Tuning};
use crate::world::World;

/// How often a reload or a stop looks at the shards.
const LEAD_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thread {
    Shard(usize),
    Writer(usize),
    Ledger,
    Coordinator,
    Main,
}

pub struct Host {
    pub drive: Drive,
    pub leases: LeaseClient,
    pub tuning: Tuning,
    pub shards: usize,
    /// Absent while it is down, and while one of its threads runs.
    pub process: Option<Process>,
    pub starts_at: Moment,
    /// A pause that will begin in the middle of a turn.
    pub freeze: Option<Duration>,
    /// How it will end at one of its next changes to the drive.
    pub doom: Fault,
    /// The embedded lease store.
    pub last_token: u64,
    /// How its last clean stop went.
    pub stopped: Option<Stopped>,
}

pub struct Process {
    pub engine: SteppedEngine,
    pub shutdown_timeout: Duration,
    /// Threads that are kept off the CPU, and until when. `None` is all of them.
    pub pauses: Vec<(Option<Thread>, Moment)>,
    fences: Vec<Arc<Fence>>,
    /// The last that was seen in each fence.
    tokens: Vec<u64>,
    shards_due: Vec<Moment>,
    writers_due: Vec<Moment>,
    main_due: Moment,
    coordinator: Option<Coordinator>,
    coordinator_due: Moment,
    /// The answer that reaches the coordinator when it is next due.
    answer: Option<Result<Reply, Failure>>,
}

impl Process {
    /// Each thread, and when it has something to do. Sockets are the caller's concern.
    pub fn threads(&self, now: Moment) -> impl Iterator<Item = (Thread, Moment)> {
        let per_shard = self
            .shards_due
            .iter()
            .zip(&self.writers_due)
            .enumerate()
            .flat_map(move |(shard, (&turn, &write))| {
                [
                    (
                        Thread::Shard(shard),
                        if self.engine.is_woken(shard) {
                            now
                        } else {
                            turn
                        },
                    ),
                    (Thread::Writer(shard), write),
                ]
            });
        per_shard.chain([
            (Thread::Ledger, self.engine.ledger_due()),
            (Thread::Coordinator, self.coordinator_due),
            (Thread::Main, self.main_due),
        ])
    }

    pub fn runs_from(&self, thread: Thread) -> Moment {
        let pauses = self
            .pauses
            .iter()
            .filter(|(paused, _)| paused.is_none_or(|paused| paused == thread));
        pauses.map(|(_, until)| *until).max().unwrap_or_default()
    }

    /// What SIGTERM does.
    pub fn stop(&mut self, now: Moment) {
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.leave();
            if self.answer.is_none() {
                self.coordinator_due = now;
            }
        }
        self.engine.stop(now, self.shutdown_timeout);
        self.wake_main(now);
    }

    pub fn wake_main(&mut self, now: Moment) {
        self.main_due = now;
    }
}

impl World {
    pub fn start_process(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let plan = self.scenario.plan(index, &host.tuning, &host.leases);
        let (shards, shutdown_timeout, name) = (
            host.shards,
            plan.settings.shutdown_timeout,
            format!("host-{index}"),
        );
        host.starts_at = Moment::NEVER;
        let started = SteppedEngine::start(plan, shards, host.drive.disks(), self.chance.u64(..));
        let is_drive_at_fault = host.drive.state().condition.is_faulty();
        self.note(format_args!("{name} starts with {shards} shards"));
        let engine = match started {
            Ok(engine) => engine,
            Err(_) if is_drive_at_fault => return self.end_process(index, None, false),
            Err(error) => {
                return self.judge(Err(Violation::Other(format!(
                    "{name} cannot start: {error}"
                ))));
            }
        };
        let fences = engine.handle().fences();
        let process = Process {
            engine,
            shutdown_timeout,
            pauses: Vec::new(),
            tokens: vec![0; fences.len()],
            fences,
            shards_due: vec![self.now; shards],
            writers_due: vec![Moment::NEVER; shards],
            main_due: Moment::NEVER,
            coordinator: (self.scenario.hosts > 1)
                .then(|| Coordinator::new("sim", Identity::named(&name), LEASE_TTL, self.now)),
            coordinator_due: self.now,
            answer: None,
        };
        self.hosts[index].process = Some(process);
    }

    /// Ends a process without letting it write anything more, and sets the time of the next.
    pub fn end_process(&mut self, index: usize, process: Option<Process>, loses_power: bool) {
        self.hosts[index].drive.end_process();
        drop(process);
        self.oracle.router_ended();
        for connection in self.connections.values_mut() {
            if connection
                .socket
                .as_ref()
                .is_some_and(|socket| socket.host == index)
            {
                connection.close_socket(self.now, &mut self.chance);
                if loses_power {
                    connection.to_broker.held_until = Moment::NEVER;
                }
            }
        }
        if loses_power {
            self.hosts[index].drive.cut_power(&mut self.chance);
        }
        self.hosts[index].starts_at = self.now + self.span_up_to(LEASE_TTL * 2);
        let shards = self.chance.usize(1..=SHARDS_MAX);
        if !self.is_healed
            && self.chance.bool()
            && std::mem::replace(&mut self.hosts[index].shards, shards) != shards
        {
            self.fire(
                Fault::ShardCount,
                format_args!("host {index} will have {shards}"),
            );
        }
    }

    pub fn run_thread(&mut self, index: usize, thread: Thread) {
        let mut process = self.hosts[index]
            .process
            .take()
            .expect("only a process has threads");
        match thread {
            Thread::Shard(shard) => self.run_shard(index, shard, &mut process),
            Thread::Writer(shard) => {
                process.engine.write(shard);
                process.writers_due[shard] = Moment::NEVER;
            }
            Thread::Ledger => process.engine.attend(self.now),
            Thread::Coordinator => self.run_coordinator(index, &mut process),
            Thread::Main => {
                if let Some(stopped) = process.engine.lead(self.now) {
                    return self.exit(index, process, stopped);
                }
                process.main_due = if process.engine.is_steady() {
                    Moment::NEVER
                } else {
                    self.now + self.span_up_to(LEAD_INTERVAL)
                };
            }
        }
        if let Thread::Shard(shard) | Thread::Writer(shard) = thread
            && process.writers_due[shard] == Moment::NEVER
            && process.engine.has_task(shard)
        {
            process.writers_due[shard] = self.now + self.span_up_to(self.scenario.disk_latency);
        }
        if let Some(Event::Failed(cause)) = process.engine.event() {
            self.judge(Err(Violation::Other(format!(
                "host {index} gave up: {cause}"
            ))));
        }
        if self.hosts[index].drive.state().condition.has_killed {
            let doom = self.hosts[index].doom;
            self.fire(doom, format_args!("host {index}"));
            return self.end_process(index, Some(process), doom == Fault::PowerLossInWrite);
        }
        self.hosts[index].process = Some(process);
    }

    fn run_shard(&mut self, host: usize, shard: usize, process: &mut Process) {
        // A wake-up is spent on the turn that it earns, as with edge-triggered readiness.
        for connection in self.connections.values_mut() {
            let is_ready = connection.wakes_shard_at() <= self.now;
            if let Some(socket) = connection
                .socket
                .as_mut()
                .filter(|socket| is_ready && (socket.host, socket.shard) == (host, shard))
            {
                socket.awaits_read &= connection.to_router.due() > self.now;
                socket.awaits_write = false;
            }
        }
        let fences = &process.fences;
        let due = process.engine.turn(
            shard,
            &mut Machine {
                world: self,
                host,
                shard,
                fences,
            },
        );
        process.engine.check_invariants(shard);
        process.shards_due[shard] = due.unwrap_or(Moment::NEVER);
    }

    fn run_coordinator(&mut self, index: usize, process: &mut Process) {
        let (now, latency) = (self.now, self.span_up_to(Duration::from_millis(20)));
        let host = &mut self.hosts[index];
        process.coordinator_due = match &mut process.coordinator {
            None => {
                let Ok(()) = Solo::new("solo").grant::<Infallible>(&process.fences, now, |floor| {
                    host.last_token = floor.max(host.last_token + 1);
                    Ok(host.last_token)
                });
                Moment::NEVER
            }
            Some(coordinator) => match process.answer.take() {
                Some(answer) => {
                    coordinator.handle(answer, now);
                    now
                }
                None => match coordinator.poll(&process.fences, now) {
                    Step::Call(request, limit) => {
                        let answer = process.answer.insert(host.leases.call(&request, limit));
                        now + if answer.is_ok() { latency } else { limit }
                    }
                    Step::Wait(until) => until,
                    Step::Done => Moment::NEVER,
                    Step::Refused(cause) => return self.judge(Err(Violation::Other(cause))),
                },
            },
        };
        for (fence, last) in process.fences.iter().zip(&mut process.tokens) {
            if self.plant == Some(Plant::NoFence) {
                fence.extend(Moment::NEVER, now);
            }
            let Some(token) = fence
                .token(now)
                .filter(|token| std::mem::replace(last, *token) != *token)
            else {
                continue;
            };
            self.note(format_args!(
                "host {index} has {:?} under token {token}",
                fence.sessions()
            ));
            for stream in fence
                .sessions()
                .iter()
                .filter_map(|session| session.strip_prefix("source-")?.parse().ok())
            {
                let granted = self.oracle.granted(stream, token);
                self.judge(granted);
            }
        }
    }

    /// Ends a clean stop: the lease is given up, and the stores are closed.
    fn exit(&mut self, index: usize, mut process: Process, stopped: Stopped) {
        self.note(format_args!("host {index} has stopped"));
        let host = &mut self.hosts[index];
        if let Some(coordinator) = &mut process.coordinator {
            coordinator.abandon();
            process
                .answer
                .take()
                .into_iter()
                .for_each(|answer| coordinator.handle(answer, self.now));
            while let Step::Call(request, limit) = coordinator.poll(&process.fences, self.now) {
                coordinator.handle(host.leases.call(&request, limit), self.now);
            }
        }
        host.stopped = Some(stopped);
        drop(process);
        self.end_process(index, None, false);
    }
}

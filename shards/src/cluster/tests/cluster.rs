//! Coordinators around one store on virtual time. Every tick checks that no session has two owners,
//! and that each new token exceeds the session's earlier ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::ports::cluster::{Failure, Reply, Request};
use shardbridge_core::time::Moment;

use crate::cluster::{Coordinator, Identity, MemoryStore, Step};
use crate::topology::fence::{Fence, Hold};

pub const TTL: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(10);
/// How long the shards take to settle a released fence.
const SETTLING: Duration = Duration::from_millis(100);

pub fn fence(sessions: &str) -> Arc<Fence> {
    let sessions = sessions.split('+').map(str::to_owned).collect();
    Arc::new(Fence::new(sessions, Arc::new([])))
}

pub struct Process {
    pub coordinator: Coordinator,
    pub fences: Vec<Arc<Fence>>,
    /// A paused process does nothing, and one that is never resumed was killed.
    pub is_paused: bool,
    pub is_cut_off: bool,
    pub ending: Option<Step>,
    pub calls: usize,
    is_leaving: bool,
    /// Its open links, each with when it was last in use.
    links: Vec<(Hold, Moment)>,
    /// The call under way: when it times out, and the reply with when that arrives.
    call: Option<(Moment, Option<(Reply, Moment)>)>,
    wake_at: Moment,
}

/// A request on its way to the store.
struct Flight {
    from: usize,
    call: usize,
    request: Request,
    arrives_at: Moment,
}

pub struct Cluster {
    pub now: Moment,
    pub store: MemoryStore,
    pub processes: Vec<Process>,
    /// The most that a request or a reply is delayed.
    pub delay_ms_max: u64,
    /// How late the store may notice an expiry.
    pub expiry_lag: Duration,
    pub chance: fastrand::Rng,
    /// How many times a session has been granted.
    pub grants: usize,
    flights: Vec<Flight>,
    /// Each session's latest token and process.
    latest: BTreeMap<String, (u64, usize)>,
    seed: u64,
}

impl Cluster {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Moment::default() + Duration::from_secs(1_000_000),
            store: MemoryStore::default(),
            processes: Vec::new(),
            delay_ms_max: 0,
            expiry_lag: Duration::from_millis(500),
            chance: fastrand::Rng::with_seed(seed),
            grants: 0,
            flights: Vec::new(),
            latest: BTreeMap::new(),
            seed,
        }
    }

    /// Starts a process with groups such as `"a b+c"`, on a data directory that no other has had.
    pub fn start(&mut self, instance_id: &str, groups: &str) -> usize {
        self.start_on(
            &format!("disk-{}", self.processes.len()),
            instance_id,
            groups,
        )
    }

    /// Ends a process at once, and with it its fences.
    pub fn kill(&mut self, index: usize) {
        let process = &mut self.processes[index];
        (process.is_paused, process.fences) = (true, Vec::new());
    }

    pub fn start_on(&mut self, directory: &str, instance_id: &str, groups: &str) -> usize {
        let identity = Identity {
            instance_id: instance_id.into(),
            ..Identity::named(directory)
        };
        self.processes.push(Process {
            coordinator: Coordinator::new("test", identity, TTL, self.now),
            fences: groups.split_whitespace().map(fence).collect(),
            is_paused: false,
            is_cut_off: false,
            ending: None,
            calls: 0,
            is_leaving: false,
            links: Vec::new(),
            call: None,
            wake_at: self.now,
        });
        self.processes.len() - 1
    }

    pub fn leave(&mut self, index: usize) {
        self.processes[index].coordinator.leave();
        self.processes[index].is_leaving = true;
        self.processes[index].wake_at = self.now;
    }

    pub fn owner(&self, session: &str) -> Option<usize> {
        let owns = |fence: &Arc<Fence>| {
            fence.sessions().iter().any(|id| id == session) && fence.token(self.now).is_some()
        };
        (self.processes.iter()).position(|process| process.fences.iter().any(owns))
    }

    /// How many groups each process has.
    pub fn loads(&self) -> Vec<usize> {
        let load = |process: &Process| {
            let fences = process.fences.iter();
            fences.filter_map(|fence| fence.token(self.now)).count()
        };
        self.processes.iter().map(load).collect()
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.tick();
        }
    }

    #[track_caller]
    pub fn expect_within(&mut self, limit: Duration, is_reached: impl Fn(&Self) -> bool) {
        let end = self.now + limit;
        while !is_reached(self) {
            let (seed, loads) = (self.seed, self.loads());
            assert!(self.now < end, "seed {seed}: loads are {loads:?}");
            self.tick();
        }
    }

    fn tick(&mut self) {
        self.now = self.now + TICK;
        let (now, lag) = (self.now, self.expiry_lag.as_nanos() as u64);
        if lag == 0 || now.as_nanos().is_multiple_of(lag) {
            self.store.expire(now);
        }
        let arrived = self.flights.extract_if(.., |it| it.arrives_at <= now);
        for flight in arrived.collect::<Vec<_>>() {
            let answer = (self.store.apply(&flight.request, now), now + self.delay());
            let process = &mut self.processes[flight.from];
            if let Some((_, reply)) = &mut process.call
                && process.calls == flight.call
                && !process.is_cut_off
            {
                *reply = Some(answer);
            }
        }
        for index in 0..self.processes.len() {
            if !self.processes[index].is_paused {
                self.coordinate(index);
                self.processes[index].tend_links(now);
            }
        }
        self.check();
    }

    fn delay(&mut self) -> Duration {
        Duration::from_millis(self.chance.u64(..=self.delay_ms_max))
    }

    fn coordinate(&mut self, index: usize) {
        let (now, delay) = (self.now, self.delay());
        let process = &mut self.processes[index];
        if let Some((due, reply)) = &process.call {
            let outcome = match reply {
                Some((reply, arrives_at)) if *arrives_at <= now => Ok(reply.clone()),
                _ if *due <= now => Err(Failure::OutcomeUnknown("no answer".into())),
                _ => return,
            };
            process.call = None;
            process.coordinator.handle(outcome, now);
        } else if now < process.wake_at || process.ending.is_some() {
            return;
        }
        match process.coordinator.poll(&process.fences, now) {
            Step::Call(request, limit) => {
                (process.call, process.calls) = (Some((now + limit, None)), process.calls + 1);
                self.flights.extend((!process.is_cut_off).then_some(Flight {
                    from: index,
                    call: process.calls,
                    request,
                    arrives_at: now + delay,
                }));
            }
            Step::Wait(until) => {
                assert!(until > now, "seed {}: a busy loop", self.seed);
                process.wake_at = until;
            }
            ending => process.ending = Some(ending),
        }
    }

    /// A second valid fence for a session cannot have a token above the first's at every tick.
    fn check(&mut self) {
        for (index, process) in self.processes.iter().enumerate() {
            for fence in &process.fences {
                let Some(token) = fence.token(self.now) else {
                    continue;
                };
                for session in fence.sessions() {
                    let (seed, latest) = (self.seed, self.latest.get(session).copied());
                    if latest != Some((token, index)) {
                        assert!(
                            latest.is_none_or(|(earlier, _)| token > earlier),
                            "seed {seed}: {index} has {session} with {token}, after {latest:?}"
                        );
                        self.latest.insert(session.clone(), (token, index));
                        self.grants += 1;
                    }
                }
            }
        }
    }
}

impl Process {
    /// Opens and closes links as the shards would.
    fn tend_links(&mut self, now: Moment) {
        self.links.retain_mut(|(hold, used_at)| {
            if !hold.fence.is_releasing() {
                *used_at = now;
            }
            hold.is_valid(now) && now < *used_at + SETTLING
        });
        let closed = self.fences.iter().filter(|fence| fence.is_vacated());
        let opened = closed.filter_map(|fence| fence.hold(true, now));
        self.links.extend(opened.map(|hold| (hold, now)));
        if self.is_leaving && self.links.is_empty() {
            self.coordinator.abandon();
            self.wake_at = now;
        }
    }
}

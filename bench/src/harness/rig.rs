//! The stub with its child, and the loops that serve one while they watch the other.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;

use super::stub::{Load, Stub, Tracker};
use super::subject::{RouterOptions, Subject};
use super::watch::Watch;
use super::workload::Workload;

/// How often the loop looks up from the traffic, at the child and the user.
const TICK: Duration = Duration::from_millis(100);
/// How long the child may take to connect, or go without settling a message.
const PATIENCE: Duration = Duration::from_secs(20);

/// The child is dropped first, so it never sees the ports close.
pub struct Rig<'a> {
    /// The child.
    pub subject: Subject,
    /// Each of its sources with its sink.
    pub stubs: Vec<Stub>,
    router: &'a RouterOptions,
    watch: &'a Watch,
}

impl<'a> Rig<'a> {
    /// Listens, and starts the workload's child.
    pub fn start(
        workload: &Workload,
        router: &'a RouterOptions,
        load: Load,
        watch: &'a Watch,
    ) -> Result<Self> {
        let routing = workload.routing.as_ref();
        let mut stubs: Vec<_> = (0..router.sources)
            .map(|_| Stub::listen(load, routing))
            .collect::<Result<_>>()?;
        if let Some(replay) = &router.replay {
            stubs[0].play(replay.script.clone());
        }
        let ports: Vec<_> = stubs.iter().map(Stub::ports).collect::<Result<_>>()?;
        let subject = Subject::start(router, routing, &ports, load.window)?;
        Ok(Self {
            subject,
            stubs,
            router,
            watch,
        })
    }

    /// The first stub, for a measurement that has no use for more.
    pub fn stub(&mut self) -> &mut Stub {
        &mut self.stubs[0]
    }

    /// A count, summed over the stubs.
    pub fn total(&mut self, count: impl Fn(&Tracker) -> u64) -> u64 {
        self.stubs
            .iter_mut()
            .map(|stub| count(stub.tracker()))
            .sum()
    }

    /// Starts or stops the flow of every source.
    pub fn set_publishing(&mut self, publishing: bool) {
        (self.stubs.iter_mut()).for_each(|stub| stub.set_publishing(publishing));
    }

    /// The latencies of all sources since the last call.
    pub fn take_latency_ns(&mut self) -> Histogram<u64> {
        let each = self
            .stubs
            .iter_mut()
            .map(|stub| stub.tracker().take_latency_ns());
        each.reduce(|sum, other| sum + other)
            .expect("there is a stub")
    }

    /// Runs `generate` off the child's CPUs, and adds the child's log to an error.
    pub fn drive<T: Send>(
        &mut self,
        generate: impl FnOnce(&mut Self) -> Result<T> + Send,
    ) -> Result<T> {
        let pinned = || {
            if let Some(cpus) = &self.router.pin {
                cpus.avoid()?;
            }
            generate(self)
        };
        // The generator gets a thread of its own, or the next child would inherit its pinning.
        let outcome = std::thread::scope(|scope| scope.spawn(pinned).join());
        // A signal to the process group may end the child first, which is no fault of the child's.
        self.watch.check_not_cancelled()?;
        outcome
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .map_err(|error| self.subject.explain(error))
    }

    /// Waits until the child is connected and subscribed.
    pub fn connect(&mut self) -> Result<()> {
        self.run_until("connecting", Instant::now() + PATIENCE, |stub| {
            stub.is_ready()
        })?;
        ensure!(
            self.stubs.iter().all(Stub::is_ready),
            "the process under test did not subscribe at the source and connect to the sink within {PATIENCE:?}"
        );
        Ok(())
    }

    /// Serves the stub for a time, which moves the progress bar.
    pub fn run_for(&mut self, phase: &str, duration: Duration) -> Result<()> {
        let deadline = Instant::now() + duration;
        loop {
            let now = Instant::now();
            if now >= deadline {
                return Ok(());
            }
            self.run_until(phase, deadline.min(now + TICK), |_| false)?;
            self.watch.advance(now.elapsed());
        }
    }

    /// Stops the source, and fails unless every message arrives and is acknowledged.
    pub fn drain(&mut self, on_progress: impl FnMut(&Tracker)) -> Result<()> {
        self.set_publishing(false);
        self.run_while_moving(
            "draining",
            |tracker| tracker.check_settled().is_ok(),
            on_progress,
        )?;
        Ok(self
            .stubs
            .iter_mut()
            .try_for_each(|stub| stub.tracker().check_settled())?)
    }

    /// Once a script's messages are acknowledged: waits for the router to deliver what it holds, checks its counts
    /// against the stub's, and gives how many deliveries there were, and how many messages met each other end.
    pub fn account(&mut self) -> Result<BTreeMap<String, u64>> {
        let (mut moved, mut arrivals) = (Instant::now(), 0);
        let routes = loop {
            let status = self
                .subject
                .status()?
                .context("the router does not report its status")?;
            let routes = status["routes"].as_array().cloned().unwrap_or_default();
            if routes.iter().all(|route| route["in_flight"] == 0) {
                break routes;
            }
            self.run_until("draining", Instant::now() + TICK, |_| false)?;
            if std::mem::replace(&mut arrivals, self.stub().script_arrivals()) != arrivals {
                moved = Instant::now();
            }
            ensure!(
                moved.elapsed() < PATIENCE,
                "the router holds messages, and does not deliver them"
            );
        };
        let (mut ends, sent) = (
            BTreeMap::from([("delivered".to_owned(), 0)]),
            self.total(Tracker::sent),
        );
        for route in &routes {
            ensure!(
                route["received"] == sent,
                "{sent} messages were sent, and route {} got {}",
                route["id"],
                route["received"]
            );
            let reasons = ["filtered", "dead_lettered"].into_iter().flat_map(|end| {
                let counts = route[format!("{end}_by_reason")]
                    .as_object()
                    .into_iter()
                    .flatten();
                counts.map(move |(reason, count)| {
                    (format!("{} ({reason})", end.replace('_', "-")), count)
                })
            });
            for (end, count) in reasons.chain([("delivered".into(), &route["delivered"])]) {
                *ends.entry(end).or_default() += count.as_u64().unwrap_or_default();
            }
        }
        let (delivered, arrivals) = (ends["delivered"], self.stub().script_arrivals());
        ensure!(
            delivered == arrivals,
            "the router counts {delivered} deliveries, and {arrivals} arrived"
        );
        ensure!(
            delivered > 0,
            "no message was delivered: {ends:?}; `shardbridge explain` says why"
        );
        Ok(ends)
    }

    /// Serves the stub until it is `done`, or messages have stopped moving.
    pub fn run_while_moving(
        &mut self,
        phase: &str,
        done: impl Fn(&Tracker) -> bool,
        mut on_progress: impl FnMut(&Tracker),
    ) -> Result<()> {
        let position = |tracker: &Tracker| tracker.acknowledged() + tracker.verified();
        let mut moved = Instant::now();
        while !self.stubs.iter_mut().all(|stub| done(stub.tracker())) && moved.elapsed() < PATIENCE
        {
            let before = self.total(position);
            self.run_until(phase, Instant::now() + TICK, |stub| done(stub.tracker()))?;
            if self.total(position) != before {
                moved = Instant::now();
                on_progress(self.stub().tracker());
            }
        }
        Ok(())
    }

    /// Serves the stub until it is `done` or the deadline has passed.
    pub fn run_until(
        &mut self,
        phase: &str,
        deadline: Instant,
        done: impl Fn(&mut Stub) -> bool,
    ) -> Result<()> {
        let mut now = Instant::now();
        while now < deadline && !self.stubs.iter_mut().all(&done) {
            let verified = self.total(Tracker::verified);
            self.watch
                .set_status(format!("{phase}, {verified} messages verified"));
            self.watch.check_not_cancelled()?;
            self.subject.check_alive()?;
            let tick_end = deadline.min(now + TICK);
            while now < tick_end && !self.stubs.iter_mut().all(&done) {
                Stub::turn_all(&mut self.stubs, tick_end - now)?;
                now = Instant::now();
            }
        }
        Ok(())
    }
}

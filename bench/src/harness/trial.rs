//! One measurement of one fresh child process: connect, warm up, measure, drain.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;

use super::disk::Footprint;
use super::rig::Rig;
use super::stub::{Load, Shape, Tracker};
use super::subject::RouterOptions;
use super::usage::{Memory, ProcessTime, ThreadTime};
use super::watch::Watch;
use super::workload::Workload;

/// What to run.
pub struct Trial<'a> {
    /// Chooses the child and its config.
    pub workload: &'a Workload,
    /// The child's flags.
    pub router: &'a RouterOptions,
    /// The traffic. Without any, the child stays connected and idle.
    pub load: Option<Load>,
    /// Verified, but not measured.
    pub warmup: Duration,
    /// The measured time.
    pub duration: Duration,
}

/// What the measured phase of a trial showed. All of the trial's messages were verified.
pub struct Measurement {
    /// The length of the phase.
    pub elapsed: Duration,
    /// Messages that were verified at the sink.
    pub messages: u64,
    /// From the source's write, or at a fixed rate from when that was due, to the sink's read.
    pub latency_ns: Histogram<u64>,
    /// The child's threads.
    pub threads: Vec<ThreadTime>,
    /// The stub's thread.
    pub generator: ThreadTime,
    /// The child's memory at the end of the phase.
    pub memory: Memory,
    /// The window in force, which the child can lower.
    pub window: u16,
    /// Messages of the whole trial, with warm-up and drain.
    pub verified: u64,
    /// Repeated arrivals in the whole trial.
    pub duplicates: u64,
    /// Messages that were acknowledged and had not arrived, at the start of the phase.
    pub backlog_before: u64,
    /// The same at its end.
    pub backlog_after: u64,
    /// What the outbox's files take of the disk after the drain. They are made by its first message.
    pub outbox_bytes: u64,
    /// For a user's own routes, how often each end was met in the whole trial.
    pub ends: BTreeMap<String, u64>,
}

impl Trial<'_> {
    /// Runs the trial, and fails on the first message that breaks a promise.
    pub fn run(&self, watch: &Watch) -> Result<Measurement> {
        self.run_shaped(Shape::default(), watch)
    }

    /// The same at a fixed rate, or with skewed keys.
    pub fn run_shaped(&self, shape: Shape, watch: &Watch) -> Result<Measurement> {
        let load = self.load.unwrap_or(Load::REFERENCE);
        let mut rig = Rig::start(self.workload, self.router, load, watch)?;
        rig.stubs
            .iter_mut()
            .try_for_each(|stub| stub.set_shape(shape))?;
        rig.drive(|rig| self.generate(rig))
            .with_context(|| format!("workload {} failed", self.workload.name))
    }

    fn generate(&self, rig: &mut Rig<'_>) -> Result<Measurement> {
        rig.connect()?;
        rig.set_publishing(self.load.is_some());
        rig.run_for("warming up", self.warmup)?;

        let pid = rig.subject.pid();
        rig.take_latency_ns();
        let verified_before = rig.total(Tracker::verified);
        let backlog_before = rig.total(Tracker::backlog);
        let child_before = ProcessTime::read(pid)?;
        let generator_before = ThreadTime::of_this_thread()?;
        let started = Instant::now();
        rig.run_for("measuring", self.duration)?;
        let elapsed = started.elapsed();
        let generator = ThreadTime::of_this_thread()?.since(&generator_before);
        let threads = ProcessTime::read(pid)?.since(&child_before);
        let memory = Memory::read(pid)?;
        let messages = rig.total(Tracker::verified) - verified_before;
        let backlog_after = rig.total(Tracker::backlog);
        let latency_ns = rig.take_latency_ns();

        rig.drain(|_| ())?;
        ensure!(
            messages > 0 || self.load.is_none(),
            "no message was delivered in the measured time; raise --duration"
        );
        let outbox = rig.subject.data_directory().join("outbox");
        let files = outbox.exists().then(|| Footprint::read(&outbox));
        Ok(Measurement {
            ends: (self
                .router
                .replay
                .as_ref()
                .map(|_| rig.account())
                .transpose()?)
            .unwrap_or_default(),
            outbox_bytes: files.transpose()?.unwrap_or_default().allocated_bytes,
            elapsed,
            messages,
            latency_ns,
            threads,
            generator,
            memory,
            window: rig.stub().window(),
            verified: rig.total(Tracker::verified),
            duplicates: rig.total(Tracker::duplicates),
            backlog_before,
            backlog_after,
        })
    }
}

//! One outage: a backlog builds while the sink is down, the router is killed, and the next one drains it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::harness::disk::Footprint;
use crate::harness::rig::Rig;
use crate::harness::stub::{Load, Stub};
use crate::harness::subject::RouterOptions;
use crate::harness::usage::{Memory, ProcessTime};
use crate::harness::watch::Watch;
use crate::harness::workload::SHARED_OUTBOX;

/// How long the first delivery may take. After a kill, the store may check its whole file.
const RESTART_PATIENCE: Duration = Duration::from_secs(300);

/// What to run.
pub struct Outage<'a> {
    /// The router's flags.
    pub router: &'a RouterOptions,
    /// The traffic.
    pub load: Load,
    /// The size of the backlog's payloads.
    pub size_bytes: u64,
    /// The time that the router gets after the drain to give space back.
    pub settle: Duration,
}

/// What an outage showed. All of its messages were verified.
#[derive(Serialize)]
pub struct Recovery {
    /// The size of the backlog's payloads.
    pub size_bytes: u64,
    /// The count of messages in it.
    pub messages: u64,
    /// Repeated arrivals among them.
    pub duplicates: u64,
    /// Acknowledged to the source while the sink was down.
    pub build: Phase,
    /// From the start of the second process to its first delivery.
    pub restart_seconds: f64,
    /// Verified at the sink, after the first delivery.
    pub drain: Phase,
}

/// The work of one of the two processes.
#[derive(Serialize)]
pub struct Phase {
    /// Its rate.
    pub messages_per_second: f64,
    /// The CPU time of its threads since it started.
    pub cpu_ns: u64,
    /// The most that it held since it started.
    pub resident_bytes_peak: u64,
    /// The data directory at its end.
    pub files: Footprint,
}

impl Outage<'_> {
    /// The count of messages. The progress bar takes two steps for each.
    pub fn messages(&self) -> u64 {
        self.size_bytes.div_ceil(self.load.payload_bytes as u64)
    }

    /// Runs the outage, and fails on the first message that breaks a promise.
    pub fn run(&self, watch: &Watch) -> Result<Recovery> {
        let mut rig = Rig::start(&SHARED_OUTBOX, self.router, self.load, watch)?;
        rig.stub().set_sink_up(false);
        let build = rig.drive(|rig| self.build(rig, watch))?;

        rig.subject.kill()?;
        rig.stub().forget_peer()?;
        rig.stub().set_sink_up(true);
        let restarted = Instant::now();
        rig.subject.restart()?;
        rig.drive(|rig| {
            let has_begun = |stub: &mut Stub| stub.tracker().verified() > 0;
            rig.run_until("restarting", restarted + RESTART_PATIENCE, has_begun)?;
            ensure!(
                has_begun(rig.stub()),
                "the router delivered nothing within {RESTART_PATIENCE:?} of its restart"
            );
            let restart_seconds = restarted.elapsed().as_secs_f64();
            let drain = self.drain(rig, watch)?;
            Ok(Recovery {
                size_bytes: self.size_bytes,
                messages: rig.stub().tracker().verified(),
                duplicates: rig.stub().tracker().duplicates(),
                build,
                restart_seconds,
                drain,
            })
        })
    }

    fn build(&self, rig: &mut Rig<'_>, watch: &Watch) -> Result<Phase> {
        let messages = self.messages();
        rig.connect()?;
        rig.stub().set_messages_max(messages);
        rig.stub().set_publishing(true);
        let started = Instant::now();
        let mut stored = 0;
        rig.run_while_moving(
            "building",
            |tracker| tracker.acknowledged() == messages,
            |tracker| {
                watch.count(tracker.acknowledged() - stored);
                stored = tracker.acknowledged();
            },
        )?;
        ensure!(
            stored == messages,
            "with the sink down, the router acknowledged {stored} of {messages} messages and then stopped"
        );
        Phase::read(rig, messages, started.elapsed())
    }

    fn drain(&self, rig: &mut Rig<'_>, watch: &Watch) -> Result<Phase> {
        let early = rig.stub().tracker().verified();
        let started = Instant::now();
        let mut counted = 0;
        rig.drain(|tracker| {
            watch.count(tracker.verified() - counted);
            counted = tracker.verified();
        })?;
        let elapsed = started.elapsed();
        rig.run_until("settling", Instant::now() + self.settle, |_| false)?;
        Phase::read(rig, self.messages() - early, elapsed)
    }
}

impl Phase {
    fn read(rig: &Rig<'_>, messages: u64, elapsed: Duration) -> Result<Self> {
        Ok(Self {
            messages_per_second: messages as f64 / elapsed.as_secs_f64(),
            cpu_ns: ProcessTime::read(rig.subject.pid())?.running_ns(),
            resident_bytes_peak: Memory::read(rig.subject.pid())?.resident_bytes_peak,
            files: Footprint::read(&rig.subject.data_directory())?,
        })
    }
}

//! One trial through a broker: probe, warm up, measure, and wait for the last message.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;

use super::messages::VARIANTS;
use super::session::Session;
use super::{Address, Expectation, Fate, Plan};
use crate::harness::usage::{Memory, ProcessTime, ThreadTime};
use crate::harness::watch::Watch;

/// How often progress is shown, a probe is sent, and the process under test is looked after.
const TICK: Duration = Duration::from_millis(100);

/// What to run.
pub struct Trial<'a> {
    /// The broker.
    pub address: &'a Address,
    /// The broker on which messages come back, if that is another.
    pub return_address: Option<&'a Address>,
    /// The load.
    pub plan: &'a Plan,
    /// The time that traffic flows before the measurement.
    pub warmup: Duration,
    /// The measured time.
    pub duration: Duration,
    /// How long the path may take to open, and a message to come back.
    pub patience: Duration,
    /// The process between the two topics, if it is known and on this host.
    pub subject_pid: Option<u32>,
    /// The same for the broker.
    pub broker_pid: Option<u32>,
}

/// What the measured time showed.
pub struct Measurement {
    /// Its length.
    pub elapsed: Duration,
    /// The count of messages that came back in it, or that a route dropped, which is never 0.
    pub messages: u64,
    /// Their times from the intended sending until the arrival.
    pub latency_ns: Histogram<u64>,
    /// The same for each part of that time, with its length.
    pub latency_by_interval: Vec<(Duration, Histogram<u64>)>,
    /// The shares of the messages that the routes drop, and that they rewrite.
    pub fates: [f64; 2],
    /// The mean time from a write until the broker's ack.
    pub ack_wait_ns: f64,
    /// The generator's thread.
    pub generator: ThreadTime,
    /// The threads of the process under test; none if it is unknown.
    pub subject: Vec<ThreadTime>,
    /// The same for the broker.
    pub broker: Vec<ThreadTime>,
    /// The memory of the process under test, at the end.
    pub resident_bytes: Option<u64>,
    /// How many unacknowledged messages the broker takes.
    pub receive_maximum: u16,
    /// Messages with warm-up and drain.
    pub verified: u64,
    /// Repeated arrivals among them.
    pub duplicates: u64,
    /// Arrivals that are not of this trial.
    pub foreign: u64,
}

impl Measurement {
    /// Messages verified per second.
    pub fn rate(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }

    /// The CPU time of some threads per message, or `None` if there are none.
    pub fn cpu_ns_per_message(&self, threads: &[ThreadTime]) -> Option<f64> {
        let total_ns: u64 = threads.iter().map(|thread| thread.running_ns).sum();
        (!threads.is_empty()).then(|| total_ns as f64 / self.messages as f64)
    }
}

struct Run<'a> {
    trial: &'a Trial<'a>,
    session: Session<'a>,
    watch: &'a Watch,
    check_alive: &'a mut dyn FnMut() -> Result<()>,
}

impl Trial<'_> {
    /// Fails on the first message that breaks a promise, or when `check_alive` does.
    pub fn run(
        &self,
        watch: &Watch,
        check_alive: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Measurement> {
        let session = Session::open(
            self.address,
            self.return_address.unwrap_or(self.address),
            self.plan,
        )?;
        let mut run = Run {
            trial: self,
            session,
            watch,
            check_alive,
        };
        run.await_path()?;
        run.session.set_publishing(true);
        run.flow_for(self.warmup)?;

        let sample = |pid: Option<u32>| {
            let read =
                |pid| ProcessTime::read(pid).with_context(|| format!("cannot watch process {pid}"));
            pid.map(read).transpose()
        };
        let since = |pid, earlier: Option<ProcessTime>| -> Result<_> {
            let pair = sample(pid)?.zip(earlier);
            Ok(pair.map_or_else(Vec::new, |(now, earlier)| now.since(&earlier)))
        };
        let (subject, broker) = (sample(self.subject_pid)?, sample(self.broker_pid)?);
        let generator = ThreadTime::of_this_thread()?;
        let (start, verified_before) = (Instant::now(), run.session.tally.verified);
        run.session.tally.latency_ns.reset();
        run.session.ack_wait_ns = 0;
        let settled_before = run.session.tally.settled();
        let mut latency_by_interval = run.measure_for(self.duration)?;
        // A very short or slow trial still needs one message to divide by.
        let deadline = Instant::now() + self.patience;
        while run.session.tally.verified == verified_before {
            run.tick(TICK, |session| session.tally.verified > verified_before)?;
            ensure!(
                Instant::now() < deadline,
                "the broker stopped acknowledging messages"
            );
        }

        let messages = run.session.tally.settled() - settled_before;
        latency_by_interval.retain(|(_, histogram)| !histogram.is_empty());
        if latency_by_interval.is_empty() {
            latency_by_interval.push((start.elapsed(), run.session.tally.latency_ns.clone()));
        }
        let measurement = Measurement {
            elapsed: start.elapsed(),
            messages,
            generator: ThreadTime::of_this_thread()?.since(&generator),
            subject: since(self.subject_pid, subject)?,
            broker: since(self.broker_pid, broker)?,
            latency_ns: run.session.tally.latency_ns.clone(),
            latency_by_interval,
            fates: [Fate::Dropped, Fate::Rewritten]
                .map(|fate| run.session.messages.count(fate) as f64 / VARIANTS as f64),
            ack_wait_ns: run.session.ack_wait_ns as f64 / messages as f64,
            resident_bytes: (self.subject_pid.map(Memory::read).transpose()?)
                .map(|memory| memory.resident_bytes),
            receive_maximum: run.session.receive_maximum(),
            verified: 0,
            duplicates: 0,
            foreign: 0,
        };
        run.drain()?;
        let tally = &run.session.tally;
        Ok(Measurement {
            verified: tally.verified,
            duplicates: tally.duplicates,
            foreign: tally.foreign,
            ..measurement
        })
    }
}

impl Run<'_> {
    /// Sends probes until one comes back, as the router may still be subscribing.
    fn await_path(&mut self) -> Result<()> {
        self.watch
            .set_status("waiting for a first message to come back".to_owned());
        let (start, Trial { plan, patience, .. }) = (Instant::now(), self.trial);
        while self.session.tally.last_probe.is_none() {
            ensure!(
                start.elapsed() < *patience,
                "nothing that was published on {:?} came back on {:?} within {}{}; \
                 check that a router runs, and that a route joins these topics",
                plan.topic,
                plan.filters.join(", "),
                humantime::format_duration(*patience),
                self.foreign_remark(),
            );
            self.session
                .send_probes(if matches!(plan.expectation, Expectation::AsProbed) {
                    VARIANTS
                } else {
                    1
                });
            self.tick(TICK, |session| session.tally.last_probe.is_some())?;
        }
        self.learn_fates()
    }

    /// A variant counts as dropped once the open path has passed several rounds of probes without it.
    fn learn_fates(&mut self) -> Result<()> {
        const ROUNDS: usize = 5;
        let knows_all = |session: &Session<'_>| session.messages.count(Fate::Dropped) == 0;
        let deadline = Instant::now() + self.trial.patience;
        for _ in 0..ROUNDS {
            let mut first = None;
            while !knows_all(&self.session)
                && (first.is_none() || self.session.tally.last_probe < first)
            {
                ensure!(
                    Instant::now() < deadline,
                    "only the first messages came back; a route that drops repeats cannot be measured"
                );
                first.get_or_insert(self.session.send_probes(VARIANTS));
                self.tick(TICK, knows_all)?;
            }
        }
        Ok(())
    }

    /// As [`flow_for`](Self::flow_for). Gives the latencies of each second, or of each hundredth of a long time.
    fn measure_for(&mut self, time: Duration) -> Result<Vec<(Duration, Histogram<u64>)>> {
        let count = time.as_secs().clamp(1, 100) as u32;
        let measure = |_| {
            let (start, before) = (Instant::now(), self.session.tally.latency_ns.clone());
            self.flow_for(time / count)?;
            Ok((
                start.elapsed(),
                self.session.tally.latency_ns.clone() - before,
            ))
        };
        (0..count).map(measure).collect()
    }

    fn flow_for(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let (start, before) = (Instant::now(), self.session.tally.verified);
            self.tick(left.min(TICK), |_| false)?;
            let (elapsed, tally) = (start.elapsed(), &self.session.tally);
            let rate = (tally.verified - before) as f64 / elapsed.as_secs_f64();
            self.watch.advance(elapsed);
            self.watch.set_status(format!(
                "{rate:.0} messages/s, {} in flight",
                tally.in_flight()
            ));
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        self.session.set_publishing(false);
        while self.session.tally.in_flight() > 0 {
            self.tick(TICK, |session| session.tally.in_flight() == 0)?;
        }
        Ok(())
    }

    /// Serves the session for `time`, or until it `is_done`, and then looks for trouble.
    fn tick(&mut self, time: Duration, is_done: impl Fn(&Session<'_>) -> bool) -> Result<()> {
        let end = Instant::now() + time;
        while !is_done(&self.session)
            && let Some(left) = end.checked_duration_since(Instant::now())
        {
            self.session.turn(left)?;
        }
        self.watch.check_not_cancelled()?;
        (self.check_alive)()?;
        if let Some(sequence) = self.session.overdue(self.trial.patience) {
            bail!(
                "message {sequence} did not come back within {}{}; the broker's queue limit dropped it, \
                 or it went to a topic outside {:?}, or a route drops by topic, which takes a --publish without {{key}}",
                humantime::format_duration(self.trial.patience),
                self.foreign_remark(),
                self.trial.plan.filters.join(", "),
            );
        }
        Ok(())
    }

    fn foreign_remark(&self) -> String {
        match self.session.tally.foreign {
            0 => String::new(),
            count => {
                format!(
                    ", though {count} other payloads did, which a route may have rewritten without their header bench-stamp"
                )
            }
        }
    }
}

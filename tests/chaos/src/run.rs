//! The course of a run: connect, strike under load, heal, drain, deliver afresh, stop, and judge.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use serde_json::Value;
use shardbridge_bench::harness::watch::Watch;
use shardbridge_tests::oracle::Tally;

use super::attendance::{self, Attendance};
use super::faults::{Deck, Kind, Victim};
use super::growth::{self, Sample};
use super::topology::{LANES, REPLICAS, SURVIVOR, Stores, source_name};
use super::world::World;

const STEP: Duration = Duration::from_millis(50);
/// For conditions that cost a command to check.
const POLL: Duration = Duration::from_millis(500);
/// How long a wait may go without progress. It outlasts every timeout and backoff of the routers.
const PATIENCE: Duration = Duration::from_secs(90);
const SAMPLE_INTERVAL_MIN: Duration = Duration::from_secs(1);
const SAMPLES_MAX: u32 = 10_000;
/// Between lines of progress, where there is no terminal for a bar.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);
const JOURNAL_FILE: &str = "faults.log";

/// What the user asks for.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Of the load and the faults.
    pub duration: Duration,
    /// Messages a second, over all streams.
    pub rate: u32,
    /// For the [`Deck`].
    pub seed: u64,
    /// From the start of one fault to that of the next.
    pub fault_interval: Duration,
    /// Where the replicas keep their state.
    pub stores: Stores,
}

/// What a run has seen, whether or not it passed.
#[derive(Default)]
pub struct Record {
    /// The faults that struck.
    pub faults: BTreeMap<Kind, u64>,
    /// The oracle's counts.
    pub tally: Tally,
    /// Deliveries that were neither made nor dead-lettered at the end, by stream.
    pub outstanding: Vec<u64>,
    /// By replica.
    pub samples: [Vec<Sample>; REPLICAS.len()],
    /// When the survivor's last process had its first sample.
    pub survivor_since: Duration,
    /// Whether that process lived long enough for growth to show.
    pub is_growth_judged: bool,
    /// From the last repair until every message had reached its end.
    pub drain_time: Option<Duration>,
}

/// Makes a run in `directory`, and fills `record` as it goes.
pub fn run(
    plan: Plan,
    router: &Path,
    directory: &Path,
    watch: &Watch,
    record: &mut Record,
) -> Result<()> {
    watch.set_label("starting".to_owned());
    let mut run = Run {
        world: World::start(router, directory, plan.stores)?,
        journal: File::create(directory.join(JOURNAL_FILE))?,
        plan,
        watch,
        record,
    };
    let outcome = run
        .connect()
        .and_then(|()| run.strike())
        .and_then(|()| run.finish());
    let books = run.world.clients.books();
    run.record.tally = books.oracle.tally();
    run.record.outstanding = books.oracle.outstanding_by_stream().to_vec();
    outcome
}

struct Run<'a> {
    world: World,
    journal: File,
    plan: Plan,
    watch: &'a Watch,
    record: &'a mut Record,
}

impl Run<'_> {
    /// Waits for every subscription, since MQTT keeps nothing before it.
    fn connect(&mut self) -> Result<()> {
        self.wait_for_zero("the replicas to subscribe", |world| {
            let mut statuses = Vec::new();
            for replica in &world.replicas {
                let status = replica
                    .status()?
                    .filter(|status| status["readiness"] == "ready");
                let Some(status) = status else {
                    return Ok(u64::MAX);
                };
                statuses.push(status);
            }
            let is_up = |stream: &usize| {
                (statuses.iter()).any(|status| attendance::is_up(status, &source_name(*stream)))
            };
            let missing = (0..LANES.len()).filter(|stream| !is_up(stream)).count();
            Ok(missing as u64 + u64::from(!world.clients.books().is_subscribed))
        })
    }

    fn strike(&mut self) -> Result<()> {
        let Plan {
            duration,
            rate,
            seed,
            fault_interval,
            stores,
        } = self.plan;
        self.watch.set_label("faults".to_owned());
        self.world.clients.start_load(rate, duration);
        let start = Instant::now();
        let mut deck = Deck::new(seed, stores);
        let mut fault = deck.deal();
        let (mut fault_due, mut sample_due, mut line_due) =
            (fault_interval, Duration::ZERO, PROGRESS_INTERVAL);
        let (mut attendance, mut attendance_due) = (Attendance::default(), Duration::ZERO);
        let mut now = Duration::ZERO;
        while now < duration {
            self.step(STEP)?;
            let before = std::mem::replace(&mut now, start.elapsed());
            self.watch
                .count((now.as_millis() - before.as_millis()) as u64);
            if now >= fault_due && now < duration {
                let survivor = Victim::Replica(SURVIVOR);
                if fault.restarts_replica() && fault.target == survivor && now > duration / 4 {
                    fault.target = Victim::Replica(1 - SURVIVOR);
                }
                if fault.kind == Kind::RabbitmqRestart && self.world.is_struck(fault.target) {
                    // On a busy host, waiting for its boot would hold up all other faults.
                    fault = deck.deal();
                } else if self.world.strike(fault)? {
                    *self.record.faults.entry(fault.kind).or_default() += 1;
                    if fault.restarts_replica() && fault.target == survivor {
                        self.record.survivor_since = Duration::MAX;
                    }
                    let time = humantime::format_rfc3339_millis(std::time::SystemTime::now());
                    let progress = self.progress();
                    writeln!(self.journal, "{time} {fault:?}; {progress}")?;
                    fault = deck.deal();
                    // After a wait for a target, the next faults come at twice the pace until they have caught up.
                    fault_due = (fault_due + fault_interval).max(now + fault_interval / 2);
                }
            }
            if now >= attendance_due {
                attendance.take(&self.world)?;
                attendance_due = start.elapsed() + POLL;
            }
            if now >= sample_due {
                sample_due = now + SAMPLE_INTERVAL_MIN.max(duration / SAMPLES_MAX);
                self.sample(now);
                self.watch.set_status(self.progress());
            }
            if now >= line_due && !std::io::stderr().is_terminal() {
                line_due = now + PROGRESS_INTERVAL;
                let _ = writeln!(
                    std::io::stderr(),
                    "{} s: {}",
                    now.as_secs(),
                    self.progress()
                );
            }
        }
        Ok(())
    }

    fn sample(&mut self, time: Duration) {
        for (index, replica) in self.world.replicas.iter().enumerate() {
            let Some((resident_bytes, descriptors)) = replica.usage() else {
                continue;
            };
            self.record.samples[index].push(Sample {
                time,
                resident_bytes,
                descriptors,
            });
            if index == SURVIVOR {
                self.record.survivor_since = self.record.survivor_since.min(time);
            }
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.watch.set_label("draining".to_owned());
        while !self.world.is_healed() {
            self.step(STEP)?;
        }
        self.world.clients.end_load();
        let healed = Instant::now();
        self.drain()?;
        self.record.drain_time = Some(healed.elapsed());
        self.world.clients.publish_fresh();
        self.drain()
            .context("after the drain, a fresh message failed")?;
        self.wait_for_zero("the outboxes to empty", |world| {
            let backlog =
                |status: Option<Value>| status.and_then(|status| status["in_outbox"].as_u64());
            (world.replicas.iter()).try_fold(0, |sum: u64, replica| {
                Ok(sum.saturating_add(backlog(replica.status()?).unwrap_or(u64::MAX)))
            })
        })?;

        for replica in &mut self.world.replicas {
            replica.signal(Signal::TERM)?;
        }
        self.wait_for_zero("the replicas to stop", |world| {
            (world.replicas.iter_mut())
                .try_fold(0, |sum, replica| Ok(sum + u64::from(replica.is_running()?)))
        })?;
        report_dead_letters(&self.world)?;
        self.world.tend()?;
        self.world.clients.books().oracle.verdict()?;
        self.world
            .replicas
            .iter()
            .try_for_each(|replica| replica.check_log())?;

        let samples = &self.record.samples[SURVIVOR];
        let life =
            &samples[samples.partition_point(|sample| sample.time < self.record.survivor_since)..];
        self.record.is_growth_judged =
            growth::judge(life).with_context(|| format!("replica {} leaks", REPLICAS[SURVIVOR]))?;
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        let outcome = self.wait_for_zero("the last deliveries", |world| {
            // `dlq list` may find a replica that is still opening its files.
            for replica in &world.replicas {
                if replica.status()?.is_none() {
                    return Ok(u64::MAX);
                }
            }
            report_dead_letters(world)?;
            Ok(world.clients.books().oracle.outstanding())
        });
        outcome.map_err(|error| match self.world.clients.books().oracle.verdict() {
            Err(violation) => error.context(violation),
            Ok(_) => error,
        })
    }

    /// Waits until `remaining` is zero, for as long as it keeps falling.
    fn wait_for_zero(
        &mut self,
        what: &str,
        mut remaining: impl FnMut(&mut World) -> Result<u64>,
    ) -> Result<()> {
        let (mut least, mut progressed) = (u64::MAX, Instant::now());
        loop {
            match remaining(&mut self.world)? {
                0 => return Ok(()),
                count if count < least => (least, progressed) = (count, Instant::now()),
                _ if progressed.elapsed() < PATIENCE => {}
                _ => {
                    for replica in &self.world.replicas {
                        writeln!(self.journal, "{}", replica.status()?.unwrap_or_default())?;
                    }
                    let error = self.world.clients.books().client_error.clone();
                    writeln!(self.journal, "the clients' last error: {error:?}")?;
                    bail!("waited {PATIENCE:?} for {what}, without progress");
                }
            }
            self.watch.set_status(self.progress());
            self.step(POLL)?;
        }
    }

    fn step(&mut self, time: Duration) -> Result<()> {
        sleep(time);
        self.watch.check_not_cancelled()?;
        self.world.tend()
    }

    fn progress(&self) -> String {
        let books = self.world.clients.books();
        format!(
            "{} faults, {} messages, {} deliveries open",
            self.record.faults.values().sum::<u64>(),
            books.oracle.tally().published,
            books.oracle.outstanding()
        )
    }
}

fn report_dead_letters(world: &World) -> Result<()> {
    for replica in &world.replicas {
        for entry in replica.dead_letters()? {
            let reason = entry["reason"].as_str().unwrap_or_default();
            let code = reason.split_once(':').map_or(reason, |(code, _)| code);
            let payload = match &entry["message"]["payload"] {
                Value::String(text) => text.clone(),
                json => json.to_string(),
            };
            let oracle = &mut world.clients.books().oracle;
            oracle.dead_lettered(entry["binding"].as_str(), code, payload.as_bytes())?;
        }
    }
    Ok(())
}

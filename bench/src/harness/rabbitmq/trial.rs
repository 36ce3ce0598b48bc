//! One contender between its two queues, and the trials that it runs: fill, drain, verify.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use shardbridge_servers::rabbitmq::{Client, FieldTable, RabbitMq};

use super::contenders::{Contender, Job, Running};
use super::traffic::Traffic;
use super::{Build, Load};
use crate::harness::subject::RouterOptions;
use crate::harness::usage::{Memory, ProcessTime};
use crate::harness::watch::Watch;

/// Filling, draining and verifying each move the progress bar once for a message.
pub const STEPS_PER_MESSAGE: u64 = 3;
/// How often the target's depth is asked for, and so the resolution of a drain's time.
const TICK: Duration = Duration::from_millis(10);
/// How long a contender may take to subscribe, or go without moving a message.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most messages that are published before their confirms are awaited.
const FILL_BATCH: u64 = 5000;

/// What the contenders of a run share.
pub struct Contest<'a> {
    /// Has every queue.
    pub broker: &'a RabbitMq,
    /// The broker's build.
    pub build: Build,
    /// The messages.
    pub load: Load,
    /// The router's flags.
    pub router: &'a RouterOptions,
    /// Shows progress.
    pub watch: &'a Watch,
}

/// What a drain showed. All of its messages were verified.
pub struct Measurement {
    /// From the contender's resumption until the target held every message.
    pub elapsed: Duration,
    /// The count of messages.
    pub messages: u64,
    /// CPU time of all the contender's threads.
    pub cpu_ns: u64,
    /// The same for the broker.
    pub broker_cpu_ns: u64,
    /// The contender's most during the drain. The kernel's own peak would include a node's boot.
    pub resident_bytes: u64,
}

/// A contender that consumes its source queue.
pub struct Entrant<'a> {
    stage: &'a Contest<'a>,
    running: Box<dyn Running>,
    client: Client,
    /// Also the name of the fanout exchange that feeds it, so that routing keys are free to vary.
    source: String,
    target: String,
    traffic: Traffic,
}

impl<'a> Entrant<'a> {
    /// Declares the queues, starts the contender, and waits until it consumes.
    pub fn start(contender: &Contender, stage: &'a Contest<'a>) -> Result<Self> {
        stage.watch.set_status("starting".to_owned());
        let client = stage.broker.client();
        let [source, target] = ["source", "target"].map(|stem| client.new_queue(stem));
        client.declare_exchange(&source, "fanout");
        client.bind(&source, &source, "", FieldTable::default());
        let running = (contender.start)(&Job {
            broker: stage.broker,
            source: &source,
            target: &target,
            load: stage.load,
            build: stage.build,
            router: stage.router,
        })?;
        let mut entrant = Self {
            stage,
            running,
            client,
            source,
            target,
            traffic: Traffic::new(stage.load),
        };
        entrant.explained(Self::wait_for_consumer)?;
        Ok(entrant)
    }

    /// Moves `messages`, and fails on the first that breaks a promise.
    pub fn run_trial(&mut self, messages: u64) -> Result<Measurement> {
        self.explained(|entrant| {
            entrant.suspend()?;
            entrant.fill(messages)?;
            let measurement = entrant.drain(messages)?;
            entrant.verify(messages)?;
            Ok(measurement)
        })
    }

    /// The messages of all trials that arrived intact.
    pub fn verified(&self) -> u64 {
        self.traffic.verified()
    }

    /// Repeated arrivals among them.
    pub fn duplicates(&self) -> u64 {
        self.traffic.duplicates()
    }

    fn explained<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = work(self);
        // A signal to the process group may end the child first, which is no fault of the child's.
        self.stage.watch.check_not_cancelled()?;
        outcome.map_err(|error| self.running.explain(error))
    }

    fn wait_for_consumer(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.client.consumer_count(&self.source) == 0 {
            ensure!(
                started.elapsed() < PATIENCE,
                "it did not consume the source queue within {PATIENCE:?}"
            );
            self.check()?;
            sleep(TICK);
        }
        Ok(())
    }

    fn suspend(&mut self) -> Result<()> {
        let pid = self.signal(Signal::STOP)?;
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(pid), changes).context("cannot wait for it to be suspended")?;
        Ok(())
    }

    fn fill(&mut self, messages: u64) -> Result<()> {
        self.follow("filling", messages, |entrant, filled| {
            let batch = FILL_BATCH.min(messages - filled);
            let next = |_| entrant.traffic.next_message(&entrant.source);
            entrant.client.publish_all((0..batch).map(next));
            Ok(filled + batch)
        })
        .map(drop)
    }

    fn drain(&mut self, messages: u64) -> Result<Measurement> {
        let (pid, broker_pid) = (self.running.pid(), self.stage.broker.pid());
        let (before, broker_before) = (ProcessTime::read(pid)?, ProcessTime::read(broker_pid)?);
        let mut resident_bytes = 0;
        let started = Instant::now();
        self.signal(Signal::CONT)?;
        let is_complete = self.follow("draining", messages, |entrant, _| {
            sleep(TICK);
            resident_bytes = resident_bytes.max(Memory::read(pid)?.resident_bytes);
            Ok(entrant.client.ready_count(&entrant.target) as u64)
        })?;
        let elapsed = started.elapsed();
        ensure!(
            is_complete,
            "no message has moved for {PATIENCE:?}, and the target queue holds {} of {messages}",
            self.client.ready_count(&self.target)
        );
        let cpu_ns_since = |pid, earlier| -> Result<u64> {
            let threads = ProcessTime::read(pid)?.since(earlier);
            Ok(threads.iter().map(|thread| thread.running_ns).sum())
        };
        Ok(Measurement {
            elapsed,
            messages,
            cpu_ns: cpu_ns_since(pid, &before)?,
            broker_cpu_ns: cpu_ns_since(broker_pid, &broker_before)?,
            resident_bytes,
        })
    }

    fn verify(&mut self, messages: u64) -> Result<()> {
        // The consumer ends with this client, and so cannot take messages during the next drain.
        let client = self.stage.broker.client();
        let subscriber = client.subscribe(&self.target);
        let verified_before = self.verified();
        self.follow("verifying", messages, |entrant, _| {
            sleep(TICK);
            for message in subscriber.take() {
                entrant.traffic.verify(&message)?;
            }
            Ok(entrant.verified() - verified_before)
        })?;
        Ok(self.traffic.check_complete()?)
    }

    /// Repeats `step`, which gets and returns a count, until that is `total`. False if it stops growing first.
    fn follow(
        &mut self,
        phase: &str,
        total: u64,
        mut step: impl FnMut(&mut Self, u64) -> Result<u64>,
    ) -> Result<bool> {
        let watch = self.stage.watch;
        let (mut done, mut moved) = (0, Instant::now());
        while done < total && moved.elapsed() < PATIENCE {
            watch.set_status(format!("{phase}, {done} of {total} messages"));
            self.check()?;
            let reached = step(self, done)?.min(total);
            if reached > done {
                watch.count(reached - done);
                (done, moved) = (reached, Instant::now());
            }
        }
        Ok(done == total)
    }

    fn check(&mut self) -> Result<()> {
        self.stage.watch.check_not_cancelled()?;
        self.running.check_alive()
    }

    fn signal(&mut self, signal: Signal) -> Result<Pid> {
        // The id of a child that has been reaped may belong to another process.
        self.running.check_alive()?;
        let pid = Pid::from_raw(self.running.pid().try_into()?).context("it has no process id")?;
        kill_process(pid, signal).context("cannot signal it")?;
        Ok(pid)
    }
}

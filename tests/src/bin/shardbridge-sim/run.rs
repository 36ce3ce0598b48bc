//! One seed from start to verdict: traffic and faults, healing, a full drain, a fresh message, a clean stop.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use shardbridge_core::time::Moment;
use shardbridge_shards::Stopped;
use shardbridge_shards::store::Filter;
use shardbridge_tests::oracle::{Tally, Violation};

use crate::fault::Fault;
use crate::plant::Plant;
use crate::scenario::{Climate, TARGET_PORT, one_of};
use crate::temper::{NOT_AUTHORIZED, QUOTA_EXCEEDED, Rebuff, Trouble};
use crate::world::{Chore, START, World};

const FAULTY_TIME: Duration = Duration::from_secs(20);
/// How long a healed system may take for anything.
const PATIENCE: Duration = Duration::from_secs(300);

const POISON_TIME: Duration = Duration::from_secs(10);

/// What a seed came to.
pub struct Outcome {
    pub verdict: Result<Tally, Violation>,
    pub fired: BTreeMap<Fault, u64>,
    pub virtual_time: Duration,
    pub digest: u64,
}

pub fn run(seed: u64, plant: Option<Plant>) -> Outcome {
    let mut world = World::new(seed, plant);
    let verdict = catch_unwind(AssertUnwindSafe(|| world.play()))
        .unwrap_or_else(|_| Err(Violation::Other("a panic, whose message is above".into())));
    let mut fired = std::mem::take(&mut world.fired);
    fired.append(&mut world.broker.temper.rebuffs);
    if verdict.is_ok() {
        fired.insert(
            Fault::FullDisk,
            world
                .hosts
                .iter()
                .map(|host| host.drive.state().condition.failed_changes)
                .sum(),
        );
    }
    Outcome {
        verdict,
        fired,
        virtual_time: world.now - START,
        digest: world.digest,
    }
}

impl World {
    fn play(&mut self) -> Result<Tally, Violation> {
        match self.scenario.climate {
            Climate::Storm => self.plan_storm(),
            Climate::BadTarget => self.plan_bad_target(),
            Climate::Siege => self.plan_siege(),
        }
        while self.now < START + FAULTY_TIME && self.violation.is_none() {
            self.run_until(self.now + Duration::from_millis(500), |_| false);
            self.check_memory();
        }
        self.heal();
        self.drain()?;
        for stream in 0..self.scenario.streams.len() {
            let message = self.oracle.fresh_message(stream);
            self.publish(&[message]);
        }
        self.drain()?;
        self.stop_all()?;
        self.oracle.verdict()
    }

    /// Each seed has only some kinds of fault, so that rare pairs of them meet often.
    fn plan_storm(&mut self) {
        self.kinds = (0..self.chance.usize(2..8))
            .map(|_| one_of(&mut self.chance, Fault::SCHEDULED))
            .collect();
        // Fencing matters only in the moment of a pause, which few seeds would meet by chance.
        if self.hosts.len() > 1 && self.chance.bool() {
            self.kinds.extend([Fault::PauseInTurn; 4]);
        }
        if self.scenario.has_database {
            self.kinds.extend(Fault::OF_DATABASES);
        }
        self.ambushes = self.chance.u32(..40);
        for _ in 0..self.chance.u32(3..10) {
            let mut at = START + FAULTY_TIME.mul_f64(self.chance.f64() * 0.9);
            let pace = Duration::from_millis(one_of(&mut self.chance, [1, 10, 100]));
            for _ in 0..self.chance.u32(3..12) {
                match self.chance.u8(..4) {
                    0 => self.plan_fault(at),
                    _ => self.plan_burst(at),
                }
                at = at + self.span_up_to(pace);
            }
        }
    }

    fn plan_bad_target(&mut self) {
        self.kinds = (0..self.chance.usize(1..4))
            .map(|_| one_of(&mut self.chance, Fault::OF_TARGETS))
            .collect();
        self.plan_steady_traffic(10);
        for _ in 0..self.chance.u32(2..8) {
            let at = START + FAULTY_TIME.mul_f64(self.chance.f64() * 0.5);
            let fault = self.kinds[self.chance.usize(..self.kinds.len())];
            self.plan_chore(at, Chore::Inject(fault));
        }
    }

    fn plan_siege(&mut self) {
        self.plan_steady_traffic(1);
        let refusal = one_of(
            &mut self.chance,
            [None, Some(NOT_AUTHORIZED), Some(QUOTA_EXCEEDED)],
        );
        for port in [TARGET_PORT, TARGET_PORT + 1] {
            let until = START + FAULTY_TIME;
            match refusal {
                Some(code) => {
                    _ = self
                        .broker
                        .temper
                        .troubles
                        .insert(port, (Trouble::All(Rebuff::Code(code)), until))
                }
                None => _ = self.outages.insert(port, until),
            }
        }
        for second in (2..FAULTY_TIME.as_secs()).step_by(2) {
            self.plan_chore(START + Duration::from_secs(second), Chore::Restart);
        }
    }

    /// `count` messages on each stream, five times a second, for most of the faults' time.
    fn plan_steady_traffic(&mut self, count: u32) {
        for step in 5..FAULTY_TIME.as_secs() * 3 {
            for stream in 0..self.scenario.streams.len() {
                self.plan_chore(
                    START + Duration::from_millis(step * 200),
                    Chore::Publish { stream, count },
                );
            }
        }
    }

    fn check_memory(&mut self) {
        let host = &mut self.hosts[0];
        if let Some((most, process)) = self
            .scenario
            .waiting_max(host.shards)
            .zip(host.process.as_mut())
            && let waiting = process.engine.waiting()
            && waiting > most
        {
            self.judge(Err(Violation::Other(format!(
                "unbounded: {waiting} deliveries wait in memory"
            ))));
        }
    }

    /// Faults that have a time end by themselves. A silent link stays so, and must be noticed.
    fn heal(&mut self) {
        self.note(format_args!("no more faults"));
        self.is_healed = true;
        for host in &mut self.hosts {
            host.freeze = None;
            let condition = &mut host.drive.state().condition;
            (condition.failure, condition.changes_left) = (None, None);
        }
    }

    fn drain(&mut self) -> Result<(), Violation> {
        let (deadline, pardon) = (self.now + PATIENCE, self.now + POISON_TIME);
        while self.now < deadline {
            self.run_until(self.now + Duration::from_millis(500), |_| false);
            self.violation.take().map_or(Ok(()), Err)?;
            let processes = self.hosts.iter().filter_map(|host| host.process.as_ref());
            let at_rest = processes
                .filter(|process| {
                    process.engine.is_steady() && process.engine.handle().in_outbox() == 0
                })
                .count();
            if at_rest == self.hosts.len()
                && self.hosts[0].leases.service().is_at_rest()
                && self.broker.is_empty()
                && self.rabbit.is_empty()
                && (0..self.scenario.streams.len()).all(|stream| self.is_open(stream))
            {
                self.read_dead_letters()?;
                if self.oracle.is_drained() {
                    return Ok(());
                }
            }
            // Poison with nothing behind it waits for ever, so the target relents at last.
            self.broker.temper.has_relented |= self.now >= pardon;
        }
        self.read_dead_letters()?;
        self.oracle.verdict()?;
        Err(Violation::Other(format!(
            "stuck: {PATIENCE:?} after healing, a source, an outbox or a reload has not finished"
        )))
    }

    fn read_dead_letters(&mut self) -> Result<(), Violation> {
        for process in self.hosts.iter().filter_map(|host| host.process.as_ref()) {
            for entry in process
                .engine
                .handle()
                .dead_letters()
                .list(&Filter::default(), None)
            {
                let unreadable =
                    |error| Violation::Other(format!("a dead letter is unreadable: {error}"));
                let entry = entry.map_err(unreadable)?;
                let mut payload = Vec::new();
                for piece in process.engine.handle().dead_letters().payload(&entry) {
                    payload.extend_from_slice(&piece.map_err(unreadable)?);
                }
                self.oracle.dead_lettered(
                    entry.letter.binding.as_deref(),
                    entry.letter.reason.code.name(),
                    &payload,
                )?;
            }
        }
        Ok(())
    }

    fn stop_all(&mut self) -> Result<(), Violation> {
        for index in 0..self.hosts.len() {
            let host = &mut self.hosts[index];
            host.stopped = None;
            host.process
                .iter_mut()
                .for_each(|process| process.stop(self.now));
            self.run_until(self.now + PATIENCE, |world| {
                world.hosts[index].stopped.is_some()
            });
            self.violation.take().map_or(Ok(()), Err)?;
            self.hosts[index].starts_at = Moment::NEVER;
            let stopped = self.hosts[index].stopped.as_ref();
            check_counts(
                stopped.ok_or_else(|| Violation::Other("stuck: a stop does not end".into()))?,
            )?;
        }
        Ok(())
    }
}

/// Nothing vanishes silently: once all is settled, what a process took in equals what it has ended.
fn check_counts(stopped: &Stopped) -> Result<(), Violation> {
    let (mut taken, mut ended) = (0, 0);
    for counts in stopped
        .snapshot
        .shards
        .iter()
        .flat_map(|shard| &shard.routes)
        .map(|route| &route.counts)
    {
        taken += counts.received + counts.copies + counts.resumed;
        ended += counts.delivered
            + counts.abandoned
            + counts
                .filtered
                .iter()
                .chain(&counts.dead_lettered)
                .sum::<u64>();
    }
    // A duplicate may still have been on its way.
    if taken != ended && stopped.unsettled + stopped.in_outbox == 0 {
        return Err(Violation::Other(format!(
            "miscounted: {taken} messages were taken in, and {ended} have ended"
        )));
    }
    Ok(())
}

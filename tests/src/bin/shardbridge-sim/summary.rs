//! What the seeds add up to.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use shardbridge_tests::oracle::{Tally, Violation};

use crate::fault::Fault;
use crate::plant::Plant;
use crate::run::Outcome;

#[derive(Default)]
pub struct Summary {
    plant: Option<Plant>,
    passed: u64,
    failures: BTreeMap<u64, Violation>,
    tally: Tally,
    fired: BTreeMap<Fault, u64>,
    virtual_time: Duration,
    digest: u64,
}

impl Summary {
    pub fn new(plant: Option<Plant>) -> Self {
        let faults = Fault::SCHEDULED.into_iter().chain([
            Fault::PartialWrite,
            Fault::Poison,
            Fault::ShardCount,
        ]);
        Self {
            plant,
            fired: faults.map(|fault| (fault, 0)).collect(),
            ..Self::default()
        }
    }

    pub fn seeds(&self) -> u64 {
        self.passed + self.failures.len() as u64
    }

    pub fn has_failure(&self) -> bool {
        !self.failures.is_empty()
    }

    /// The order of the seeds does not matter.
    pub fn add(&mut self, seed: u64, outcome: Outcome) {
        self.virtual_time += outcome.virtual_time;
        self.digest = self.digest.wrapping_add(outcome.digest);
        outcome
            .fired
            .into_iter()
            .for_each(|(fault, count)| *self.fired.entry(fault).or_default() += count);
        match outcome.verdict {
            Ok(tally) => {
                self.passed += 1;
                self.tally.published += tally.published;
                self.tally.delivered += tally.delivered;
                self.tally.duplicates += tally.duplicates;
                self.tally.dead_lettered += tally.dead_lettered;
            }
            Err(violation) => drop(self.failures.insert(seed, violation)),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{:<34}{:>10}", "FAULT", "FIRED")?;
        for (fault, count) in &self.fired {
            writeln!(formatter, "{:<34}{count:>10}", fault.name())?;
        }
        let Tally {
            published,
            delivered,
            duplicates,
            dead_lettered,
        } = self.tally;
        writeln!(
            formatter,
            "\n{published} messages: {delivered} deliveries, {duplicates} duplicates, {dead_lettered} dead letters."
        )?;
        writeln!(
            formatter,
            "{} of {} seeds passed, in {} s of virtual time. Digest {:016x}.",
            self.passed,
            self.seeds(),
            self.virtual_time.as_secs(),
            self.digest
        )?;
        for (seed, violation) in &self.failures {
            writeln!(formatter, "Seed {seed} FAILED: {violation}")?;
        }
        if let Some(seed) = self.failures.keys().next() {
            let plant = self.plant.and_then(|plant| plant.to_possible_value());
            let plant = plant
                .map(|name| format!(" --plant {}", name.get_name()))
                .unwrap_or_default();
            writeln!(
                formatter,
                "Replay it: shardbridge-sim --seed {seed}{plant} --trace"
            )?;
        }
        Ok(())
    }
}

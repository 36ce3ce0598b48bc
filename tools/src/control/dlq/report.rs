//! The lines in which long work says how it goes.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Id;
use crate::control::asker::Asker;
use crate::control::flight::PROGRESS_INTERVAL;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Report {
    /// The totals so far. The last of these is final, even if the work then fails.
    Progress(Tally),
    /// Where the queue ended when a count began.
    Horizon(Vec<Id>),
    /// An entry that a redrive leaves in the queue.
    Skipped { id: Id, why: String },
}

/// Entries, by what became of them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub counted: u64,
    pub deleted: u64,
    pub delivered: u64,
    pub filtered: u64,
    pub failed_again: u64,
    pub skipped: u64,
    /// Left with the engine by a redrive that ended early. No part of the total.
    pub held: u64,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.counted
            + self.deleted
            + self.delivered
            + self.filtered
            + self.failed_again
            + self.skipped
    }
}

/// Keeps the tally of one request, and the asker informed.
pub(super) struct Reporter<'a, 'b> {
    pub asker: &'a mut Asker<'b>,
    pub tally: Tally,
    reported: Instant,
}

impl<'a, 'b> Reporter<'a, 'b> {
    /// Runs `work`, and sends the final tally however that ends.
    pub fn around(
        asker: &'a mut Asker<'b>,
        work: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut reporter = Self {
            asker,
            tally: Tally::default(),
            reported: Instant::now(),
        };
        let worked = work(&mut reporter);
        worked.and(reporter.send(&Report::Progress(reporter.tally)))
    }

    /// Sends the tally if it is due.
    pub fn tick(&mut self) -> anyhow::Result<()> {
        if self.reported.elapsed() < PROGRESS_INTERVAL {
            return Ok(());
        }
        self.reported = Instant::now();
        self.send(&Report::Progress(self.tally))?;
        Ok(self.asker.out.flush()?)
    }

    pub fn send(&mut self, report: &Report) -> anyhow::Result<()> {
        Ok(crate::control::wire::send(&mut *self.asker.out, report)?)
    }
}

//! Sending dead letters again, a bounded batch at a time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use shardbridge_shards::store::{DeadLetters, Entry, EntryId, FailedIn, StoreError};
use shardbridge_shards::{LinkSnapshot, Redrive, Redriven};

use super::report::{Report, Reporter};
use super::selection::{Faults, Found, Id, Selection};
use crate::base::text;
use crate::control::asker::Asker;
use crate::control::flight::{Claim, Flight};
use crate::control::running::Running;

/// A batch ends at either bound.
const BATCH_ENTRIES_MAX: usize = 1024;
const BATCH_BYTES_MAX: usize = 4 << 20;

/// How long answers that are under way are awaited after an interruption.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);
/// How long a batch stands still before the links are looked at.
const DIAGNOSIS_DELAY: Duration = Duration::from_secs(1);

/// Asks for a redrive, and for [`Report`]s on it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DlqRedrive {
    pub selection: Selection,
    /// Replaces the route of every entry.
    pub to_route: Option<String>,
    /// How long it may go without an answer.
    pub timeout: Duration,
}

impl DlqRedrive {
    /// If it ends early, `unfinished` gets the batch that the engine still has.
    pub fn answer(
        &self,
        router: &Running,
        unfinished: &mut Option<Flight>,
        asker: &mut Asker<'_>,
    ) -> anyhow::Result<()> {
        if let Some(wanted) = &self.to_route {
            let snapshot = router.engine.snapshot();
            let mut routes = snapshot.shards.iter().flat_map(|shard| &shard.routes);
            ensure!(
                routes.any(|route| route.id == *wanted),
                "the router has no route {wanted:?}; give --to-route one of the config that it started with"
            );
        }
        let queue = router.engine.dead_letters();
        Reporter::around(asker, |reporter| {
            let mut run = Run {
                request: self,
                router,
                queue,
                reporter,
                faults: Faults::default(),
            };
            let mut walk = self.selection.walk(queue).fuse();
            while let Some(flight) = run.launch(&mut walk)? {
                let flight = unfinished.insert(flight);
                let followed = run.follow(flight);
                if !flight.is_over() {
                    run.reporter.tally.held = flight.unanswered() as u64;
                }
                followed?;
                *unfinished = None;
            }
            run.faults.into_result("read")
        })
    }
}

struct Run<'r, 'a, 'b> {
    request: &'r DlqRedrive,
    router: &'r Running,
    queue: &'r DeadLetters,
    reporter: &'r mut Reporter<'a, 'b>,
    faults: Faults,
}

impl Run<'_, '_, '_> {
    /// Hands the next batch to the engine, unless the walk has ended.
    fn launch(&mut self, walk: impl Iterator<Item = Found>) -> anyhow::Result<Option<Flight>> {
        let mut claim = Claim::new(&self.router.claims)?;
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for found in walk {
            self.reporter.asker.check()?;
            self.reporter.tick()?;
            let id = match found {
                Found::Entry(entry) => entry.id,
                Found::Other | Found::Missing(_) => continue,
                Found::Fault(fault) => {
                    match self.request.selection.takes_damaged(&fault) {
                        Some(id) => self.skip(id, fault.to_string())?,
                        None => self.faults.note(fault),
                    }
                    continue;
                }
            };
            if !claim.take(id) {
                let why = "another redrive has handed it to the router, which removes it once it is delivered";
                self.skip(id, why.into())?;
                continue;
            }
            match self.load(id) {
                Ok(Some(redrive)) => {
                    batch_bytes += redrive.letter.envelope.size_bytes();
                    batch.push((id, redrive));
                }
                Ok(None) => claim.release(id),
                Err(why) => {
                    claim.release(id);
                    self.skip(id, why)?;
                }
            }
            if batch.len() >= BATCH_ENTRIES_MAX || batch_bytes >= BATCH_BYTES_MAX {
                break;
            }
        }
        Ok((!batch.is_empty()).then(|| Flight::launch(&self.router.engine, claim, batch)))
    }

    /// Reads a claimed entry anew, as another command may have removed it since the walk saw it.
    /// The error says why it cannot be sent.
    fn load(&self, id: EntryId) -> Result<Option<Redrive>, String> {
        let Some(entry) = self.queue.get(id).map_err(|fault| fault.to_string())? else {
            return Ok(None);
        };
        self.check_sendable(&entry)?;
        match self.queue.whole(entry) {
            Ok(letter) => Ok(Some(Redrive {
                letter,
                route: self.request.to_route.clone(),
            })),
            Err(StoreError::Removed(_)) => Ok(None),
            Err(fault) => Err(fault.to_string()),
        }
    }

    fn check_sendable(&self, entry: &Entry) -> Result<(), String> {
        let (letter, limit) = (&entry.letter, self.router.limits.max_message_bytes);
        if letter.stage == FailedIn::Routing
            && letter.reason.is_about_raw_input()
            && !letter.is_edited()
        {
            return Err(format!(
                "it holds raw input ({}), which is no message; mend it with `dlq edit`, or save it with `dlq show --payload` and send it anew",
                letter.reason.code.name()
            ));
        }
        if entry.payload_bytes > limit as u64 {
            return Err(format!(
                "its payload has {} bytes, and the limit is {limit}; raise `bridge.limits.max_message_bytes`",
                entry.payload_bytes
            ));
        }
        if letter.route.is_empty() && self.request.to_route.is_none() {
            return Err("no route took it; name one with --to-route".into());
        }
        Ok(())
    }

    /// Counts the answers to a batch until it has them all.
    fn follow(&mut self, flight: &mut Flight) -> anyhow::Result<()> {
        let (mut moved, mut interrupted) = (Instant::now(), None);
        let mut diagnosed = moved;
        while !flight.is_over() {
            let (answers, removed) = flight.collect(self.queue);
            for (id, answer) in answers {
                moved = Instant::now();
                match answer {
                    Redriven::Delivered => self.reporter.tally.delivered += 1,
                    Redriven::Filtered => self.reporter.tally.filtered += 1,
                    Redriven::FailedAgain => self.reporter.tally.failed_again += 1,
                    Redriven::Skipped(why) => self.skip(id, why)?,
                }
            }
            removed.context("entries that were sent stay in the queue, so another redrive would send them again")?;
            self.reporter.tick()?;
            if flight.is_over() {
                break;
            }
            if self.reporter.asker.has_interrupted()
                && interrupted.get_or_insert_with(Instant::now).elapsed() >= INTERRUPT_GRACE
            {
                return self.reporter.asker.check();
            }
            let is_overdue = moved.elapsed() >= self.request.timeout;
            if is_overdue || moved.max(diagnosed).elapsed() >= DIAGNOSIS_DELAY {
                diagnosed = Instant::now();
                self.diagnose(is_overdue)?;
            }
        }
        ensure!(
            flight.unanswered() == 0,
            "the router has stopped; run the command again for the rest"
        );
        Ok(())
    }

    /// Fails, with the likely cause, if the wait is overdue or cannot end.
    fn diagnose(&self, is_overdue: bool) -> anyhow::Result<()> {
        let snapshot = self.router.engine.snapshot();
        let links = snapshot.shards.iter().flat_map(|shard| &shard.links);
        let awaited: Vec<_> = links.filter(|link| link.undelivered > 0).collect();
        if let Some(broken) = awaited.iter().find(|link| link.is_broken) {
            bail!("{}; the rest stays in the queue", condition(broken));
        }
        if !is_overdue {
            return Ok(());
        }
        let is_any_down = awaited.iter().any(|link| link.down.is_some());
        let suspects = awaited
            .iter()
            .filter(|link| link.down.is_some() || !is_any_down);
        let conditions: BTreeSet<_> = suspects.map(|link| condition(link)).collect();
        let cause = match Vec::from_iter(conditions).join(", and ") {
            none if none.is_empty() => {
                "no link is down, so a target may be refusing the messages, or the queue be too full for those that failed again".into()
            }
            conditions => conditions,
        };
        let timeout = humantime::format_duration(self.request.timeout);
        bail!(
            "nothing has moved for {timeout}: {cause}; mend that or raise --timeout, and run the command again"
        )
    }

    fn skip(&mut self, id: EntryId, why: String) -> anyhow::Result<()> {
        self.reporter.tally.skipped += 1;
        self.reporter.send(&Report::Skipped { id: Id(id), why })
    }
}

fn condition(link: &LinkSnapshot) -> String {
    match &link.down {
        Some(cause) => format!("link {:?} is down ({cause})", link.name),
        None => {
            let messages = text::counted(link.undelivered as usize, "message");
            format!(
                "link {:?} has {messages} that its target has not accepted",
                link.name
            )
        }
    }
}

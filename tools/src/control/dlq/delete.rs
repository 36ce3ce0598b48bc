//! Counting dead letters, and deleting those that were counted.

use anyhow::{bail, ensure};
use shardbridge_shards::store::DeadLetters;

use super::report::{Report, Reporter};
use super::selection::{Faults, Found, Id, Selection, missing};
use crate::base::text;
use crate::control::asker::Asker;
use crate::control::flight::{Claim, Claims};

/// A commit ends at either bound, so that new dead letters never wait long for their file.
const BATCH_ENTRIES_MAX: usize = 4096;
const BATCH_BYTES_MAX: u64 = 16 << 20;

/// Reports the horizon, and the number of selected entries before it.
pub fn count(
    selection: &Selection,
    queue: &DeadLetters,
    asker: &mut Asker<'_>,
) -> anyhow::Result<()> {
    let horizon: Vec<_> = queue.last_ids()?.into_iter().map(Id).collect();
    let horizon = selection.horizon.clone().unwrap_or(horizon);
    let selection = Selection {
        horizon: Some(horizon.clone()),
        ..selection.clone()
    };
    Reporter::around(asker, |reporter| {
        reporter.send(&Report::Horizon(horizon))?;
        for found in selection.walk(queue) {
            reporter.asker.check()?;
            reporter.tally.counted += match found {
                Found::Entry(_) => 1,
                Found::Other => 0,
                Found::Missing(id) => bail!("nothing was changed, as {}", missing(id)),
                // The work itself reports the fault.
                Found::Fault(fault) => u64::from(selection.takes_damaged(&fault).is_some()),
            };
            reporter.tick()?;
        }
        Ok(())
    })
}

/// Deletes every selected entry that it can, and then fails if it could not delete or read some.
pub fn delete(
    selection: &Selection,
    queue: &DeadLetters,
    claims: &Claims,
    asker: &mut Asker<'_>,
) -> anyhow::Result<()> {
    Reporter::around(asker, |reporter| {
        let (mut batch, mut batch_bytes, mut faults) = (Vec::new(), 0, Faults::default());
        let mut claim = Claim::brief(claims);
        for found in selection.walk(queue) {
            reporter.asker.check()?;
            match found {
                Found::Entry(entry) if !claim.take(entry.id) => reporter.tally.skipped += 1,
                Found::Entry(entry) => {
                    batch.push(entry.id);
                    batch_bytes += entry.payload_bytes;
                }
                Found::Other | Found::Missing(_) => {}
                Found::Fault(fault) => match selection.takes_damaged(&fault) {
                    Some(id) => batch.push(id),
                    None => faults.note(fault),
                },
            }
            if batch.len() >= BATCH_ENTRIES_MAX || batch_bytes >= BATCH_BYTES_MAX {
                reporter.tally.deleted += queue.remove(&std::mem::take(&mut batch))?;
                (batch_bytes, claim) = (0, Claim::brief(claims));
            }
            reporter.tick()?;
        }
        reporter.tally.deleted += queue.remove(&batch)?;
        ensure!(
            reporter.tally.skipped == 0,
            "{} cannot be deleted, as a redrive has begun to send it, and will when its target allows; to call that off, restart the router",
            text::counted(reporter.tally.skipped as usize, "dead letter")
        );
        faults.into_result("read")
    })
}

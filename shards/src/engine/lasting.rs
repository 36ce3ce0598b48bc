//! A session that loses its last receiver is ephemeral by default, and connecting so would discard
//! what its broker has queued. It stays lasting instead, which has that queue dead-lettered.

use std::collections::BTreeSet;

use shardbridge_core::plan::Plan;

use crate::store::book::LedgerError;
use crate::subscriptions::Ledgers;
use crate::topology::PlacedLink;

/// Makes the links of `plan` last that did so `earlier` in this process, or are in the ledger.
pub(super) fn keep_sessions(
    plan: &mut Plan,
    earlier: &[PlacedLink],
    ledger: &Ledgers,
) -> Result<(), LedgerError> {
    let candidates: Vec<_> = (plan.links.iter_mut())
        .filter_map(|link| Some((link.connector.lasting()?, link)))
        .collect();
    if candidates.is_empty() {
        return Ok(());
    }
    // The ledger forgets a filter at its UNSUBACK, which can be long before the queue is empty.
    let known: BTreeSet<_> = (earlier.iter())
        .filter_map(|link| Some(link.plan.connector.holdings()?.key))
        .chain(ledger.embedded_pages()?.into_iter().map(|page| page.key))
        .collect();
    for (lasting, link) in candidates {
        if (lasting.holdings()).is_some_and(|holdings| known.contains(&holdings.key)) {
            link.plan.connector = lasting;
        }
    }
    Ok(())
}

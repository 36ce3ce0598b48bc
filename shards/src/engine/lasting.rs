//! A session that loses its last receiver is ephemeral by default, and connecting so would discard
//! what its broker has queued. It stays lasting instead, which has that queue dead-lettered. So does a connection
//! that a lower `receive_connections` leaves out, to which the broker would go on giving a share.

use std::collections::BTreeSet;
use std::sync::Arc;

use shardbridge_core::plan::Plan;
use shardbridge_core::ports::Connector;

use crate::store::book::LedgerError;
use crate::subscriptions::Ledgers;
use crate::topology::PlacedLink;

/// Makes the links of `plan` last that did so `earlier` in this process, or are in the ledger.
pub(super) fn keep_sessions(
    plan: &mut Plan,
    earlier: &[PlacedLink],
    ledger: &Ledgers,
) -> Result<(), LedgerError> {
    // The ledger forgets a filter at its UNSUBACK, which can be long before the queue is empty.
    let mut known: BTreeSet<_> = (earlier.iter())
        .filter_map(|link| Some(link.plan.connector.holdings()?.key))
        .chain(ledger.embedded_pages()?.into_iter().map(|page| page.key))
        .collect();
    for link in &mut plan.links {
        let is_known = |lasting: &Arc<dyn Connector>| {
            (lasting.holdings()).is_some_and(|holdings| known.contains(&holdings.key))
        };
        if let Some(lasting) = link.connector.lasting().filter(is_known) {
            link.plan.connector = lasting;
        }
    }
    for holdings in plan
        .links
        .iter()
        .filter_map(|link| link.connector.holdings())
    {
        known.remove(&holdings.key);
    }
    for key in known {
        let retired = plan.links.iter().find_map(|link| {
            let (connector, mut retired) = (link.connector.retired_sibling(&key)?, link.clone());
            retired.plan.connector = connector;
            retired.plan.name = format!("{} (retiring {})", link.name, key.identity);
            retired.plan.senders.clear();
            Some(retired)
        });
        plan.links.extend(retired);
    }
    Ok(())
}

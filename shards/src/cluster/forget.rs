//! Dropping the record of a stranded backlog whose disk is gone for good.

use std::time::Duration;

use shardbridge_core::ports::cluster::{Change, ClusterStore, Condition, Failure, Reply, Request};

use super::StrandedBacklog;
use super::records::{Keys, Records};

const CALL_LIMIT: Duration = Duration::from_secs(5);

/// Deletes the records of the backlogs that are stranded on `instance_id`, and returns them. That of
/// a live replica is not stranded, and stays.
pub fn forget_stranded(
    store: &mut dyn ClusterStore,
    bridge_id: &str,
    instance_id: &str,
) -> Result<Vec<StrandedBacklog>, Failure> {
    let keys = Keys::new(bridge_id);
    let prefix = keys.prefix.clone();
    let Reply::Entries { entries, .. } = store.call(&Request::Range { prefix }, CALL_LIMIT)? else {
        let cause = "the answer does not fit the request".to_owned();
        return Err(Failure::Refused(cause));
    };
    let (records, mut forgotten) = (Records::decode(&keys, &entries), Vec::new());
    for (author, note) in (records.stranded()).filter(|(it, _)| it.instance_id == instance_id) {
        let key = keys.backlog(author);
        let request = Request::Transaction {
            conditions: vec![Condition::ModifiedAt(key.clone(), note.revision)],
            changes: vec![Change::Delete(key)],
        };
        if matches!(store.call(&request, CALL_LIMIT)?, Reply::Committed { .. }) {
            forgotten.push(StrandedBacklog::new(author, &note.value));
        }
    }
    Ok(forgotten)
}

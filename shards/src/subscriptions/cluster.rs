//! Pages in a store that replicas share: one key each, with no lease.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use shardbridge_core::ports::cluster::{
    Change, ClusterStore, Condition, Connector, Entry, Failure, Reply, Request, key_prefix,
};
use shardbridge_core::ports::ledger::{LedgerKey, LedgerPage};

use crate::store::book::{Book, Edition, LedgerError};
use crate::store::lock;

const CALL_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct ClusterBook {
    connector: Arc<dyn Connector>,
    /// Opened by the first call, which a router without exclusive subscriptions never makes.
    client: Mutex<Option<Box<dyn ClusterStore>>>,
    prefix: String,
}

impl ClusterBook {
    pub fn new(connector: Arc<dyn Connector>, bridge_id: &str) -> Self {
        Self {
            connector,
            client: Mutex::default(),
            prefix: key_prefix(bridge_id) + "subscriptions/",
        }
    }

    fn place(&self, key: &LedgerKey) -> String {
        format!("{}{}", self.prefix, key.name())
    }

    fn call(&self, request: &Request) -> Result<Reply, LedgerError> {
        let mut slot = lock(&self.client);
        let client = match &mut *slot {
            Some(client) => client,
            None => slot.insert(self.connector.open()?),
        };
        Ok(client.call(request, CALL_LIMIT)?)
    }

    fn range(&self, prefix: String) -> Result<Vec<Entry>, LedgerError> {
        match self.call(&Request::Range { prefix })? {
            Reply::Entries { entries, .. } => Ok(entries),
            _ => Err(unexpected()),
        }
    }
}

impl Book for ClusterBook {
    fn read(&self, key: &LedgerKey) -> Result<(BTreeSet<String>, Edition), LedgerError> {
        let place = self.place(key);
        let entries = self.range(place.clone())?;
        match entries.iter().find(|entry| entry.key == place) {
            Some(entry) => Ok((decode(entry)?.entries, entry.mod_revision)),
            None => Ok(Default::default()),
        }
    }

    fn write(&self, page: &LedgerPage, expected: Edition) -> Result<Option<Edition>, LedgerError> {
        let key = self.place(&page.key);
        let conditions = vec![Condition::ModifiedAt(key.clone(), expected)];
        let changes = vec![if page.entries.is_empty() {
            Change::Delete(key)
        } else {
            Change::Put {
                key,
                value: page.encode(),
                lease: None,
            }
        }];
        match self.call(&Request::Transaction {
            conditions,
            changes,
        })? {
            Reply::Committed { .. } if page.entries.is_empty() => Ok(Some(0)),
            Reply::Committed { revision } => Ok(Some(revision)),
            Reply::Conflict => Ok(None),
            _ => Err(unexpected()),
        }
    }

    fn pages(&self) -> Result<Vec<LedgerPage>, LedgerError> {
        self.range(self.prefix.clone())?
            .iter()
            .map(decode)
            .collect()
    }

    fn is_shared(&self) -> bool {
        true
    }
}

fn decode(entry: &Entry) -> Result<LedgerPage, LedgerError> {
    LedgerPage::decode(&entry.value).map_err(|detail| LedgerError::Unreadable {
        place: format!("the lease store's key {:?}", entry.key),
        detail,
    })
}

fn unexpected() -> LedgerError {
    Failure::Refused("its answer does not fit the request".into()).into()
}

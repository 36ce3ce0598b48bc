//! What a store of the ledger of subscriptions must do, whether it is embedded or shared.

use std::collections::BTreeSet;
use std::io;

use shardbridge_core::ports::cluster::Failure;
use shardbridge_core::ports::ledger::{LedgerKey, LedgerPage};

use super::StoreError;

/// A failure of the ledger. Its text names the place, the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LedgerError {
    /// The embedded store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A shared store did not serve a request.
    #[error("cannot use the ledger of subscriptions in the shared store: {0}")]
    Cluster(#[from] Failure),
    /// What is stored cannot be read.
    #[error(
        "cannot read the ledger of subscriptions in {place} ({detail}); restore it, or remove it \
         and name any filters that have left the config to `shardbridge subscriptions seed`"
    )]
    Unreadable {
        /// The file or the key.
        place: String,
        /// What gave it away.
        detail: String,
    },
    /// Others kept changing a page.
    #[error("the ledger of subscriptions keeps being changed by another process; try again")]
    Contended,
    /// The system refused a thread or a descriptor.
    #[error(
        "cannot start the ledger of subscriptions ({0}); raise the limits on threads and files"
    )]
    Resources(#[from] io::Error),
}

/// Tells the states of one page apart. An absent page has 0.
pub(crate) type Edition = u64;

/// Where pages are stored. Every call blocks.
pub(crate) trait Book: Send + Sync {
    fn read(&self, key: &LedgerKey) -> Result<(BTreeSet<String>, Edition), LedgerError>;

    /// Durably replaces a page, or removes it if it is empty. `None` if it is not at `expected`.
    fn write(&self, page: &LedgerPage, expected: Edition) -> Result<Option<Edition>, LedgerError>;

    fn pages(&self) -> Result<Vec<LedgerPage>, LedgerError>;

    /// Whether other processes write to it.
    fn is_shared(&self) -> bool;
}

//! The requests of `subscriptions`.

use std::io::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardbridge_core::ports::ledger::LedgerPage;
use shardbridge_core::ports::settings::{Settings, StoreLocation};
use shardbridge_shards::Ledgers;

/// The answer to a listing.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pages {
    pub embedded: Vec<LedgerPage>,
    pub cluster: Vec<LedgerPage>,
}

/// Entries to add. The answer is the number of new ones.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seed {
    pub page: LedgerPage,
    pub is_exclusive: bool,
}

impl Seed {
    pub(super) fn answer(&self, ledger: &Ledgers, out: &mut dyn Write) -> anyhow::Result<()> {
        let added = ledger.seed(&self.page, self.is_exclusive)?;
        Ok(serde_json::to_writer(out, &added)?)
    }
}

pub(super) fn list(ledger: &Ledgers, out: &mut dyn Write) -> anyhow::Result<()> {
    let (mut embedded, cluster) = (ledger.embedded_pages()?, ledger.cluster_pages()?);
    // Both may be in one database.
    embedded.retain(|page| !cluster.contains(page));
    let pages = Pages { embedded, cluster };
    Ok(serde_json::to_writer(out, &pages)?)
}

/// The ledger of a stopped router. Unless it `will_write`, a missing store is not created.
pub(super) fn open(settings: &Settings, will_write: bool) -> anyhow::Result<Arc<Ledgers>> {
    let mut settings = settings.clone();
    let directory =
        (settings.managed_subscriptions).directory(&settings.data_dir, "managed_subscriptions");
    if !will_write && directory.is_some_and(|path| matches!(path.try_exists(), Ok(false))) {
        settings.managed_subscriptions = StoreLocation::Memory;
    }
    Ok(Arc::new(Ledgers::open(&settings)?))
}

//! The ledger of managed subscriptions, kept off the shards.
//!
//! A link's account leaves its wishes in memory, and the thread of a `keeper` carries them to a
//! [`Book`]. The embedded book and etcd have a keeper each, so that neither holds up the other.

mod account;
mod cluster;
mod keeper;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use shardbridge_core::ports::cluster::Failure;
use shardbridge_core::ports::ledger::{Account, Ledger, LedgerKey, LedgerPage};
use shardbridge_core::ports::settings::{LeaseStore, Settings, StoreLocation};

use self::cluster::ClusterBook;
pub(crate) use self::keeper::Attendant;
use self::keeper::Keeper;
use crate::store::Disk;
use crate::store::book::{Book, LedgerError};
use crate::store::ledger_file::LedgerFile;

/// How often a change starts over when others write the same page.
const ATTEMPTS_MAX: usize = 8;
const START_PATIENCE: Duration = Duration::from_secs(60);
const START_RETRY: Duration = Duration::from_millis(250);

/// A router's ledger. Dropping it writes what its links last forgot.
pub struct Ledgers {
    embedded: Keeper,
    cluster: Option<Keeper>,
}

impl Ledgers {
    /// Opens and verifies the embedded store. No shared one is contacted yet.
    pub fn open(settings: &Settings) -> Result<Self, LedgerError> {
        let book: Arc<dyn Book> = match &settings.managed_subscriptions {
            StoreLocation::Database(database) => {
                Arc::new(ClusterBook::new(database.clone(), &settings.id))
            }
            _ => Arc::new(LedgerFile::open(settings)?),
        };
        Self::kept_by(book, settings, Keeper::spawn)
    }

    /// As [`open`](Self::open), on any disk and with the work left to the caller.
    pub(crate) fn unattended(
        disk: Arc<dyn Disk>,
        settings: &Settings,
    ) -> Result<(Self, Vec<Attendant>), LedgerError> {
        let mut attendants = Vec::new();
        let ledgers = Self::kept_by(Arc::new(LedgerFile::on(disk)), settings, |book| {
            let (keeper, attendant) = Keeper::unattended(book);
            attendants.push(attendant);
            Ok(keeper)
        })?;
        Ok((ledgers, attendants))
    }

    fn kept_by(
        book: Arc<dyn Book>,
        settings: &Settings,
        mut keep: impl FnMut(Arc<dyn Book>) -> io::Result<Keeper>,
    ) -> Result<Self, LedgerError> {
        if !book.is_shared() {
            book.pages()?;
        }
        let cluster = match &settings.lease {
            LeaseStore::Embedded(_) => None,
            LeaseStore::Shared(store) => Some(keep(Arc::new(ClusterBook::new(
                store.connector.clone(),
                &settings.id,
            )))?),
        };
        Ok(Self {
            embedded: keep(book)?,
            cluster,
        })
    }

    /// Waits for a database that is away. Without its pages, a session might discard what its broker has queued.
    pub(crate) fn await_store(&self) -> Result<(), LedgerError> {
        let (start, mut has_warned) = (Instant::now(), false);
        loop {
            match self.embedded_pages() {
                Err(LedgerError::Cluster(Failure::Unavailable(cause)))
                    if start.elapsed() < START_PATIENCE =>
                {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("waiting for the ledger of subscriptions: {cause}");
                    }
                    std::thread::sleep(START_RETRY);
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    /// The pages in `stores.managed_subscriptions`.
    pub fn embedded_pages(&self) -> Result<Vec<LedgerPage>, LedgerError> {
        self.embedded.book().pages()
    }

    /// The pages in etcd, if that is the lease store.
    pub fn cluster_pages(&self) -> Result<Vec<LedgerPage>, LedgerError> {
        (self.cluster.as_ref()).map_or(Ok(Vec::new()), |keeper| keeper.book().pages())
    }

    /// Adds entries that a broker is known to have, and returns how many were new.
    pub fn seed(&self, page: &LedgerPage, is_exclusive: bool) -> Result<usize, LedgerError> {
        self.keeper(is_exclusive).seed(page)
    }

    /// Gives `other` the pages of `stores.managed_subscriptions`, and returns their number. A shared store keeps
    /// them too, as some are other replicas'.
    pub fn move_to(&self, other: &Self) -> Result<usize, LedgerError> {
        let (book, pages) = (self.embedded.book(), self.embedded_pages()?);
        for page in &pages {
            other.embedded.seed(page)?;
            if !book.is_shared() {
                let blank = LedgerPage {
                    key: page.key.clone(),
                    entries: Default::default(),
                };
                book.write(&blank, book.read(&page.key)?.1)?;
            }
        }
        Ok(pages.len())
    }

    fn keeper(&self, is_exclusive: bool) -> &Keeper {
        (self.cluster.as_ref().filter(|_| is_exclusive)).unwrap_or(&self.embedded)
    }
}

impl Ledger for Ledgers {
    fn open(&self, key: &LedgerKey, is_exclusive: bool, waker: Waker) -> Box<dyn Account> {
        Box::new(self.keeper(is_exclusive).open(key, waker))
    }
}

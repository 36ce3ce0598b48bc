//! The embedded ledger of subscriptions: one file, with a row for each session.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use redb::{ReadableTable, TableDefinition};
use shardbridge_core::ports::ledger::{LedgerKey, LedgerPage};
use shardbridge_core::ports::settings::Settings;
use xxhash_rust::xxh3::xxh3_64;

use super::book::{Book, Edition, LedgerError};
use crate::store::file::{StoreFile, table};
use crate::store::frame::{self, Kind};
use crate::store::{Disk, StoreError, disk, lock};

const PAGES: TableDefinition<&str, &[u8]> = TableDefinition::new("subscriptions");

pub(crate) struct LedgerFile(Mutex<StoreFile>);

impl LedgerFile {
    pub fn open(settings: &Settings) -> Result<Self, StoreError> {
        let location = &settings.managed_subscriptions;
        disk::open(location, &settings.data_dir, "managed_subscriptions").map(Self::on)
    }

    pub fn on(disk: Arc<dyn Disk>) -> Self {
        Self(Mutex::new(StoreFile::new(
            disk,
            "subscriptions.redb".into(),
        )))
    }
}

impl Book for LedgerFile {
    fn read(&self, key: &LedgerKey) -> Result<(BTreeSet<String>, Edition), LedgerError> {
        let mut file = lock(&self.0);
        match row(&mut file, key)? {
            Some(row) => Ok((decode(&file, &row)?.entries, edition(Some(&row)))),
            None => Ok(Default::default()),
        }
    }

    fn write(&self, page: &LedgerPage, expected: Edition) -> Result<Option<Edition>, LedgerError> {
        let mut file = lock(&self.0);
        if edition(row(&mut file, &page.key)?.as_deref()) != expected {
            return Ok(None);
        }
        let mut framed = Vec::new();
        frame::write(Kind::LedgerPage, &mut framed, |out| {
            out.extend(page.encode());
            Ok(())
        })?;
        let row = (!page.entries.is_empty()).then_some(&framed[..]);
        let written = file.write(|transaction| {
            let (mut pages, name) = (transaction.open_table(PAGES)?, page.key.name());
            match row {
                Some(row) => pages.insert(name.as_str(), row)?,
                None => pages.remove(name.as_str())?,
            };
            Ok(())
        });
        written.map_err(explain)?;
        Ok(Some(edition(row)))
    }

    fn pages(&self) -> Result<Vec<LedgerPage>, LedgerError> {
        let mut file = lock(&self.0);
        let rows = file.read(|transaction| {
            let mut rows = Vec::new();
            if let Some(pages) = table(transaction, PAGES)? {
                for row in pages.iter()? {
                    rows.push(row?.1.value().to_vec());
                }
            }
            Ok(rows)
        });
        let rows = rows.map_err(explain)?;
        rows.iter().map(|row| decode(&file, row)).collect()
    }

    fn is_shared(&self) -> bool {
        false
    }
}

fn row(file: &mut StoreFile, key: &LedgerKey) -> Result<Option<Vec<u8>>, LedgerError> {
    let row = file.read(|transaction| {
        let Some(pages) = table(transaction, PAGES)? else {
            return Ok(None);
        };
        Ok((pages.get(key.name().as_str())?).map(|row| row.value().to_vec()))
    });
    row.map_err(explain)
}

/// Taken from the contents, so that it is right also after a failed commit that took effect.
fn edition(row: Option<&[u8]>) -> Edition {
    row.map_or(0, |row| xxh3_64(row).max(1))
}

fn decode(file: &StoreFile, row: &[u8]) -> Result<LedgerPage, LedgerError> {
    frame::read(Kind::LedgerPage, row)
        .map_err(|damage| damage.0.into())
        .and_then(LedgerPage::decode)
        .map_err(|detail| LedgerError::Unreadable {
            place: format!("{:?}", file.path()),
            detail,
        })
}

/// `store repair`, which a damaged file's error recommends, is for files of messages.
fn explain(error: StoreError) -> LedgerError {
    match error {
        StoreError::Damaged { path, detail } => LedgerError::Unreadable {
            place: format!("{path:?}"),
            detail,
        },
        other => other.into(),
    }
}

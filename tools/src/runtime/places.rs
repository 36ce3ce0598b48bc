//! Where a router's stores were at its last start, so that a config which puts one elsewhere strands nothing.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use shardbridge_core::ports::settings::{Settings, StoreLocation};
use shardbridge_shards::Ledgers;
use shardbridge_shards::store::{DeadLetters, moving};

use crate::base::data_dir::{read_record, write_record};
use crate::base::text::counted;

const FILE: &str = "stores.json";
const FORMAT_VERSION: u32 = 1;

/// A store that holds what must not be left behind.
#[derive(Clone, Copy)]
pub(crate) enum Store {
    Outbox,
    Dlq,
    Ledger,
}

impl Store {
    pub const ALL: [Self; 3] = [Self::Outbox, Self::Dlq, Self::Ledger];

    /// Its key under `stores`, and its default folder.
    pub fn name(self) -> &'static str {
        ["outbox", "dlq", "managed_subscriptions"][self as usize]
    }

    fn unit(self) -> &'static str {
        ["message", "dead letter", "session"][self as usize]
    }

    pub fn location(self, settings: &Settings) -> &StoreLocation {
        [
            &settings.outbox,
            &settings.dlq,
            &settings.managed_subscriptions,
        ][self as usize]
    }

    /// Moves all that it holds, and says how much that was.
    pub fn move_between(self, old: &Settings, new: &Settings) -> anyhow::Result<String> {
        let count = match self {
            _ if self.is_absent(old) => 0,
            Self::Outbox => moving::move_outbox(old, new)? as usize,
            Self::Dlq => moving::move_dead_letters(old, new)? as usize,
            Self::Ledger => Ledgers::open(old)?.move_to(&Ledgers::open(new)?)?,
        };
        if matches!(self, Self::Outbox)
            && old.outbox.is_shared()
            && let left @ 1.. = moving::count_shared_outbox(old)?
        {
            bail!(
                "{} belong to replicas that count as alive; stop them, wait for `lease_ttl` if one was killed, and run the command again",
                counted(left as usize, "message")
            );
        }
        Ok(counted(count, self.unit()))
    }

    /// What it holds in a directory.
    fn count(self, settings: &Settings) -> anyhow::Result<usize> {
        Ok(match self {
            _ if self.is_absent(settings) => 0,
            Self::Outbox => moving::count_outbox(settings)? as usize,
            Self::Dlq => DeadLetters::open(settings, 1)?.totals().entries as usize,
            Self::Ledger => Ledgers::open(settings)?.embedded_pages()?.len(),
        })
    }

    /// Opening it would create it.
    fn is_absent(self, settings: &Settings) -> bool {
        let directory = self
            .location(settings)
            .directory(&settings.data_dir, self.name());
        directory.is_some_and(|directory| !directory.exists())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    #[default]
    DataDir,
    Directory(PathBuf),
    /// Its address is not kept, as that may hold a password.
    Postgres,
}

/// The record in a data directory. Without one, all stores were in their default folders.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Places {
    version: u32,
    /// By [`Store`].
    stores: [Place; 3],
}

impl Places {
    pub fn read(data_dir: &Path) -> anyhow::Result<Self> {
        let file = data_dir.join(FILE);
        let record = match read_record(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self {
                    version: FORMAT_VERSION,
                    stores: Default::default(),
                });
            }
            read => read.with_context(|| format!("cannot read {}", file.display()))?,
        };
        match serde_json::from_slice::<Self>(&record) {
            Ok(places) if places.version == FORMAT_VERSION => Ok(places),
            _ => bail!(
                "{} is damaged or from a newer Shardbridge; remove it if `stores` has not changed since the last start",
                file.display()
            ),
        }
    }

    /// `settings` with each store in the directory where it was. `None` if it was in a database.
    pub fn earlier(&self, store: Store, settings: &Settings) -> Option<Settings> {
        let location = match &self.stores[store as usize] {
            Place::DataDir => StoreLocation::DataDir,
            Place::Directory(directory) => StoreLocation::Directory(directory.clone()),
            Place::Postgres => return None,
        };
        Some(Settings {
            outbox: location.clone(),
            dlq: location.clone(),
            managed_subscriptions: location,
            ..settings.clone()
        })
    }

    /// Fails if `settings` leave behind what a store holds. Otherwise it notes where they put each.
    pub fn follow(settings: &Settings) -> anyhow::Result<()> {
        let places = Self::read(&settings.data_dir)?;
        for store in Store::ALL {
            let name = store.name();
            match (
                places.earlier(store, settings),
                store.location(settings).is_shared(),
            ) {
                (Some(earlier), true) if let count @ 1.. = store.count(&earlier)? => bail!(
                    "`stores.{name}` is now in PostgreSQL, but this host still holds {} of it; \
                     run `shardbridge store move` with the same -c and --data-dir, and start again",
                    counted(count, store.unit())
                ),
                (None, false) => bail!(
                    "`stores.{name}` was in PostgreSQL, which may still hold some of it; run `shardbridge store move --from OLD_CONFIG` \
                     with the same -c and --data-dir. If that database is gone for good, delete {}",
                    settings.data_dir.join(FILE).display()
                ),
                _ => {}
            }
        }
        places.replace(settings)
    }

    /// Notes where `settings` put each store. It writes only if that has changed, as the disk may be full.
    pub fn replace(self, settings: &Settings) -> anyhow::Result<()> {
        let place = |store: Store| match store.location(settings) {
            StoreLocation::DataDir | StoreLocation::Memory => Place::DataDir,
            StoreLocation::Directory(directory) => Place::Directory(
                std::path::absolute(directory).unwrap_or_else(|_| directory.clone()),
            ),
            StoreLocation::Database(_) => Place::Postgres,
        };
        let (now, file) = (
            Self {
                version: FORMAT_VERSION,
                stores: Store::ALL.map(place),
            },
            settings.data_dir.join(FILE),
        );
        let is_vital = [&self, &now]
            .iter()
            .any(|places| places.stores.contains(&Place::Postgres));
        match (now != self).then(|| write_record(&file, &now)) {
            Some(Err(error)) if is_vital => {
                Err(error).with_context(|| format!("cannot write {}", file.display()))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_is_read() {
        let scratch = tempfile::tempdir().unwrap();
        std::fs::write(
            scratch.path().join(FILE),
            include_str!("../../tests/fixtures/stores-v1.json"),
        )
        .unwrap();
        let stores = Places::read(scratch.path()).unwrap().stores;
        assert_eq!(
            stores,
            [
                Place::Postgres,
                Place::Directory("/srv/dlq".into()),
                Place::DataDir
            ]
        );
    }
}

//! `shardbridge store move`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use shardbridge_core::ports::settings::{Settings, StoreLocation};

use crate::base::data_dir::DataDir;
use crate::base::failure::Usage;
use crate::base::{config_file, logging};
use crate::runtime::places::{Places, Store};

#[derive(Args)]
pub(in crate::cli) struct Move {
    /// The config that says where the stores are to be
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// The config that says where they are; needed if that is in PostgreSQL
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

impl Move {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let load = |file| config_file::load(file, data_dir).map(|loaded| loaded.plan.settings);
        let (mut new, from) = (
            load(&self.config)?,
            self.from.as_deref().map(load).transpose()?,
        );
        let held = DataDir::claim(&new.data_dir, "store move")?;
        let instance_id = new
            .instance_id
            .take()
            .map_or_else(|| held.instance_id(), Ok)?;
        new.instance_id = Some(instance_id);
        let places = Places::read(&new.data_dir)?;
        for store in Store::ALL {
            let name = store.name();
            let old = match (&from, places.earlier(store, &new)) {
                (Some(from), _) => Settings {
                    instance_id: new.instance_id.clone(),
                    ..from.clone()
                },
                (None, Some(earlier)) => earlier,
                (None, None) if store.location(&new).is_shared() => continue,
                (None, None) => return Err(Usage(format!(
                    "`stores.{name}` was in PostgreSQL; name the config that says where with --from"
                ))
                .into()),
            };
            let place = |settings: &Settings| {
                let directory = store.location(settings).directory(&settings.data_dir, name);
                (
                    store.location(settings).is_shared(),
                    directory.map(|it| it.canonicalize().unwrap_or(it)),
                )
            };
            // Two URLs may name one database, from which a move into itself would never end.
            if place(&old) == place(&new) {
                if store.location(&new).is_shared()
                    && (store.location(&old) != store.location(&new) || old.id != new.id)
                {
                    return Err(Usage(format!(
                        "`stores.{name}` is in PostgreSQL in both configs; to change the database or `bridge.id`, move it to a config without `stores` first"
                    )).into());
                }
                continue;
            }
            if *store.location(&new) == StoreLocation::Memory {
                return Err(Usage(format!("`stores.{name}` is in memory, where all that is moved would be lost; give it another `type`")).into());
            }
            let moved = (store.move_between(&old, &new)).with_context(|| {
                format!("cannot move all of `stores.{name}`, and nothing is lost")
            })?;
            logging::print(format!("{name}: moved {moved}\n"));
        }
        logging::print("The stores are where the config puts them.\n".into());
        places.replace(&new)
    }
}

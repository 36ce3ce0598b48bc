//! `shardbridge forget-backlog`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use shardbridge_core::ports::settings::LeaseStore;
use shardbridge_shards::cluster::forget_stranded;

use crate::base::config_file;
use crate::base::failure::{Output, Usage};
use crate::base::text::escape;
use crate::observe::status::Stranded;

#[derive(Args)]
pub(super) struct ForgetBacklog {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// The instance id of the replica, as `status` gives it
    #[arg(value_name = "REPLICA")]
    replica: String,
}

impl ForgetBacklog {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let settings = config_file::load(&self.config, data_dir)?.plan.settings;
        let LeaseStore::Shared(cluster) = &settings.lease else {
            let cause =
                "only a cluster records backlogs, and `stores.lease` is not etcd or PostgreSQL";
            return Err(Usage(cause.to_owned()).into());
        };
        let mut store =
            (cluster.connector.open()).context("cannot start the lease store's client")?;
        let forgotten = forget_stranded(&mut *store, &settings.id, &self.replica)?;
        ensure!(
            !forgotten.is_empty(),
            "no backlog is stranded on replica {:?}; `shardbridge status` lists those that are",
            self.replica
        );
        for backlog in &forgotten {
            let line = escape(&format!("forgot {}", Stranded::from(backlog)));
            writeln!(io::stdout(), "{line}").map_err(Output::from)?;
        }
        Ok(())
    }
}

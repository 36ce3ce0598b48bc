//! `shardbridge health`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::Args;

use super::remote::Remote;
use crate::base::failure::Output;
use crate::control::{Access, Request};
use crate::observe::status::Health;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(super) struct Ask {
    #[command(flatten)]
    remote: Remote,
}

impl Ask {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let settings = self.remote.locate(data_dir)?;
        let (reply, answer) = crossbeam_channel::bounded(1);
        // A router with a stuck shard keeps the connection alive, and never answers.
        std::thread::Builder::new().spawn(move || {
            let ask = || -> anyhow::Result<Health> {
                let router = Access::running(&settings).with_context(|| {
                    format!(
                        "no router answers on the data directory {}",
                        settings.data_dir.display()
                    )
                })?;
                let mut line = Vec::new();
                router.ask(&Request::Health, &mut line)?;
                Ok(serde_json::from_slice(&line)?)
            };
            reply.send(ask())
        })?;
        let health = (answer.recv_timeout(PATIENCE))
            .map_err(|_| anyhow!("the router has not answered within {PATIENCE:?}"))??;
        let state = format!("{:?}", health.status).to_lowercase();
        if !health.is_ready {
            bail!("the router is {state}, and not ready; `shardbridge status` says why");
        }
        Ok(writeln!(io::stdout(), "{state}").map_err(Output::from)?)
    }
}

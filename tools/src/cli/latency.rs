//! `shardbridge latency`.

use std::io::{self, Write};
use std::path::Path;

use clap::Args;

use super::remote::Remote;
use crate::base::failure::Output;
use crate::control::{Access, Request};
use crate::observe::latency::Export;

#[derive(Args)]
pub(super) struct Latency {
    #[command(flatten)]
    remote: Remote,

    #[command(flatten)]
    export: Export,
}

impl Latency {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let settings = self.remote.locate(data_dir)?;
        let mut answer = Vec::new();
        Access::open(&settings, "latency")?.ask(&Request::Latency(self.export), &mut answer)?;
        Ok(io::stdout().write_all(&answer).map_err(Output::from)?)
    }
}

//! `shardbridge check`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use shardbridge_core::syntax::Severity;

use crate::base::config_file::{self, Config};
use crate::base::failure::Output;
use crate::base::text;

#[derive(Args)]
pub(super) struct Check {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

impl Check {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let Config { plan, remarks, .. } = config_file::load(&self.config, data_dir)?;
        config_file::print(&remarks);
        let file = text::escape(&self.config.to_string_lossy());
        let routes = text::counted(plan.routes.len(), "route");
        let bridges = plan.bridges.map_or(String::new(), |bridges| {
            format!(
                ", {}",
                text::counted(bridges.file.bridges().count(), "bridge")
            )
        });
        let warnings = match config_file::count(&remarks, Severity::Warning) {
            0 => String::new(),
            count => format!(", {}", text::counted(count, "warning")),
        };
        writeln!(io::stdout(), "{file} is valid: {routes}{bridges}{warnings}")
            .map_err(Output::from)?;
        Ok(())
    }
}

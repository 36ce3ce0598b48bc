//! `shardbridge reload`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;

use crate::base::failure::{Output, Usage};
use crate::base::text::escape;
use crate::base::{config_file, logging};
use crate::control::{Access, Request};
use crate::runtime::reload::{FileId, Refused, Reloaded};

#[derive(Args)]
pub(super) struct Reload {
    /// The file that the router was started from; --data-dir alone will do
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Reload {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let settings = config_file::locate_router(self.config.as_deref(), data_dir)?;
        let file = self.config.as_deref().map(identify).transpose()?;
        let mut answer = Vec::new();
        Access::open(&settings, "reload")?.ask(&Request::Reload { file }, &mut answer)?;
        let verdict: Result<Reloaded, Refused> = serde_json::from_slice(&answer)
            .context("cannot read the router's answer; use the router's own binary")?;
        let reloaded = verdict.map_err(|Refused(problems)| {
            print_notes("", &problems);
            Usage("the reload is refused, and nothing has changed".into())
        })?;
        print_notes("", &reloaded.remarks);
        print_notes("warning: not up yet: ", &reloaded.down);
        let out = &mut io::stdout().lock();
        for line in reloaded.changes().chain(["reloaded".into()]) {
            writeln!(out, "{}", escape(&line)).map_err(Output::from)?;
        }
        Ok(())
    }
}

fn identify(file: &Path) -> Result<FileId, Usage> {
    let metadata = fs::metadata(file).map_err(|error| {
        Usage(format!(
            "cannot read the config {}: {error}",
            file.display()
        ))
    })?;
    Ok(FileId::of(&metadata))
}

fn print_notes(prefix: &str, notes: &[String]) {
    let lines = notes
        .iter()
        .map(|note| format!("{prefix}{}\n", escape(note)));
    logging::print(lines.collect());
}

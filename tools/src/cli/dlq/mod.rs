//! `shardbridge dlq`.

mod arguments;
mod delete;
mod edit;
mod import;
mod list;
mod progress;
mod redrive;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::Subcommand;
use shardbridge_core::ports::settings::Settings;

use self::arguments::Entries;
use crate::base::failure::Usage;
use crate::base::{logging, text};

#[derive(Subcommand)]
pub(super) enum Dlq {
    /// List dead letters, oldest first
    List(list::List),
    /// Show dead letters in full
    Show(list::Show),
    /// Change the message of one dead letter, before a redrive
    Edit(edit::Edit),
    /// Add dead letters from the output of `dlq list --json`
    Import(import::Import),
    /// Send dead letters again, and remove those that are dealt with
    Redrive(redrive::Redrive),
    /// Delete the dead letters that are named or selected, after a confirmation
    Delete(delete::Delete),
    /// Delete all dead letters, or those that are selected, after a confirmation
    Purge(delete::Delete),
}

impl Dlq {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        match self {
            Self::List(list) => list.execute(data_dir),
            Self::Show(show) => show.execute(data_dir),
            Self::Edit(edit) => edit.execute(data_dir),
            Self::Import(import) => import.execute(data_dir),
            Self::Redrive(redrive) => redrive.execute(data_dir),
            Self::Delete(delete) => delete.execute("dlq delete", Entries::stated, data_dir),
            Self::Purge(purge) => purge.execute("dlq purge", Entries::or_all, data_dir),
        }
    }
}

/// Names the directory, as a wrong one looks like an empty queue.
fn say_none_found(settings: &Settings) {
    let data_dir = text::escape(&settings.data_dir.to_string_lossy());
    logging::print(format!(
        "No dead letters found (data directory: {data_dir}).\n"
    ));
}

/// A file, or stdin for `-`.
fn open_input(path: &Path) -> Result<Box<dyn Read>, Usage> {
    if path == Path::new("-") {
        return Ok(Box::new(std::io::stdin()));
    }
    let file = File::open(path)
        .map_err(|error| Usage(format!("cannot read {}: {error}", path.display())))?;
    Ok(Box::new(file))
}

fn dead_letters(count: u64) -> String {
    text::counted(count as usize, "dead letter")
}

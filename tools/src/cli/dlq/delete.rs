//! `dlq delete` and `dlq purge`.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, bail};
use clap::Args;

use super::arguments::{Entries, Place};
use super::progress::{self, Progress};
use super::{dead_letters, say_none_found};
use crate::base::failure::{Output, Usage};
use crate::base::logging;
use crate::control::dlq::Selection;
use crate::control::{Access, Request};
use crate::daemon::signals;

const ANSWER_BYTES_MAX: u64 = 256;

#[derive(Args)]
pub(in crate::cli) struct Delete {
    #[command(flatten)]
    place: Place,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,

    /// Print the summary as a JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    entries: Entries,
}

impl Delete {
    pub(super) fn execute(
        self,
        command: &str,
        select: fn(Entries) -> Result<Selection, Usage>,
        data_dir: Option<&Path>,
    ) -> anyhow::Result<()> {
        let mut selection = select(self.entries)?;
        let settings = self.place.settings(data_dir)?;
        let selected = progress::count(&settings, command, &mut selection)?;
        // Nothing is locked while the question is open.
        if selected > 0 && !self.yes {
            confirm(selected)?;
        }

        let access = Access::open(&settings, command)?;
        let mut progress = Progress::new("deleting", Some(selected));
        let worked = progress.follow(access, &Request::Delete(selection), &signals::watch()?);
        let deleted = progress.tally.deleted;
        if self.json {
            let summary = serde_json::json!({"selected": selected, "deleted": deleted});
            let printed = writeln!(io::stdout(), "{summary}");
            return worked.and_then(|()| Ok(printed.map_err(Output::from)?));
        }
        match selected {
            0 => say_none_found(&settings),
            _ => logging::print(format!("Deleted {}.\n", dead_letters(deleted))),
        }
        worked
    }
}

fn confirm(count: u64) -> anyhow::Result<()> {
    logging::print(format!("Delete {} for good? [y/N] ", dead_letters(count)));
    let (stdin, mut answer) = (io::stdin(), Vec::new());
    let read = stdin
        .lock()
        .take(ANSWER_BYTES_MAX)
        .read_until(b'\n', &mut answer);
    // Only a terminal echoes the end of the line.
    if !(stdin.is_terminal() && answer.ends_with(b"\n")) {
        logging::print("\n".into());
    }
    if read.context("nothing was deleted, as the answer cannot be read")? == 0 {
        bail!(Usage(
            "nothing was deleted, as no answer came; add --yes to delete without being asked"
                .into()
        ));
    }
    match &answer.trim_ascii().to_ascii_lowercase()[..] {
        b"y" | b"yes" => Ok(()),
        _ => bail!("nothing was deleted, as the answer was not yes"),
    }
}

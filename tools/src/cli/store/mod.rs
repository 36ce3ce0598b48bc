//! `shardbridge store`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use clap::{Args, Subcommand};
use crossbeam_channel::RecvTimeoutError;
use indicatif::{HumanBytes, ProgressBar};
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::store::repair::{FileCheck, StoredFile};

use crate::base::data_dir::{DataDir, Visit};
use crate::base::failure::{Output, Usage};
use crate::base::{config_file, logging, text};
use report::Report;

mod moving;
mod report;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub(super) enum Store {
    /// Verify every file of the outbox and the dead-letter queue, and change nothing
    Check(Options),
    /// Salvage what is intact in each damaged file, and keep the original beside it
    Repair(Options),
    /// Move what the stores hold into PostgreSQL or out of it, after a change of the config
    Move(moving::Move),
}

#[derive(Args)]
pub(super) struct Options {
    /// The config file; --data-dir alone will do if the stores are in their default places
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Print one JSON object for each file
    #[arg(long)]
    json: bool,
}

impl Store {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let (options, command, repairs) = match self {
            Self::Check(options) => (options, "store check", false),
            Self::Repair(options) => (options, "store repair", true),
            Self::Move(command) => return command.execute(data_dir),
        };
        let (settings, bindings) = options.load(data_dir)?;
        let _until_done = match DataDir::try_visit(&settings.data_dir, command)? {
            Visit::Busy(in_use) => {
                bail!("{in_use}; stop it first, as `{command}` needs files that do not change")
            }
            visit => visit,
        };
        let files = StoredFile::list(&settings)?;
        if files.is_empty() && !settings.data_dir.is_dir() {
            let path = settings.data_dir.display();
            bail!("there is no data directory at {path}; give the router's config or --data-dir");
        }

        let (mut damaged, mut repaired, mut failed) = (0, 0, 0);
        let mut printed = Ok(());
        for file in &files {
            let mut report = Report::new(file, bindings.as_ref());
            match with_progress(file, "checking", || file.check()) {
                Ok(FileCheck { damage, .. }) if repairs && !damage.is_empty() => {
                    let repair = with_progress(file, "repairing", || file.repair());
                    repaired += usize::from(repair.is_ok());
                    failed += usize::from(repair.is_err());
                    report.repair(damage, repair);
                }
                Ok(check) => {
                    damaged += usize::from(!check.damage.is_empty());
                    report.check(check);
                }
                Err(error) => {
                    failed += 1;
                    report.fail(&error);
                }
            }
            // A reader that left must neither stop a repair nor hide damage from the status.
            printed = printed.and_then(|()| options.print(&report));
        }

        let total = text::counted(files.len(), "file");
        if failed > 0 {
            bail!("`{command}` failed on {failed} of {total}; remove the cause and run it again");
        }
        if damaged > 0 {
            bail!("found damage in {damaged} of {total}; run `shardbridge store repair`");
        }
        logging::print(match repaired {
            0 => format!("checked {total}: no damage\n"),
            _ => format!("repaired {repaired} of {total}\n"),
        });
        Ok(printed.map_err(Output::from)?)
    }
}

impl Options {
    /// The settings and, if there is a config, the bindings of its routes.
    fn load(&self, data_dir: Option<&Path>) -> Result<(Settings, Option<BTreeSet<String>>), Usage> {
        let Some(file) = &self.config else {
            let missing = || Usage("say where the stores are, with -c FILE or --data-dir".into());
            let settings = Settings {
                data_dir: data_dir.ok_or_else(missing)?.to_owned(),
                ..Settings::default()
            };
            return Ok((settings, None));
        };
        let plan = config_file::load(file, data_dir)?.plan;
        let bindings = plan.routes.iter().flat_map(|route| &route.bindings);
        let bindings = bindings.map(|binding| binding.id.clone()).collect();
        Ok((plan.settings, Some(bindings)))
    }

    fn print(&self, report: &Report<'_>) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string(report)?)
        } else {
            (report.lines().iter()).try_for_each(|line| writeln!(out, "{}", text::escape(line)))
        }
    }
}

/// Shows on a terminal how far `work` has read. It passes over the file more than once.
fn with_progress<T>(file: &StoredFile, doing: &str, work: impl FnOnce() -> T) -> T {
    let name = text::escape(&file.path().to_string_lossy());
    std::thread::scope(|scope| {
        let (_until_done, done) = crossbeam_channel::bounded::<()>(0);
        scope.spawn(move || {
            let spinner = ProgressBar::new_spinner();
            while done.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let read = HumanBytes(file.read_bytes());
                spinner.set_message(format!("{doing} {name}: {read} read"));
                spinner.tick();
            }
            spinner.finish_and_clear();
        });
        work()
    })
}

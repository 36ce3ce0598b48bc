//! `dlq redrive`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::{Driver, EngineOptions};

use super::arguments::{Entries, Place};
use super::progress::{self, Progress};
use super::{dead_letters, say_none_found};
use crate::base::data_dir::DataDir;
use crate::base::failure::{Output, Usage};
use crate::base::{logging, text};
use crate::control::dlq::{DlqRedrive, Tally};
use crate::control::{Access, Request};
use crate::daemon::router::Router;
use crate::daemon::signals;

const COMMAND: &str = "dlq redrive";

/// By then every answer is in or given up on, so this is for closing connections.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub(in crate::cli) struct Redrive {
    #[command(flatten)]
    place: Place,

    /// Send them through this route instead of their own, which may be gone or empty
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    to_route: Option<String>,

    /// Stop when nothing has moved for this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_timeout)]
    timeout: Duration,

    /// Print the summary as a JSON object
    #[arg(long)]
    json: bool,

    /// Accepted as in `dlq delete`; a redrive asks nothing
    #[arg(short, long, hide = true)]
    yes: bool,

    #[command(flatten)]
    entries: Entries,
}

impl Redrive {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let mut selection = self.entries.stated()?;
        let (settings, plan) = self.place.load(data_dir)?;
        let selected = progress::count(&settings, COMMAND, &mut selection)?;
        let request = Request::Redrive(DlqRedrive {
            selection,
            to_route: self.to_route,
            timeout: self.timeout,
        });

        let mut progress = Progress::new("redriving", Some(selected));
        let mut is_stdout_taken = false;
        let worked = match Access::open(&settings, COMMAND)? {
            access @ Access::Router(_) => {
                let worked = progress.follow(access, &request, &signals::watch()?);
                if progress.tally.held > 0 {
                    logging::print(format!(
                        "The router still holds {}. While it runs, it sends and removes each when its target allows.\n",
                        dead_letters(progress.tally.held)
                    ));
                }
                worked
            }
            Access::Files(..) if selected == 0 => Ok(()),
            Access::Files(_, held) => {
                let plan = plan.ok_or_else(|| {
                    Usage("no router runs, so a redrive needs the config; add -c FILE".into())
                })?;
                is_stdout_taken = (plan.links.iter())
                    .any(|link| link.name == "stdio" && !link.senders.is_empty());
                let signals = signals::watch()?;
                let router = start_router(plan, held)?;
                let worked = Access::open(&settings, COMMAND)
                    .and_then(|access| progress.follow(access, &request, &signals));
                worked.and(router.stop().1)
            }
        };

        let tally = progress.tally;
        let printed = match (self.json, is_stdout_taken) {
            (true, false) => writeln!(io::stdout(), "{}", json_summary(selected, &tally)),
            (true, true) => {
                logging::print(format!("{}\n", json_summary(selected, &tally)));
                Ok(())
            }
            (false, _) => {
                say_summary(&settings, selected, &tally);
                Ok(())
            }
        };
        worked?;
        let left = tally.failed_again + tally.skipped;
        ensure!(
            left == 0,
            "{} could not be sent; `dlq list` shows what is in the queue",
            dead_letters(left)
        );
        Ok(printed.map_err(Output::from)?)
    }
}

/// A router that receives nothing. It serves the control socket, so other commands need not wait.
fn start_router(mut plan: Plan, held: Option<DataDir>) -> anyhow::Result<Router> {
    logging::start("warn")?;
    let data_dir = held.map_or_else(|| DataDir::claim(&plan.settings.data_dir, COMMAND), Ok)?;
    plan.settings.shutdown_timeout = SHUTDOWN_TIMEOUT;
    let options = EngineOptions {
        shards: 1,
        pin: Vec::new(),
        driver: Driver::Epoll,
        redrive_only: true,
    };
    Router::start(plan, options, data_dir, None)
}

fn json_summary(selected: u64, tally: &Tally) -> serde_json::Value {
    serde_json::json!({
        "selected": selected,
        "delivered": tally.delivered,
        "filtered": tally.filtered,
        "failed_again": tally.failed_again,
        "skipped": tally.skipped,
        "unfinished": selected.saturating_sub(tally.total()),
    })
}

fn say_summary(settings: &Settings, selected: u64, tally: &Tally) {
    if selected == 0 {
        return say_none_found(settings);
    }
    let others = [
        (tally.filtered, "filtered"),
        (tally.failed_again, "failed again"),
        (tally.skipped, "skipped"),
        (selected.saturating_sub(tally.total()), "unfinished"),
    ];
    let others: String = (others.iter().filter(|(count, _)| *count > 0))
        .map(|(count, outcome)| format!(", {} {outcome}", text::grouped(*count)))
        .collect();
    let (selected, delivered) = (dead_letters(selected), text::grouped(tally.delivered));
    logging::print(format!("Of {selected}: {delivered} delivered{others}.\n"));
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = humantime::parse_duration(text)
        .ok()
        .filter(|timeout| !timeout.is_zero());
    timeout.ok_or("give a duration above zero, such as 30s or 10m")
}

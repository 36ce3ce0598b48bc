//! `shardbridge demo`: the real engine between a generator and counters, and then between `curl`s.

mod events;
#[cfg(feature = "http")]
mod live;
mod report;
mod transport;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use clap::{Args, value_parser};
use crossbeam_channel::RecvTimeoutError;
use indicatif::ProgressBar;
use shardbridge_core::ports::settings::Settings;
use shardbridge_core::routing::extension::Extensions;

use super::engine_flags::EngineFlags;
use crate::base::data_dir::DataDir;
use crate::base::failure::Output;
use crate::base::{config_file, logging, nearby, text, unix_ms};
use crate::control::dlq::{DlqList, Form, Selection};
use crate::control::{Access, Request};
use crate::daemon::router::{Ending, Router};
use crate::daemon::signals;
use events::Flow;
use report::Report;
use transport::{DemoTransport, Observations};

const CONFIG: &str = include_str!("demo.yaml");
const MESSAGES: u64 = 500_000;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Demo {
    /// Generate this many events instead of 500,000, and then end unless --port or --admin is given
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    messages: Option<u64>,

    #[cfg(feature = "http")]
    #[command(flatten)]
    live: live::Live,

    #[command(flatten)]
    engine: EngineFlags,
}

impl Demo {
    pub fn execute(self, kept_dir: Option<&Path>) -> anyhow::Result<()> {
        let signals = signals::watch()?;
        let messages = self.messages.unwrap_or(MESSAGES);
        let observations = Arc::<Observations>::default();
        let transport = Arc::new(DemoTransport {
            flow: Flow::flood(messages),
            observations: Arc::clone(&observations),
        });
        let extensions = Extensions::with_transports([transport as _]);
        let mut plan =
            config_file::compile(Path::new("demo.yaml"), CONFIG.as_bytes(), &extensions)?.plan;
        logging::start(plan.settings.log_level)?;
        let options = self.engine.options(&plan.settings)?;

        let _temporary;
        plan.settings.data_dir = match kept_dir {
            Some(directory) => directory.to_owned(),
            None => {
                let directory;
                (_temporary, directory) = nearby::demo_directory()
                    .context("cannot create a temporary directory; give one with --data-dir")?;
                directory
            }
        };
        let settings = plan.settings.clone();
        let data_dir = DataDir::claim(&settings.data_dir, "demo")?;
        introduce(messages, options.shards).map_err(Output::from)?;

        let (started, started_unix_ms) = (Instant::now(), unix_ms(SystemTime::now()));
        let router = Router::start(plan, options, data_dir, self.engine.hdr_log.as_deref())?;
        let ending = with_progress(messages, &observations, || router.wait(&signals, || ()));
        let elapsed = started.elapsed();
        let (_, logged) = router.stop();
        let ending = ending?;
        logged?;

        let mut report = Report::new(&observations, elapsed);
        read_dead_letters(&settings, started_unix_ms, &mut report)?;
        report
            .print(io::stdout().lock(), kept_dir)
            .map_err(Output::from)?;
        report.verify()?;

        match ending {
            #[cfg(feature = "http")]
            Ending::InputEnded if self.messages.is_none() || self.live.is_asked_for() => {
                self.live.serve(&self.engine, &settings.data_dir, &signals)
            }
            Ending::InputEnded | Ending::Signal(_) => Ok(()),
        }
    }
}

fn introduce(messages: u64, shards: usize) -> io::Result<()> {
    let (messages, shards) = (text::grouped(messages), text::counted(shards, "shard"));
    let rules = CONFIG
        .find("bindings:")
        .map_or(CONFIG, |start| &CONFIG[start..]);
    let mut out = io::stdout().lock();
    writeln!(
        out,
        "Routing {messages} generated factory events on {shards}, with these rules:\n"
    )?;
    for line in rules.lines().filter(|line| !line.is_empty()) {
        writeln!(out, "    {line}")?;
    }
    writeln!(out)
}

/// Shows a bar during `work`, if standard error is a terminal.
fn with_progress<T>(messages: u64, observations: &Observations, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_until_done, done) = crossbeam_channel::bounded::<()>(0);
        scope.spawn(move || {
            let bar = ProgressBar::new(messages);
            while done.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                bar.set_position(observations.acknowledged.load(Ordering::Relaxed));
            }
            bar.finish_and_clear();
        });
        work()
    })
}

/// Reads back from the files what this run put there.
fn read_dead_letters(
    settings: &Settings,
    since_unix_ms: u64,
    report: &mut Report,
) -> anyhow::Result<()> {
    let request = Request::List(DlqList {
        selection: Selection {
            since_unix_ms: Some(since_unix_ms),
            ..Selection::default()
        },
        form: Form::Json,
        ..DlqList::default()
    });
    Access::open(settings, "demo")?
        .ask_each(&request, &|| false, |letter| report.add_dead_letter(letter))
}

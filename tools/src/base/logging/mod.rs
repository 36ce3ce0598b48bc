//! Standard error.
//!
//! Once [`start`] has run, lines pass through a bounded queue to a thread of their own. A reader
//! that stalls or leaves then costs log lines, which are counted, and never holds up a shard.

mod record;
mod repeats;

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use shardbridge_core::ports::settings::LogFormat;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, layer};

use self::record::Record;
use self::repeats::Repeats;

/// The target of the lines that scripts wait for. They are logged every time, whatever the level.
pub(crate) const LIFECYCLE: &str = "lifecycle";

const QUEUED_LINES_MAX: usize = 1024;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static FORMAT: OnceLock<LogFormat> = OnceLock::new();
static QUEUE: OnceLock<Sender<Item>> = OnceLock::new();
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

enum Item {
    Text(String),
    Record(Record),
    /// Answered once everything before it is written.
    Flush(Sender<()>),
}

/// Chooses the format for the life of the process. Later calls change nothing.
pub(crate) fn choose_format(format: LogFormat) {
    FORMAT.get_or_init(|| format);
}

/// Sends `tracing` events of `level` and above to standard error.
pub(crate) fn start(level: &str) -> anyhow::Result<()> {
    let level: LevelFilter = level.parse()?;
    let (queue, items) = crossbeam_channel::bounded(QUEUED_LINES_MAX);
    std::thread::Builder::new()
        .name("log".into())
        .spawn(move || write_items(&items))
        .context("cannot start the log's thread")?;
    QUEUE.get_or_init(|| queue);

    // What libraries log below a warning is about their insides, and may quote credentials.
    let targets = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("shardbridge", level)
        .with_target(LIFECYCLE, LevelFilter::INFO);
    // A program that embeds the router may have a subscriber already, which then gets the events.
    let _ = tracing_subscriber::registry()
        .with(Capture.with_filter(targets))
        .try_init();
    Ok(())
}

/// Writes whole lines that are no log events, in order with those that are.
pub(crate) fn print(lines: String) {
    enqueue(Item::Text(lines));
}

/// As [`print`], for lines that `run` can write, and that must be records in a JSON log.
pub(crate) fn remark(lines: impl IntoIterator<Item = (Level, String)>) {
    let lines = lines.into_iter().map(|(level, line)| match FORMAT.get() {
        Some(LogFormat::Json) => Record::of_line(level, line).json(),
        _ => line + "\n",
    });
    print(lines.collect());
}

/// Gives the queue a moment to empty before the process ends.
pub(crate) fn flush() {
    let Some(queue) = QUEUE.get() else { return };
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    let (done, written) = crossbeam_channel::bounded(1);
    if queue.send_deadline(Item::Flush(done), deadline).is_ok() {
        let _ = written.recv_deadline(deadline);
    }
}

struct Capture;

impl<S: Subscriber> Layer<S> for Capture {
    fn on_event(&self, event: &Event<'_>, _: layer::Context<'_, S>) {
        enqueue(Item::Record(Record::of_event(event)));
    }
}

fn enqueue(item: Item) {
    match (QUEUE.get(), item) {
        (Some(queue), item) => {
            if queue.try_send(item).is_err() {
                DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
            }
        }
        (None, Item::Text(text)) => write(&text),
        (None, _) => {}
    }
}

fn write_items(items: &Receiver<Item>) {
    let colour = io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut repeats = Repeats::new(|record: &Record| match FORMAT.get() {
        Some(LogFormat::Json) => write(&record.json()),
        _ => write(&record.text(colour)),
    });
    loop {
        let item = match repeats.report_due(Instant::now()) {
            Some(deadline) => items.recv_deadline(deadline),
            None => items.recv().map_err(RecvTimeoutError::from),
        };
        match item {
            Ok(Item::Text(text)) => write(&text),
            Ok(Item::Record(record)) => repeats.log(record, Instant::now()),
            Ok(Item::Flush(_done)) => repeats.report_all(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if items.is_empty() {
            let dropped = DROPPED_LINES.swap(0, Ordering::Relaxed);
            if dropped > 0 {
                tracing::warn!("{dropped} log lines were dropped, as stderr was not read in time");
            }
        }
    }
}

fn write(text: &str) {
    // There is nowhere left to report that standard error has failed.
    let _ = io::stderr().write_all(text.as_bytes());
}

//! Following long work: a bar on a terminal, and a line now and then elsewhere.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use shardbridge_core::ports::settings::Settings;

use crate::base::{logging, text};
use crate::control::dlq::{Id, Report, Selection, Tally};
use crate::control::{Access, Request};

const LINE_INTERVAL: Duration = Duration::from_secs(5);
const EXPLANATIONS_MAX: u64 = 20;

/// Counts the selected entries, and narrows `selection` to exactly those.
pub(super) fn count(
    settings: &Settings,
    command: &str,
    selection: &mut Selection,
) -> anyhow::Result<u64> {
    let request = Request::Count(selection.clone());
    let mut progress = Progress::new("counting", None);
    let counted = progress.follow(
        Access::open(settings, command)?,
        &request,
        &crossbeam_channel::never(),
    );
    selection.horizon = Some(progress.horizon);
    counted.map(|()| progress.tally.counted)
}

/// What the reports on one request have said.
pub(super) struct Progress {
    pub tally: Tally,
    horizon: Vec<Id>,
    activity: &'static str,
    bar: ProgressBar,
    /// When the last line was printed, unless the bar is shown instead.
    printed: Option<Instant>,
    explanations: u64,
}

impl Progress {
    pub fn new(activity: &'static str, total: Option<u64>) -> Self {
        let template = match total {
            Some(_) => "{prefix} {wide_bar} {human_pos}/{human_len}, {eta} left",
            None => "{prefix} {human_pos}",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr());
        Self {
            tally: Tally::default(),
            horizon: Vec::new(),
            activity,
            printed: (bar.is_hidden() || !io::stderr().is_terminal()).then(Instant::now),
            bar: bar.with_style(style).with_prefix(activity),
            explanations: 0,
        }
    }

    /// Asks `request`, and shows how it goes. A signal ends the work early.
    pub fn follow(
        &mut self,
        access: Access<'_>,
        request: &Request,
        signals: &Receiver<&'static str>,
    ) -> anyhow::Result<()> {
        let followed = access.ask_each(request, &|| !signals.is_empty(), |report| {
            match report {
                Report::Progress(tally) => self.advance(tally),
                Report::Horizon(horizon) => self.horizon = horizon,
                Report::Skipped { id: Id(id), why } => {
                    self.explain(&format!("Skipped {id}: {why}"))
                }
            }
            Ok(())
        });
        self.bar.finish_and_clear();
        followed
    }

    fn advance(&mut self, tally: Tally) {
        self.tally = tally;
        self.bar.set_position(tally.total());
        if self
            .printed
            .is_some_and(|printed| printed.elapsed() >= LINE_INTERVAL)
        {
            self.printed = Some(Instant::now());
            let total = self
                .bar
                .length()
                .map(|total| format!(" of {}", text::grouped(total)));
            let (done, total) = (text::grouped(tally.total()), total.unwrap_or_default());
            logging::print(format!("{}: {done}{total}\n", self.activity));
        }
    }

    fn explain(&mut self, explanation: &str) {
        self.explanations += 1;
        let line = match self.explanations {
            ..=EXPLANATIONS_MAX => text::escape(explanation),
            count if count == EXPLANATIONS_MAX + 1 => {
                "Further skipped entries are only counted.".into()
            }
            _ => return,
        };
        self.bar.suspend(|| {
            logging::print(line + "\n");
            logging::flush();
        });
    }
}

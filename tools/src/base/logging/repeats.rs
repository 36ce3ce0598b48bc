//! Logs a warning or an error once, and after that only how often it has come again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tracing::Level;

use super::record::Record;

const FIRST_PERIOD: Duration = Duration::from_secs(10);
const PERIOD_MAX: Duration = Duration::from_secs(300);
const REMEMBERED_MAX: usize = 128;

/// A record that has been logged.
struct Run {
    latest: Record,
    unreported: u64,
    period: Duration,
    period_ends: Instant,
}

impl Run {
    fn report(&mut self, out: &mut impl FnMut(&Record)) {
        if self.unreported > 0 {
            let mut summary = self.latest.clone();
            summary
                .fields
                .push(("repeated", std::mem::take(&mut self.unreported).into()));
            out(&summary);
        }
    }
}

pub(super) struct Repeats<Out> {
    runs: VecDeque<Run>,
    out: Out,
}

impl<Out: FnMut(&Record)> Repeats<Out> {
    pub fn new(out: Out) -> Self {
        Self {
            runs: VecDeque::new(),
            out,
        }
    }

    pub fn log(&mut self, record: Record, now: Instant) {
        if record.level == Level::INFO || record.is_lifecycle {
            // It may say that a fault is over, so that fault's return would be news.
            self.report_all();
        } else if record.level <= Level::WARN {
            if let Some(run) = self.runs.iter_mut().find(|run| run.latest.repeats(&record)) {
                (run.latest, run.unreported) = (record, run.unreported + 1);
                return;
            }
            if self.runs.len() == REMEMBERED_MAX
                && let Some(mut oldest) = self.runs.pop_front()
            {
                oldest.report(&mut self.out);
            }
            self.runs.push_back(Run {
                latest: record.clone(),
                unreported: 0,
                period: FIRST_PERIOD,
                period_ends: now + FIRST_PERIOD,
            });
        }
        (self.out)(&record);
    }

    /// Reports the counts whose period is over. Returns when the next one is.
    pub fn report_due(&mut self, now: Instant) -> Option<Instant> {
        self.runs.retain_mut(|run| {
            if now < run.period_ends {
                return true;
            }
            // A fault that is retried every half minute must outlive a shorter period.
            let is_over = run.unreported == 0 && run.period == PERIOD_MAX;
            run.report(&mut self.out);
            run.period = PERIOD_MAX.min(run.period * 2);
            run.period_ends = now + run.period;
            !is_over
        });
        self.runs.iter().map(|run| run.period_ends).min()
    }

    pub fn report_all(&mut self) {
        self.runs
            .drain(..)
            .for_each(|mut run| run.report(&mut self.out));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is logged of `events`, each with its second, level and message.
    fn logged(events: impl IntoIterator<Item = (u64, Level, String)>) -> Vec<String> {
        let (start, mut lines) = (Instant::now(), Vec::new());
        let mut repeats =
            Repeats::new(|record: &Record| lines.push(record.text(false)[34..].trim().to_owned()));
        for (second, level, message) in events {
            let now = start + Duration::from_secs(second);
            repeats.report_due(now);
            repeats.log(Record::of_line(level, message), now);
            assert!(repeats.runs.len() <= REMEMBERED_MAX);
        }
        repeats.report_all();
        lines
    }

    #[test]
    fn a_lasting_error_is_counted_ever_less_often_and_no_repeat_is_missed() {
        let lines = logged((0..100).map(|second| (second, Level::ERROR, "down".into())));
        assert_eq!(
            lines,
            [
                "down",
                "down repeated=9",
                "down repeated=20",
                "down repeated=40",
                "down repeated=30"
            ]
        );
    }

    #[test]
    fn a_fault_that_returns_after_a_recovery_is_logged_again() {
        let (down, up) = (
            (0, Level::WARN, "down".to_owned()),
            (0, Level::INFO, "up".to_owned()),
        );
        assert_eq!(
            logged([down.clone(), down.clone(), up, down]),
            ["down", "down repeated=1", "up", "down"]
        );
    }

    #[test]
    fn errors_that_all_differ_are_all_logged_in_bounded_memory() {
        assert_eq!(
            logged((0..1000).map(|number| (0, Level::ERROR, number.to_string()))).len(),
            1000
        );
    }
}

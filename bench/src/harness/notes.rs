//! Remarks on a measurement: what other than the router has limited it.

use super::stub::Load;
use super::summary::Summary;
use super::table;
use super::workload::RELAY;

/// From this share of the time spent waiting for a CPU, the report warns of a busy host.
pub const CPU_WAIT_SHARE_LIMIT: f64 = 0.1;

/// What held a case back, other than the process under test.
pub fn limit_notes(name: &str, summary: &Summary) -> Vec<String> {
    let mut notes = Vec::new();
    if summary.generator_was_limit {
        let consequence = if name == RELAY.name {
            "\"of relay\" is too high; \"of relay by CPU\" has no such bias"
        } else {
            "the router can do more"
        };
        notes.push(format!(
            "{name}: the generator was the limit, so {consequence}."
        ));
    }
    if summary.cpu_wait_share >= CPU_WAIT_SHARE_LIMIT {
        let share = table::percent(summary.cpu_wait_share);
        notes.push(format!("{name}: a thread waited for a CPU {share} of the time; use a quieter host, fewer shards or --pin."));
    }
    notes
}

/// What a reader must know before trusting the figures.
pub fn notes(summaries: &[Summary], load: Load) -> Vec<String> {
    let mut notes = Vec::new();
    for summary in summaries {
        let name = summary.workload;
        notes.extend(limit_notes(name, summary));
        if summary.window < load.window {
            notes.push(format!(
                "{name}: the router's Receive Maximum cut the window to {}.",
                summary.window
            ));
        }
    }
    let mut targets = summaries
        .iter()
        .filter_map(|summary| summary.target.as_ref());
    if targets.any(|target| target.met.is_none()) {
        notes.push("A target is judged only with the default load, one shard, and its baseline in the same run.".to_owned());
    }
    notes
}

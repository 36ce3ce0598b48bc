//! `plot`: a page of percentiles and latency over time, from histogram logs.

mod log;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::log::{Log, QUANTILES, Track};
use crate::harness::output::{Page, Series};
use crate::harness::summary::Percentiles;
use crate::harness::table;

const HEADER: [&str; 6] = ["series", "messages", "p50", "p99", "p99.9", "max"];
/// As many as the plots can tell apart.
const LINES_MAX: usize = 24;

/// The flags of `plot`.
#[derive(clap::Args)]
pub struct Options {
    /// Interval logs in nanoseconds, of the router or of this tool
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// The page to write
    #[arg(long, value_name = "FILE")]
    html: PathBuf,
    /// Only the tags that have this in them, such as a route's id or target_ack
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    tag: String,
}

/// Writes the page, and prints its table.
pub fn run(options: &Options) -> Result<()> {
    let page_path = options.html.canonicalize().ok();
    let (mut tracks, mut notes) = (Vec::new(), Vec::new());
    for path in &options.logs {
        ensure!(
            page_path.is_none() || page_path != path.canonicalize().ok(),
            "--html names one of the logs; give the page its own file"
        );
        let log = Log::read(path, &options.tag).with_context(|| format!("cannot plot {path:?}"))?;
        notes.extend(
            log.is_cut_short
                .then(|| format!("The last line of {path:?} is incomplete, and was left out.")),
        );
        let prefix = if options.logs.len() > 1 {
            format!("{}: ", path.display())
        } else {
            String::new()
        };
        let filled = log
            .tracks
            .into_iter()
            .filter(|(_, track)| !track.total.is_empty());
        tracks.extend(filled.map(|(tag, track)| {
            (
                format!("{prefix}{tag}").replace(char::is_control, " "),
                tag,
                track,
            )
        }));
    }
    ensure!(
        !tracks.is_empty(),
        "no tag with latencies has {:?} in it; change --tag",
        options.tag
    );
    // The same tag of two runs stands side by side.
    tracks.sort_by(|(_, one, _), (_, other, _)| one.cmp(other));
    if tracks.len() > LINES_MAX {
        notes.push(format!(
            "Only the first {LINES_MAX} series are drawn; choose others with --tag."
        ));
    }

    let rows = || {
        tracks
            .iter()
            .filter_map(|(name, _, track)| row(name, track))
    };
    let facts =
        Vec::from_iter(options.logs.iter().map(|path| path.display().to_string())).join("\n");
    let mut page = Page::new("Latency", facts, &notes);
    page.table("Percentiles", HEADER, rows());
    let drawn = &tracks[..tracks.len().min(LINES_MAX)];
    for (index, (title, _)) in QUANTILES.iter().enumerate() {
        let lines = drawn.iter().map(|(name, _, track)| Series {
            name: name.clone(),
            points: track
                .points
                .iter()
                .map(|(end, values)| (*end, values[index] as f64))
                .collect(),
        });
        page.over_time(&format!("{title} over time"), &Vec::from_iter(lines));
    }
    for (name, _, track) in drawn {
        page.latency(name, [(Duration::ZERO, &track.total)]);
    }
    fs::write(&options.html, page.to_html()).with_context(|| {
        format!(
            "cannot write {:?}; name another file with --html",
            options.html
        )
    })?;
    let notes: String = notes.iter().map(|note| format!("{note}\n")).collect();
    Ok(write!(
        io::stdout(),
        "{}{notes}",
        table::render(HEADER, rows())
    )?)
}

fn row(name: &str, track: &Track) -> Option<[String; 6]> {
    let [name, p50, p99, p999, max] = Percentiles::of([&track.total])?.row(name);
    Some([name, track.total.len().to_string(), p50, p99, p999, max])
}

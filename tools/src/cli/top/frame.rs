//! One frame of `top`, as lines of safe text.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use shardbridge_shards::observe::metrics::Stage;

use crate::base::text::{counted, escape, excerpt, grouped};
use crate::cli::status as words;
use crate::cli::status::{print_bindings, print_links, print_outboxes};
use crate::cli::table::Table;
use crate::observe::status::{Binding, Path, Readiness, Route, RouteState, Shard, Status};

/// A longer name would push the figures off the screen.
const NAME_CHARACTERS_MAX: usize = 40;
/// Bindings that need no attention are shown only up to this many rows.
const BINDING_ROWS: usize = 10;
const BAR_CELLS: f64 = 20.0;
const UNKNOWN: &str = "-";

pub(super) type Frame = Vec<Line>;
/// An earlier status of the same process, and how long ago it was.
type Earlier<'a> = Option<(&'a Status, Duration)>;

pub(super) struct Line {
    pub text: String,
    pub tone: Tone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Heading,
    Warning,
    /// It gives a cause, and so is wrapped where others are cut.
    Fault,
}

impl Tone {
    fn line(self, text: &str) -> Line {
        Line {
            text: escape(text),
            tone: self,
        }
    }

    fn when(self, holds: bool) -> Self {
        if holds { self } else { Self::Plain }
    }
}

/// What is most urgent comes first, as a small terminal shows only the top.
pub(super) fn draw(status: &Status, earlier: Earlier<'_>) -> Frame {
    let instance = &status.instance;
    let title = format!(
        "{}  {}  up {}  {}  {} in the outbox  instance {}",
        instance.bridge_id,
        words::readiness(status),
        humantime::format_duration(Duration::from_secs(instance.uptime_seconds)),
        counted(instance.shards, "shard"),
        grouped(status.in_outbox),
        instance.instance_id,
    );
    let mut frame = vec![
        Tone::Warning
            .when(status.readiness != Readiness::Ready)
            .line(&title),
    ];
    let leases =
        (status.cluster.store_error.iter()).map(|cause| format!("the lease store fails: {cause}"));
    frame.extend(
        leases
            .chain(words::troubles(status))
            .map(|text| Tone::Fault.line(&text)),
    );

    let mut section = |print: &dyn Fn(&mut dyn Write) -> io::Result<()>,
                       tone: &dyn Fn(usize) -> Tone| {
        let mut table = Vec::new();
        print(&mut table).expect("a Vec takes every write");
        for (number, text) in String::from_utf8_lossy(&table).lines().enumerate() {
            match number.checked_sub(1) {
                None => frame.extend([Tone::Plain.line(""), Tone::Heading.line(text)]),
                Some(row) => frame.push(tone(row).line(text)),
            }
        }
    };
    section(&|out| print_routes(status, earlier, out), &|row| {
        Tone::Warning.when(status.routes[row].state != RouteState::Running)
    });
    let bindings = notable_bindings(status);
    section(
        &|out| print_bindings(bindings.iter().copied(), out),
        &|row| Tone::Warning.when(bindings[row].1.stall.is_some()),
    );
    section(&|out| print_outboxes(status, out), &|row| {
        Tone::Warning.when(status.outboxes[row].orphaned)
    });
    section(&|out| print_shards(status, earlier, out), &|_| Tone::Plain);
    section(&|out| print_links(status, out), &|row| {
        Tone::Fault.when(status.links[row].is_faulty())
    });
    section(&|out| print_latencies(status, out), &|_| Tone::Plain);
    frame
}

/// Old figures would pass for present ones, so none are shown.
pub(super) fn absent(last: &Status, silence: Duration, cause: &str) -> Frame {
    let silence = humantime::format_duration(Duration::from_secs(silence.as_secs()));
    let bridge = &last.instance.bridge_id;
    vec![Tone::Fault.line(&format!(
        "{bridge}  {cause}; last seen {silence} ago, and still trying"
    ))]
}

/// Those that are stalled or on the outbox path, and then others as far as there is room.
fn notable_bindings(status: &Status) -> Vec<(&Route, &Binding)> {
    let (mut notable, others): (Vec<_>, Vec<_>) = words::bindings(status)
        .partition(|(_, binding)| binding.stall.is_some() || binding.path == Path::Outbox);
    let room = BINDING_ROWS.saturating_sub(notable.len());
    notable.extend(others.into_iter().take(room));
    notable
}

fn print_routes(status: &Status, earlier: Earlier<'_>, out: &mut dyn Write) -> io::Result<()> {
    let headings = [
        "ROUTE",
        "STATE",
        "IN/S",
        "OUT/S",
        "FILTER/S",
        "DLQ/S",
        "RETRY/S",
        "IN FLIGHT",
        "P99",
    ];
    let mut table = Table::new(out, headings);
    let before: HashMap<_, _> = (earlier.iter())
        .flat_map(|&(status, elapsed)| {
            status
                .routes
                .iter()
                .map(move |route| (&route.id, (route, elapsed)))
        })
        .collect();
    for route in &status.routes {
        let rate = |count: fn(&Route) -> u64| {
            figure(per_second(route, before.get(&route.id).copied(), count))
        };
        let latency = route.latency.get(Stage::TargetAck.name());
        table.row([
            &excerpt(words::name(route), NAME_CHARACTERS_MAX),
            words::state(route),
            &rate(|route| route.received),
            &rate(|route| route.delivered),
            &rate(|route| route.filtered),
            &rate(|route| route.dead_lettered),
            &rate(|route| route.retries),
            &grouped(route.in_flight),
            &latency.map_or_else(|| UNKNOWN.to_owned(), |latency| time(latency.p99_ns)),
        ])?;
    }
    table.finish()
}

fn print_shards(status: &Status, earlier: Earlier<'_>, out: &mut dyn Write) -> io::Result<()> {
    let rate = |number: usize, count: fn(&Shard) -> u64| {
        let before =
            earlier.and_then(|(status, elapsed)| Some((status.shards.get(number)?, elapsed)));
        per_second(&status.shards[number], before, count)
    };
    let numbers = 0..status.shards.len();
    let all_routed: f64 = numbers
        .clone()
        .filter_map(|number| rate(number, |shard| shard.routed))
        .sum();
    let mut table = Table::new(
        out,
        [
            "SHARD",
            "CPU",
            "IN/S",
            "OUT/S",
            "ROUTED/S",
            "SHARE OF ROUTING",
        ],
    );
    for number in numbers {
        let cpu_us = rate(number, |shard| (shard.cpu_seconds * 1e6) as u64);
        let routed = rate(number, |shard| shard.routed);
        let share = routed
            .filter(|_| all_routed > 0.0)
            .map(|routed| routed / all_routed);
        let bar = "#".repeat((share.unwrap_or(0.0) * BAR_CELLS).round() as usize);
        table.row([
            &number.to_string(),
            &percent(cpu_us.map(|us| us / 1e6)),
            &figure(rate(number, |shard| shard.received)),
            &figure(rate(number, |shard| shard.delivered)),
            &figure(routed),
            &format!("{:4} {bar}", percent(share)),
        ])?;
    }
    table.finish()
}

fn print_latencies(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let heading = format!("LATENCY, LAST {:.0}s", status.latency_seconds.max(1.0));
    let mut table = Table::new(
        out,
        [&heading, "STAGE", "P50", "P90", "P99", "P99.9", "MAX"],
    );
    for route in &status.routes {
        let name = excerpt(words::name(route), NAME_CHARACTERS_MAX);
        for (stage, seen) in &route.latency {
            let [p50, p90, p99, p999, max] = [
                seen.p50_ns,
                seen.p90_ns,
                seen.p99_ns,
                seen.p999_ns,
                seen.max_ns,
            ]
            .map(time);
            table.row([&name, stage, &p50, &p90, &p99, &p999, &max])?;
        }
    }
    table.finish()
}

/// None if there is no earlier count, or if the count has started again.
fn per_second<T>(now: &T, before: Option<(&T, Duration)>, count: fn(&T) -> u64) -> Option<f64> {
    let (before, elapsed) = before?;
    Some(count(now).checked_sub(count(before))? as f64 / elapsed.as_secs_f64())
}

fn figure(rate: Option<f64>) -> String {
    match rate {
        None => UNKNOWN.to_owned(),
        // A trickle must not read as a standstill.
        Some(rate) if rate > 0.0 && rate < 9.95 => format!("{:.1}", rate.max(0.1)),
        Some(rate) => grouped(rate.round() as u64),
    }
}

fn percent(fraction: Option<f64>) -> String {
    fraction.map_or_else(
        || UNKNOWN.to_owned(),
        |fraction| format!("{:.0}%", fraction * 100.0),
    )
}

fn time(ns: u64) -> String {
    let (value, unit) = match ns {
        ..1_000 => return format!("{ns}ns"),
        1_000..999_500 => (ns as f64 / 1e3, "µs"),
        999_500..999_500_000 => (ns as f64 / 1e6, "ms"),
        _ => (ns as f64 / 1e9, "s"),
    };
    format!("{value:.*}{unit}", usize::from(value < 9.95))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Two shards, of which the first does nine tenths of the routing.
    fn status(seconds: u64) -> Status {
        let shard = |routed: u64, cpu: f64| json!({"cpu_seconds": cpu * seconds as f64, "received": 0, "routed": routed * seconds, "delivered": 0});
        let route = Route {
            id: "a\u{1b}[2J".into(),
            state: RouteState::Stalled,
            stall: Some("no\nroom\u{9b}".into()),
            received: 2000 * seconds,
            retries: seconds / 2,
            in_flight: 7,
            ..Route::default()
        };
        let status = json!({
            "instance": {"bridge_id": "b", "instance_id": "i", "version": "", "pid": 1, "shards": 2, "uptime_seconds": seconds},
            "readiness": "ready", "links": [], "routes": [route], "latency_seconds": 0, "in_outbox": 7,
            "outboxes": [{"binding": "out\r", "messages": 7, "bytes": 2048, "age_seconds": 61.5, "orphaned": false}],
            "shards": [shard(1800, 0.75), shard(200, 0.25)],
            "cluster": {"store": "embedded", "replicas": [], "sessions": []},
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn a_frame_has_rates_a_hot_shard_and_no_escapes() {
        let frame = draw(&status(6), Some((&status(4), Duration::from_secs(2))));
        let squeeze = |line: &Line| Vec::from_iter(line.text.split_whitespace()).join(" ");
        let lines = Vec::from_iter(frame.iter().map(squeeze));
        for expected in [
            r"a\u{1b}[2J is stalled: no\nroom\u{9b}",
            r"a\u{1b}[2J stalled 2,000 0 0 0 0.5 7 -",
            r"out\r 7 2.00 KiB 1m 1s",
            "0 75% 0 0 1,800 90% ##################",
            "1 25% 0 0 200 10% ##",
        ] {
            assert!(
                lines.iter().any(|line| line == expected),
                "{expected}: {lines:#?}"
            );
        }
    }

    #[test]
    fn times_take_the_nearest_unit() {
        let times = [999, 1_250_000, 999_600, 42_000, 12_000_000_000].map(time);
        assert_eq!(times, ["999ns", "1.2ms", "1.0ms", "42µs", "12s"]);
    }
}

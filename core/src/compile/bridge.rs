//! The `bridge` section.

use std::time::Duration;

use super::catalog::read_id;
use super::{WAITS, duration_within, update};
use crate::message::Limits;
use crate::ports::settings::{LogFormat, Settings};
use crate::syntax::budget::Budget;
use crate::syntax::{Key, Section, Setting, Shape};

const LOG_LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];
const ONE_DRAIN: &str = "`shutdown_timeout` bounds the whole drain";

pub(super) const KEYS: &[Key] = &[
    Key::new(
        "id",
        Shape::Text,
        "The router's name; `shardbridge` by default.",
    ),
    Key::new(
        "instance_id",
        Shape::Text,
        "This replica's name, unique among the replicas.",
    ),
    Key::new(
        "data_dir",
        Shape::Text,
        "Where state lives; `shardbridge-data` beside the config by default.",
    ),
    Key::new(
        "shards",
        Shape::Integer,
        "The number of shards; one per available core by default.",
    ),
    Key::new(
        "memory_budget",
        Shape::Size,
        "The most bytes of messages held in memory; 256MiB by default.",
    ),
    Key::new(
        "shutdown_timeout",
        Shape::Duration,
        "How long a drain may take; 30s by default.",
    ),
    Key::new(
        "log_level",
        Shape::Choice(&LOG_LEVELS),
        "The least level that is logged; `info` by default.",
    ),
    Key::new(
        "log_format",
        Shape::Choice(&["text", "json"]),
        "The form of the log's lines; `text` by default.",
    ),
    Key::new(
        "record_latency",
        Shape::Flag,
        "Whether latency histograms are kept; true by default.",
    ),
    Key::new(
        "limits",
        Shape::Section(LIMIT_KEYS),
        "What one message may cost.",
    ),
    Key::new(
        "loop_guard",
        Shape::Flag,
        "Whether every route writes the loop marker, for loops through other routers; false by default.",
    ),
    Key::new("drain_timeout", Shape::Ignored, ONE_DRAIN),
    Key::new("per_record_drain_timeout", Shape::Ignored, ONE_DRAIN),
    Key::new("max_drain_timeout", Shape::Ignored, ONE_DRAIN),
    Key::new(
        "credentials_dir",
        Shape::Text,
        "Where each `credentials_uri` starts; `credentials` beside the config by default.",
    ),
    Key::new(
        "deployment_mode",
        Shape::Choice(&["standalone", "clustered"]),
        "With `clustered`, a route that several replicas cannot share is an error; `standalone` by default.",
    ),
    Key::new(
        "cluster",
        Shape::Ignored,
        "each replica reloads by itself, and routes the HTTP requests that it gets",
    ),
];

const LIMIT_KEYS: &[Key] = &[
    Key::new(
        "max_message_bytes",
        Shape::Size,
        "The size of a message with its headers; 16MiB by default.",
    ),
    Key::new(
        "max_headers",
        Shape::Integer,
        "The number of headers; 1024 by default.",
    ),
    Key::new(
        "max_json_depth",
        Shape::Integer,
        "The nesting of a JSON payload; 512 by default.",
    ),
    Key::new(
        "max_hops",
        Shape::Integer,
        "The number of routes that may add to a message's loop marker; 16 by default.",
    ),
    Key::new(
        "max_split_messages",
        Shape::Integer,
        "The number of messages that one is split into; 65536 by default.",
    ),
    Key::new(
        "max_expression_work",
        Shape::Size,
        "The bytes that the expressions of one message may read and make, with 16 for each operation; 32MiB by default.",
    ),
    Key::new(
        "max_compiled_bytes",
        Shape::Size,
        "The memory of the config's regular expressions, selectors, fields and addresses; 256MiB by default.",
    ),
];

pub(super) fn read(root: &Section<'_>) -> Settings {
    let bridge = root.section("bridge").named("bridge");
    bridge.check_keys(KEYS);
    let mut settings = Settings {
        instance_id: bridge
            .get("instance_id")
            .as_ref()
            .and_then(read_id)
            .map(String::from),
        shards: bridge
            .get("shards")
            .and_then(|shards| shards.integer(1..=Settings::SHARDS_MAX)),
        limits: read_limits(&bridge.section("limits")),
        ..Settings::default()
    };
    settings.data_dir = root.report.directory().join(&settings.data_dir);
    update(&mut settings.id, &bridge, "id", |id| {
        read_id(id).map(String::from)
    });
    update(&mut settings.data_dir, &bridge, "data_dir", Setting::path);
    update(
        &mut settings.memory_budget_bytes,
        &bridge,
        "memory_budget",
        |size| usize::try_from(size.size(64 << 10..=1 << 40)?).ok(),
    );
    update(
        &mut settings.shutdown_timeout,
        &bridge,
        "shutdown_timeout",
        |timeout| duration_within(timeout, Duration::ZERO..=*WAITS.end()),
    );
    update(
        &mut settings.log_level,
        &bridge,
        "log_level",
        |level| match level.text()? {
            "warning" => Some("warn"),
            _ => level.choice(&LOG_LEVELS.map(|level| (level, level))),
        },
    );
    update(&mut settings.log_format, &bridge, "log_format", |format| {
        format.choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)])
    });
    update(
        &mut settings.record_latency,
        &bridge,
        "record_latency",
        |flag| flag.flag(),
    );
    settings
}

/// The `deployment_mode`, if it is `clustered`.
pub(super) fn read_clustered<'a>(root: &Section<'a>) -> Option<Setting<'a>> {
    let mode = root
        .section("bridge")
        .named("bridge")
        .get("deployment_mode")?;
    mode.choice(&[("standalone", false), ("clustered", true)])?
        .then_some(mode)
}

/// It is compiled into the routes, so unlike the settings it can change with a reload.
pub(super) fn read_loop_guard(root: &Section<'_>) -> bool {
    let flag = root.section("bridge").named("bridge").get("loop_guard");
    flag.and_then(|flag| flag.flag()).unwrap_or(false)
}

fn read_limits(section: &Section<'_>) -> Limits {
    let mut limits = Limits::default();
    update(
        &mut limits.max_message_bytes,
        section,
        "max_message_bytes",
        |size| usize::try_from(size.size(1..=1 << 30)?).ok(),
    );
    update(&mut limits.max_headers, section, "max_headers", |count| {
        count.integer(1..=65_536)
    });
    update(
        &mut limits.max_json_depth,
        section,
        "max_json_depth",
        |depth| depth.integer(1..=65_536),
    );
    update(&mut limits.max_hops, section, "max_hops", |count| {
        count.integer(1..=Limits::HOPS_MAX)
    });
    update(
        &mut limits.max_split_messages,
        section,
        "max_split_messages",
        |count| count.integer(1..=1 << 20),
    );
    update(
        &mut limits.max_expression_work,
        section,
        "max_expression_work",
        |size| Some(size.size(1 << 10..=1 << 32)? as usize),
    );
    let budget = (section.get("max_compiled_bytes")).and_then(|size| size.size(1 << 10..=1 << 40));
    (section.report.budget).set(budget.map_or(Budget::DEFAULT, Budget::new));
    limits
}

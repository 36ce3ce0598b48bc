//! From a config file to a [`Plan`].
//!
//! Each section is read once, in the order of its references. Whatever is broken gets a stand-in,
//! so that one mistake draws one error and the rest of the file is still checked.

mod bindings;
mod bridge;
mod bridges;
mod catalog;
mod coupling;
mod credentials;
mod endpoints;
mod fencing;
mod http;
mod include;
mod links;
mod loops;
mod nodes;
mod policy;
mod processors;
mod routes;
mod stores;
mod telemetry;
#[cfg(test)]
pub(super) mod tests;

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use super::syntax::{
    Content, Diagnostic, Key, Node, Report, Section, Setting, Severity, Shape, parse_yaml,
};
use crate::bridges::Bridge;
use crate::plan::cases::Case;
use crate::plan::{IncludedFile, Plan};
use crate::routing::extension::Extensions;
use crate::routing::processor::Processor;
use crate::routing::{Binding, Route};
use bindings::Bindings;
use bridges::Bridges;
use endpoints::Declared;
use processors::Processors;
use routes::Routes;

/// The top level of a config. Keys that start with `x-` are allowed besides, to hold anchors.
pub const CONFIG_KEYS: &[Key] = &[
    Key::new(
        "include",
        Shape::Any,
        "Further files of this config: a path or a pattern, or a list of them.",
    ),
    Key::new(
        "bridge",
        Shape::Section(bridge::KEYS),
        "The settings of the router as a whole.",
    ),
    Key::new(
        "sessions",
        Shape::List(&Shape::Section(endpoints::SESSION_KEYS)),
        "Connections to brokers.",
    ),
    Key::new(
        "receivers",
        Shape::List(&Shape::Section(endpoints::RECEIVER_KEYS)),
        "Where messages come from.",
    ),
    Key::new(
        "senders",
        Shape::List(&Shape::Section(endpoints::SENDER_KEYS)),
        "How messages leave.",
    ),
    Key::new(
        "bindings",
        Shape::List(&Shape::Section(Binding::KEYS)),
        "Destinations: a sender and an address each.",
    ),
    Key::new(
        "processors",
        Shape::List(&Shape::Section(Processor::KEYS)),
        "Filters and transforms that routes apply before their resolvers.",
    ),
    Key::new(
        "routes",
        Shape::List(&Shape::Section(Route::KEYS)),
        "Which messages of a receiver go to which bindings.",
    ),
    Key::new(
        "stores",
        Shape::Section(stores::KEYS),
        "Where state is kept; by default in the data directory.",
    ),
    Key::new(
        "http",
        Shape::Section(http::KEYS),
        "Where and how the router serves HTTP.",
    ),
    Key::new(
        "telemetry",
        Shape::Section(telemetry::KEYS),
        "Where OpenTelemetry traces go.",
    ),
    Key::new(
        "bridges",
        Shape::Section(bridges::KEYS),
        "EMS-style bridges between topics and queues.",
    ),
    Key::new(
        "tests",
        Shape::List(&Shape::Section(Case::KEYS)),
        "Messages and their expected outcomes, for `shardbridge test`.",
    ),
    Key::new(
        "version",
        Shape::Ignored,
        "edits of the config are not counted",
    ),
    Key::new(
        "config_watch",
        Shape::Ignored,
        "the file is not watched for changes",
    ),
];

/// What a running router wants the loader to see, in place of the files as they are now.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The contents of the bridges file.
    pub read: &'a dyn Fn(&Path) -> std::io::Result<Vec<u8>>,
    /// Deleted bridges that are to route what their sources already hold for them.
    pub retiring: &'a [Bridge],
    /// The included files, if they are not to be read again.
    pub included: Option<&'a [IncludedFile]>,
}

/// What came of a config file.
pub struct Loaded {
    /// The plan, unless there is an error.
    pub plan: Option<Plan>,
    /// Every error, warning and notice, in the order of the file.
    pub diagnostics: Vec<Diagnostic>,
}

/// Compiles `bytes`, the contents of `file`, without connecting to anything.
///
/// `variable` looks up the `${NAME}`s, usually in the environment.
pub fn load(
    file: &Path,
    bytes: &[u8],
    extensions: &Extensions,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Loaded {
    let read = &|_: &Path| Err(std::io::ErrorKind::NotFound.into());
    load_with(
        file,
        bytes,
        extensions,
        variable,
        Inputs {
            read,
            retiring: &[],
            included: None,
        },
    )
}

/// As [`load`], for a config that may have a bridges file.
pub fn load_with(
    file: &Path,
    bytes: &[u8],
    extensions: &Extensions,
    variable: &dyn Fn(&str) -> Option<String>,
    inputs: Inputs<'_>,
) -> Loaded {
    let report = Report::new(file);
    let (mut bridges, mut included) = (None, Vec::new());
    let plan = parse_yaml(bytes, &report, variable)
        .map(without_extensions)
        .and_then(|root| {
            included = inputs
                .included
                .map_or_else(|| include::read(file, &root, &report), Vec::from);
            // What a missing file declares would seem to be missing too.
            let is_complete =
                !report.has_errors() || Section::root(&root, &report).get("include").is_none();
            include::add(root, &included, &report, variable).filter(|_| is_complete)
        })
        .map(|mut root| {
            credentials::expand(&mut root, &report, &extensions.transports);
            bridges = Bridges::expand(&mut root, &report, extensions, inputs);
            Plan {
                included,
                ..compile(&Section::root(&root, &report), bridges.as_ref(), extensions)
            }
        });
    let mut diagnostics = report.finish();
    diagnostics.extend(
        bridges
            .into_iter()
            .flat_map(|bridges| bridges.report.finish()),
    );
    Loaded {
        plan: plan.filter(|_| {
            diagnostics
                .iter()
                .all(|diagnostic| diagnostic.severity != Severity::Error)
        }),
        diagnostics,
    }
}

/// The tree of a config with all that it includes, for a tool that derives another config from it.
/// Its positions count the files that come with it from 1.
pub fn read_tree(
    file: &Path,
    bytes: &[u8],
    variable: &dyn Fn(&str) -> Option<String>,
) -> Option<(Node, Vec<IncludedFile>)> {
    let report = Report::new(file);
    let root = parse_yaml(bytes, &report, variable).map(without_extensions)?;
    let included = include::read(file, &root, &report);
    Some((include::add(root, &included, &report, variable)?, included))
}

fn without_extensions(mut root: Node) -> Node {
    if let Content::Map(entries) = &mut root.content {
        entries.retain(|(key, _)| !key.scalar().is_some_and(|key| key.text.starts_with("x-")));
    }
    root
}

fn compile(root: &Section<'_>, bridges: Option<&Bridges>, extensions: &Extensions) -> Plan {
    root.check_own_keys(CONFIG_KEYS);
    let mut settings = bridge::read(root);
    let loop_guard = bridge::read_loop_guard(root);
    let clustered = bridge::read_clustered(root);
    stores::read(root, &mut settings, extensions);
    settings.http = http::read(root);
    settings.telemetry = telemetry::read(root);

    // A transport plans only what is in use, so the references are followed first.
    let declared = Declared::read(root, &extensions.transports);
    let bindings = Bindings::read(root, &declared);
    let processors = Processors::read(root, extensions);
    let routes = Routes::read(root, &declared, &bindings);
    bridges.inspect(|bridges| bridges.mark_used(&declared));
    let mut links = links::plan(&declared, &settings);

    let mut compiled = routes.compile(
        &bindings.compile(&links),
        &processors,
        &links,
        settings.limits,
        extensions,
    );
    processors.check_unused();
    if let Some(bridges) = bridges {
        bridges.check_route_ids(routes.entries());
        compiled.extend(bridges.compile(root, &links, settings.limits, extensions));
    }
    let bridges_entry = root.section("bridges").named("bridges");
    let entries = || routes.entries().chain(std::iter::repeat(&bridges_entry));

    // After an error, what seems unused or coupled may only be cut off by that error.
    let has_errors =
        || root.report.has_errors() || bridges.is_some_and(|bridges| bridges.report.has_errors());
    if !has_errors() {
        declared.warn_of_unused();
        bindings.warn_of_unused();
        processors.warn_of_unused();
        let listed: Vec<_> = entries().take(compiled.len()).collect();
        loops::guard(
            root,
            &listed,
            &mut compiled,
            &mut links.in_use,
            &settings,
            loop_guard,
        );
        coupling::warn(entries().zip(&compiled), &links.in_use);
        let mode = clustered.as_ref();
        fencing::check(entries().zip(&compiled), &links.in_use, &settings, mode);
    }
    let bridges = bridges.map(|bridges| bridges.plan(root, &links, &settings, extensions));
    Plan {
        cases: Case::read_all(root, &compiled, !has_errors()),
        settings,
        links: links.in_use,
        routes: compiled,
        bridges,
        value_files: root.report.value_files(),
        included: Vec::new(),
    }
}

/// Waits that are long enough to mean something, and short enough to add to any clock.
const WAITS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);

/// A time within `range`.
fn duration_within(setting: &Setting<'_>, range: RangeInclusive<Duration>) -> Option<Duration> {
    let duration = setting.duration()?;
    if !range.contains(&duration) {
        setting.error(format!(
            "`{}` is {}, but must be from {}ms to {} days",
            setting.name,
            setting.shown(),
            range.start().as_millis(),
            range.end().as_secs() / 86_400
        ));
        return None;
    }
    Some(duration)
}

/// Replaces a default with what `read` makes of `key`, if the section has it.
fn update<'a, T>(
    target: &mut T,
    section: &Section<'a>,
    key: &str,
    read: impl FnOnce(&Setting<'a>) -> Option<T>,
) {
    if let Some(value) = section.get(key).as_ref().and_then(read) {
        *target = value;
    }
}

//! The `bridges` section and its file, compiled to ordinary endpoints, bindings and routes.
//!
//! [`Bridges::expand`] adds receivers and senders to the config, before that is read like any other.
//! [`Bridges::compile`] then makes a binding for each bridge, and a route for each such receiver.

mod departed;
mod side;

use super::Inputs;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use self::side::{Ends, SideEntry};
use super::catalog::side_of;
use super::endpoints::Declared;
use super::links::Links;
use super::{nodes, policy};
use crate::bridges::{Bridge, BridgesFile, Destination, Kind};
use crate::message::Limits;
use crate::plan::BridgesPlan;
use crate::ports::settings::Settings;
use crate::routing::extension::Extensions;
use crate::routing::matching::Matcher;
use crate::routing::{Binding, Chain, POLICY_KEYS, Route, RouteContext, SourceBridges};
use crate::syntax::{Key, Node, Position, Report, Section, Severity, Shape};

pub(super) const KEYS: &[Key] = &[
    Key::new(
        "topics",
        Shape::Section(side::KEYS),
        "Where topics live: a `session_id`, and on RabbitMQ an `exchange`.",
    ),
    Key::new(
        "queues",
        Shape::Section(side::KEYS),
        "Where queues live: a `session_id`, or a `transport` and its `options`.",
    ),
    Key::new(
        "file",
        Shape::Text,
        "The bridges, in EMS's format; `bridges.conf` by default. `admin` rewrites it.",
    ),
    Key::new(
        "policy",
        Shape::Section(POLICY_KEYS),
        "The policy of the routes that bridges become.",
    ),
];

/// A bridge and its line.
struct Listed {
    bridge: Bridge,
    position: Position,
    is_retiring: bool,
}

type BySource = BTreeMap<Destination, Vec<Listed>>;

pub(super) struct Bridges {
    path: PathBuf,
    file: BridgesFile,
    /// The problems of that file.
    pub report: Report,
    by_source: BySource,
    /// By kind, if the config has that side.
    ends: BTreeMap<Kind, Ends>,
}

impl Bridges {
    /// Reads the section and its file, if the config has one, and adds their endpoints to `root`.
    pub fn expand(
        root: &mut Node,
        report: &Report,
        extensions: &Extensions,
        inputs: Inputs<'_>,
    ) -> Option<Self> {
        let section = Section::root(root, report);
        let (bridges, entries) = Self::read(
            &section,
            &super::bridge::read(&section).id,
            extensions,
            inputs,
        )?;
        entries
            .into_iter()
            .for_each(|entry| nodes::merge(root, entry));
        Some(bridges)
    }

    fn read(
        root: &Section<'_>,
        router_id: &str,
        extensions: &Extensions,
        inputs: Inputs<'_>,
    ) -> Option<(Self, Vec<Node>)> {
        let section = root.get("bridges")?.section().named("bridges");
        section.check_own_keys(KEYS);
        section.section("policy").check_keys(POLICY_KEYS);
        let path = match section.get("file") {
            Some(file) => file.path()?,
            None => root.report.directory().join("bridges.conf"),
        };
        let report = Report::new(&path);
        let file = read_file(&section, &path, &report, inputs);
        let by_source = group(&file, inputs.retiring);
        let mut bridges = Self {
            path,
            file,
            report,
            by_source,
            ends: BTreeMap::new(),
        };

        bridges.warn_of_consumed_copies();

        let mut entries = Vec::new();
        for kind in Kind::ALL {
            let key = format!("{}s", kind.name());
            if let Some(setting) = section.get(&key) {
                let side = SideEntry::read(kind, &setting, root, router_id, extensions);
                let ends = side
                    .and_then(|side| side.plan(&bridges.by_source, &bridges.report, &mut entries));
                bridges.ends.extend(ends.map(|ends| (kind, ends)));
            } else if let Some(listed) = (bridges.by_source.values().flatten()).find(
                |Listed {
                     bridge,
                     is_retiring,
                     ..
                 }| {
                    !is_retiring && [bridge.source.kind(), bridge.target.kind()].contains(&kind)
                },
            ) {
                let message =
                    format!("the config does not say where {key} live; add `bridges.{key}`");
                bridges
                    .report
                    .add(Severity::Error, listed.position, message);
            }
        }
        if section.get("topics").is_none() && section.get("queues").is_none() {
            section.error("it has neither `topics` nor `queues`; say where they live, as in `topics: {session_id: my-session}`");
        }
        Some((bridges, entries))
    }

    /// A bridge that empties a queue also takes the copies in it, and may not bridge them again.
    fn warn_of_consumed_copies(&self) {
        let consumed = self.by_source.iter().filter(|(source, bridges)| {
            source.kind() == Kind::Queue
                && (bridges.iter()).all(|listed| listed.bridge.consume && !listed.is_retiring)
        });
        let consumed: HashMap<_, _> = consumed
            .map(|(source, bridges)| (source, bridges[0].position.line))
            .collect();
        for (line, Bridge { target, .. }) in self.file.bridges() {
            if let Some(consumer) = consumed.get(target) {
                let message = format!(
                    "line {consumer} consumes {target}, and drops this bridge's copies, as a copy is not bridged again; \
                     bridge straight to the final target"
                );
                (self.report).add(Severity::Warning, Position::new(line, 1), message);
            }
        }
    }

    /// Counters and stored messages go by a route's id, so no other route may have a bridge route's.
    pub fn check_route_ids<'a>(&self, routes: impl Iterator<Item = &'a Section<'a>>) {
        for id in routes.filter_map(|route| route.get("id")) {
            if id.text().and_then(side_of).is_some() {
                id.error("this id is kept for the routes that bridges become; choose another");
            }
        }
    }

    /// A sender stays in use without any bridge, so that a deleted one's backlog is delivered.
    pub fn mark_used(&self, declared: &Declared<'_>) {
        let receivers: HashSet<_> = self
            .ends
            .values()
            .flat_map(|ends| &ends.receivers)
            .map(|(id, _)| id.as_str())
            .collect();
        let senders = self
            .ends
            .values()
            .map(|ends| ends.sender_id.as_str())
            .collect();
        for (catalog, ids) in [
            (&declared.receivers, receivers),
            (&declared.senders, senders),
        ] {
            let positions = (0..catalog.entries.len())
                .filter(|&position| ids.contains(catalog.entries[position].id));
            positions.for_each(|position| declared.mark_used(catalog, position));
        }
    }

    pub fn compile(
        &self,
        root: &Section<'_>,
        links: &Links,
        limits: Limits,
        extensions: &Extensions,
    ) -> Vec<Arc<Route>> {
        let policy = policy::read(&root.section("bridges").named("bridges").section("policy"));
        // As in EMS, a source's order is kept, also where its transport has no key of its own.
        let entry = nodes::node(
            &json!({"delivery_mode": "shared_outbox", "dispatch_mode": "fan_out", "shard_key": "source"}),
            Position::default(),
        );
        let mut routes = Vec::new();
        for (kind, ends) in &self.ends {
            for (id, only) in &ends.receivers {
                let Some(receiver) = links.receivers_by_id.get(id) else {
                    continue;
                };
                let sources: Vec<_> = match only {
                    Some(only) => self.by_source.get_key_value(only).into_iter().collect(),
                    None => self
                        .by_source
                        .iter()
                        .filter(|(source, _)| source.kind() == *kind)
                        .collect(),
                };
                let (mut bindings, mut groups) = (Vec::new(), Vec::new());
                for (source, bridges) in sources {
                    let mut selectors = Vec::new();
                    for listed in bridges {
                        let Some(binding) = self.binding(listed, links) else {
                            continue;
                        };
                        bindings.push(Arc::new(binding));
                        // Where headers are all text, no selector could otherwise compare numbers.
                        let rule = (listed.bridge.selector.as_ref()).map_or(
                            json!({}),
                            |text| json!({"selector": text, "coerce_text": receiver.text_headers}),
                        );
                        let rule = nodes::node(&rule, listed.position);
                        selectors
                            .push(Matcher::read(&Section::root(&rule, &self.report), receiver));
                    }
                    groups.push(SourceBridges {
                        source: source.clone(),
                        selectors,
                    });
                }
                let context = RouteContext {
                    receiver,
                    bindings,
                    processors: Chain::default(),
                    limits,
                    policy: policy.clone(),
                    extensions,
                };
                let route = Route::read(id, &Section::root(&entry, root.report), context);
                routes.push(Arc::new(route.with_bridges(groups, only.is_some())));
            }
        }
        routes
    }

    pub fn plan(
        &self,
        root: &Section<'_>,
        links: &Links,
        settings: &Settings,
        extensions: &Extensions,
    ) -> BridgesPlan {
        let retiring = self
            .by_source
            .values()
            .flatten()
            .filter(|listed| listed.is_retiring);
        BridgesPlan {
            departed: Arc::new(departed::read(self, root, links, settings, extensions)),
            path: self.path.clone(),
            file: self.file.clone(),
            retiring: retiring.map(|listed| listed.bridge.clone()).collect(),
        }
    }

    fn binding(&self, listed: &Listed, links: &Links) -> Option<Binding> {
        let Bridge { target, .. } = &listed.bridge;
        let ends = self.ends.get(&target.kind())?;
        let binding = Binding::fixed(
            listed.bridge.id(),
            links.senders_by_id.get(&ends.sender_id)?,
            ends.addresses.get(target)?,
        );
        binding
            .map_err(|cause| {
                self.report.add(
                    Severity::Error,
                    listed.position,
                    format!("the target {target}: {cause}"),
                )
            })
            .ok()
    }
}

fn read_file(
    section: &Section<'_>,
    path: &Path,
    report: &Report,
    inputs: Inputs<'_>,
) -> BridgesFile {
    let bytes = (inputs.read)(path).unwrap_or_else(|error| {
        let name = path.display();
        match error.kind() {
            std::io::ErrorKind::NotFound => section.warn(format!(
                "{name} does not exist, so there are no bridges; `shardbridge admin` creates it"
            )),
            _ => section.error(format!("cannot read {name}: {error}")),
        }
        Vec::new()
    });
    BridgesFile::parse(&bytes).unwrap_or_else(|errors| {
        for error in errors {
            report.add(Severity::Error, Position::new(error.line, 1), error.message);
        }
        BridgesFile::default()
    })
}

/// A deleted bridge retires only with its source: while that has others, it just ends.
fn group(file: &BridgesFile, retiring: &[Bridge]) -> BySource {
    let mut by_source = BySource::new();
    let live = file.bridges().map(|(line, bridge)| (line, bridge, false));
    for (line, bridge, is_retiring) in live.chain(retiring.iter().map(|bridge| (1, bridge, true))) {
        let listed = by_source.entry(bridge.source.clone()).or_default();
        if listed
            .first()
            .is_none_or(|first| first.is_retiring == is_retiring)
        {
            listed.push(Listed {
                bridge: bridge.clone(),
                position: Position::new(line, 1),
                is_retiring,
            });
        }
    }
    by_source
}

//! `bridges.topics` or `bridges.queues`: the transport there turns sources and targets into endpoints.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{BySource, nodes};
use crate::bridges::{Destination, Kind};
use crate::ports::Transport;
use crate::ports::bridging::{Bridging, Side, Source, shared_id};
use crate::routing::extension::Extensions;
use crate::syntax::{Content, Key, Node, Report, Section, Setting, Severity, Shape};

pub(super) const KEYS: &[Key] = &[
    Key::new("session_id", Shape::Text, "The session."),
    Key::new(
        "transport",
        Shape::Text,
        "A transport that has no sessions.",
    ),
    Key::new(
        "options",
        Shape::Any,
        "Options of the receivers and the sender.",
    ),
];

/// The endpoints of a side.
pub(super) struct Ends {
    /// The id of each receiver, and the one source that it reads if it does not read all.
    pub receivers: Vec<(String, Option<Destination>)>,
    pub sender_id: String,
    pub transport: &'static str,
    pub addresses: HashMap<Destination, String>,
}

pub(super) struct SideEntry<'a> {
    side: Side<'a>,
    transport: &'a dyn Transport,
    bridging: &'a dyn Bridging,
}

impl<'a> SideEntry<'a> {
    pub fn read(
        kind: Kind,
        setting: &Setting<'a>,
        root: &Section<'a>,
        router_id: &'a str,
        extensions: &'a Extensions,
    ) -> Option<Self> {
        let section = setting
            .section()
            .named(&format!("bridges.{}", setting.name));
        let named = match section.get("session_id") {
            Some(reference) => {
                let id = reference.text()?;
                let has_id =
                    |session: &Section<'_>| session.get("id").and_then(|id| id.text()) == Some(id);
                let Some(session) = root
                    .list("sessions")
                    .iter()
                    .map(Setting::section)
                    .find(has_id)
                else {
                    reference.error(format!(
                        "there is no session {}; add it under `sessions`",
                        reference.shown()
                    ));
                    return None;
                };
                session.get("transport")?
            }
            None => section
                .get("transport")
                .or_else(|| section.require("session_id", "my-session"))?,
        };
        let transports: Vec<_> = extensions
            .transports
            .iter()
            .map(|transport| (transport.name(), &**transport))
            .collect();
        let transport = named.choice(&transports)?;
        let Some(bridging) = transport.bridging() else {
            section.error(format!(
                "{} cannot hold the {}s of bridges; use another transport",
                transport.name(),
                kind.name()
            ));
            return None;
        };
        section.check_own_keys(&[KEYS, bridging.keys()].concat());
        let keys = transport.keys();
        section
            .section("options")
            .check_own_keys(&[keys.receiver, keys.sender].concat());
        Some(Self {
            side: Side {
                kind,
                section,
                router_id,
            },
            transport,
            bridging,
        })
    }

    /// Appends the side's receivers and its sender to `entries`. A bridge's problems go to `report`.
    pub fn plan(
        &self,
        by_source: &BySource,
        report: &Report,
        entries: &mut Vec<Node>,
    ) -> Option<Ends> {
        let (side, keys) = (&self.side, self.transport.keys());
        let sender_id = shared_id(side.kind);
        let listed = by_source
            .values()
            .flatten()
            .filter(|listed| listed.bridge.target.kind() == side.kind);
        let targets: BTreeMap<_, _> = listed
            .map(|listed| (&listed.bridge.target, listed.position))
            .collect();
        let options = self
            .bridging
            .sender(side, &targets.keys().copied().collect::<Vec<_>>());
        let options = options.map_err(|cause| side.section.error(cause)).ok()?;
        entries.push(self.entry(
            "senders",
            &sender_id,
            &json!({"options": options}),
            keys.sender,
        ));
        let addresses = targets.into_iter().filter_map(|(target, position)| {
            let address = self.bridging.address(side, target);
            let address = address.map_err(|cause| {
                report.add(
                    Severity::Error,
                    position,
                    format!("the target {target}: {cause}"),
                )
            });
            Some((target.clone(), address.ok()?))
        });
        let addresses = addresses.collect();

        self.check_names_differ(by_source, report);

        let sources = self.sources(by_source, report);
        let readings = if sources.is_empty() && !self.bridging.keeps_copies() {
            Vec::new()
        } else {
            self.bridging.receivers(side, &sources)
        };
        let receivers = readings.into_iter().map(|reading| {
            let only = reading
                .source
                .map(|position| sources[position].destination.clone());
            let id = only
                .as_ref()
                .map_or_else(|| sender_id.clone(), dedicated_id);
            entries.push(self.entry("receivers", &id, &reading.entry, keys.receiver));
            (id, only)
        });
        Some(Ends {
            receivers: receivers.collect(),
            addresses,
            transport: self.transport.name(),
            sender_id,
        })
    }

    /// Two names for one address would mix their messages, or bridge a queue to itself.
    fn check_names_differ(&self, by_source: &BySource, report: &Report) {
        let mut live: Vec<_> = by_source.values().flatten().collect();
        live.retain(|listed| !listed.is_retiring);
        live.sort_by_key(|listed| listed.position);
        let mut by_address = HashMap::new();
        for listed in live {
            for end in [&listed.bridge.source, &listed.bridge.target] {
                if end.kind() == self.side.kind
                    && !end.has_wildcard()
                    && let Ok(address) = self.bridging.address(&self.side, end)
                    && let first = *by_address.entry(address.clone()).or_insert(end)
                    && first != end
                {
                    let message = format!(
                        "{end} and {first} both have the address {address:?}; use one name for it, or rename one"
                    );
                    report.add(Severity::Error, listed.position, message);
                }
            }
        }
    }

    fn sources<'b>(&self, by_source: &'b BySource, report: &Report) -> Vec<Source<'b>> {
        let own = by_source
            .iter()
            .filter(|(source, _)| source.kind() == self.side.kind);
        let checked = own.filter_map(|(destination, bridges)| {
            // Taking a source's messages needs the consent of each of its bridges.
            let strictest = bridges.iter().min_by_key(|listed| listed.bridge.consume)?;
            if strictest.is_retiring && !self.bridging.keeps_copies() {
                return None;
            }
            let source = Source {
                destination,
                consume: strictest.bridge.consume,
                is_retiring: strictest.is_retiring,
            };
            let checked = self.bridging.check_source(&self.side, &source);
            // A deleted bridge has no line to correct, and must not keep a config from loading.
            if checked.is_err() && source.is_retiring {
                return None;
            }
            checked
                .map_err(|cause| {
                    report.add(
                        Severity::Error,
                        strictest.position,
                        format!("the source {destination}: {cause}"),
                    )
                })
                .ok()?;
            Some(source)
        });
        checked.collect()
    }

    /// `{list: [entry]}`, with those of the side's options that are among `option_keys`.
    fn entry(&self, list: &str, id: &str, made: &Value, option_keys: &[Key]) -> Node {
        let (section, position) = (&self.side.section, self.side.section.position());
        let mut entry = nodes::node(made, position);
        nodes::merge(&mut entry, nodes::node(&json!({"id": id}), position));
        for setting in ["session_id", "transport"]
            .into_iter()
            .filter_map(|key| section.get(key))
        {
            nodes::merge(&mut entry, nodes::entry(setting.name, setting.node.clone()));
        }
        for option in section
            .section("options")
            .entries()
            .filter(|option| option_keys.iter().any(|key| key.name == option.name))
        {
            nodes::merge(
                &mut entry,
                nodes::entry("options", nodes::entry(option.name, option.node.clone())),
            );
        }
        nodes::entry(
            list,
            Node {
                position,
                content: Content::List(vec![entry]),
            },
        )
    }
}

/// `bridges:queue:NAME`, or a hash in place of a name that no id can hold.
fn dedicated_id(source: &Destination) -> String {
    let name = source.name();
    if name.len() <= 100
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    {
        return format!("bridges:{source}");
    }
    format!(
        "bridges:{}:{:016x}",
        source.kind().name(),
        xxh3_64(name.as_bytes())
    )
}

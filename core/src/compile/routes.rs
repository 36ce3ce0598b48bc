//! The `routes` section: its references and policies here, and the rest in [`Route::read`].

use std::collections::HashSet;
use std::sync::Arc;

use super::bindings::{self, Bindings};
use super::catalog::{Catalog, Referent};
use super::endpoints::Declared;
use super::links::Links;
use super::policy;
use super::processors::Processors;
use crate::message::Limits;
use crate::routing::extension::Extensions;
use crate::routing::{Binding, Route, RouteContext};
use crate::syntax::{Content, Section, Setting};

pub(super) struct Routes<'a>(Catalog<'a, References<'a>>);

struct References<'a> {
    receiver_id: Option<&'a str>,
    bindings: Vec<Listed<'a>>,
}

/// An item of a route's `bindings`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Listed<'a> {
    /// The binding at this position.
    Known(usize),
    /// An id that no binding has.
    Unknown(&'a str),
}

impl<'a> Routes<'a> {
    pub fn read(root: &Section<'a>, declared: &Declared<'a>, bindings: &Bindings<'a, '_>) -> Self {
        let example = "[{id: my-route, receiver_id: my-receiver, bindings: [my-binding]}]";
        let is_empty = |key| match root.get(key) {
            Some(list) => matches!(&list.node.content, Content::List(items) if items.is_empty()),
            None => !root.is_misspelt(key),
        };
        if root.get("bridges").is_none() && is_empty("routes") {
            // A file that has receivers and then ends may have been cut short.
            match root.get("routes").is_some()
                || root.get("bridge").is_some() && is_empty("receivers")
            {
                true => {
                    root.warn("there is no route, so the router idles until a reload brings one")
                }
                false => drop(root.require("routes", example)),
            }
        }
        Self(Catalog::read(root, "route", Route::KEYS, |entry| {
            let receiver = declared.receivers.require(entry, "receiver_id");
            References {
                receiver_id: receiver.map(|position| {
                    declared.mark_used(&declared.receivers, position);
                    declared.receivers.entries[position].id
                }),
                bindings: read_bindings(entry, bindings),
            }
        }))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Section<'a>> {
        self.0.entries.iter().map(|entry| &entry.section)
    }

    /// One route for each entry, unless there are errors.
    pub fn compile(
        &self,
        bindings: &[Arc<Binding>],
        processors: &Processors<'_>,
        links: &Links,
        limits: Limits,
        extensions: &Extensions,
    ) -> Vec<Arc<Route>> {
        let mut routes = Vec::new();
        for entry in &self.0.entries {
            let mut policy = policy::read(&entry.section.section("policy"));
            if entry.value.bindings.is_empty() {
                continue;
            }
            let receiver = entry
                .value
                .receiver_id
                .and_then(|id| links.receivers_by_id.get(id));
            let listed = entry.value.bindings.iter().map(|listed| match *listed {
                Listed::Known(position) => Arc::clone(&bindings[position]),
                Listed::Unknown(id) => bindings::stand_in(id),
            });
            let bindings: Vec<_> = listed.collect();
            let mut receiver = receiver.cloned().unwrap_or_default();
            let processors = processors.chain(&entry.section, &mut receiver, &bindings);
            if let Some(longest) = processors.reset_timeout() {
                policy.backoff.max = longest;
                policy.backoff.initial = policy.backoff.initial.min(longest);
            }
            let context = RouteContext {
                processors,
                receiver: &receiver,
                bindings,
                limits,
                policy,
                extensions,
            };
            routes.push(Arc::new(Route::read(entry.id, &entry.section, context)));
        }
        routes
    }
}

fn read_bindings<'a>(route: &Section<'a>, bindings: &Bindings<'a, '_>) -> Vec<Listed<'a>> {
    let mut seen = HashSet::new();
    let mut listed = Vec::new();
    for item in required_items(route, "bindings", "[my-binding]") {
        let Some(id) = item.text() else { continue };
        if !seen.insert(id) {
            item.error(format!(
                "the binding {} is listed twice; remove one",
                item.shown()
            ));
            continue;
        }
        listed.push(match bindings.resolve(&item) {
            Referent::Found(position) | Referent::Likely(position) => Listed::Known(position),
            Referent::Unknown => Listed::Unknown(id),
        });
    }
    listed
}

/// The items of a list that must have some.
fn required_items<'a>(section: &Section<'a>, key: &str, example: &str) -> Vec<Setting<'a>> {
    let Some(list) = section.require(key, example) else {
        return Vec::new();
    };
    if matches!(&list.node.content, Content::List(items) if items.is_empty()) {
        list.error(format!(
            "`{key}` is empty; add an item, as in `{key}: {example}`"
        ));
    }
    list.list()
}

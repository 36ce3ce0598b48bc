//! Telling why bindings were selected.
//!
//! Which rules match comes from the same program that routes. The rules are then run one by one only
//! to show what they see, and never further than that program went into the payload.

use std::sync::Arc;

use super::{Method, Resolver, Rules, look_up};
use crate::message::json::Body;
use crate::message::{Envelope, excerpt};
use crate::routing::matching::{Field, describe};
use crate::routing::{Binding, Check, Dispatch, Trace};

/// Beyond so many, what does not match is only counted.
const SHOWN_MISSES_MAX: usize = 200;

impl Resolver {
    /// Adds to `trace` why [`select`](Self::select) has just selected `selected`.
    pub fn explain(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        bindings: &[Arc<Binding>],
        selected: &[Dispatch],
        trace: &mut Trace,
    ) {
        let id = |binding: u32| &bindings[binding as usize].id;
        let selection = || {
            let ids = selected
                .iter()
                .map(|dispatch| id(dispatch.binding).as_str());
            format!("selects {}", ids.collect::<Vec<_>>().join(", "))
        };
        let mut matching = Vec::new();
        match &self.method {
            Method::Fixed(_) => return trace.push("resolver", "fixed", Vec::new(), selection()),
            Method::FirstRule(rules) => {
                matching.extend(rules.program.first(envelope, body));
                let tried = matching
                    .first()
                    .map_or(usize::MAX, |&rule| rule as usize + 1);
                rules.explain(tried, &matching, envelope, body, bindings, trace);
            }
            Method::EveryRule(rules) => {
                rules.program.all(envelope, body, &mut matching);
                rules.explain(usize::MAX, &matching, envelope, body, bindings, trace);
            }
            Method::Bridges(table) => {
                return table.for_each_source(envelope, &mut |source| {
                    trace.push(
                        "source",
                        &source.name,
                        Vec::new(),
                        match source.bindings.len() {
                            1 => "has 1 bridge".into(),
                            count => format!("has {count} bridges"),
                        },
                    );
                    if let Some(rules) = &source.rules {
                        rules.program.all(envelope, body, &mut matching);
                        rules.explain(usize::MAX, &matching, envelope, body, bindings, trace);
                    }
                });
            }
            Method::HeaderMap { header, bindings } => {
                matching.extend(look_up(header, bindings, envelope));
                let name = match header {
                    Field::Header(name) => format!("header {}", excerpt(name.as_bytes())),
                    Field::Property(property) => format!("properties.{}", property.name()),
                    _ => "mqtt.topic".into(),
                };
                let check = Check {
                    test: format!("{name} is a key of the map"),
                    saw: describe(header.value_outside_payload(envelope)),
                    holds: !matching.is_empty(),
                };
                let verdict = if check.holds {
                    selection()
                } else {
                    "no entry".into()
                };
                trace.push("header_map", name, vec![check], verdict);
            }
            // The function may have effects, so it is not asked again.
            Method::Custom { .. } => {
                let verdict = match selected {
                    [] => "matches no binding".into(),
                    [only] if Some(only.binding) == self.default => {
                        format!("{}, by the function or as the default", selection())
                    }
                    _ => selection(),
                };
                return trace.push("resolver", "custom", Vec::new(), verdict);
            }
        }
        if matching.is_empty() {
            let verdict = self.default.map_or("there is none".into(), |_| selection());
            trace.push("default", "default_binding", Vec::new(), verdict);
        }
    }
}

impl Rules {
    /// Shows the first `tried` rules, of which the sorted `matching` match.
    fn explain(
        &self,
        tried: usize,
        matching: &[u32],
        envelope: &Envelope,
        body: &mut Body<'_>,
        bindings: &[Arc<Binding>],
        trace: &mut Trace,
    ) {
        let tried = tried.min(self.matchers.len());
        let matches = |rule: usize| matching.binary_search(&(rule as u32)).is_ok();
        let (mut rule, mut misses) = (0, 0);
        while rule < tried {
            if misses >= SHOWN_MISSES_MAX && !matches(rule) {
                let end = (rule..tried).find(|&rule| matches(rule)).unwrap_or(tried);
                let name = format!("rules {} to {end}", rule + 1);
                trace.push("rule", name, Vec::new(), "none matches");
                rule = end;
                continue;
            }
            let binding = &bindings[self.bindings[rule] as usize].id;
            let checks = self.matchers[rule].checks(envelope, body);
            let verdict = if matches(rule) {
                "matches"
            } else {
                "does not match"
            };
            trace.push(
                "rule",
                format!("rule {} ({binding})", rule + 1),
                checks,
                verdict,
            );
            misses += usize::from(!matches(rule));
            rule += 1;
        }
    }
}

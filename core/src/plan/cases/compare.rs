//! Comparing a route's result with what a case expects.

use super::message::shown;
use super::{Case, Delivery, Difference};
use crate::message::{Envelope, Reason, ReasonCode, Value};
use crate::routing::{Dispatch, DryRun, Verdict};
use crate::syntax::Position;

impl Case {
    /// How a result departs from the expected one.
    pub fn differences(&self, run: &DryRun) -> Vec<Difference> {
        let verdict = &run.verdict;
        let mut differences = Vec::new();
        let mut differ = |position, message| differences.push(Difference { position, message });
        if let Some((position, expected)) = self.unmet_outcome(verdict) {
            // All else would only follow from this.
            let found = self.describe(run);
            differ(
                position,
                format!("the outcome is {found}, expected {expected}"),
            );
            return differences;
        }
        if let (Some((position, expected)), Some(reason)) =
            (&self.expected.reason, verdict.reason())
            && !is_reason(reason, expected)
        {
            differ(
                *position,
                format!("the reason is `{reason}`, expected {expected:?}"),
            );
        }
        if let Some((list_position, expected)) = &self.expected.deliveries {
            // A binding's deliveries are compared in order.
            let mut unexpected = Vec::from_iter(run.deliveries());
            for (position, delivery) in expected {
                let id = self.binding_id(delivery.binding);
                let Some(next) = unexpected
                    .iter()
                    .position(|(it, _)| it.binding == delivery.binding)
                else {
                    let more = if run
                        .deliveries()
                        .any(|(it, _)| it.binding == delivery.binding)
                    {
                        " more"
                    } else {
                        ""
                    };
                    differ(
                        *position,
                        format!("binding {id:?} gets nothing{more}, expected a delivery"),
                    );
                    continue;
                };
                let (found, routed) = unexpected.remove(next);
                for (position, message) in delivery.differences(found, routed) {
                    differ(position, format!("binding {id:?}: {message}"));
                }
            }
            for (found, _) in unexpected {
                let id = self.binding_id(found.binding);
                differ(
                    *list_position,
                    format!("binding {id:?} gets a delivery, expected none"),
                );
            }
        }
        differences
    }

    /// The outcome that the case states or implies, if the verdict has another.
    fn unmet_outcome(&self, verdict: &Verdict) -> Option<(Position, &'static str)> {
        let expected = &self.expected;
        if let Some(stated) = expected.outcome {
            return (stated.1 != verdict.outcome()).then_some(stated);
        }
        let delivers = (expected.deliveries.as_ref()).is_some_and(|(_, list)| !list.is_empty());
        let implied = if delivers { "deliver" } else { "no delivery" };
        (delivers != verdict.reason().is_none()).then_some((expected.position, implied))
    }

    fn describe(&self, run: &DryRun) -> String {
        let verdict = &run.verdict;
        let detail = verdict.reason().map_or_else(
            || {
                let ids = run.deliveries().map(|(it, _)| self.binding_id(it.binding));
                format!("to {}", ids.collect::<Vec<_>>().join(", "))
            },
            Reason::to_string,
        );
        format!("{} ({detail})", verdict.outcome())
    }

    fn binding_id(&self, binding: u32) -> &str {
        &self.route.bindings[binding as usize].id
    }
}

impl Delivery {
    fn differences(&self, found: &Dispatch, routed: &Envelope) -> Vec<(Position, String)> {
        let mut differences = Vec::new();
        if let Some((position, expected)) = &self.address
            && expected.as_bytes() != &found.address[..]
        {
            let found = shown(Some(Value::text_or_bytes(&found.address)));
            differences.push((
                *position,
                format!("the address is {found}, expected {expected:?}"),
            ));
        }
        if let Some(parts) = &self.message {
            differences.extend(parts.differences(routed));
        }
        for (position, name) in &self.without_headers {
            if let found @ Some(_) = routed.header(name) {
                let found = shown(found);
                differences.push((
                    *position,
                    format!("header {name:?} is {found}, expected none"),
                ));
            }
        }
        differences
    }
}

/// A code matches only that code, and other text matches anywhere in the reason.
fn is_reason(reason: &Reason, expected: &str) -> bool {
    ReasonCode::from_name(expected).map_or_else(
        || reason.to_string().contains(expected),
        |code| code == reason.code,
    )
}

//! A filter: the tests of a rule, and what becomes of the messages that meet them.

use super::effect::{Effect, Halt, ROUTE_OVERRIDE};
use crate::message::Envelope;
use crate::message::json::Body;
use crate::ports::ReceiverPlan;
use crate::routing::matching::{Check, Matcher};
use crate::syntax::Section;

pub(super) struct Filter {
    matcher: Matcher,
    action: Action,
    /// Set for [`Action::Route`] alone.
    route_to: Option<Box<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Pass,
    Drop,
    Route,
}

impl Filter {
    pub fn read(entry: &Section<'_>, receiver: &ReceiverPlan) -> Option<Self> {
        let matcher = Matcher::read(entry, receiver);
        let action = entry.require("action", "drop")?.choice(&[
            ("pass", Action::Pass),
            ("drop", Action::Drop),
            ("route", Action::Route),
        ])?;
        let route_to = match (action, entry.get("route_to")) {
            (Action::Route, _) => Some(entry.require("route_to", "my-binding")?.text()?.into()),
            (_, Some(stray)) => {
                stray.error("`route_to` needs `action: route`; set that, or remove it");
                return None;
            }
            (_, None) => None,
        };
        let tests = [
            Matcher::WHEN,
            Matcher::MATCH,
            Matcher::HEADERS,
            Matcher::SELECTOR,
        ];
        let is_absent = |key: &str| entry.get(key).is_none() && !entry.is_misspelt(key);
        if action == Action::Drop && tests.iter().all(|key| is_absent(key.name)) {
            entry.warn(
                "it tests nothing, so it drops every message; add `when`, `match`, `headers` or `selector`",
            );
        }
        Some(Self {
            matcher,
            action,
            route_to,
        })
    }

    pub fn route_to(&self) -> Option<&str> {
        self.route_to.as_deref()
    }

    pub fn apply(
        &self,
        envelope: &mut Envelope,
        body: &mut Body<'_>,
        checks: Option<&mut Vec<Check>>,
    ) -> Result<Effect, Halt> {
        let matches = self.matcher.matches(envelope, body);
        if let Some(checks) = checks {
            *checks = self.matcher.checks(envelope, body);
        }
        match (self.action, matches.map_err(Halt::Flawed)?, self.route_to()) {
            (Action::Pass, false, _) | (Action::Drop, true, _) => Err(Halt::Dropped),
            (_, true, Some(binding_id)) => {
                envelope.set_header(ROUTE_OVERRIDE, binding_id);
                Ok(Effect::Overrides)
            }
            _ => Ok(Effect::Passes),
        }
    }
}

//! Selecting bindings.

mod bridges;
mod explain;
mod read;

use std::sync::Arc;

use self::bridges::BridgeTable;
pub(crate) use self::bridges::SourceBridges;
use super::extension::{Inspection, MatchFunction};
use super::matching::{Digits, Field, LookupTable, Matcher, Program, text_of};
use super::{Address, Dispatch};
use crate::message::json::{Body, Flaw};
use crate::message::{Envelope, Reason, ReasonCode};

/// A route's way to select bindings, which it knows by their positions in the route.
pub(super) struct Resolver {
    method: Method,
    default: Option<u32>,
    /// For each binding, whether some message may select it.
    selectable: Box<[bool]>,
}

enum Method {
    /// The first so many, for every message.
    Fixed(u32),
    FirstRule(Rules),
    EveryRule(Rules),
    Bridges(Box<BridgeTable>),
    HeaderMap {
        header: Field,
        bindings: LookupTable<u32>,
    },
    Custom {
        function: Arc<dyn MatchFunction>,
        binding_ids: Box<[Box<str>]>,
        fans_out: bool,
    },
}

struct Rules {
    program: Box<Program>,
    /// The binding of each rule.
    bindings: Box<[u32]>,
    /// The rules as they were written, for the trace.
    matchers: Box<[Matcher]>,
}

/// The memory that selecting reuses from one message to the next.
#[derive(Default)]
pub(super) struct Scratch {
    rules: Vec<u32>,
    /// By binding. All false between messages.
    is_selected: Vec<bool>,
}

impl Resolver {
    /// One that selects nothing.
    pub fn none() -> Self {
        Self {
            method: Method::Fixed(0),
            default: None,
            selectable: Box::default(),
        }
    }

    pub fn set_bridges(&mut self, sources: Vec<SourceBridges>, is_dedicated: bool, separator: u8) {
        self.method = Method::Bridges(Box::new(BridgeTable::new(sources, is_dedicated, separator)));
    }

    /// Whether it selects among bridges.
    pub fn has_bridges(&self) -> bool {
        matches!(self.method, Method::Bridges(_))
    }

    /// Why it has selected nothing.
    #[cold]
    pub fn refusal(&self, envelope: &Envelope) -> Reason {
        match &self.method {
            Method::Bridges(table) => table.refusal(envelope),
            _ => Reason::new(
                ReasonCode::Unmatched,
                "no rule matches, and there is no `default_binding`",
            ),
        }
    }

    /// After [`select`](Self::select) has met `flaw`: whether the selection depends on what cannot be read. An index
    /// may read more than the rules need.
    #[cold]
    pub fn confirm(
        &self,
        flaw: Flaw,
        envelope: &Envelope,
        body: &mut Body<'_>,
    ) -> Result<(), Flaw> {
        let (Method::FirstRule(rules) | Method::EveryRule(rules)) = &self.method else {
            return Err(flaw);
        };
        for rule in &rules.matchers {
            if rule.matches(envelope, body)? && matches!(self.method, Method::FirstRule(_)) {
                break;
            }
        }
        Ok(())
    }

    /// Fills the empty `out` with a dispatch, still without its address, for each selected binding.
    #[inline]
    pub fn select(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        scratch: &mut Scratch,
        out: &mut Vec<Dispatch>,
    ) {
        match &self.method {
            Method::Fixed(count) => out.extend((0..*count).map(dispatch)),
            Method::FirstRule(rules) => {
                let rule = rules.program.first(envelope, body);
                out.extend(rule.map(|rule| dispatch(rules.bindings[rule as usize])));
            }
            Method::EveryRule(rules) => {
                if scratch.is_selected.len() < self.selectable.len() {
                    scratch.is_selected.resize(self.selectable.len(), false);
                }
                rules.select_all(envelope, body, scratch, out);
            }
            Method::Bridges(table) => table.select(envelope, body, scratch, out),
            Method::HeaderMap { header, bindings } => {
                out.extend(look_up(header, bindings, envelope).map(dispatch));
            }
            Method::Custom {
                function,
                binding_ids,
                fans_out,
            } => {
                let mut message = Inspection { envelope, body };
                let matching = (0..)
                    .zip(binding_ids)
                    .filter(|(_, id)| function.matches(&mut message, id))
                    .take(if *fans_out { usize::MAX } else { 1 });
                out.extend(matching.map(|(binding, _)| dispatch(binding)));
            }
        }
        if out.is_empty() {
            out.extend(self.default.map(dispatch));
        }
    }
}

impl Rules {
    fn select_all(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        scratch: &mut Scratch,
        out: &mut Vec<Dispatch>,
    ) {
        self.program.all(envelope, body, &mut scratch.rules);
        for &rule in &scratch.rules {
            let binding = self.bindings[rule as usize];
            if !std::mem::replace(&mut scratch.is_selected[binding as usize], true) {
                out.push(dispatch(binding));
            }
        }
        for selected in out {
            scratch.is_selected[selected.binding as usize] = false;
        }
    }
}

#[inline]
fn look_up(header: &Field, bindings: &LookupTable<u32>, envelope: &Envelope) -> Option<u32> {
    let value = header.value_outside_payload(envelope)?;
    bindings
        .get(text_of(value, &mut Digits::default())?)
        .copied()
}

#[inline]
fn dispatch(binding: u32) -> Dispatch {
    Dispatch {
        binding,
        address: Address::new(),
    }
}

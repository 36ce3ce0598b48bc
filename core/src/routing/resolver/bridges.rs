//! Selecting bridges: a message's sources are looked up, and only their selectors are run.

use foldhash::HashMap;

use super::{Rules, Scratch, dispatch};
use crate::bridges::Destination;
use crate::message::json::Body;
use crate::message::{Envelope, Reason, ReasonCode, Value, excerpt};
use crate::ports::bridging::SOURCE_ANNOTATION;
use crate::routing::Dispatch;
use crate::routing::matching::{LookupKey, Matcher, Program};

/// The bridges of one source: each one's selector, in the order of the route's bindings.
pub(crate) struct SourceBridges {
    pub source: Destination,
    pub selectors: Vec<Matcher>,
}

pub(super) struct Source {
    pub name: String,
    /// Its bindings are consecutive.
    pub bindings: std::ops::Range<u32>,
    /// Unless none has a selector.
    pub rules: Option<Box<Rules>>,
}

/// A step through the patterns.
#[derive(Default)]
struct Branch {
    by_element: HashMap<LookupKey, Branch>,
    any_element: Option<Box<Branch>>,
    /// The source that ends here, and the one that goes on with `>`.
    source: Option<u32>,
    any_rest: Option<u32>,
}

pub(super) struct BridgeTable {
    pub sources: Box<[Source]>,
    /// Whether every message is from the first source, whatever its address.
    is_dedicated: bool,
    by_name: HashMap<LookupKey, u32>,
    by_address: HashMap<LookupKey, u32>,
    patterns: Branch,
    separator: u8,
}

impl BridgeTable {
    pub fn new(groups: Vec<SourceBridges>, is_dedicated: bool, separator: u8) -> Self {
        let (mut by_name, mut by_address, mut patterns) =
            (HashMap::default(), HashMap::default(), Branch::default());
        let mut next_binding = 0;
        let sources =
            groups
                .into_iter()
                .zip(0..)
                .map(|(SourceBridges { source, selectors }, position)| {
                    let name = source.to_string();
                    by_name.insert(name.as_bytes().into(), position);
                    if source.has_wildcard() {
                        patterns.insert(source.name(), position);
                    } else {
                        let address = source
                            .name()
                            .bytes()
                            .map(|byte| if byte == b'.' { separator } else { byte });
                        by_address.insert(address.collect(), position);
                    }
                    let bindings = next_binding..next_binding + selectors.len() as u32;
                    next_binding = bindings.end;
                    let rules = (!selectors.iter().all(Matcher::is_empty)).then(|| {
                        Box::new(Rules {
                            program: Box::new(Program::new(&selectors)),
                            bindings: bindings.clone().collect(),
                            matchers: selectors.into(),
                        })
                    });
                    Source {
                        name,
                        bindings,
                        rules,
                    }
                });
        Self {
            sources: sources.collect(),
            is_dedicated,
            by_name,
            by_address,
            patterns,
            separator,
        }
    }

    #[inline]
    pub fn select(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        scratch: &mut Scratch,
        out: &mut Vec<Dispatch>,
    ) {
        self.for_each_source(envelope, &mut |source| match &source.rules {
            None => out.extend(source.bindings.clone().map(dispatch)),
            Some(rules) => {
                rules.program.all(envelope, body, &mut scratch.rules);
                out.extend(
                    scratch
                        .rules
                        .iter()
                        .map(|rule| dispatch(source.bindings.start + rule)),
                );
            }
        });
    }

    /// Why no bridge takes a message. Only one that no bridge was asked about is unmatched.
    pub fn refusal(&self, envelope: &Envelope) -> Reason {
        let mut is_bridged = false;
        self.for_each_source(envelope, &mut |_| is_bridged = true);
        if is_bridged {
            return Reason::new(ReasonCode::Filtered, "no bridge's selector takes it");
        }
        let source = match envelope.annotation(SOURCE_ANNOTATION) {
            Some(Value::Text(name)) => return no_bridge(name, ""),
            _ => envelope.source(),
        };
        match self.separator == b'/' && source.contains(&b'.') {
            true => no_bridge(source, "; a name's dots are slashes in a topic"),
            false => no_bridge(source, ""),
        }
    }

    pub fn for_each_source(&self, envelope: &Envelope, visit: &mut dyn FnMut(&Source)) {
        let mut found = |position: u32| visit(&self.sources[position as usize]);
        if self.is_dedicated {
            return found(0);
        }
        if let Some(Value::Text(name)) = envelope.annotation(SOURCE_ANNOTATION) {
            return self.by_name.get(name).copied().into_iter().for_each(found);
        }
        self.by_address
            .get(envelope.source())
            .copied()
            .into_iter()
            .for_each(&mut found);
        self.patterns
            .search(Some(envelope.source()), self.separator, &mut found);
    }
}

fn no_bridge(source: &[u8], hint: &str) -> Reason {
    let detail = format!("no bridge has the source {}{hint}", excerpt(source));
    Reason::new(ReasonCode::Unmatched, detail)
}

impl Branch {
    fn insert(&mut self, pattern: &str, source: u32) {
        let mut branch = self;
        for element in pattern.split('.') {
            branch = match element {
                ">" => return branch.any_rest = Some(source),
                "*" => branch.any_element.get_or_insert_default(),
                _ => branch
                    .by_element
                    .entry(element.as_bytes().into())
                    .or_default(),
            };
        }
        branch.source = Some(source);
    }

    /// It goes no deeper than the longest pattern, which has at most 125 elements.
    fn search(&self, rest: Option<&[u8]>, separator: u8, found: &mut dyn FnMut(u32)) {
        let Some(rest) = rest else {
            return self.source.into_iter().for_each(found);
        };
        self.any_rest.into_iter().for_each(&mut *found);
        let (element, rest) = match memchr::memchr(separator, rest) {
            Some(end) => (&rest[..end], Some(&rest[end + 1..])),
            None => (rest, None),
        };
        for branch in self
            .by_element
            .get(element)
            .into_iter()
            .chain(self.any_element.as_deref())
        {
            branch.search(rest, separator, found);
        }
    }
}

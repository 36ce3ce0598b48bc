//! Compiling a route's `resolver`.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Method, Resolver, Rules};
use crate::routing::matching::{Field, Matcher, Program, shadows};
use crate::routing::{Binding, RouteContext};
use crate::syntax::{Key, Section, Setting, Shape, closest};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Rules,
    AllMatching,
    HeaderMap,
    All,
    Static,
    Custom,
}

const KINDS: [(&str, Kind); 6] = [
    ("rules", Kind::Rules),
    ("all_matching", Kind::AllMatching),
    ("header_map", Kind::HeaderMap),
    ("all", Kind::All),
    ("static", Kind::Static),
    ("custom", Kind::Custom),
];

const RULE_KEYS: &[Key] = &[
    Key::new(
        "binding_id",
        Shape::Text,
        "The binding that the rule selects.",
    ),
    Matcher::WHEN,
    Matcher::MATCH,
    Matcher::HEADERS,
    Matcher::SELECTOR,
    Matcher::COERCE_TEXT,
];

impl Resolver {
    pub const KEYS: &[Key] = &[
        Key::new(
            "type",
            Shape::Choice(&[
                "rules",
                "all_matching",
                "header_map",
                "all",
                "static",
                "custom",
            ]),
            "How bindings are selected.",
        ),
        Key::new(
            "rules",
            Shape::List(&Shape::Section(RULE_KEYS)),
            "Under `rules` the first that matches selects its binding, and under `all_matching` each does.",
        ),
        Key::new(
            "header_key",
            Shape::Text,
            "The header whose text is looked up in `header_map`.",
        ),
        Key::new(
            "header_map",
            Shape::Any,
            "The binding for each text of the header.",
        ),
        Key::new(
            "function",
            Shape::Text,
            "The match function that the embedding program has registered, for `type: custom`.",
        ),
        Key::new(
            "default_binding",
            Shape::Text,
            "The binding for a message that nothing else selects one for.",
        ),
    ];

    /// Reads the `resolver` of `route`, or makes the one that its absence means.
    pub fn read(route: &Section<'_>, context: &RouteContext<'_>, fans_out: bool) -> Self {
        let count = context.bindings.len();
        let mut reader = Reader {
            context,
            positions: Positions::new(&context.bindings),
            selectable: vec![false; count],
        };
        let overrides_reach_the_rest = || {
            let mut rest = context.bindings.iter().skip(1);
            rest.all(|binding| context.processors.may_select(&binding.id))
        };
        let (method, default) = match route.get("resolver") {
            Some(resolver) => reader.read(&resolver.section(), fans_out),
            None if !fans_out && overrides_reach_the_rest() => (Some(reader.fixed(1)), None),
            None => {
                let may_have_several = fans_out || route.is_misspelt("resolver");
                if let (false, Some(second)) = (may_have_several, route.list("bindings").get(1)) {
                    second.error(
                        "there are several bindings and nothing selects one; add a `resolver`, or \
                         send to all with `dispatch_mode: fan_out`",
                    );
                }
                (None, None)
            }
        };
        Self {
            method: method.unwrap_or_else(|| reader.fixed(count)),
            default,
            selectable: reader.selectable.into(),
        }
    }

    /// Warns of each binding of `route` that neither this selects nor a processor `can_override` to.
    pub fn warn_of_unused(&self, route: &Section<'_>, can_override: impl Fn(&str) -> bool) {
        if route.config_has_errors() {
            return;
        }
        let bindings = route.list("bindings");
        for (binding, selectable) in bindings.iter().zip(&self.selectable) {
            if !selectable && !binding.text().is_some_and(&can_override) {
                binding.warn(format!(
                    "nothing can select binding {}; let the resolver select it, or remove it from \
                     `bindings`",
                    binding.shown()
                ));
            }
        }
    }
}

struct Reader<'a> {
    context: &'a RouteContext<'a>,
    positions: Positions<'a>,
    selectable: Vec<bool>,
}

impl Reader<'_> {
    /// The method, unless it is wrong, and the default binding.
    fn read(&mut self, resolver: &Section<'_>, fans_out: bool) -> (Option<Method>, Option<u32>) {
        let Some(name) = resolver.require("type", "rules") else {
            return (None, None);
        };
        let Some(kind) = name.choice(&KINDS) else {
            return (None, None);
        };
        if matches!(kind, Kind::All | Kind::AllMatching) && !fans_out {
            name.error(format!(
                "a resolver of type {} selects several bindings, which needs `dispatch_mode: \
                 fan_out`",
                name.shown()
            ));
        }
        refuse_foreign_keys(resolver, kind);
        let method = match kind {
            Kind::Rules => Some(Method::FirstRule(self.rules(resolver, kind))),
            Kind::AllMatching => Some(Method::EveryRule(self.rules(resolver, kind))),
            Kind::HeaderMap => self.header_map(resolver),
            Kind::All => Some(self.fixed(usize::MAX)),
            Kind::Static => Some(self.fixed(1)),
            Kind::Custom => self.custom(resolver, fans_out),
        };
        let default = resolver.get("default_binding").and_then(|id| {
            let binding = self.positions.find(&id)?;
            match method {
                Some(Method::Fixed(_)) => id.warn(format!(
                    "`default_binding` is never used, as a resolver of type {} always selects; \
                     remove it",
                    name.shown()
                )),
                Some(Method::FirstRule(ref rules) | Method::EveryRule(ref rules))
                    if rules.matchers.iter().any(Matcher::is_empty) => {}
                _ => self.selectable[binding as usize] = true,
            }
            Some(binding)
        });
        (method, default)
    }

    fn fixed(&mut self, count_max: usize) -> Method {
        let count = count_max.min(self.selectable.len());
        self.selectable[..count].fill(true);
        Method::Fixed(count as u32)
    }

    fn rules(&mut self, resolver: &Section<'_>, kind: Kind) -> Rules {
        let settings = resolver.list("rules");
        if settings.is_empty() && resolver.get("default_binding").is_none() {
            resolver.error("the resolver can select nothing; add `rules` or a `default_binding`");
        }
        let rules = settings.iter().filter_map(|rule| {
            let rule = rule.section();
            let matcher = Matcher::read(&rule, self.context.receiver);
            let binding = self
                .positions
                .find(&rule.require("binding_id", "to-orders")?)?;
            Some((matcher, binding))
        });
        let (matchers, bindings): (Vec<_>, Vec<u32>) = rules.unzip();
        // A rule that lost a test to an error would seem to match more than it does.
        if !resolver.config_has_errors() {
            // Where every rule selects, one can only be made needless by another for its binding.
            let group_of = |rule: usize| {
                if kind == Kind::Rules {
                    0
                } else {
                    bindings[rule]
                }
            };
            for (rule, shadow) in shadows(&matchers, group_of).into_iter().enumerate() {
                match shadow {
                    Some(earlier) => warn_of_shadow(&settings, rule, earlier, &matchers, kind),
                    None => self.selectable[bindings[rule] as usize] = true,
                }
            }
        }
        Rules {
            program: Box::new(Program::new(&matchers)),
            bindings: bindings.into(),
            matchers: matchers.into(),
        }
    }

    fn header_map(&mut self, resolver: &Section<'_>) -> Option<Method> {
        let name = resolver.require("header_key", "factory_id");
        let map = resolver
            .require("header_map", "{A: to-factory-a}")?
            .section();
        if map.entries().next().is_none() && resolver.get("default_binding").is_none() {
            map.error("the resolver can select nothing; add entries or a `default_binding`");
        }
        // Keys stay as they were written, and the YAML reader has refused any that repeat.
        let bindings = map.entries().filter_map(|entry| {
            let binding = self.positions.find(&entry)?;
            self.selectable[binding as usize] = true;
            Some((entry.name.as_bytes(), binding))
        });
        Some(Method::HeaderMap {
            bindings: bindings.collect(),
            header: read_header_key(&name?)?,
        })
    }

    fn custom(&mut self, resolver: &Section<'_>, fans_out: bool) -> Option<Method> {
        let name = resolver.require("function", "by-tenant")?;
        let functions = &self.context.extensions.match_functions;
        let Some(function) = functions.get(name.text()?) else {
            let known: Vec<_> = functions.keys().map(String::as_str).collect();
            let fix = if known.is_empty() {
                "a program that embeds the router must register it".into()
            } else {
                format!("those registered are {}", known.join(", "))
            };
            name.error(format!(
                "there is no match function {}; {fix}",
                name.shown()
            ));
            return None;
        };
        self.selectable.fill(true);
        let ids = self.context.bindings.iter();
        Some(Method::Custom {
            function: function.clone(),
            binding_ids: ids.map(|binding| binding.id.as_str().into()).collect(),
            fans_out,
        })
    }
}

/// To ignore a key of another type would route differently from how the config reads.
fn refuse_foreign_keys(resolver: &Section<'_>, kind: Kind) {
    for (key, owner, is_used) in [
        (
            "rules",
            "rules",
            matches!(kind, Kind::Rules | Kind::AllMatching),
        ),
        ("header_key", "header_map", kind == Kind::HeaderMap),
        ("header_map", "header_map", kind == Kind::HeaderMap),
        ("function", "custom", kind == Kind::Custom),
    ] {
        if let Some(setting) = resolver.get(key).filter(|_| !is_used) {
            setting.error(format!(
                "this type of resolver has no use for `{key}`; remove it, or write `type: {owner}`"
            ));
        }
    }
}

fn warn_of_shadow(
    rules: &[Setting<'_>],
    rule: usize,
    earlier: usize,
    matchers: &[Matcher],
    kind: Kind,
) {
    let reach = if matchers[earlier].is_empty() {
        "every message"
    } else {
        "every message that it does"
    };
    let (fault, fix) = match kind {
        Kind::Rules => ("is unreachable", "move it above that rule, or remove it"),
        _ => ("adds nothing to its binding", "remove it"),
    };
    rules[rule].warn(format!(
        "rule {} {fault}, as rule {} on line {} matches {reach}; {fix}",
        rule + 1,
        earlier + 1,
        rules[earlier].node.position.line
    ));
}

fn read_header_key(name: &Setting<'_>) -> Option<Field> {
    match Field::read(name)? {
        Field::Subject | Field::Source => Some(Field::Header(name.text()?.into())),
        Field::Payload(_) => {
            name.error(format!(
                "`header_key` names a header, but {} is a path; use `type: rules` with \
                 `operator: eq`, which is indexed too",
                name.shown()
            ));
            None
        }
        header => Some(header),
    }
}

/// The positions of a route's bindings, by id.
struct Positions<'a> {
    bindings: &'a [Arc<Binding>],
    by_id: HashMap<&'a str, u32>,
    /// A guess compares with every id, so only so many keep loading linear.
    guesses_left: Range<u8>,
}

impl<'a> Positions<'a> {
    fn new(bindings: &'a [Arc<Binding>]) -> Self {
        Self {
            bindings,
            by_id: bindings
                .iter()
                .map(|binding| binding.id.as_str())
                .zip(0..)
                .collect(),
            guesses_left: 0..20,
        }
    }

    fn find(&mut self, id: &Setting<'_>) -> Option<u32> {
        let name = id.text()?;
        let position = self.by_id.get(name).copied();
        if position.is_none() {
            let ids = self.bindings.iter().map(|binding| binding.id.as_str());
            let guess = self.guesses_left.next().and_then(|_| closest(name, ids));
            id.error(format!(
                "{} is not among the route's `bindings`; add it there{}",
                id.shown(),
                guess
                    .map(|likely| format!(", or did you mean {likely:?}?"))
                    .unwrap_or_default()
            ));
        }
        position
    }
}

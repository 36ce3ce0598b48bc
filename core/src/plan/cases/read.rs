//! Reading the `tests` section.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::message::{self, Parts};
use super::{Case, Delivery, Expected, Placed};
use crate::routing::Route;
use crate::syntax::{Content, Key, Section, Setting, Shape, closest};

const OUTCOMES: [&str; 3] = ["deliver", "filtered", "dead_letter"];

#[rustfmt::skip]
const EXPECT_KEYS: &[Key] = &[
    Key::new("outcome", Shape::Choice(&OUTCOMES), "What becomes of the message."),
    Key::new("reason", Shape::Text, "Why it is not delivered: a reason code, or some of the reason's text."),
    Key::new("deliveries", Shape::List(&Shape::TextOr(DELIVERY_KEYS)), "Every delivery, those of one binding in order. A binding's id alone will do."),
];

#[rustfmt::skip]
const DELIVERY_KEYS: &[Key] = &[
    Key::new("binding", Shape::Text, "The binding. Optional where the route has one."),
    Key::new("address", Shape::Text, "The rendered address."),
    Key::new("message", Shape::Section(message::KEYS), "Parts of the delivered message. The others are not compared."),
    Key::new("without_headers", Shape::List(&Shape::Text), "Headers that the delivered message must not have."),
];

impl Case {
    /// The keys of a case.
    #[rustfmt::skip]
    pub const KEYS: &[Key] = &[
        Key::new("name", Shape::Text, "What the case shows."),
        Key::new("route", Shape::Text, "The route that it tests. Optional where there is one."),
        Key::new("message", Shape::Section(message::KEYS), "The message that arrives, as a message line."),
        Key::new("expect", Shape::Section(EXPECT_KEYS), "What must become of it."),
    ];

    /// Reads `tests`. Unless `is_complete`, a route may be missing from `routes` for its own errors.
    pub(crate) fn read_all(
        root: &Section<'_>,
        routes: &[Arc<Route>],
        is_complete: bool,
    ) -> Vec<Self> {
        let by_id: HashMap<_, _> = routes.iter().map(|route| (&*route.id, route)).collect();
        let read = |(index, item): (usize, &Setting<'_>)| {
            let entry = item.section();
            let owner = entry.get("name").map_or_else(
                || format!("test number {}", index + 1),
                |name| format!("test {}", name.shown()),
            );
            let entry = entry.named(&owner);
            entry.check_keys(Self::KEYS);
            let name = entry.require("name", "orders go to their region");
            let name = name.and_then(|name| name.text());
            let message = entry.require("message", "{headers: {region: eu}}");
            let message = message.and_then(|setting| message::read(&setting));
            let route = read_route(&entry, &by_id, is_complete);
            let expect = entry.require("expect", "{deliveries: [my-binding]}")?;
            let expected = read_expected(&expect.section(), route.map(|route| &**route));
            Some(Self {
                name: name?.into(),
                route: route?.clone(),
                message: message?,
                expected,
            })
        };
        let items = root.list("tests");
        items.iter().enumerate().filter_map(read).collect()
    }
}

fn read_route<'a>(
    entry: &Section<'_>,
    routes: &HashMap<&str, &'a Arc<Route>>,
    is_complete: bool,
) -> Option<&'a Arc<Route>> {
    let Some(setting) = entry.get("route") else {
        if routes.len() > 1 {
            entry.error("`route` is missing, and the config has several; name the one to test");
        }
        let is_sole = routes.len() == 1 && is_complete;
        return routes.values().next().copied().filter(|_| is_sole);
    };
    let route = routes.get(setting.text()?).copied();
    if route.is_none() && is_complete {
        report_unknown(&setting, "there is no route", routes.keys().copied());
    }
    route
}

fn report_unknown<'a>(setting: &Setting<'_>, problem: &str, ids: impl Iterator<Item = &'a str>) {
    // A suggestion compares with each id. The bound keeps loading linear in the size of the file.
    const COMPARED_MAX: usize = 100;
    let likely = setting
        .text()
        .and_then(|id| closest(id, ids.take(COMPARED_MAX)));
    let fix = likely.map_or("correct the id".into(), |id| {
        format!("did you mean {id:?}?")
    });
    setting.error(format!("{problem} {}; {fix}", setting.shown()));
}

fn read_expected(expect: &Section<'_>, route: Option<&Route>) -> Expected {
    let outcome = expect.get("outcome").and_then(|setting| {
        let outcome = setting.choice(&OUTCOMES.map(|word| (word, word)))?;
        Some((setting.node.position, outcome))
    });
    let (reason, deliveries) = (expect.get("reason"), expect.get("deliveries"));
    let items = deliveries.as_ref().map(Setting::list).unwrap_or_default();
    let delivers = outcome.map_or(!items.is_empty(), |(_, outcome)| outcome == "deliver");
    if expect.entries().all(|setting| setting.node.is_null()) {
        expect.error("it expects nothing; add `outcome`, `reason` or `deliveries`");
    }
    match &reason {
        Some(reason) if delivers => reason.error("a delivered message has no `reason`; remove it"),
        Some(reason) if reason.text() == Some("") => {
            reason
                .error("an empty `reason` matches every reason; give a code, such as `unmatched`");
        }
        _ => {}
    }
    if let Some(list) = deliveries.as_ref().filter(|_| delivers == items.is_empty())
        && matches!(list.node.content, Content::List(_))
    {
        list.error(
            "`deliveries` contradicts `outcome`; it has items exactly when that is `deliver`",
        );
    }

    let mut seen = HashSet::new();
    let read = |item: &Setting<'_>| {
        let delivery = read_delivery(item, route?)?;
        if !seen.insert(delivery.binding) && !route?.splits() {
            item.error("this binding is listed twice, but gets one copy at most; remove one");
        }
        Some((item.node.position, delivery))
    };
    let listed = items.iter().filter_map(read).collect();
    Expected {
        position: expect.position(),
        outcome,
        reason: reason.as_ref().and_then(placed_text),
        deliveries: deliveries.map(|list| (list.node.position, listed)),
    }
}

fn read_delivery(item: &Setting<'_>, route: &Route) -> Option<Delivery> {
    if item.node.scalar().is_some() {
        return Some(Delivery {
            binding: read_binding(item, route)?,
            address: None,
            message: None,
            without_headers: Vec::new(),
        });
    }
    let entry = item.section();
    let binding = match entry.get("binding") {
        None if route.bindings.len() == 1 => Some(0),
        _ => (entry.require("binding", &route.bindings.first()?.id))
            .and_then(|setting| read_binding(&setting, route)),
    };
    let without_headers = entry.list("without_headers");
    Some(Delivery {
        address: entry.get("address").as_ref().and_then(placed_text),
        message: entry.get("message").as_ref().and_then(Parts::read),
        without_headers: without_headers.iter().filter_map(placed_text).collect(),
        binding: binding?,
    })
}

fn read_binding(setting: &Setting<'_>, route: &Route) -> Option<u32> {
    let id = setting.text()?;
    let ids = || route.bindings.iter().map(|binding| binding.id.as_str());
    let position = ids().position(|known| known == id);
    if position.is_none() {
        let problem = format!("route {:?} has no binding", route.id);
        report_unknown(setting, &problem, ids());
    }
    Some(position? as u32)
}

fn placed_text(setting: &Setting<'_>) -> Option<Placed<String>> {
    Some((setting.node.position, setting.text()?.into()))
}

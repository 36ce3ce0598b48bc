//! Grouping the endpoints, and having their transports plan the links.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::catalog::Entry;
use super::endpoints::{Declared, Home, SessionEntry};
use crate::plan::{Fingerprint, PlannedLink};
use crate::ports::settings::Settings;
use crate::ports::{Endpoint, Endpoints, LinkPlan, ReceiverPlan, SenderPlan, Session, SessionMode};

/// An [`Arrival`](crate::ports::Arrival) names its receivers with 16 bits.
const RECEIVERS_MAX: usize = u16::MAX as usize;

/// What the transports planned.
#[derive(Default)]
pub(super) struct Links {
    /// The links that routes depend on.
    pub in_use: Vec<PlannedLink>,
    pub receivers_by_id: HashMap<String, ReceiverPlan>,
    /// The unused too, so that the addresses of their bindings can be checked.
    pub senders_by_id: HashMap<String, SenderPlan>,
}

type Member<'a, 'b> = &'b Entry<'a, Option<Home>>;

#[derive(Default)]
struct Group<'a, 'b> {
    receivers: Vec<Member<'a, 'b>>,
    senders: Vec<Member<'a, 'b>>,
}

pub(super) fn plan(declared: &Declared<'_>, settings: &Settings) -> Links {
    let mut links = Links::default();
    for (home, mut group) in groups(declared) {
        if let Some(excess) = group.receivers.get(RECEIVERS_MAX) {
            excess.section.error(format!("a session has at most {RECEIVERS_MAX} receivers; give one receiver several `topics`"));
            continue;
        }
        // Everything is checked, and then only what is in use is planned for running.
        let mut planned = plan_group(declared, home, &group, settings);
        links.index(&planned);
        let declared_count = group.receivers.len() + group.senders.len();
        group.receivers.retain(|entry| entry.is_used.get());
        group.senders.retain(|entry| entry.is_used.get());
        let used_count = group.receivers.len() + group.senders.len();
        if used_count == 0 {
            continue;
        }
        if used_count < declared_count {
            planned = plan_group(declared, home, &group, settings);
            links.index(&planned);
        }
        let session = home
            .session
            .map(|position| &declared.sessions.entries[position]);
        if let Some(session) = session {
            add_siblings(&mut planned, session);
        }
        let exclusive = session.filter(|entry| entry.value.mode == Some(SessionMode::Exclusive));
        let members = [&group.receivers, &group.senders]
            .map(|members| members.iter().map(|entry| (entry.id, *entry)).collect());
        links
            .in_use
            .extend(planned.into_iter().map(|plan| PlannedLink {
                fingerprint: fingerprint(declared, home, &members, &plan),
                plan,
                exclusive_session: exclusive.map(|entry| entry.id.into()),
            }));
    }
    links
}

/// Adds the links that `receive_connections` asks for.
fn add_siblings(links: &mut Vec<LinkPlan>, session: &Entry<'_, SessionEntry>) {
    let Some(setting) = session.section.get("receive_connections") else {
        return;
    };
    let receiving = Vec::from_iter(
        links
            .iter()
            .filter(|link| !link.receivers.is_empty())
            .cloned(),
    );
    for (link, number) in receiving
        .iter()
        .flat_map(|link| (2..=session.value.receive_connections).map(move |number| (link, number)))
    {
        let sibling = match session.value.mode {
            Some(SessionMode::Exclusive) => {
                Err("an exclusive session has one consumer; remove one of the two")
            }
            _ if link
                .receivers
                .iter()
                .any(|receiver| receiver.copies_to_every_replica) =>
            {
                Err(
                    "each connection would get every message; write each topic as `$share/GROUP/FILTER`",
                )
            }
            _ => link.connector.sibling(number),
        };
        match sibling {
            Ok(connector) => links.push(LinkPlan {
                name: format!("{} (connection {number})", link.name),
                senders: Vec::new(),
                connector,
                ..link.clone()
            }),
            Err(cause) => {
                return setting.error(format!("`receive_connections` must be 1, as {cause}"));
            }
        }
    }
}

impl Links {
    fn index(&mut self, links: &[LinkPlan]) {
        for link in links {
            for receiver in &link.receivers {
                self.receivers_by_id
                    .insert(receiver.id.clone(), receiver.clone());
            }
            for sender in &link.senders {
                self.senders_by_id.insert(sender.id.clone(), sender.clone());
            }
        }
    }
}

fn groups<'a, 'b>(declared: &'b Declared<'a>) -> BTreeMap<Home, Group<'a, 'b>> {
    let mut groups = BTreeMap::<Home, Group<'_, '_>>::new();
    for (position, entry) in declared.sessions.entries.iter().enumerate() {
        if let Some(transport) = entry.value.transport {
            let session = Some(position);
            groups.insert(Home { session, transport }, Group::default());
        }
    }
    for entry in &declared.receivers.entries {
        if let Some(home) = entry.value {
            groups.entry(home).or_default().receivers.push(entry);
        }
    }
    for entry in &declared.senders.entries {
        if let Some(home) = entry.value {
            groups.entry(home).or_default().senders.push(entry);
        }
    }
    groups
}

fn plan_group<'a>(
    declared: &Declared<'a>,
    home: Home,
    group: &Group<'a, '_>,
    settings: &'a Settings,
) -> Vec<LinkPlan> {
    let session = home.session.map(|position| {
        let entry = &declared.sessions.entries[position];
        let default_mode = if group.receivers.is_empty() {
            SessionMode::Ephemeral
        } else {
            SessionMode::Persistent
        };
        Session {
            endpoint: endpoint(entry),
            mode: entry.value.mode.unwrap_or(default_mode),
            per_shard: entry.value.per_shard,
        }
    });
    declared.transports[home.transport].plan(&Endpoints {
        session,
        receivers: group.receivers.iter().copied().map(endpoint).collect(),
        senders: group.senders.iter().copied().map(endpoint).collect(),
        settings,
    })
}

/// `members` has the group's receivers and its senders by id, as a group may have thousands of links.
fn fingerprint(
    declared: &Declared<'_>,
    home: Home,
    members: &[HashMap<&str, Member<'_, '_>>; 2],
    plan: &LinkPlan,
) -> Fingerprint {
    let mut session = DefaultHasher::new();
    declared.transports[home.transport]
        .name()
        .hash(&mut session);
    home.session
        .map(|position| declared.sessions.entries[position].section.digest())
        .hash(&mut session);

    let mut endpoints = DefaultHasher::new();
    let receivers = Vec::from_iter(plan.receivers.iter().map(|receiver| &*receiver.id));
    let senders = Vec::from_iter(plan.senders.iter().map(|sender| &*sender.id));
    for (members, ids) in members.iter().zip([receivers, senders]) {
        let entries = ids.into_iter().filter_map(|id| members.get(id));
        entries
            .map(|entry| entry.section.digest())
            .collect::<Vec<_>>()
            .hash(&mut endpoints);
    }
    Fingerprint {
        session: session.finish(),
        endpoints: endpoints.finish(),
    }
}

fn endpoint<'a, T>(entry: &Entry<'a, T>) -> Endpoint<'a> {
    Endpoint {
        id: entry.id.into(),
        entry: entry.section.clone(),
        options: entry.section.section("options"),
    }
}

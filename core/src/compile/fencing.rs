//! What goes wrong with a route when several replicas run it, and no fence covers its source.

use std::collections::HashMap;
use std::sync::Arc;

use crate::plan::PlannedLink;
use crate::ports::settings::{LeaseStore, Settings};
use crate::routing::Route;
use crate::syntax::{Section, Setting};

/// `clustered` is the setting that says that there are several replicas, if one does.
pub(super) fn check<'a>(
    routes: impl Iterator<Item = (&'a Section<'a>, &'a Arc<Route>)>,
    links: &[PlannedLink],
    settings: &Settings,
    clustered: Option<&Setting<'_>>,
) {
    let shares_leases = matches!(settings.lease, LeaseStore::Shared(_));
    let is_clustered = shares_leases || clustered.is_some();
    let exclusive = links
        .iter()
        .find_map(|link| link.exclusive_session.as_ref());
    if let (Some(mode), Some(session), false) = (clustered, exclusive, shares_leases) {
        mode.error(format!(
            "each replica would take itself for the owner of the exclusive session \"{session}\"; \
             add `stores: {{lease: {{type: etcd, options: {{endpoints: [http://HOST:2379]}}}}}}`"
        ));
    }
    let mut unfenced_by_receiver = HashMap::new();
    let mut exclusive_by_sender = HashMap::new();
    for link in links {
        if let Some(session) = &link.exclusive_session {
            exclusive_by_sender.extend(link.senders.iter().map(|sender| (&sender.id, session)));
        } else {
            let receivers = link.receivers.iter();
            unfenced_by_receiver.extend(receivers.map(|receiver| (&receiver.id, (link, receiver))));
        }
    }

    let mut first_users = HashMap::new();
    for (entry, route) in routes {
        let is_owned = !unfenced_by_receiver.contains_key(&route.receiver_id);
        for binding in route
            .bindings
            .iter()
            .filter(|_| settings.outbox.is_shared())
        {
            let (other, was_owned) = *first_users
                .entry(&binding.id)
                .or_insert((&route.id, is_owned));
            if was_owned != is_owned {
                entry.error(format!(
                    "it shares binding \"{}\" with route \"{other}\", and only one of them has an exclusive source. In a shared outbox \
                     a binding's backlog either moves with a session or stays with its replica; give this route a binding of its own, \
                     which can have the same sender",
                    binding.id
                ));
            }
        }
        let Some((link, receiver)) = unfenced_by_receiver.get(&route.receiver_id) else {
            continue;
        };
        if receiver.copies_to_every_replica && !route.policy.allow_unfenced {
            let advice = match route.has_bridges() {
                true => format!(
                    "every replica would bridge its own copy of each message; give {} `session_mode: exclusive`, \
                     or set `bridges.policy: {{allow_unfenced: true}}` if only one replica runs",
                    link.name
                ),
                false => format!(
                    "every replica would get its own copy of each message of receiver \"{}\"; give {} `session_mode: exclusive`, \
                     share the subscription (`$share/GROUP/FILTER`, or `queue_group` on NATS), or set `policy: {{allow_unfenced: true}}` if only one replica runs this route",
                    receiver.id, link.name
                ),
            };
            if is_clustered {
                entry.error(advice);
                continue;
            }
            entry.warn(advice);
        }
        let mut bindings = route.bindings.iter();
        let exclusive = bindings.find_map(|binding| exclusive_by_sender.get(&binding.sender_id));
        if let Some(session) = exclusive.filter(|_| is_clustered) {
            let source = match super::catalog::side_of(&receiver.id) {
                Some(side) => format!("`{side}` receives"),
                None => format!("receiver \"{}\" runs", receiver.id),
            };
            entry.warn(format!(
                "{source} on every replica, so those that do not own the exclusive session \"{session}\" send too, \
                 unfenced and under a `-drain-` identity; receive on an exclusive session, or send on one that is not"
            ));
        }
    }
}

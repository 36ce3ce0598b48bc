//! What is connected to what, without any option of a transport.

use serde::Serialize;
use shardbridge_core::plan::Plan;

#[derive(Serialize)]
pub(super) struct Topology<'a> {
    links: Vec<Link<'a>>,
    routes: Vec<Route<'a>>,
}

#[derive(Serialize)]
struct Link<'a> {
    name: &'a str,
    receivers: Vec<&'a str>,
    senders: Vec<&'a str>,
}

#[derive(Serialize)]
struct Route<'a> {
    id: &'a str,
    receiver_id: &'a str,
    delivery_mode: &'static str,
    bindings: Vec<Binding<'a>>,
}

#[derive(Serialize)]
struct Binding<'a> {
    id: &'a str,
    sender_id: &'a str,
}

pub(super) fn of(plan: &Plan) -> Topology<'_> {
    let links = plan.links.iter().map(|link| Link {
        name: &link.name,
        receivers: link
            .receivers
            .iter()
            .map(|receiver| &*receiver.id)
            .collect(),
        senders: link.senders.iter().map(|sender| &*sender.id).collect(),
    });
    let routes = plan.routes.iter().map(|route| Route {
        id: &route.id,
        receiver_id: &route.receiver_id,
        delivery_mode: route.delivery_mode.name(),
        bindings: route
            .bindings
            .iter()
            .map(|binding| Binding {
                id: &binding.id,
                sender_id: &binding.sender_id,
            })
            .collect(),
    });
    Topology {
        links: links.collect(),
        routes: routes.collect(),
    }
}

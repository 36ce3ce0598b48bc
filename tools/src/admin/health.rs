//! Liveness and readiness. They name what is wrong but not why, as they are open and a cause may quote a message.

use std::collections::BTreeSet;

use serde_json::json;
use shardbridge_transports::http::blocking::Reply;

use super::reply;
use crate::control::Running;
use crate::observe::status::RouteState;

pub(super) fn live() -> Reply {
    reply::json(200, &json!({"status": "live"}))
}

/// Also the answer to any request that would wait for those shards.
pub(super) fn stuck(shards: &[usize]) -> Reply {
    let error = "a shard does not answer; restart the router if this lasts";
    reply::json(
        503,
        &json!({"status": "stuck", "shards_stuck": shards, "error": error}),
    )
}

pub(super) fn readiness(router: &Running) -> Reply {
    let (status, is_ready) = router.reporter.health();
    let faulty = status.links.iter().filter(|link| link.is_faulty());
    let stalled = (status.routes.iter()).filter(|route| route.state == RouteState::Stalled);
    let answer = json!({
        "status": status.readiness,
        "links_down": BTreeSet::from_iter(faulty.map(|link| &link.name)),
        "routes_stalled": Vec::from_iter(stalled.map(|route| &route.id)),
    });
    reply::json(if is_ready { 200 } else { 503 }, &answer)
}

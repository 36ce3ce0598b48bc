//! The routes under `/api/v1/admin`.

use std::sync::Arc;

use serde_json::json;
use shardbridge_core::line;

use super::background::Background;
use super::reply::{self, Answer, Query, Refusal, no_such_route};
use super::{bridges, dlq, topology};
use crate::control::Running;
use crate::observe::explanation;

pub(super) fn answer(
    (router, background): (&Arc<Running>, &Background),
    method: &str,
    path: &[&str],
    query: &Query,
    body: &[u8],
) -> Answer {
    match (method, path) {
        ("GET", ["status"]) => Ok(reply::json(200, &router.reporter.status())),
        ("GET", ["topology"]) => Ok(reply::json(200, &topology::of(&router.reloader.plan()))),
        ("GET", ["latency"]) => super::latency::export(router, query),
        ("POST", ["reload"]) => Ok(reply::json(
            200,
            &router
                .reloader
                .reload(None, &|| false)
                .map_err(Refusal::conflict)?,
        )),
        ("POST", ["routes", id, "pause"]) => set_paused(router, id, true),
        ("POST", ["routes", id, "resume"]) => set_paused(router, id, false),
        ("POST", ["routes", id, "explain"]) => explain(router, id, body),
        ("GET", ["routes", id, "tap"]) => super::tap::open(router, id, query),
        ("GET", ["bridges"]) => bridges::list(router),
        ("POST", ["bridges"]) => bridges::create(router, body),
        ("DELETE", ["bridges", source, target]) => bridges::delete(router, source, target),
        ("GET", ["dlq"]) => dlq::list(router, query),
        ("POST", ["dlq", "redrive"]) => dlq::redrive(router, background, body),
        ("GET", ["dlq", "redrive"]) => background.show(),
        ("DELETE", ["dlq", "redrive"]) => background.cancel(),
        ("GET", ["dlq", "count"]) => dlq::count(router, query),
        ("PUT", ["dlq", id]) => dlq::edit(router, id, body),
        ("GET", ["dlq", id]) => dlq::show(router, id),
        ("DELETE", ["dlq", id]) => dlq::delete(router, id),
        _ => Err(Refusal::no_such_path()),
    }
}

fn set_paused(router: &Running, id: &str, is_paused: bool) -> Answer {
    if !router.set_paused(id, is_paused) {
        return Err(no_such_route(id));
    }
    Ok(reply::json(200, &json!({"route": id, "paused": is_paused})))
}

fn explain(router: &Running, id: &str, body: &[u8]) -> Answer {
    let plan = router.reloader.plan();
    let route = plan
        .routes
        .iter()
        .find(|route| route.id == id)
        .ok_or_else(|| no_such_route(id))?;
    let message = line::parse_posted(body).map_err(Refusal::bad_request)?;
    let mut text = Vec::new();
    explanation::Answer::of_message(route, message)
        .write_json(&mut text)
        .expect("a Vec takes every write");
    Ok(reply::whole(reply::JSON, text))
}

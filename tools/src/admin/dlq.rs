//! The dead-letter queue over HTTP, by the requests that the `dlq` command makes.

use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use shardbridge_core::line;

use super::background::{self, Background};
use super::reply::{self, Answer, Query, Refusal, no_such_route};
use crate::control::dlq::{DlqEdit, DlqList, DlqRedrive, Form, Id, Selection};
use crate::control::{Request, Running};

const PAGE: usize = 100;
const PAGE_MAX: usize = 1000;
const REDRIVE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redrive {
    #[serde(default)]
    selection: Selection,
    /// Must be said for a selection without any condition.
    #[serde(default)]
    all: bool,
    to_route: Option<String>,
    #[serde(default)]
    background: bool,
}

/// The selection and the size of a page.
fn read_query(query: &Query) -> Result<(Selection, usize), Refusal> {
    let (mut conditions, mut limit) = (Map::new(), PAGE);
    for (name, text) in query {
        let number = || {
            text.parse::<u64>()
                .map_err(|_| Refusal::bad_request(format!("`{name}` must be a whole number")))
        };
        match name.as_str() {
            "limit" => limit = number()?.min(PAGE_MAX as u64) as usize,
            "since_unix_ms" | "until_unix_ms" => {
                _ = conditions.insert(name.clone(), number()?.into())
            }
            "route" | "binding" | "reason" | "after" => {
                _ = conditions.insert(name.clone(), text.as_str().into())
            }
            _ => {
                return Err(Refusal::bad_request(format!(
                    "there is no parameter {name:?}; use route, binding, reason, since_unix_ms, until_unix_ms, after or limit"
                )));
            }
        }
    }
    let selection = serde_json::from_value(conditions.into()).map_err(Refusal::bad_request)?;
    Ok((selection, limit))
}

pub(super) fn count(router: &Running, query: &Query) -> Answer {
    let (count, horizon) =
        background::count(router, &read_query(query)?.0, &|| false).map_err(Refusal::conflict)?;
    Ok(reply::json(
        200,
        &json!({"count": count, "horizon": horizon}),
    ))
}

/// A page of entries without their messages, oldest first.
pub(super) fn list(router: &Running, query: &Query) -> Answer {
    let (selection, limit) = read_query(query)?;
    let mut lines = Vec::new();
    let listed = router.ask(
        &Request::List(DlqList {
            selection,
            limit: Some(limit),
            form: Form::Summary,
        }),
        &mut lines,
        &|| false,
    );
    let entries: Vec<Value> = serde_json::Deserializer::from_slice(&lines)
        .into_iter()
        .flatten()
        .collect();
    // What can be read is listed even where some entries cannot.
    Ok(reply::json(
        200,
        &json!({"entries": entries, "error": listed.err().map(|error| Refusal::conflict(error).1)}),
    ))
}

pub(super) fn show(router: &Arc<Running>, id: &str) -> Answer {
    let selection = only(id)?;
    let entry = router.engine.dead_letters().get(selection.ids[0].0);
    let entry = entry.map_err(|fault| Refusal::conflict(fault.into()))?;
    let is_small = entry.ok_or_else(|| no_such_letter(id))?.is_whole();
    let request = Request::List(DlqList {
        selection,
        limit: None,
        form: Form::Json,
    });
    if is_small {
        let mut line = Vec::new();
        (router.ask(&request, &mut line, &|| false)).map_err(Refusal::conflict)?;
        return Ok(reply::whole(reply::JSON, line));
    }
    let router = router.clone();
    Ok(reply::streamed(reply::JSON, move |stream| {
        let mut out = BufWriter::new(stream);
        if let Err(error) = router.ask(&request, &mut out, &|| false) {
            // The error may be that the client has gone.
            let _ = out.write_all(
                json!({"error": Refusal::conflict(error).1})
                    .to_string()
                    .as_bytes(),
            );
        }
    }))
}

pub(super) fn delete(router: &Running, id: &str) -> Answer {
    let selection = only(id)?;
    // An entry that cannot be read can still be deleted.
    if matches!(
        router.engine.dead_letters().get(selection.ids[0].0),
        Ok(None)
    ) {
        return Err(no_such_letter(id));
    }
    router
        .ask(&Request::Delete(selection), &mut Vec::new(), &|| false)
        .map_err(Refusal::conflict)?;
    Ok(reply::json(200, &json!({"deleted": id})))
}

pub(super) fn edit(router: &Running, id: &str, message: &[u8]) -> Answer {
    let old = only(id)?.ids[0];
    if matches!(router.engine.dead_letters().get(old.0), Ok(None)) {
        return Err(no_such_letter(id));
    }
    line::parse_posted(message).map_err(Refusal::bad_request)?;
    let edit = DlqEdit {
        id: old,
        message: message.to_vec().into(),
    };
    let new = edit
        .apply(router.engine.dead_letters(), &router.claims)
        .map_err(Refusal::conflict)?;
    Ok(reply::json(200, &json!({"id": new})))
}

fn no_such_letter(id: &str) -> Refusal {
    Refusal(
        404,
        format!("there is no dead letter {id}; /api/v1/admin/dlq lists them"),
    )
}

/// Streams the reports of `dlq redrive`, or starts it in the background.
pub(super) fn redrive(router: &Arc<Running>, jobs: &Background, body: &[u8]) -> Answer {
    let Redrive {
        mut selection,
        all,
        to_route,
        background,
    } = serde_json::from_slice(body).map_err(Refusal::bad_request)?;
    if selection.is_everything() && !all {
        return Err(Refusal::bad_request(
            "the `selection` has no condition; add one, or `\"all\": true`",
        ));
    }
    let plan = router.reloader.plan();
    if let Some(id) = to_route
        .as_ref()
        .filter(|id| plan.routes.iter().all(|route| route.id != **id))
    {
        return Err(no_such_route(id));
    }
    selection.ids.sort_by_key(|id| id.0);
    selection.ids.dedup_by_key(|id| id.0);
    // An entry that fails again is a new one, and must not be redriven in turn.
    let last_ids = router
        .engine
        .dead_letters()
        .last_ids()
        .map_err(|fault| Refusal::conflict(fault.into()))?;
    (selection.horizon).get_or_insert_with(|| last_ids.into_iter().map(Id).collect());
    let redrive = DlqRedrive {
        selection,
        to_route,
        timeout: REDRIVE_PATIENCE,
    };
    if background {
        return jobs.start(router.clone(), redrive);
    }
    let (router, request) = (router.clone(), Request::Redrive(redrive));
    Ok(reply::lines(move |stream| {
        let client = stream.clone();
        router.ask(&request, stream, &|| client.is_closed())
    }))
}

fn only(id: &str) -> Result<Selection, Refusal> {
    let id = Id::try_from(id.to_owned()).map_err(Refusal::bad_request)?;
    Ok(Selection {
        ids: vec![id],
        ..Selection::default()
    })
}

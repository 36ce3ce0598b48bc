//! EMS-style bridges over HTTP, by the edits that the `admin` shell makes.

use serde_json::json;

use super::reply::{self, Answer, Refusal};
use crate::control::Running;
use crate::control::bridges::{self, Edit, Entry, NoSuchBridge};
use crate::runtime::reload::Refused;

pub(super) fn list(router: &Running) -> Answer {
    // A config without the section has none.
    let entries = bridges::list(&router.reloader.plan()).unwrap_or_default();
    Ok(reply::json(200, &json!({"bridges": entries})))
}

pub(super) fn create(router: &Running, body: &[u8]) -> Answer {
    edit(router, Edit::Create, serde_json::from_slice(body))
}

pub(super) fn delete(router: &Running, source: &str, target: &str) -> Answer {
    let ends = json!({"source": source, "target": target});
    edit(router, Edit::Delete, serde_json::from_value(ends))
}

fn edit(router: &Running, kind: fn(Entry) -> Edit, entry: serde_json::Result<Entry>) -> Answer {
    let entry = entry.map_err(Refusal::bad_request)?;
    entry.to_bridge().map_err(Refusal::bad_request)?;
    match kind(entry).apply(&router.reloader) {
        Ok(edited) => Ok(reply::json(200, &edited)),
        Err(error) if error.is::<NoSuchBridge>() => Err(Refusal(404, error.to_string())),
        Err(error) if error.is::<Refused>() => Err(Refusal::bad_request(error)),
        Err(error) => Err(Refusal::conflict(error)),
    }
}

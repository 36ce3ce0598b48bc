//! The dashboard's files, which are built into the binary. `main.js` is where its code starts.

use super::reply::{self, Answer, Refusal};

/// Each file's name and text, for one media type.
macro_rules! files {
    ($media_type:literal: $($name:literal),+) => {
        &[$(($name, concat!($media_type, "; charset=utf-8"), include_str!($name))),+]
    };
}

const ASSETS: [&[(&str, &str, &str)]; 3] = [
    files!("image/svg+xml": "icon.svg"),
    files!("text/css": "base.css", "views.css"),
    files!("text/javascript":
        "api.js", "dlq.js", "dom.js", "explain.js", "format.js", "graph.js", "latency.js", "letter.js",
        "main.js", "notices.js", "problems.js", "rates.js", "redrive.js", "shards.js", "summary.js", "topology.js"
    ),
];

/// What is served at `/`.
pub(super) fn page() -> Answer {
    let text = include_str!("index.html");
    Ok(reply::whole("text/html; charset=utf-8", text.into()))
}

/// What is served at `/assets/{name}`.
pub(super) fn asset(name: &str) -> Answer {
    let found = ASSETS.into_iter().flatten().find(|asset| asset.0 == name);
    let &(_, media_type, text) = found.ok_or_else(Refusal::no_such_path)?;
    Ok(reply::whole(media_type, text.into()))
}

//! The forms of the admin server's answers.

use serde::Serialize;
use shardbridge_transports::http::blocking::{Content, Reply, Stream};

use crate::base::failure;

pub(super) const JSON: &str = "application/json";
pub(super) const JSON_LINES: &str = "application/x-ndjson";

/// Whatever is served runs no script but the dashboard's own, and reaches no other host.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) type Answer = Result<Reply, Refusal>;

/// A status, and the cause with its fix.
pub(super) struct Refusal(pub u16, pub String);

impl Refusal {
    pub fn no_such_path() -> Self {
        Self(
            404,
            "nothing is served at this path; /api/v1/openapi.json lists what is".into(),
        )
    }

    pub fn bad_request(cause: impl ToString) -> Self {
        Self(400, cause.to_string())
    }

    /// For a request that was understood, and that the router's state does not allow.
    pub fn conflict(error: anyhow::Error) -> Self {
        Self(409, failure::describe(&error))
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal(status, cause): Refusal) -> Self {
        let mut reply = json(status, &serde_json::json!({"error": cause}));
        reply
            .headers
            .extend((status == 401).then_some(("www-authenticate", "Bearer")));
        reply
    }
}

pub(super) fn json(status: u16, value: &impl Serialize) -> Reply {
    let text = serde_json::to_vec(value).expect("text and numbers are always JSON");
    Reply {
        status,
        ..whole(JSON, text)
    }
}

/// For an answer too large to hold.
pub(super) fn streamed(
    media_type: &'static str,
    write: impl FnOnce(Stream) + Send + 'static,
) -> Reply {
    with(media_type, Content::Streamed(Box::new(write)))
}

pub(super) fn whole(media_type: &'static str, bytes: Vec<u8>) -> Reply {
    with(media_type, Content::Whole(bytes))
}

/// JSON lines that `write` makes. If it fails, the last is `{"error": ...}`.
pub(super) fn lines(
    write: impl FnOnce(&mut Stream) -> anyhow::Result<()> + Send + 'static,
) -> Reply {
    let write = |mut stream: Stream| {
        if let Err(error) = write(&mut stream) {
            // The error may be that the client has gone.
            let line = serde_json::json!({"error": failure::describe(&error)});
            let _ = std::io::Write::write_all(&mut stream, format!("{line}\n").as_bytes());
        }
    };
    streamed(JSON_LINES, write)
}

fn with(media_type: &'static str, content: Content) -> Reply {
    let headers = vec![
        ("content-type", media_type),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ];
    Reply {
        status: 200,
        headers,
        content,
    }
}

pub(super) type Query = [(String, String)];

pub(super) fn no_such_route(id: &str) -> Refusal {
    Refusal(
        404,
        format!("there is no route {id:?}; /api/v1/admin/topology lists them"),
    )
}

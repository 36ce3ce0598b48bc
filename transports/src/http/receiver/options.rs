//! A receiver's `options`.

use std::time::Duration;

use shardbridge_core::ports::Endpoint;
use shardbridge_core::ports::settings::{ApiKey, Settings};
use shardbridge_core::syntax::{Key, Setting, Shape};

use super::auth::{self, Auth};
use super::credentials::is_credential;
use crate::http::server::{read_api_key, read_path};

const ACK_TIMEOUT: Duration = Duration::from_secs(30);
const ACK_TIMEOUT_MAX: Duration = Duration::from_secs(86_400);
/// Bodies that are still arriving may take one part in this many of `memory_budget`, on top of it.
const READING_SHARE: usize = 4;

#[rustfmt::skip]
pub(in crate::http) const KEYS: &[Key] = &[
    Key::new("path", Shape::Text, "Where messages are posted; `/transport/http/receivers/ID/messages` by default."),
    Key::new("format", Shape::Choice(&["auto", "envelope", "raw"]), "Whether the body is a JSON `envelope` or the `raw` payload. By default, `auto` tells from the body."),
    Key::new("auth", Shape::Section(auth::KEYS), "The login or signature that each request must have."),
    Key::new("keep_credentials", Shape::List(&Shape::Text), "Headers and query parameters that join the message, though their names are those of credentials."),
    Key::new("api_key", Shape::Text, "What clients must send as `X-API-Key` or as a bearer token."),
    Key::new("credentials_uri", Shape::Text, "`file://NAME`: a JSON file whose password is the `api_key`, under `bridge.credentials_dir`."),
    Key::new("dedup_window", Shape::Ignored, "the keys of the last 100,000 requests are remembered, for a day"),
    Key::new("max_body_size", Shape::Size, "The size of a request's body; `bridge.limits.max_message_bytes` by default."),
    Key::new("ack_timeout", Shape::Duration, "How long a request waits for its message to be safe; 30s by default."),
];

/// What a request's body is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// An envelope if it is a valid one with a payload or headers, and else the payload.
    Auto,
    /// The whole message, as JSON.
    Envelope,
    /// The payload.
    Raw,
}

#[derive(Clone)]
pub(super) struct Options {
    pub path: String,
    pub format: Format,
    pub api_key: Option<ApiKey>,
    pub auth: Option<Auth>,
    keep_credentials: Vec<String>,
    pub body_bytes_max: usize,
    /// For all bodies that the shard does not have yet. One of the largest size always fits.
    pub reading_bytes_max: usize,
    pub read_timeout: Duration,
    pub ack_timeout: Duration,
}

impl Options {
    /// Reads one of `receiver_count` receivers. What is reported as wrong gets its default.
    pub fn read(receiver: &Endpoint<'_>, settings: &Settings, receiver_count: usize) -> Self {
        let options = &receiver.options;
        let auth = Auth::read(options);
        // A service that signs its requests knows nothing of envelopes.
        let usual = match auth {
            Some(Auth::Hmac(_) | Auth::StandardWebhooks(_)) => Format::Raw,
            _ => Format::Auto,
        };
        let formats = [
            ("auto", Format::Auto),
            ("envelope", Format::Envelope),
            ("raw", Format::Raw),
        ];
        let body_bytes_max = (options.get("max_body_size"))
            .and_then(|size| usize::try_from(size.size(1..=1 << 30)?).ok())
            .unwrap_or(settings.limits.max_message_bytes);
        let share_bytes = settings.memory_budget_bytes / READING_SHARE / receiver_count;
        Self {
            path: (options.get("path").as_ref().and_then(read_path))
                .unwrap_or_else(|| format!("/transport/http/receivers/{}/messages", receiver.id)),
            format: (options
                .get("format")
                .and_then(|format| format.choice(&formats)))
            .unwrap_or(usual),
            auth,
            keep_credentials: (options.list("keep_credentials").iter())
                .filter_map(|name| name.text().map(String::from))
                .collect(),
            api_key: read_api_key(options, settings),
            body_bytes_max,
            reading_bytes_max: share_bytes.max(body_bytes_max),
            read_timeout: settings.http.read_timeout,
            ack_timeout: (options
                .get("ack_timeout")
                .as_ref()
                .and_then(read_ack_timeout))
            .unwrap_or(ACK_TIMEOUT),
        }
    }

    /// Whether the header or query parameter of this name stays out of the message.
    pub fn withholds(&self, name: &str) -> bool {
        let signature = self.auth.as_ref().and_then(Auth::header);
        (is_credential(name) || signature.is_some_and(|header| header == name))
            && !self
                .keep_credentials
                .iter()
                .any(|kept| kept.eq_ignore_ascii_case(name))
    }
}

fn read_ack_timeout(setting: &Setting<'_>) -> Option<Duration> {
    let timeout = setting.duration()?;
    if timeout.is_zero() || timeout > ACK_TIMEOUT_MAX {
        let shown = setting.shown();
        setting.error(format!(
            "`ack_timeout` is {shown}, but must be above zero and at most a day"
        ));
        return None;
    }
    Some(timeout)
}

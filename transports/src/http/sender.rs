//! The keys of a sender, and the choice between its two kinds.

use shardbridge_core::ports::settings::Settings;
use shardbridge_core::ports::{Endpoint, LinkPlan};
use shardbridge_core::syntax::Key;
use shardbridge_core::syntax::Shape::{
    Any, Choice, Duration, Flag, Ignored, Integer, Section, Size, Text,
};

use super::{Paths, sse, webhook};
use crate::net::tls;

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::new("mode", Choice(&["sse", "webhook"]), "Whether clients connect for a stream, or each message is posted to `url`. Default: webhook if there is a `url`, else sse."),
    Key::new("api_key", Text, "The key that SSE clients must show, or that a webhook shows to its server."),
    Key::new("path", Text, "SSE: where clients connect. Default: /transport/http/senders/{id}/events."),
    Key::new("at_most_once_accept_loss", Flag, "SSE: whether messages are discarded while no client is connected. Default: false."),
    Key::new("heartbeat_interval", Duration, "SSE: how often an idle stream gets a comment. Default: 30s."),
    Key::new("write_timeout", Duration, "SSE: how long a client may take over one write. Default: 15s."),
    Key::new("max_client_lag", Size, "SSE: how far a client may fall behind the fastest. Default: 16MiB."),
    Key::new("replay_buffer", Size, "SSE: how much of the newest events is kept for clients that reconnect. Default: 4MiB."),
    Key::new("max_clients", Integer, "SSE: the most clients at once. Default: what `http.max_connections` allows."),
    Key::new("url", Text, "Webhook: where messages are posted."),
    Key::new("method", Text, "Webhook: `POST`, `PUT`, `PATCH` or `DELETE`. Default: POST."),
    Key::new("headers", Any, "Webhook: request headers, as a map. A value may have the placeholders of an address."),
    Key::new("auth", Section(webhook::AUTH_KEYS), "Webhook: the login or signature of each request."),
    Key::new("batch", Section(webhook::BATCH_KEYS), "Webhook: sends several messages in one request, and one request at a time."),
    Key::new("format", Choice(&["raw", "envelope"]), "Webhook: whether the body is the payload or a message line. Default: raw."),
    Key::new("append_address", Any, "Webhook: `true` adds the address to the path as one segment, `levels` as one per level. Default: false."),
    Key::new("max_concurrency", Integer, "Webhook: the most requests under way at once. Default: 128."),
    Key::new("tls", Section(tls::KEYS), "Webhook: the certificates for an `https://` URL."),
    Key::new("client_buffer_size", Ignored, "`max_client_lag` bounds what a client may lack"),
    Key::new("fail_on_zero_delivery", Ignored, "messages wait for a client unless `at_most_once_accept_loss` is set"),
    Key::new("redirect_endpoint", Ignored, "clients are never redirected"),
    Key::new("credentials_uri", Text, "`file://NAME`: a JSON file whose password is the `api_key`, under `bridge.credentials_dir`."),
];

const SSE_ONLY: &[&str] = &[
    "path",
    "at_most_once_accept_loss",
    "heartbeat_interval",
    "write_timeout",
    "max_client_lag",
    "max_clients",
    "replay_buffer",
];
const WEBHOOK_ONLY: &[&str] = &[
    "url",
    "method",
    "headers",
    "auth",
    "batch",
    "format",
    "append_address",
    "max_concurrency",
    "tls",
];

/// The link of one sender.
pub(super) fn plan(endpoint: &Endpoint<'_>, settings: &Settings, paths: &mut Paths) -> LinkPlan {
    let mode = endpoint.options.get("mode");
    let is_sse = mode
        .and_then(|mode| mode.choice(&[("sse", true), ("webhook", false)]))
        .unwrap_or_else(|| endpoint.options.get("url").is_none());
    let (plan, foreign_keys, other_mode) = match is_sse {
        true => (
            sse::plan(endpoint, settings, paths),
            WEBHOOK_ONLY,
            "webhook",
        ),
        false => (webhook::plan(endpoint, settings.limits), SSE_ONLY, "sse"),
    };
    for setting in foreign_keys
        .iter()
        .filter_map(|key| endpoint.options.get(key))
    {
        setting.error(format!(
            "`{}` is only for `mode: {other_mode}`; remove it, or set that mode",
            setting.name
        ));
    }
    plan
}

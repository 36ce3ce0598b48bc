//! An HTTP/1.1 server on the edge runtime, which knows paths and handlers but no messages.
//!
//! A process has one [`socket`] for each address. It is bound by the first [`Listener::mount`], and
//! closed with the last [`Mount`] or [`SocketHold`]. Each [`connection`] is bounded in its buffers and its waits.

mod access;
pub mod blocking;
mod connection;
mod site;
mod socket;
mod tls;
mod unread;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use shardbridge_core::ports::settings::{HttpSettings, Settings};
use shardbridge_core::syntax::{Section, Setting};
use tokio_rustls::TlsAcceptor;

use crate::edge::Down;
pub(crate) use access::{authorized, read_api_key, unauthorized};
pub(crate) use socket::Mount;
pub use socket::{Reservation, SocketHold};
pub(crate) use unread::RequestBody;
pub(crate) use wire::Wire;

/// The body of a response.
pub(crate) type Body = UnsyncBoxBody<Bytes, Infallible>;

/// Answers the requests for one path, whatever their method.
pub(crate) trait Handler: Send + Sync {
    /// The future is dropped if the client goes away.
    fn handle(&self, request: Request<RequestBody>) -> BoxFuture<'static, Response<Body>>;
}

/// Where and how to listen. It binds nothing until something is mounted.
#[derive(Clone)]
pub(crate) struct Listener {
    settings: HttpSettings,
    tls: Option<TlsAcceptor>,
    max_headers: usize,
}

impl Listener {
    /// The listener of `http.listen_addr`. Returns `None` after it has reported why on `section`.
    pub fn from_settings(settings: &Settings, section: &Section<'_>) -> Option<Self> {
        /// Clients and proxies add headers that are no part of a message.
        const PROTOCOL_HEADERS: usize = 64;
        /// The `http` crate's header map holds no more.
        const HEADERS_MAX: usize = 24_000;
        if let Some(key) = settings.http.clash_with(settings.http.listen_addr) {
            section.error(format!(
                "`http.{key}` has the port that it would listen on; give `http.listen_addr` another"
            ));
        }
        let tls = settings.http.tls.as_ref().map(tls::acceptor).transpose();
        Some(Self {
            settings: settings.http.clone(),
            tls: tls.map_err(|cause| section.error(cause)).ok()?,
            max_headers: (settings.limits.max_headers + PROTOCOL_HEADERS).min(HEADERS_MAX),
        })
    }

    /// Serves `path` with `handler`, until the mount is dropped. The path `*` takes whatever no
    /// other does. Call it on the edge runtime.
    pub async fn mount(&self, path: &str, handler: Arc<dyn Handler>) -> Result<Mount, Down> {
        socket::mount(self, path, handler)
    }
}

/// Reads a `path` option, which requests must match once their percent-encoding is undone.
pub(crate) fn read_path(setting: &Setting<'_>) -> Option<String> {
    let path = setting.text()?;
    let is_foreign = |letter: char| letter.is_control() || " ?#%{}".contains(letter);
    if !path.starts_with('/') || path.contains(is_foreign) {
        setting.error(format!(
            "`{}` is {}, but must start with `/` and hold no space or any of `?#%{{}}`, as in `/orders`",
            setting.name,
            setting.shown()
        ));
        return None;
    }
    Some(path.into())
}

/// A response whose body is this JSON text.
pub(crate) fn json(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Full::new(text.into()).boxed_unsync());
    *response.status_mut() = status;
    let media_type = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, media_type);
    response
}

/// A response with `{"error": cause}`. A 503 also says when to try again.
pub(crate) fn refusal(status: StatusCode, cause: &str) -> Response<Body> {
    let mut response = json(status, serde_json::json!({"error": cause}).to_string());
    if status == StatusCode::SERVICE_UNAVAILABLE {
        let seconds = HeaderValue::from_static("1");
        response.headers_mut().insert(RETRY_AFTER, seconds);
    }
    response
}

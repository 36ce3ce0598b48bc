//! One client: its request, and the body that never ends.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::unfold;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::time::timeout;

use super::backlog::CHUNK_BYTES;
use super::hub::Hub;
use crate::http::server::{Body, Handler, RequestBody, Wire, authorized, refusal, unauthorized};

const HEARTBEAT: Bytes = Bytes::from_static(b": heartbeat\n\n");
/// Asks nginx to pass each event on at once.
const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// Turns requests into clients of a hub.
pub(super) struct Door(pub Arc<Hub>);

impl Handler for Door {
    fn handle(&self, request: Request<RequestBody>) -> BoxFuture<'static, Response<Body>> {
        Box::pin(ready(self.answer(&request)))
    }
}

impl Door {
    fn answer(&self, request: &Request<RequestBody>) -> Response<Body> {
        let hub = self.0.clone();
        if let Some(key) = &hub.options.api_key
            && !authorized(request.headers(), key.expose())
        {
            return unauthorized();
        }
        let (&Method::GET, Some(wire)) = (request.method(), request.extensions().get::<Wire>())
        else {
            let mut response = refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "this is a stream of events; use GET",
            );
            response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("GET"));
            return response;
        };
        let last_id = request
            .headers()
            .get("last-event-id")
            .map(HeaderValue::as_bytes);
        let stream = match hub.join(wire.clone(), last_id.filter(|id| !id.is_empty())) {
            Ok((client, missed)) => Stream {
                hub,
                missed,
                client,
                wire: wire.clone(),
                unsent: Bytes::new(),
                end: None,
                is_writing: false,
            },
            Err(cause) => return refusal(StatusCode::SERVICE_UNAVAILABLE, cause),
        };
        let frames = unfold(stream, async |mut stream| {
            Some((Ok(Frame::data(stream.next_chunk().await?)), stream))
        });
        let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
        let headers = [
            (CONTENT_TYPE, "text/event-stream"),
            (CACHE_CONTROL, "no-store"),
            (ACCEL_BUFFERING, "no"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// Gives the server one chunk at a time, and the next only when the socket has taken that.
struct Stream {
    hub: Arc<Hub>,
    client: u64,
    wire: Wire,
    /// What it catches up on first.
    missed: VecDeque<Bytes>,
    unsent: Bytes,
    /// The position after `unsent`, unless that is a heartbeat or was missed.
    end: Option<u64>,
    is_writing: bool,
}

impl Stream {
    async fn next_chunk(&mut self) -> Option<Bytes> {
        if self.is_writing {
            self.wire.flushed().await;
            self.hub
                .written(self.client, self.end.take_if(|_| self.unsent.is_empty()));
        }
        if self.unsent.is_empty() {
            self.unsent = self.missed.pop_front().unwrap_or_default();
        }
        if self.unsent.is_empty() {
            (self.unsent, self.end) = match timeout(
                self.hub.options.heartbeat_interval,
                self.hub.next(self.client),
            )
            .await
            {
                Ok(events) => events.map(|(events, end)| (events, Some(end)))?,
                Err(_) => (HEARTBEAT, None),
            };
        }
        self.hub.writing(self.client);
        self.wire.forget_flushes();
        self.is_writing = true;
        Some(self.unsent.split_to(self.unsent.len().min(CHUNK_BYTES)))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.hub.leave(self.client);
    }
}

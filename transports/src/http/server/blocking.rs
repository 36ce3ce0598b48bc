//! Serving blocking code, such as the admin API, on an address of its own.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::{Body as _, Frame};
use shardbridge_core::ports::settings::HttpSettings;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;

use super::{Body, Handler, Listener, Mount, RequestBody, Reservation, authorized, refusal, tls};
use crate::edge;

/// Each has a thread. Streams are counted apart, so that they cannot keep a health check out.
const CALLS_MAX: usize = 16;
const STREAMS_MAX: usize = 16;
const CHUNK_BYTES_MAX: usize = 64 << 10;
const HEADERS_MAX: usize = 128;

/// A request without its body.
pub struct Head {
    /// Such as `GET`, which also stands for `HEAD`.
    pub method: String,
    /// The levels of its path, decoded.
    pub path: Vec<String>,
    /// The pairs of its query, decoded.
    pub query: Vec<(String, String)>,
    headers: HeaderMap,
}

impl Head {
    /// The values of a header, whose name is given in lower case. One that is no text is empty.
    pub fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers
            .get_all(name)
            .into_iter()
            .map(|value| value.to_str().unwrap_or_default())
    }

    /// Whether it carries `key`, as `X-API-Key` or as a bearer token.
    pub fn is_authorized(&self, key: &str) -> bool {
        authorized(&self.headers, key)
    }
}

/// A response.
pub struct Reply {
    /// Its status code.
    pub status: u16,
    /// Its headers, with their names in lower case.
    pub headers: Vec<(&'static str, &'static str)>,
    /// Its body.
    pub content: Content,
}

/// The body of a [`Reply`].
pub enum Content {
    /// All of it.
    Whole(Vec<u8>),
    /// What writes it, on a thread of its own.
    Streamed(Box<dyn FnOnce(Stream) + Send>),
}

/// The way to a client. A write blocks while the client is behind, and fails once it has gone.
#[derive(Clone)]
pub struct Stream(mpsc::Sender<Bytes>);

impl Stream {
    /// Whether the client has gone.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES_MAX)];
        let sent = self.0.blocking_send(Bytes::copy_from_slice(chunk));
        sent.map(|()| chunk.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Answers every request to one address.
pub trait Service: Send + Sync + 'static {
    /// Answers or refuses at once, or gives the most bytes of body to read. It must not block.
    fn screen(&self, head: &Head) -> Result<usize, Reply>;

    /// Answers a request that has passed. It may block.
    fn answer(&self, head: &Head, body: &[u8]) -> Reply;
}

/// Keeps a [`Service`] served.
pub struct Serving(#[expect(dead_code, reason = "it is held for its drop")] Mount);

/// An address and its settings, checked before there is anything to serve.
pub struct Server {
    _reservation: Reservation,
    listener: Listener,
}

impl Server {
    /// For the reserved address, with the TLS and the limits of the `http` section.
    pub fn new(reservation: Reservation, settings: &HttpSettings) -> Result<Self, String> {
        let listener = Listener {
            settings: HttpSettings {
                listen_addr: reservation.address(),
                ..settings.clone()
            },
            tls: settings.tls.as_ref().map(tls::acceptor).transpose()?,
            max_headers: HEADERS_MAX,
        };
        Ok(Self {
            _reservation: reservation,
            listener,
        })
    }

    /// Serves `service` until the result is dropped.
    pub fn serve(self, service: impl Service) -> Result<Serving, String> {
        let host = Host {
            service,
            read_timeout: self.listener.settings.read_timeout,
            calls: Arc::new(Semaphore::new(CALLS_MAX)),
            streams: Arc::new(Semaphore::new(STREAMS_MAX)),
        };
        let _on_the_edge = edge::runtime()?.enter();
        let mounted = super::socket::mount(&self.listener, "*", Arc::new(Arc::new(host)));
        mounted.map(Serving).map_err(|down| down.cause)
    }
}

struct Host<S> {
    service: S,
    read_timeout: std::time::Duration,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

impl<S: Service> Handler for Arc<Host<S>> {
    fn handle(&self, request: Request<RequestBody>) -> BoxFuture<'static, Response<Body>> {
        self.clone().call(request).boxed()
    }
}

impl<S: Service> Host<S> {
    async fn call(self: Arc<Self>, request: Request<RequestBody>) -> Response<Body> {
        let (parts, body) = request.into_parts();
        let decode = |level| {
            percent_encoding::percent_decode_str(level)
                .decode_utf8_lossy()
                .into_owned()
        };
        let head = Head {
            method: if parts.method == Method::HEAD {
                Method::GET
            } else {
                parts.method
            }
            .to_string(),
            path: parts.uri.path().split('/').skip(1).map(decode).collect(),
            query: url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            headers: parts.headers,
        };
        let body_bytes_max = match self.service.screen(&head) {
            Ok(limit) => limit,
            Err(reply) => return self.respond(reply),
        };
        let too_large = || {
            let cause = format!("the body exceeds the {body_bytes_max} bytes that this path takes");
            refusal(StatusCode::PAYLOAD_TOO_LARGE, &cause)
        };
        if body.size_hint().lower() > body_bytes_max as u64 {
            return too_large();
        }
        let Ok(Ok(slot)) =
            tokio::time::timeout(self.read_timeout, self.calls.clone().acquire_owned()).await
        else {
            return refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many requests are under way; try again",
            );
        };
        // A client that may send no body must not hold a slot by promising one.
        let body = match body_bytes_max {
            0 => Ok(Ok(Default::default())),
            limit => {
                tokio::time::timeout(self.read_timeout, Limited::new(body, limit).collect()).await
            }
        };
        let body = match body {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return too_large(),
            Ok(Err(_)) => return refusal(StatusCode::BAD_REQUEST, "the body is cut short"),
            Err(_) => {
                return refusal(
                    StatusCode::REQUEST_TIMEOUT,
                    "the body took longer than `http.read_timeout`",
                );
            }
        };
        let host = self.clone();
        match spawn_blocking(move || (host.service.answer(&head, &body), slot)).await {
            Ok((reply, _)) => self.respond(reply),
            Err(_) => refusal(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the request failed; the log says why",
            ),
        }
    }

    fn respond(&self, reply: Reply) -> Response<Body> {
        let mut response = Response::new(match reply.content {
            Content::Whole(bytes) => Full::new(bytes.into()).boxed_unsync(),
            Content::Streamed(write) => {
                let Ok(slot) = self.streams.clone().try_acquire_owned() else {
                    return refusal(
                        StatusCode::SERVICE_UNAVAILABLE,
                        "too many streams are open; close one",
                    );
                };
                let (out, mut chunks) = mpsc::channel(4);
                spawn_blocking(move || (write(Stream(out)), drop(slot)));
                let frames = futures_util::stream::poll_fn(move |context| {
                    chunks
                        .poll_recv(context)
                        .map(|chunk| Some(Ok(Frame::data(chunk?))))
                });
                StreamBody::new(frames).boxed_unsync()
            }
        });
        *response.status_mut() =
            StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        for (name, value) in reply.headers {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

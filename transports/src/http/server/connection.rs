//! One client's connection, from its handshake to its close.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Mutex;
use std::task::Poll;
use std::time::Duration;

use http::header::EXPECT;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::site::{Mounted, Site};
use super::unread::Unread;
use super::{Body, RequestBody, Wire, refusal};
use crate::edge::lock;

/// The kernel drops a client that takes none of what we write for this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a client may go on sending after its last response.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    Served,
    /// It is beyond `max_connections`, and gets one answer that says so.
    Refused,
}

pub(super) async fn serve(
    mut stream: TcpStream,
    site: &Site,
    admission: Admission,
    open: watch::Receiver<()>,
) {
    // These fail only on a connection that is already lost.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(WRITE_TIMEOUT));
    let listener = &site.listener;
    match &listener.tls {
        None => exchange(&mut stream, site, admission, open).await,
        Some(tls) => match timeout(listener.settings.read_timeout, tls.accept(&mut stream)).await {
            Ok(Ok(secured)) => exchange(secured, site, admission, open).await,
            Ok(Err(error)) => tracing::debug!("an HTTP client failed its TLS handshake: {error}"),
            Err(_) => return,
        },
    }
    // Closing with input unread resets the connection, and a client that is still sending a
    // refused body would never see why.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    site: &Site,
    admission: Admission,
    mut open: watch::Receiver<()>,
) {
    let answered = Mutex::new(None);
    let (wire, unread) = (Wire::default(), Unread::default());
    let service = service_fn(|mut request: Request<Incoming>| {
        if request.method() == Method::GET {
            request.extensions_mut().insert(wire.clone());
        }
        let (unread, answered) = (&unread, &answered);
        async move {
            let is_withheld = request.headers().contains_key(EXPECT);
            let (mut response, mounted) =
                answer(request.map(|body| unread.lend(body)), site, admission).await;
            unread
                .settle(
                    &mut response,
                    is_withheld || admission == Admission::Refused,
                )
                .await;
            *lock(answered) = mounted;
            Ok::<_, Infallible>(response)
        }
    });
    let settings = &site.listener.settings;
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(settings.read_timeout)
            .max_header_size(settings.max_header_bytes)
            .max_buf_size(settings.max_header_bytes)
            .max_headers(site.listener.max_headers)
            .keep_alive(admission == Admission::Served)
            .serve_connection(TokioIo::new(wire.watch(stream)), service)
    );
    let mut closing = pin!(open.changed());
    let mut hung_up = pin!(wire.hung_up());
    let mut is_closing = false;
    let result = std::future::poll_fn(|context| {
        if !is_closing && closing.as_mut().poll(context).is_ready() {
            is_closing = true;
            connection.as_mut().graceful_shutdown();
        }
        if hung_up.as_mut().poll(context).is_ready() {
            return Poll::Ready(Ok(()));
        }
        let progress = connection.as_mut().poll(context);
        // hyper writes a response in the poll that made it, so the process may now end.
        lock(&answered).take();
        progress
    });
    if let Err(error) = result.await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}

/// Also returns what made the response, which keeps its mount from closing too early.
async fn answer(
    request: Request<RequestBody>,
    site: &Site,
    admission: Admission,
) -> (Response<Body>, Option<Mounted>) {
    let unavailable = |cause| (refusal(StatusCode::SERVICE_UNAVAILABLE, cause), None);
    if admission == Admission::Refused {
        return unavailable(
            "too many connections are open; try again, or raise `http.max_connections`",
        );
    }
    let path = std::borrow::Cow::from(percent_decode_str(request.uri().path()));
    match site.find(&path).await {
        Some(Some(mounted)) => (mounted.handler.handle(request).await, Some(mounted)),
        Some(None) => unavailable("this path is not being served now; try again"),
        None => (
            refusal(StatusCode::NOT_FOUND, "nothing is served at this path"),
            None,
        ),
    }
}

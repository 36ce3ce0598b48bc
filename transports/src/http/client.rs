//! A pooling HTTP/1.1 client that follows no redirect and uses no proxy.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower_service::Service;

use crate::edge::lock;
use crate::net::dial::{self, Rota};
use crate::net::{certificate, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below the minute after which common load balancers forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// Clones share their connections, which close with the last of them. It needs a tokio runtime.
#[derive(Clone)]
pub(crate) struct Client {
    pool: legacy::Client<HttpsConnector<Hosts>, Full<Bytes>>,
    connector: HttpsConnector<Hosts>,
    hosts: Hosts,
}

/// Connects to hosts, and remembers which address of each to start from.
#[derive(Clone, Default)]
struct Hosts(Arc<Mutex<HashMap<(String, u16), Rota>>>);

impl Hosts {
    fn rota(&self, uri: &Uri) -> Rota {
        /// Redirects can name any number.
        const HOSTS_MAX: usize = 256;
        let mut rotas = lock(&self.0);
        if rotas.len() > HOSTS_MAX {
            rotas.clear();
        }
        rotas.entry(host_and_port(uri)).or_default().clone()
    }
}

impl Service<Uri> for Hosts {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let ((host, port), first) = (host_and_port(&uri), self.rota(&uri).position());
        Box::pin(async move {
            dial::connect_async(&host, port, first)
                .await
                .map(TokioIo::new)
        })
    }
}

fn host_and_port(uri: &Uri) -> (String, u16) {
    let usual = if uri.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    (
        uri.host().unwrap_or_default().into(),
        uri.port_u16().unwrap_or(usual),
    )
}

/// Why a request got no response. The causes hold nothing of the request.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// Nothing was sent.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The server may have got the request.
    #[error("no answer: {0}")]
    Unanswered(String),
}

impl Client {
    /// Without `tls` it trusts no `https` server.
    pub fn new(tls: Option<Arc<ClientConfig>>) -> Self {
        let hosts = Hosts::default();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.map_or_else(trusting_nobody, Arc::unwrap_or_clone))
            .https_or_http()
            .enable_http1()
            .wrap_connector(hosts.clone());
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT);
        Self {
            pool: builder.build(connector.clone()),
            connector,
            hosts,
        }
    }

    /// One that shows no certificate. It trusts what `tls` does, or else the system's authorities.
    pub fn anonymous(tls: Option<Arc<ClientConfig>>) -> Self {
        let mut config = tls
            .or_else(tls::system_config)
            .map_or_else(trusting_nobody, Arc::unwrap_or_clone);
        config.client_auth_cert_resolver = trusting_nobody().client_auth_cert_resolver;
        Self::new(Some(Arc::new(config)))
    }

    /// Opens a connection, with its TLS handshake, and closes it without a request.
    pub async fn reach(&self, uri: &Uri) -> Result<(), Failure> {
        let (mut connector, attempt) = (self.connector.clone(), self.hosts.rota(uri).attempt());
        let connect = async {
            std::future::poll_fn(|context| connector.poll_ready(context)).await?;
            connector.call(uri.clone()).await
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, connect).await {
            Ok(Ok(_)) => {
                attempt.succeeded();
                Ok(())
            }
            Ok(Err(error)) => Err(Failure::Unreachable(root_cause(&*error))),
            Err(_) => Err(Failure::Unreachable(format!(
                "no answer within {CONNECT_TIMEOUT:?}"
            ))),
        }
    }

    /// Waits for the head of the response, for as long as the caller does. The connection is used
    /// again only if the body is read to its end.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Failure> {
        let attempt = self.hosts.rota(request.uri()).attempt();
        self.pool
            .request(request.map(Full::new))
            .await
            .inspect(|_| attempt.succeeded())
            .map_err(|error| {
                let root = root_cause(&error);
                match error.is_connect() {
                    true => Failure::Unreachable(root),
                    false => Failure::Unanswered(root),
                }
            })
    }
}

/// The first `bytes_max` of a body. It reads on for a while, as that keeps the connection.
pub(crate) async fn read_start(
    mut body: Incoming,
    bytes_max: usize,
    patience: Duration,
) -> Vec<u8> {
    /// A connection is worth no more.
    const READ_BYTES_MAX: usize = 256 << 10;
    let (mut start, mut read_bytes) = (Vec::new(), 0);
    let to_end = async {
        while read_bytes < READ_BYTES_MAX
            && let Some(Ok(frame)) = body.frame().await
        {
            let piece = frame.into_data().unwrap_or_default();
            start.extend(piece.iter().take(bytes_max - start.len()));
            read_bytes += piece.len();
        }
    };
    let _ = tokio::time::timeout(patience, to_end).await;
    start
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().map(tls::describe).unwrap_or_default()
}

/// How long `Retry-After` asks to wait from `now`, if it is there and valid.
pub(crate) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(text.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(now).unwrap_or_default())
}

fn trusting_nobody() -> ClientConfig {
    ClientConfig::builder_with_provider(certificate::provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Tue, 01 Jan 2030 00:00:00 GMT").unwrap();
        for (text, seconds) in [
            ("7", Some(7)),
            ("99999999999999999999999", Some(u64::MAX)),
            ("Tue, 01 Jan 2030 00:01:00 GMT", Some(60)),
            ("Mon, 31 Dec 2029 00:00:00 GMT", Some(0)),
            ("-1", None),
            ("", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(
                retry_after(&headers, now).map(|wait| wait.as_secs()),
                seconds,
                "{text}"
            );
        }
    }
}

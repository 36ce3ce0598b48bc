//! One request, from its headers to its answer.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::{ALLOW, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use shardbridge_core::message::Limits;
use tokio::time::timeout;

use super::Refusal;
use super::body::Bodies;
use super::decode::decode;
use super::intake::{Intake, Submitted};
use super::options::Options;
use super::repeats::Identity;
use crate::edge::unix_ms;
use crate::http::server::{self, Body, Handler, RequestBody};

const METHODS: HeaderValue = HeaderValue::from_static("POST, PUT, PATCH");

/// Answers the requests of one receiver.
pub(super) struct Requests(Arc<Shared>);

struct Shared {
    options: Options,
    limits: Limits,
    bodies: Bodies,
    intake: Arc<Intake>,
}

impl Requests {
    pub fn new(options: Options, limits: Limits, intake: Arc<Intake>) -> Self {
        Self(Arc::new(Shared {
            bodies: Bodies::new(options.body_bytes_max, options.reading_bytes_max),
            options,
            limits,
            intake,
        }))
    }
}

impl Handler for Requests {
    fn handle(&self, request: Request<RequestBody>) -> BoxFuture<'static, Response<Body>> {
        let shared = self.0.clone();
        Box::pin(async move {
            shared
                .answer(request)
                .await
                .unwrap_or_else(Refusal::into_response)
        })
    }
}

impl Shared {
    async fn answer(&self, request: Request<RequestBody>) -> Result<Response<Body>, Refusal> {
        if request.method() == Method::OPTIONS
            && request.headers().contains_key("webhook-request-origin")
        {
            return Ok(handshake());
        }
        if let Some(key) = &self.options.api_key
            && !server::authorized(request.headers(), key.expose())
        {
            return Ok(server::unauthorized());
        }
        if self
            .options
            .auth
            .as_ref()
            .is_some_and(|auth| !auth.has_login(request.headers()))
        {
            let mut response = server::refusal(
                StatusCode::UNAUTHORIZED,
                "the login is missing or wrong; send it as Basic authentication",
            );
            let challenge =
                HeaderValue::from_static(r#"Basic realm="shardbridge", charset="UTF-8""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            return Ok(response);
        }
        if ![Method::POST, Method::PUT, Method::PATCH].contains(request.method()) {
            let mut response =
                server::refusal(StatusCode::METHOD_NOT_ALLOWED, "send messages with POST");
            response.headers_mut().insert(ALLOW, METHODS);
            return Ok(response);
        }
        if let Some(submitted) = self.intake.while_running(self.take(request)).await? {
            self.intake.safe(submitted).await?;
        }
        Ok(server::json(StatusCode::OK, r#"{"status":"accepted"}"#))
    }

    async fn take(&self, request: Request<RequestBody>) -> Result<Option<Submitted>, Refusal> {
        let (head, body) = request.into_parts();
        let too_slow = |_| {
            let cause =
                "the body did not arrive in time; send it faster, or raise `http.read_timeout`";
            Refusal::new(StatusCode::REQUEST_TIMEOUT, cause)
        };
        let reading = timeout(self.options.read_timeout, self.bodies.read(body));
        // The claim lasts until the message counts towards the route's window instead.
        let (body, _claim) = reading.await.map_err(too_slow)??;
        let signed_id = match &self.options.auth {
            Some(auth) => auth.verify(&head.headers, &body, unix_ms() / 1000)?,
            None => None,
        };
        // A signed id comes first, or a captured request could be replayed under a new key.
        let identity = (signed_id.map(str::as_bytes))
            .or_else(|| {
                (head.headers.get("idempotency-key"))
                    .or(head.headers.get("x-dedup-id"))
                    .map(HeaderValue::as_bytes)
            })
            .filter(|key| !key.is_empty())
            .map(|key| Identity::new(key, &body));
        let envelope = decode(&self.options, &head, body, &self.limits)?;
        self.intake.submit(envelope, identity).await
    }
}

/// CloudEvents senders ask whether their events are wanted. It lets nobody in: each event still needs the credentials.
fn handshake() -> Response<Body> {
    let mut response = server::json(StatusCode::OK, "{}");
    let headers = response.headers_mut();
    headers.insert(ALLOW, METHODS);
    headers.insert("webhook-allowed-origin", HeaderValue::from_static("*"));
    headers.insert("webhook-allowed-rate", HeaderValue::from_static("*"));
    response
}

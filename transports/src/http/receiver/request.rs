//! One request, from its headers to its answer.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::ALLOW;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use shardbridge_core::message::Limits;
use tokio::time::timeout;

use super::Refusal;
use super::body::Bodies;
use super::decode::decode;
use super::intake::{Intake, Submitted};
use super::options::Options;
use crate::http::server::{self, Body, Handler, RequestBody};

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
        if let Some(key) = &self.options.api_key
            && !server::authorized(request.headers(), key.expose())
        {
            return Ok(server::unauthorized());
        }
        if request.method() != Method::POST {
            let mut response =
                server::refusal(StatusCode::METHOD_NOT_ALLOWED, "send messages with POST");
            response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("POST"));
            return Ok(response);
        }
        let submitted = self.intake.while_running(self.take(request)).await?;
        self.intake.safe(submitted).await?;
        Ok(server::json(StatusCode::OK, r#"{"status":"accepted"}"#))
    }

    async fn take(&self, request: Request<RequestBody>) -> Result<Submitted, Refusal> {
        let (head, body) = request.into_parts();
        let too_slow = |_| {
            let cause =
                "the body did not arrive in time; send it faster, or raise `http.read_timeout`";
            Refusal::new(StatusCode::REQUEST_TIMEOUT, cause)
        };
        let reading = timeout(self.options.read_timeout, self.bodies.read(body));
        // The claim lasts until the message counts towards the route's window instead.
        let (body, _claim) = reading.await.map_err(too_slow)??;
        let envelope = decode(self.options.format, &head.headers, body, &self.limits)?;
        self.intake.submit(envelope).await
    }
}

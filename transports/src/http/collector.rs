//! Posting to an OpenTelemetry collector, from a thread that may block.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Uri};
use shardbridge_core::ports::settings::Telemetry;

use super::client::{Client, read_start};
use crate::common::blocking::Blocking;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to a collector, which is made again when it is needed.
pub struct Collector {
    uri: Uri,
    headers: HeaderMap,
    client: Client,
    runtime: Blocking,
}

impl Collector {
    /// It connects to nothing yet. The error gives the cause.
    pub fn new(telemetry: &Telemetry) -> Result<Self, String> {
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &telemetry.headers {
            let invalid = || format!("the header {name:?} of `telemetry` is not valid; correct it");
            headers.insert(
                http::HeaderName::try_from(name).map_err(|_| invalid())?,
                value.parse().map_err(|_| invalid())?,
            );
        }
        let is_secure = telemetry.traces_url.starts_with("https:");
        Ok(Self {
            uri: (telemetry.traces_url.parse()).map_err(|error| {
                format!("`telemetry.otlp_endpoint` is no URL ({error}); correct it")
            })?,
            headers,
            client: if is_secure {
                Client::anonymous(None)
            } else {
                Client::new(None)
            },
            runtime: Blocking::new(1).map_err(|error| error.to_string())?,
        })
    }

    /// Posts one request of OTLP's JSON encoding. The error gives the cause.
    pub fn post(&self, json: Bytes) -> Result<(), String> {
        let mut request = Request::new(json);
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.headers.clone();
        self.runtime.run(async {
            let response = (tokio::time::timeout(TIMEOUT, self.client.send(request)).await)
                .map_err(|_| format!("no answer within {TIMEOUT:?}"))?
                .map_err(|failure| failure.to_string())?;
            let status = response.status();
            read_start(response.into_body(), 0, TIMEOUT).await;
            status
                .is_success()
                .then_some(())
                .ok_or_else(|| format!("it answered {status}"))
        })
    }
}

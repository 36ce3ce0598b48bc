//! From a request to a message.

use http::header::CONTENT_ENCODING;
use http::{HeaderMap, StatusCode};
use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Limits, Property, Value};

use super::Refusal;
use super::options::Format;
use crate::common::carrier;

const CREDENTIALS: [&str; 4] = [
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "cookie",
];
/// These describe the connection or the body's framing, and mean nothing beyond this hop.
const FRAMING: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Where a webhook sender addressed the message, which here is where it comes from.
const ADDRESS: &str = "shardbridge.address";
/// Tracing libraries put these on the request, whatever its body is.
const TRACE_CONTEXT: [&str; 2] = ["traceparent", "tracestate"];

pub(super) fn decode(
    format: Format,
    headers: &HeaderMap,
    body: Vec<u8>,
    limits: &Limits,
) -> Result<Envelope, Refusal> {
    let envelope = match format {
        Format::Envelope => from_json(headers, &body)?,
        Format::Raw => from_raw(headers, body),
    };
    // Routing would dead-letter it. A client that is still there is better told.
    limits
        .check(&envelope)
        .map_err(|reason| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason.detail))?;
    Ok(envelope)
}

fn from_json(headers: &HeaderMap, body: &[u8]) -> Result<Envelope, Refusal> {
    let encoding = headers.get(CONTENT_ENCODING);
    if encoding.is_some_and(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity")) {
        let cause = "an envelope cannot be compressed; send it without `Content-Encoding`";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
    }
    let mut envelope = line::parse_posted(body)
        .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string()))?;
    // The two belong together, so a context in the envelope is not mixed with the request's.
    if envelope.header(TRACE_CONTEXT[0]).is_none() {
        for name in TRACE_CONTEXT {
            for value in headers.get_all(name) {
                envelope.push_header(name, Value::text_or_bytes(value.as_bytes()));
            }
        }
    }
    Ok(envelope)
}

fn from_raw(headers: &HeaderMap, body: Vec<u8>) -> Envelope {
    let mut envelope = Envelope::new(body);
    for (name, value) in headers {
        let (name, value) = (name.as_str(), Value::text_or_bytes(value.as_bytes()));
        if CREDENTIALS.contains(&name) || FRAMING.contains(&name) {
            continue;
        }
        match name {
            "content-type" => envelope.set_property(Property::ContentType, value),
            "content-encoding" => envelope.set_property(Property::ContentEncoding, value),
            _ => {}
        }
        if let (ADDRESS, Some(address)) = (name, value.as_str()) {
            envelope.set_source(address);
            continue;
        }
        match carried(name, value) {
            Some((property, value)) => envelope.set_property(property, value),
            None => envelope.push_header(name, value),
        }
    }
    envelope
}

/// The property that a header stands for.
fn carried<'a>(name: &str, value: Value<'a>) -> Option<(Property, Value<'a>)> {
    let property = match name {
        "gobridge.subject" => Property::Subject,
        _ => carrier::property(name.as_bytes())?,
    };
    Some((property, carrier::typed(property, value)?))
}

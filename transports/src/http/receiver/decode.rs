//! From a request to a message.

use std::borrow::Cow;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use shardbridge_core::line;
use shardbridge_core::message::encoding::{DecodeError, Encoding};
use shardbridge_core::message::{Envelope, Limits, Property, Value};

use super::Refusal;
use super::options::{Format, Options};
use crate::common::carrier;
use crate::http::cloud_events;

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
    options: &Options,
    head: &Parts,
    body: Vec<u8>,
    limits: &Limits,
) -> Result<Envelope, Refusal> {
    let headers = &head.headers;
    let content = || decompressed(headers, &body, options.body_bytes_max);
    let posted = match options.format {
        Format::Raw => None,
        Format::Auto => content()
            .ok()
            .and_then(|content| line::recognize_posted(&content)),
        Format::Envelope => Some(
            line::parse_posted(&content()?)
                .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string()))?,
        ),
    };
    let mut envelope = match posted {
        Some(envelope) => with_trace_context(envelope, headers),
        None => {
            let is_event = headers
                .get(CONTENT_TYPE)
                .is_some_and(cloud_events::is_structured);
            let attributes = is_event
                .then(|| content().map(|it| cloud_events::attributes(&it)))
                .transpose()?;
            let mut envelope = from_raw(options, headers, body);
            for (name, value) in attributes
                .into_iter()
                .flatten()
                .take(limits.max_headers + 1)
            {
                if !headers.contains_key(&name) {
                    envelope.push_header(&name, value.as_str());
                }
            }
            envelope
        }
    };
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    for (name, value) in query
        .filter(|(name, _)| !options.withholds(name))
        .take(limits.max_headers + 1)
    {
        envelope.push_header(&format!("query.{name}"), &*value);
    }
    // Routing would dead-letter it. A client that is still there is better told.
    limits
        .check(&envelope)
        .map_err(|reason| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason.detail))?;
    Ok(envelope)
}

/// The body without its `Content-Encoding`.
fn decompressed<'b>(
    headers: &HeaderMap,
    body: &'b [u8],
    bytes_max: usize,
) -> Result<Cow<'b, [u8]>, Refusal> {
    let name = headers
        .get(CONTENT_ENCODING)
        .map(|name| name.to_str().unwrap_or_default());
    let Some(name) = name.filter(|name| !name.eq_ignore_ascii_case("identity")) else {
        return Ok(body.into());
    };
    let encoding = Encoding::of_content_encoding(name).ok_or_else(|| {
        Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "this `Content-Encoding` is not read; use gzip, deflate, zstd or none",
        )
    })?;
    let mut content = Vec::new();
    match encoding.decode(body, bytes_max, &mut content) {
        Ok(()) => Ok(content.into()),
        Err(DecodeError::TooLarge) => Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!(
                "the body unpacks to more than {bytes_max} bytes; send less, or raise the receiver's `max_body_size`"
            ),
        )),
        Err(_) => Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!(
                "the body is not valid {}; compress it, or leave out `Content-Encoding`",
                encoding.name()
            ),
        )),
    }
}

fn with_trace_context(mut envelope: Envelope, headers: &HeaderMap) -> Envelope {
    // The two belong together, so a context in the envelope is not mixed with the request's.
    if envelope.header(TRACE_CONTEXT[0]).is_none() {
        for name in TRACE_CONTEXT {
            for value in headers.get_all(name) {
                envelope.push_header(name, Value::text_or_bytes(value.as_bytes()));
            }
        }
    }
    envelope
}

fn from_raw(options: &Options, headers: &HeaderMap, body: Vec<u8>) -> Envelope {
    let mut envelope = Envelope::new(body);
    for (name, value) in headers {
        let (name, value) = (name.as_str(), Value::text_or_bytes(value.as_bytes()));
        if options.withholds(name) || FRAMING.contains(&name) {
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

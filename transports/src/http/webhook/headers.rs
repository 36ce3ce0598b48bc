//! A message's fields as request headers, none of which may steer the request.

use http::header::{
    CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, MaxSizeReached,
};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};
use shardbridge_core::message::{Envelope, Property, Value};

use crate::common::carrier;
use crate::http::cloud_events;

const SUBJECT: HeaderName = HeaderName::from_static("gobridge.subject");
pub(super) const ADDRESS: HeaderName = HeaderName::from_static("shardbridge.address");

const NAME_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const VALUE_ESCAPES: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// Whether a lower-case name is one of those that frame a request or manage its connection.
pub(super) fn is_framing(name: &str) -> bool {
    matches!(
        name,
        "content-length"
            | "transfer-encoding"
            | "connection"
            | "keep-alive"
            | "te"
            | "trailer"
            | "upgrade"
            | "http2-settings"
            | "expect"
    )
}

/// Whether a server would take the header for a word on who sends the request, or on where it goes.
fn steers(name: &HeaderName) -> bool {
    // Servers in the manner of CGI do not tell these two apart.
    let name = name.as_str().replace('_', "-");
    is_framing(&name)
        || matches!(
            &*name,
            "host" | "authorization" | "x-api-key" | "cookie" | "proxy" | "forwarded" | "x-real-ip"
        )
        || matches!(
            &*name,
            "x-host" | "x-method-override" | "x-original-url" | "x-rewrite-url"
        )
        || ["proxy-", "x-forwarded-", "x-http-method"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// Sets a header unless it is there.
pub(super) fn set_default(
    headers: &mut HeaderMap,
    name: HeaderName,
    value: HeaderValue,
) -> Result<(), MaxSizeReached> {
    if !headers.contains_key(&name) {
        headers.try_insert(name, value)?;
    }
    Ok(())
}

/// Adds what a message has besides its payload, and returns how many fields were adapted. What is
/// in `headers` already wins over a property, and that over a header of the message.
pub(super) fn add(
    headers: &mut HeaderMap,
    envelope: &Envelope,
    address: &[u8],
) -> Result<u64, MaxSizeReached> {
    let mut adapted = 0;
    let address = (!address.is_empty()).then_some((Some(ADDRESS), Value::Text(address)));
    let properties: Vec<_> = envelope
        .properties()
        .map(|(property, value)| (property_name(property, value, headers), value))
        .collect();
    for (name, value) in address.into_iter().chain(properties) {
        match (
            name.filter(|name| !headers.contains_key(name)),
            encode(value),
        ) {
            (Some(name), Some((text, is_exact))) => {
                // A property's type is known to its reader, so only bytes lose theirs.
                adapted += u64::from(!is_exact || matches!(value, Value::Bytes(_)));
                headers.try_insert(name, text)?;
            }
            _ => adapted += 1,
        }
    }
    let mut own = Vec::new();
    // An event's attributes are in its body then, and libraries would take these for binary mode.
    let is_structured = headers
        .get(CONTENT_TYPE)
        .is_some_and(cloud_events::is_structured);
    for (raw_name, value) in envelope.headers() {
        let escaped = || HeaderName::try_from(percent_encode(raw_name, NAME_ESCAPES).to_string());
        let name = HeaderName::from_bytes(raw_name).or_else(|_| escaped()).ok();
        match (
            name.filter(|name| !steers(name) && !headers.contains_key(name) && fits(name, value)),
            encode(value),
        ) {
            (Some(name), _) if is_structured && name.as_str().starts_with(cloud_events::PREFIX) => {
            }
            (Some(name), Some((text, is_exact))) => {
                adapted += u64::from(
                    !is_exact
                        || !matches!(value, Value::Text(_))
                        || name.as_str().len() != raw_name.len(),
                );
                own.push((name, text));
            }
            _ => adapted += 1,
        }
    }
    // Added last, so that a repeated name is not taken for a clash.
    for (name, text) in own {
        headers.try_append(name, text)?;
    }
    Ok(adapted)
}

fn property_name(property: Property, value: Value<'_>, fixed: &HeaderMap) -> Option<HeaderName> {
    let native = match property {
        Property::Subject => return Some(SUBJECT),
        Property::ContentType => Some(CONTENT_TYPE),
        Property::ContentEncoding => Some(CONTENT_ENCODING),
        _ => None,
    };
    native
        .filter(|name| {
            !fixed.contains_key(name)
                && fits(name, value)
                && matches!(value, Value::Text(text) if is_legal(text))
        })
        .or_else(|| [carrier::PREFIX, property.name()].concat().try_into().ok())
}

/// Whether HTTP means by the header what the message does. Brokers' clients put a character set in
/// `content_encoding`, and a word such as `json` in `content_type`.
fn fits(name: &HeaderName, value: Value<'_>) -> bool {
    const CODINGS: [&str; 7] = [
        "br", "compress", "deflate", "gzip", "identity", "x-gzip", "zstd",
    ];
    let is_coding = |coding: &str| {
        CODINGS
            .iter()
            .any(|known| known.eq_ignore_ascii_case(coding.trim()))
    };
    match name.as_str() {
        "content-encoding" => value
            .as_str()
            .is_some_and(|codings| codings.split(',').all(is_coding)),
        "content-type" => value
            .as_str()
            .is_some_and(|media_type| media_type.contains('/')),
        // It is for this client to say which answers it can read.
        "accept-encoding" => false,
        _ => true,
    }
}

/// The value as a header has it, and whether that is its text unchanged.
pub(super) fn encode(value: Value<'_>) -> Option<(HeaderValue, bool)> {
    let mut text = Vec::new();
    value.write_text(&mut text);
    let is_exact = is_legal(&text);
    if !is_exact {
        text = percent_encode(&text, VALUE_ESCAPES).to_string().into();
    }
    Some((text.try_into().ok()?, is_exact))
}

/// Whether a server reads `text` back as it is. It would strip spaces from the ends.
fn is_legal(text: &[u8]) -> bool {
    !text.iter().any(u8::is_ascii_control) && text.trim_ascii().len() == text.len()
}

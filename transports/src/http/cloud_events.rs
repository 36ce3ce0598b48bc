//! CloudEvents in structured mode. Their attributes become the headers of binary mode, so that one rule serves both.

use std::collections::BTreeMap;

use http::HeaderValue;
use serde_json::value::RawValue;

/// Starts the header of each attribute.
pub(super) const PREFIX: &str = "ce-";

/// Whether a body of this `Content-Type` is one event with its attributes.
pub(super) fn is_structured(content_type: &HeaderValue) -> bool {
    let media_type = content_type.as_bytes().split(|byte| *byte == b';').next();
    media_type.is_some_and(|it| {
        it.trim_ascii()
            .eq_ignore_ascii_case(b"application/cloudevents+json")
    })
}

/// The headers that the event would have in binary mode. A body that is no JSON object has none.
pub(super) fn attributes(event: &[u8]) -> Vec<(String, String)> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(event).unwrap_or_default();
    let header = |(name, json): (String, &RawValue)| {
        let is_attribute = name.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && !["data", "datacontenttype"].contains(&name.as_str());
        let text = match json.get().bytes().next().filter(|_| is_attribute)? {
            b'"' => serde_json::from_str(json.get()).ok()?,
            b'{' | b'[' | b'n' => return None,
            _ => json.get().to_owned(),
        };
        Some((format!("{PREFIX}{name}"), text))
    };
    members.into_iter().filter_map(header).collect()
}

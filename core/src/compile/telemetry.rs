//! The `telemetry` section.

use crate::ports::settings::Telemetry;
use crate::syntax::{Key, Section, Setting, Shape};

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::new("otlp_endpoint", Shape::Text, "The collector's URL for OTLP over HTTP, such as `http://localhost:4318`. Without it nothing is traced."),
    Key::new("sample_ratio", Shape::Number, "The share of the messages without a `traceparent` that is traced, from 0 to 1; 1 by default."),
    Key::new("headers", Shape::Any, "Headers for the collector, such as its API key."),
];

const TRACES_PATH: &str = "/v1/traces";

pub(super) fn read(root: &Section<'_>) -> Option<Telemetry> {
    let section = root.section("telemetry").named("telemetry");
    section.check_keys(KEYS);
    let ratio = section.get("sample_ratio");
    let sample_ratio = ratio.and_then(|ratio| ratio.number(0.0..=1.0));
    let headers = section
        .section("headers")
        .entries()
        .filter_map(|header| read_header(&header))
        .collect();
    section.entries().next()?;
    let endpoint = section.require("otlp_endpoint", "http://localhost:4318")?;
    Some(Telemetry {
        traces_url: traces_url(&endpoint)?,
        sample_ratio: sample_ratio.unwrap_or(1.0),
        headers,
    })
}

/// Empty text turns tracing off, so that `${VAR:-}` can decide.
fn traces_url(endpoint: &Setting<'_>) -> Option<String> {
    let url = endpoint.text()?.trim().trim_end_matches('/');
    if url.is_empty() {
        return None;
    }
    let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
    let is_plain = |text: &str, others: &[u8]| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte))
    };
    let is_valid = |rest: &str| {
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = (authority
            .rsplit_once(':')
            .filter(|_| !authority.ends_with(']')))
        .unwrap_or((authority, "80"));
        !host.is_empty()
            && is_plain(host, b"-._[]:")
            && port.parse::<u16>().is_ok()
            && is_plain(path, b"-._~/%:=")
    };
    if !rest.is_some_and(is_valid) {
        endpoint.error("`otlp_endpoint` must be an HTTP or HTTPS URL without a login or a query, such as `http://localhost:4318`");
        return None;
    }
    if url.ends_with(":4317") {
        endpoint.warn(
            "port 4317 is usually OTLP over gRPC, and the router speaks OTLP over HTTP; try 4318",
        );
    }
    Some(format!(
        "{}{TRACES_PATH}",
        url.trim_end_matches(TRACES_PATH)
    ))
}

fn read_header(header: &Setting<'_>) -> Option<(String, String)> {
    let (name, value) = (header.name, header.text()?);
    let is_name = !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if !is_name || value.contains(char::is_control) {
        header.error("a header's name has letters, digits and `-`, and its value is one line");
        return None;
    }
    Some((name.into(), value.into()))
}

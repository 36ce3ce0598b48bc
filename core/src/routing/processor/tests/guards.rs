//! `tenant` and `circuit_breaker`.

use std::time::Duration;

use super::{assert_has, message, outcome, read, with};

fn fate(keys: &str, headers: &str, payload: &str) -> String {
    let line = format!(r#"{{"headers": {{{headers}}}, "payload_text": "{payload}"}}"#);
    outcome(&with(&format!("type: tenant, {keys}")), &mut message(&line))
}

#[test]
fn a_message_passes_only_on_its_tenants_terms() {
    let keys = "tenants: {acme: {max_payload_bytes: 4}, 7: , gone: {active: false}}";
    for (headers, payload) in [
        (r#""x-tenant-id": "acme""#, "1234"),
        (r#""x-tenant-id": 7"#, "12345"),
        (r#""x-tenant-id": 7.0"#, ""),
        ("", "12345"),
    ] {
        assert_eq!(fate(keys, headers, payload), "a", "{headers}");
    }
    for (headers, cause) in [
        (
            r#""x-tenant-id": "acme""#,
            "may send 4 bytes, and the payload has 5",
        ),
        (r#""X-Tenant-Id": "gone""#, "is not `active`"),
        (r#""x-tenant-id": "new""#, "is not among `tenants`"),
        (r#""x-tenant-id": 7.5"#, "neither text nor a whole number"),
    ] {
        let fate = fate(keys, headers, "12345");
        assert_has(&fate, "dead processor_error");
        assert_has(&fate, cause);
    }
}

#[test]
fn a_required_tenant_may_be_anyone_but_not_missing() {
    let keys = "required: true, header: org";
    assert_eq!(fate(keys, r#""org": "any""#, ""), "a");
    for headers in ["", r#""org": """#, r#""org": null"#] {
        assert_has(&fate(keys, headers, ""), "names no tenant");
    }
}

#[test]
fn a_circuit_breaker_sets_the_longest_wait_and_passes_everything() {
    let route =
        with("type: circuit_breaker, reset_timeout: 200ms, failure_threshold: 3, key: subject");
    let (backoff, longest) = (route.policy.backoff, Duration::from_millis(200));
    assert_eq!((backoff.initial, backoff.max), (longest, longest));
    assert_eq!(outcome(&route, &mut message("{}")), "a");
}

#[test]
fn a_mistake_is_named() {
    for (keys, cause) in [
        (
            "type: tenant, header: X-Bridge.tenant",
            "publisher's headers",
        ),
        (
            "type: tenant, tenants: {a: {activ: no}}",
            "did you mean `active`?",
        ),
        ("type: tenant, tenants: [a]", "must be a map"),
        ("type: circuit_breaker, reset_timeout: 0s", "from 1ms"),
    ] {
        let (route, problems) = read(
            &format!("{{id: p, {keys}}}"),
            "processors: [p], bindings: [a]",
        );
        assert!(route.is_none());
        assert_has(&problems, cause);
    }
}

//! `stores.lease`, and the routes that are unsafe on several replicas.

use std::time::Duration;

use shardbridge_core::syntax::Severity::{self, Error, Notice, Warning};

use super::{ROUTE, assert_fails, load_yaml, range, settings};

#[track_caller]
fn expect(yaml: &str, expected: Option<(Severity, &str)>) {
    let diagnostics = load_yaml(yaml).diagnostics;
    let is_expected = match (&diagnostics[..], expected) {
        ([], None) => true,
        ([found], Some((severity, words))) => {
            found.severity == severity
                && found.message.contains(words)
                && !found.message.contains("secret")
        }
        _ => false,
    };
    assert!(
        is_expected,
        "{yaml}\nexpected {expected:?} in {diagnostics:#?}"
    );
}

#[test]
fn each_mistake_draws_one_message_that_names_the_fix_and_no_secret() {
    let many = format!("endpoints: '{}'", "a,".repeat(17));
    let of_options = [
        ("", Error, "`endpoints` is missing"),
        ("endpoint: a", Error, "did you mean `endpoints`"),
        ("endpoints: []", Error, "is empty"),
        ("endpoints: ' , '", Error, "is empty"),
        ("endpoints: {a: secret}", Error, "must be a list"),
        ("endpoints: [[secret]]", Error, "must be text"),
        (&many, Error, "more than 16"),
        (
            "endpoints: [a, 'http://u:secret@b']",
            Error,
            "URL 2 of `endpoints` holds a login",
        ),
        ("endpoints: 'unix://secret'", Error, "unknown scheme"),
        ("endpoints: 'a:secret'", Error, "invalid port"),
        ("endpoints: 'a b'", Error, "is not a URL"),
        ("endpoints: 'a:0'", Error, "no usable host"),
        ("endpoints: 'http://'", Error, "no usable host"),
        ("endpoints: 'http://a/v3?secret'", Error, "after the port"),
        ("endpoints: ['http://a', 'https://b']", Error, "mixes"),
        (
            "endpoints: 'http://a', tls: {ca_cert_file: ca.pem}",
            Error,
            "write `https://`",
        ),
        (
            "endpoints: a, tls: {ca_cert_file: absent.pem}",
            Error,
            "cannot read",
        ),
        (
            "endpoints: a, password: secret",
            Error,
            "both `username` and `password`",
        ),
        (
            "endpoints: a, username: u, pasword: secret",
            Error,
            "did you mean `password`",
        ),
        (
            "endpoints: a, username: u, password: [secret]",
            Error,
            "must be text",
        ),
        (
            "endpoints: a, username: u, password: secret",
            Warning,
            "in the clear",
        ),
        ("endpoints: a, lease_ttl: 1500ms", Error, "whole seconds"),
        ("endpoints: a, lease_ttl: 0s", Error, "from 1s"),
        ("endpoints: a, lease_ttl: 2h", Error, "to 3600s"),
        ("endpoints: a, lease_ttl: 5", Error, "with a unit"),
        ("endpoints: a, path: p", Error, "etcd has no `path`"),
    ]
    .map(|(options, severity, words)| {
        (
            format!("type: etcd, options: {{{options}}}"),
            severity,
            words,
        )
    });
    let of_store = [
        ("type: etcd", Error, "`endpoints` is missing"),
        ("type: etcd, endpoints: a", Error, "move it under `options`"),
        (
            "type: ectd, options: {endpoints: a}",
            Error,
            "did you mean `etcd`",
        ),
        (
            "typ: etcd, options: {endpoints: a}",
            Error,
            "did you mean `type`",
        ),
        (
            "options: {endpoints: a, password: secret}",
            Error,
            "add `type: etcd`",
        ),
        ("options: {lease_ttl: 5s}", Notice, "no effect"),
    ]
    .map(|(store, severity, words)| (store.to_owned(), severity, words));
    for (store, severity, words) in of_options.into_iter().chain(of_store) {
        expect(
            &format!("{ROUTE}stores: {{lease: {{{store}}}}}"),
            Some((severity, words)),
        );
    }
}

#[test]
fn settings_are_equal_when_they_mean_the_same_and_show_no_secret() {
    let with = |options: &str| settings(&format!("{{type: etcd, options: {{{options}}}}}"));
    let plain = with("endpoints: ['http://a:2379', 'http://[::1]:80']");
    assert_eq!(plain.lease_ttl, Duration::from_secs(5));
    assert_eq!(
        plain,
        with("endpoints: 'A, HTTP://[::1]:80/, a:2379', lease_ttl: 5s, username: ''")
    );
    assert_ne!(plain, with("endpoints: 'a, [::1]'"));
    assert_ne!(plain, with("endpoints: 'a, [::1]:80', lease_ttl: 6s"));

    let login = |password| {
        with(&format!(
            "endpoints: localhost, username: u, password: {password}"
        ))
    };
    assert_ne!(login("secret"), login("other"));
    assert!(!format!("{:?}", login("secret")).contains("secret"));
}

#[test]
fn a_call_without_time_asks_no_one() {
    let mut store = super::open(&super::at(&[format!(
        "127.0.0.1:{}",
        shardbridge_tests::free_port()
    )]));
    assert_fails!(
        store.call(&range(""), Duration::ZERO),
        Unavailable,
        "no time to ask"
    );
}

#[test]
fn routes_that_several_replicas_would_run_are_pointed_out() {
    const ETCD: &str = "{type: etcd, options: {endpoints: localhost}}";
    let copies = "its own copy of each message of receiver \"in\"; give session \"from\" `session_mode: exclusive`";
    let drains = "do not own the exclusive session \"to\"";
    let (plain, shared, mixed) = (
        "{topic: a}",
        "{topic: $share/g/a}",
        "{topic: $share/g/a}, {topic: b}",
    );
    for (lease, from, topics, allowed, to, expected) in [
        (
            ETCD,
            "persistent",
            plain,
            false,
            "ephemeral",
            Some((Error, copies)),
        ),
        (
            ETCD,
            "persistent",
            mixed,
            false,
            "exclusive",
            Some((Error, copies)),
        ),
        (
            "{}",
            "persistent",
            plain,
            false,
            "ephemeral",
            Some((Warning, copies)),
        ),
        (ETCD, "persistent", plain, true, "ephemeral", None),
        (ETCD, "persistent", shared, false, "ephemeral", None),
        (ETCD, "exclusive", plain, false, "exclusive", None),
        (
            ETCD,
            "persistent",
            shared,
            false,
            "exclusive",
            Some((Warning, drains)),
        ),
        ("{}", "persistent", shared, false, "exclusive", None),
        ("{}", "persistent", plain, true, "ephemeral", None),
    ] {
        let yaml = format!(
            "stores: {{lease: {lease}}}
sessions:
  - {{id: from, transport: mqtt, session_mode: {from}, options: {{session: {{broker_url: one, client_id: a}}}}}}
  - {{id: to, transport: mqtt, session_mode: {to}, options: {{session: {{broker_url: two, client_id: b}}}}}}
receivers: [{{id: in, session_id: from, topics: [{topics}]}}]
senders: [{{id: out, session_id: to}}]
bindings: [{{id: b, sender_id: out, address: out}}]
routes: [{{id: r, receiver_id: in, bindings: [b], policy: {{allow_unfenced: {allowed}}}}}]"
        );
        expect(&yaml, expected);
    }
}

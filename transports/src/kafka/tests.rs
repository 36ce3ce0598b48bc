use shardbridge_core::syntax::Severity::{Error, Warning};

use crate::common::checking::Parts;

const GOOD: Parts = Parts {
    transport: "kafka",
    session: "brokers: [one]",
    topics: "{topic: orders}",
    receiver: "group_id: router",
    sender: "",
    address: "out",
};

#[test]
fn brokers_and_properties_may_be_written_as_for_other_clients() {
    for session in [
        "brokers: ['a:9092', '[::1]:9093']",
        "brokers: 'a:9092, b:9092'",
        "brokers: ['PLAINTEXT://a:9092'], properties: {acks: -1, linger.ms: 20, enable.idempotence: true, compression.type: zstd}",
        "brokers: ['SASL_SSL://a:9093'], tls: {enable: true}, sasl: {mechanism: scram_sha_512, username: u, password: 123}",
    ] {
        Parts { session, ..GOOD }.expect(None);
    }
}

#[test]
fn a_property_that_would_break_a_promise_is_refused_under_each_of_its_names() {
    for property in [
        "acks: 1",
        "request.required.acks: 0",
        "topic.acks: 1",
        "enable.idempotence: false",
        "enable.auto.offset.store: true",
        "auto.offset.reset: latest",
        "topic.auto.offset.reset: end",
        "isolation.level: read_uncommitted",
        "delivery.timeout.ms: 1000",
        "retries: 3",
        "max.in.flight.requests.per.connection: 6",
        "ssl.endpoint.identification.algorithm: none",
        "sasl.password: hunter2",
    ] {
        let session = &format!("brokers: [one], properties: {{{property}}}");
        Parts { session, ..GOOD }.expect(Some((Error, "cannot be set so")));
    }
}

#[test]
#[rustfmt::skip]
fn each_mistake_draws_one_message_that_names_the_fix_and_no_secret() {
    for (parts, severity, words) in [
        (Parts { session: "", ..GOOD }, Error, "`options.session.brokers` is missing"),
        (Parts { session: "brokers: ['u:hunter2@one']", ..GOOD }, Error, "under `sasl`"),
        (Parts { session: "brokers: ['SSL://one']", ..GOOD }, Error, "add `tls"),
        (Parts { session: "brokers: [one], properties: {ssl.key.pasword: hunter2}", ..GOOD }, Error, "No such configuration property"),
        (Parts { session: "brokers: [one], sasl: {mechanism: GSSAPI, username: u, password: hunter2}", ..GOOD }, Error, "must be `PLAIN`"),
        (Parts { session: "brokers: [one], sasl: {mechanism: PLAIN, username: u, password: hunter2}", ..GOOD }, Warning, "shows the password"),
        (Parts { topics: "", ..GOOD }, Error, "needs `topics`"),
        (Parts { topics: "{topic: 'orders.*'}", ..GOOD }, Error, "no wildcards"),
        (Parts { receiver: "", ..GOOD }, Error, "group_id"),
        (Parts { sender: "key: $.customer", ..GOOD }, Error, "{$.customer}"),
        (Parts { address: "a/b", ..GOOD }, Error, "1 to 249"),
        (Parts { address: "..", ..GOOD }, Error, "1 to 249"),
    ] {
        parts.expect(Some((severity, words)));
    }
}

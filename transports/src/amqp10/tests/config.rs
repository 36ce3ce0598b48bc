//! Options, and the links that they plan.

use std::any::Any;
use std::path::Path;

use shardbridge_core::compile::{self, Loaded};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::syntax::Severity::{self, Error, Notice, Warning};

use crate::amqp10::connection::{Broker, Login};
use crate::amqp10::hooks::Standard;
use crate::amqp10::source::Inlet;

#[derive(Clone, Copy)]
struct Config<'a> {
    session: &'a str,
    receiver: &'a str,
    sender: &'a str,
    address: &'a str,
}

const CONFIG: Config<'_> = Config {
    session: "address: 'amqp://broker'",
    receiver: "address: /queues/in",
    sender: "",
    address: "/queues/out",
};

impl Config<'_> {
    fn load(self) -> Loaded {
        let Self {
            session,
            receiver,
            sender,
            address,
        } = self;
        let yaml = format!(
            "sessions: [{{id: s, transport: amqp10, options: {{session: {{{session}}}}}}}]\n\
             receivers: [{{id: in, session_id: s, options: {{receiver: {{{receiver}}}}}}}]\n\
             senders: [{{id: out, session_id: s, options: {{sender: {{{sender}}}}}}}]\n\
             bindings: [{{id: b, sender_id: out, address: '{address}'}}]\n\
             routes: [{{id: r, receiver_id: in, bindings: [b]}}]\n"
        );
        let extensions = Extensions::with_transports(crate::built_in());
        compile::load(
            Path::new("bridge.yaml"),
            yaml.as_bytes(),
            &extensions,
            &|_| None,
        )
    }

    fn broker_and_credit(self) -> (Broker, u32) {
        let Loaded { plan, diagnostics } = self.load();
        assert_eq!(diagnostics, []);
        let links = plan.unwrap().links;
        let connector: &dyn Any = &*links[0].connector;
        let inlet: &Inlet<Standard> = connector.downcast_ref().unwrap();
        (Broker::clone(&inlet.broker), inlet.link_credit)
    }

    #[track_caller]
    fn says_only(self, severity: Severity, words: &str) {
        let diagnostics = self.load().diagnostics;
        let [only] = &diagnostics[..] else {
            panic!("{words}: {diagnostics:?}");
        };
        assert!(
            only.severity == severity && only.message.contains(words),
            "{only:?}"
        );
        assert!(!only.message.contains("secret"), "{only:?}");
    }
}

fn plain(username: &str, password: &str) -> Login {
    Login::Plain {
        username: username.into(),
        password: password.into(),
    }
}

#[test]
fn the_defaults_are_an_anonymous_login_on_the_standard_port() {
    let (broker, credit) = CONFIG.broker_and_credit();
    assert_eq!((broker.to_string().as_str(), credit), ("broker:5672", 1024));
    assert!(broker.login == Login::Anonymous && broker.tls.is_none());
}

#[test]
fn credentials_come_from_the_url_unless_set_beside_it() {
    for (session, login) in [
        ("address: 'amqp://a%40b:c%2F@[::1]:1/'", plain("a@b", "c/")),
        (
            "address: 'amqp://a:b@[::1]:1', password: 123",
            plain("a", "123"),
        ),
        ("address: 'amqp://[::1]:1', username: u", plain("u", "")),
    ] {
        let (broker, _) = Config { session, ..CONFIG }.broker_and_credit();
        assert!(broker.login == login, "{session}");
        assert_eq!(broker.to_string(), "[::1]:1");
    }
}

#[test]
fn a_virtual_host_is_asked_for_as_rabbitmq_expects() {
    let session = "address: 'amqp://broker', vhost: production";
    let (broker, _) = Config { session, ..CONFIG }.broker_and_credit();
    assert_eq!(broker.hostname, "vhost:production");
}

#[test]
fn a_bad_session_is_explained_without_its_password() {
    for (session, words) in [
        ("username: u", "`options.session.address` is missing"),
        ("address: 'u:secret@broker'", "must start with `amqp://`"),
        ("address: 'amqp://u:secret/x@broker'", "is not a URL"),
        ("address: 'amqp://u:1/secret@broker'", "after its host"),
        ("address: 'amqp://u:secret@broker:0'", "the port 0"),
        ("address: 'amqp://b', tls: {enable: true}", "`amqps://`"),
        (
            "address: 'amqp://b', password: secret",
            "needs a `username`",
        ),
        (
            "address: 'amqp://b', sasl_mechanism: plain",
            "needs a `username`",
        ),
        ("address: 'amqp://u:secret%00@b'", "no NUL"),
        (
            "address: 'amqp://b', sasl_mechanism: external",
            "`tls.cert_file`",
        ),
        ("address: 'amqp://b', sasl_mechanism: gssapi", "anonymous"),
        ("address: 'amqp://b', connect_timeout: 0s", "is 0"),
        ("address: 'amqp://b', idle_timeout: 1ms", "under a second"),
    ] {
        Config { session, ..CONFIG }.says_only(Error, words);
    }
    let session = "address: 'amqp://u:secret@b', sasl_mechanism: anonymous";
    Config { session, ..CONFIG }.says_only(Warning, "only `plain`");
}

#[test]
fn a_bad_receiver_is_explained() {
    for (receiver, severity, words) in [
        ("link_credit: 1", Error, "address` is missing"),
        ("address: ''", Error, "is empty"),
        ("address: q, link_credit: 0", Error, "link_credit"),
        (
            "address: q, durability_mode: 2",
            Notice,
            "`routing: multicast`",
        ),
        ("address: 'topic://t'", Warning, "is lost"),
        (
            "address: 'topic://t', subscription_name: s, durability_mode: 0",
            Warning,
            "is lost",
        ),
        ("address: q, routing: multicast", Warning, "is lost"),
    ] {
        Config { receiver, ..CONFIG }.says_only(severity, words);
    }
}

#[test]
fn a_sender_with_an_address_takes_no_other() {
    let sender = "address: /queues/own";
    Config { sender, ..CONFIG }.says_only(Error, "only to \"/queues/own\"");
    for address in ["", "/queues/own", "/queues/{name}"] {
        Config {
            sender,
            address,
            ..CONFIG
        }
        .broker_and_credit();
    }
    Config {
        address: "",
        ..CONFIG
    }
    .says_only(Error, "address");
    Config {
        address: &"q".repeat(2049),
        ..CONFIG
    }
    .says_only(Error, "limit of 2048");
}

#[test]
fn gobridge_options_load() {
    let Loaded { plan, diagnostics } = Config {
        session: "address: 'amqp://b', container_id: one, connect_timeout: 30s, idle_timeout: 2m, \
                  reconnect_delay: 1s, max_frame_size: 65536, sasl_mechanism: plain, username: u, \
                  password: p, allow_insecure_plain: true",
        receiver: "address: 'queue://orders', link_credit: 20, durability_mode: 0, routing: 0",
        sender: "address: 'topic://events', timeout: 30s, durable: true, routing: multicast",
        address: "events",
    }
    .load();
    let severities: Vec<_> = diagnostics.iter().map(|said| said.severity).collect();
    assert_eq!(severities, [Notice; 4], "{diagnostics:?}");
    assert!(plan.is_some());
}

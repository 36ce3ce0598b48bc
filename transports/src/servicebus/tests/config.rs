//! Options.

use std::any::Any;
use std::path::Path;

use shardbridge_core::compile::{self, Loaded};
use shardbridge_core::plan::PlannedLink;
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::syntax::Severity::{Error, Notice};

use super::STRING;
use crate::amqp10::source::Inlet;
use crate::servicebus::entity;
use crate::servicebus::profile::Bus;

fn config(receiver: &str, sender: &str, address: &str) -> Loaded {
    let yaml = format!(
        "receivers: [{{id: in, transport: servicebus, options: {{{receiver}}}}}]\n\
         senders: [{{id: out, transport: servicebus, options: {{{sender}}}}}]\n\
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

/// With `more` at the end of the connection string.
fn connection(more: &str) -> String {
    format!("connection: {{connection_string: '{STRING};UseDevelopmentEmulator=true{more}'}}")
}

fn receiver(more: &str, keys: &str) -> Loaded {
    let options = format!("{}, receiver: {{{keys}}}", connection(more));
    config(&options, &connection(""), "out")
}

fn sender(more: &str, keys: &str, address: &str) -> Loaded {
    let options = format!("{}, sender: {{{keys}}}", connection(more));
    config(&connection(";EntityPath=in"), &options, address)
}

fn connected(options: &str) -> Loaded {
    config(&connection(";EntityPath=in"), options, "out")
}

fn inlet(links: &[PlannedLink]) -> &Inlet<Bus> {
    let mut connectors = links.iter().map(|link| &*link.connector as &dyn Any);
    connectors.find_map(|any| any.downcast_ref()).unwrap()
}

#[test]
fn each_mistake_draws_one_message_that_names_the_fix_and_no_secret() {
    let beside = |keys: &str| connected(&connection("").replace("'}", &format!("', {keys}}}")));
    let long = "s".repeat(129);
    let signed = "Endpoint=sb://h;SharedAccessSignature=SharedAccessSignature sr=a&sig=secret&se=1;UseDevelopmentEmulator=true";
    #[rustfmt::skip]
    let cases = [
        (connected(""), Error, "needs a `connection_string`"),
        (connected("connection: {}"), Error, "needs a `connection_string`"),
        (connected("connection: {connection_string: secret}"), Error, "no `=` in its part 1"),
        (connected(&format!("connection: {{conection_string: '{STRING}'}}")), Error, "did you mean"),
        (connected(&format!("connection: '{STRING}'")), Error, "`connection`"),
        (connected(&format!("connection: {{connection_string: '{signed}'}}")), Notice, "cannot be renewed"),
        (beside("client_secret: secret"), Error, "would not be used"),
        (beside("namespace: ns"), Error, "keep one"),
        (connected("connection: {connection_string: 'Endpoint=sb://h'}"), Error, "no `SharedAccessKey`"),
        (connected("connection: {namespace: ns}"), Error, "needs `tenant_id`"),
        (connected("connection: {namespace: ns, client_id: a, client_secret: secret}"), Error, "needs `tenant_id`"),
        (connected("connection: {namespace: 'a;SharedAccessKey=secret', use_managed_identity: true}"), Error, "must be a host"),
        (connected("connection: {namespace: ns, use_managed_identity: true, client_secret: secret}"), Error, "remove one"),
        (connected("connection: {namespace: ns, use_managed_identity: true, authority_host: 'http://example.com'}"), Error, "loopback only"),
        (beside("insecure_skip_verify: true"), Error, "always verified"),
        (beside("token_lifetime: 1s"), Error, "from 2s to 24h"),
        (beside("tls: {ca_cert_file: ca.pem}"), Error, "means no TLS"),
        (receiver("", ""), Error, "needs `queue_name`, or `topic_name`"),
        (receiver("", "topic_name: t"), Error, "add `subscription_name`"),
        (receiver("", "queue_name: q, subscription_name: s"), Error, "a queue has no subscriptions"),
        (receiver("", "queue_name: q, topic_name: t"), Error, "keep one"),
        (receiver("", "queue_name: 'a b'"), Error, "up to 260 letters"),
        (receiver("", "queue_name: 'q;SharedAccessKey=secret'"), Error, "has a `;`"),
        (receiver("", "topic_name: t, subscription_name: a/b"), Error, "up to 50 letters"),
        (receiver(";EntityPath=other", "queue_name: q"), Error, "differs from"),
        (receiver("", "queue_name: q, sub_queue: dead"), Error, "deadletter"),
        (receiver("", "queue_name: q, receive_mode: ReceiveAndDelete"), Notice, "only `PeekLock`"),
        (receiver("", "queue_name: q, use_sessions: true, sub_queue: deadletter"), Error, "has no sessions"),
        (receiver("", "queue_name: q, prefetch_count: 0"), Error, "from 1 to 5000"),
        (receiver("", "queue_name: q, lock_duration: 30s"), Notice, "when its lock ends"),
        (sender("", "", ""), Error, "no entity is named"),
        (sender("", "", "$cbs"), Error, "up to 260 letters"),
        (sender("", "", "t/subscriptions/s"), Error, "name its topic"),
        (sender(";EntityPath=t/Subscriptions/s", "", ""), Error, "set `topic_name`"),
        (sender("", &format!("default_session_id: {long}"), "q"), Error, "up to 128"),
    ];
    for (loaded, severity, words) in cases {
        let [diagnostic] = &loaded.diagnostics[..] else {
            panic!("{words}: {:#?}", loaded.diagnostics);
        };
        assert_eq!(diagnostic.severity, severity, "{diagnostic}");
        let message = diagnostic.message.replace("client_secret", "");
        assert!(
            message.contains(words) && !message.contains("secret"),
            "{diagnostic}"
        );
    }
}

#[test]
fn the_options_and_the_entity_path_make_a_receivers_path() {
    #[rustfmt::skip]
    let cases = [
        ("", "queue_name: eu/orders, receive_mode: peeklock, sub_queue: ''", "eu/orders"),
        ("", "topic_name: t, subscription_name: s", "t/Subscriptions/s"),
        ("", "queue_name: q, sub_queue: DeadLetter", "q/$DeadLetterQueue"),
        (";EntityPath=q", "", "q"),
        (";EntityPath=Q", "queue_name: q", "q"),
        (";EntityPath=t", "subscription_name: s", "t/Subscriptions/s"),
        (";EntityPath=t/Subscriptions/s", "", "t/Subscriptions/s"),
    ];
    for (more, keys, path) in cases {
        let loaded = receiver(more, keys);
        assert_eq!(loaded.diagnostics, []);
        let links = loaded.plan.unwrap().links;
        assert_eq!(inlet(&links).address, path);
    }
}

#[test]
fn only_an_emulator_goes_without_tls() {
    for (more, port, has_tls) in [
        ("", 5671, true),
        (";UseDevelopmentEmulator=true", 5672, false),
    ] {
        let options = format!("connection: {{connection_string: '{STRING};EntityPath=q{more}'}}");
        let links = config(&options, &connection(""), "out").plan.unwrap().links;
        let broker = &inlet(&links).broker;
        assert_eq!(
            (&*broker.host, broker.port, broker.tls.is_some()),
            ("ns.example", port, has_tls)
        );
    }
}

#[test]
fn a_name_from_a_message_leads_to_no_other_node() {
    for name in ["q", "eu/orders.v2_a-1", &"q".repeat(260)] {
        assert!(entity::is_name(name), "{name}");
    }
    #[rustfmt::skip]
    let names = ["", "/q", "q/", "a//b", "a/../b", "q/$management", "t/SUBSCRIPTIONS/s", "a?b", "amqps://h/q", "å", &"q".repeat(261)];
    for name in names {
        assert!(!entity::is_name(name), "{name}");
    }
}

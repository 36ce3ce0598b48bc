//! Options, and the links that they plan.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use amq_protocol::types::AMQPValue;
use shardbridge_core::compile::{self, Loaded};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::syntax::Severity::{Error, Notice, Warning};

use crate::amqp091::Blueprint;
use crate::amqp091::options::ReceiverOptions;

#[derive(Clone, Copy)]
struct Config<'a> {
    session: &'a str,
    receiver: &'a str,
    sender: &'a str,
    address: &'a str,
}

const CONFIG: Config<'_> = Config {
    session: "broker_url: 'amqp://user:secret@rabbit'",
    receiver: "options: {receiver: {queue_name: in}}",
    sender: "",
    address: "out",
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
            "sessions: [{{id: s, transport: amqp091, options: {{session: {{{session}}}}}}}]\n\
             receivers: [{{id: in, session_id: s, {receiver}}}]\n\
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

    fn receiving(self) -> Blueprint<Arc<ReceiverOptions>> {
        let Loaded { plan, diagnostics } = self.load();
        assert_eq!(diagnostics, []);
        let links = plan.unwrap().links;
        let connector: &dyn Any = &*links[0].connector;
        connector.downcast_ref().cloned().unwrap()
    }
}

#[test]
fn each_mistake_draws_one_message_that_names_the_fix_and_no_secret() {
    let session = |session| Config { session, ..CONFIG };
    let receiver = |receiver| Config { receiver, ..CONFIG };
    let sender = |sender| Config { sender, ..CONFIG };
    let long = "k".repeat(256);
    let long_exchange = format!("exchange: {long}");
    let subscriptions = [
        "routing_key: k",
        "exchange: e, exchange_type: header",
        "exchange: amq.match, arguments: {x-match: some}",
        "exchange: e, arguments: {x-match: any}",
        "exchange: e, arguments: {n: 9223372036854775808}",
        "exchange: e, arguments: [a]",
        "durable: false",
    ]
    .map(|keys| format!("topics: [{{topic: q, options: {{subscription: {{{keys}}}}}}}]"));
    for (config, severity, words) in [
        (session(""), Error, "amqp://localhost:5672"),
        (
            session("broker_url: 'tcp://u:secret@h'"),
            Error,
            "`amqp://`",
        ),
        (
            session("broker_url: 'amqp://u:1/secret@h'"),
            Error,
            "percent-encoded",
        ),
        (
            session("broker_url: 'amqp://u:secret@h:99999'"),
            Error,
            "invalid port",
        ),
        (
            session("broker_url: 'amqp://h?password=secret'"),
            Error,
            "query",
        ),
        (
            session("broker_url: 'amqp://h', tls: {enable: true}"),
            Error,
            "`amqps://`",
        ),
        (
            session("broker_url: 'amqp://h', heartbeat: 500ms"),
            Error,
            "whole seconds",
        ),
        (
            session("broker_url: 'amqp://h', reconnect_delay: 1s"),
            Notice,
            "ignored",
        ),
        (receiver(""), Error, "queue_name"),
        (
            receiver("options: {receiver: {queue_name: ''}}"),
            Error,
            "name a queue",
        ),
        (
            receiver("options: {receiver: {queue_nam: q}}"),
            Error,
            "did you mean",
        ),
        (
            receiver("options: {receiver: {queue_name: q, prefetch_count: 65536}}"),
            Error,
            "0 to 65535",
        ),
        (
            receiver("options: {receiver: {queue_name: q, auto_ack: true}}"),
            Error,
            "lose",
        ),
        (receiver(&subscriptions[0]), Error, "needs an `exchange`"),
        (receiver(&subscriptions[1]), Error, "did you mean `headers`"),
        (receiver(&subscriptions[2]), Error, "any-with-x"),
        (
            receiver(&subscriptions[3]),
            Warning,
            "exchange_type: headers",
        ),
        (receiver(&subscriptions[4]), Error, "whole number"),
        (receiver(&subscriptions[5]), Error, "a map"),
        (receiver(&subscriptions[6]), Warning, "lost"),
        (sender(&long_exchange), Error, "allows 255"),
        (sender("exchange_type: topic"), Error, "default exchange"),
        (sender("mandatory: false"), Warning, "lost"),
        (sender("delivery_mode: transient"), Warning, "lost"),
        (
            Config {
                address: "",
                ..CONFIG
            },
            Error,
            "queue's name",
        ),
        (
            Config {
                address: &long,
                ..CONFIG
            },
            Error,
            "allows 255",
        ),
    ] {
        let diagnostics = config.load().diagnostics;
        let [only] = &diagnostics[..] else {
            panic!("{words}: {diagnostics:#?}");
        };
        assert!(
            only.message.contains(words) && !only.message.contains("secret"),
            "{only}"
        );
        assert_eq!(only.severity, severity, "{only}");
    }
}

#[test]
fn the_login_comes_from_the_url_unless_a_key_gives_it() {
    for (session, expected) in [
        ("broker_url: 'amqp://h/'", "guest guest h:5672 /"),
        (
            "broker_url: 'amqp://a%40b:p%2F@[::1]:1/%2Fv'",
            "a@b p/ [::1]:1 /v",
        ),
        (
            "broker_url: 'amqp://a:b@h/v', username: c, password: 007, vhost: w",
            "c 007 h:5672 w",
        ),
    ] {
        let broker = Config { session, ..CONFIG }.receiving().broker;
        let found = format!(
            "{} {} {broker} {}",
            broker.username, broker.password, broker.vhost
        );
        assert_eq!(found, expected);
    }
}

#[test]
fn a_queue_named_several_times_has_every_binding_and_one_consumer() {
    let receiver = "options: {receiver: {queue_name: q}}, topics: [\
        {topic: q, options: {subscription: {exchange: e}}},\
        {topic: q, options: {subscription: {exchange: amq.match, arguments: {a: 5, b: '5', c: null, d: 5.0}}}}]";
    let options = Config { receiver, ..CONFIG }.receiving().options;
    assert_eq!(
        (&options.queues[..], options.prefetch_count),
        (&["q".into()][..], 1024)
    );
    let [(queue, Some(by_key)), (_, Some(by_headers))] = &options.declarations[..] else {
        panic!("{:?}", options.declarations);
    };
    assert!(queue.traits.durable);
    assert_eq!(by_key.routing_key.as_str(), "q");
    let expected = [
        AMQPValue::LongLongInt(5),
        AMQPValue::LongString("5".into()),
        AMQPValue::Void,
        AMQPValue::Double(5.0),
    ];
    assert!(by_headers.arguments.inner().values().eq(&expected));
}

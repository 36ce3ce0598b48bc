//! Options.

use std::any::Any;
use std::path::Path;

use shardbridge_core::compile::{self, Loaded};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::syntax::Severity::{Error, Notice};

use crate::sqs::options::ReceiverOptions;

const NAMED: &str = "queue_name: q";

fn config(receiver: &str, sender: &str, address: &str) -> Loaded {
    let yaml = format!(
        "receivers: [{{id: in, transport: sqs, options: {{{receiver}}}}}]\n\
         senders: [{{id: out, transport: sqs, options: {{{sender}}}}}]\n\
         bindings: [{{id: b, sender_id: out, address: '{address}'}}]\n\
         routes: [{{id: r, receiver_id: in, bindings: [b]}}]\n"
    );
    compile::load(
        Path::new("bridge.yaml"),
        yaml.as_bytes(),
        &Extensions::with_transports(crate::built_in()),
        &|_| None,
    )
}

#[test]
fn each_mistake_draws_one_message_that_names_the_fix_and_no_secret() {
    let receiver = |options: &str| config(options, "", "out");
    let sender = |options: &str, address| config(NAMED, options, address);
    assert_eq!(
        sender(
            "queue_name: out, endpoint: '', delay_seconds: 2m",
            "any/thing"
        )
        .diagnostics,
        []
    );
    for (loaded, severity, words) in [
        (receiver(""), Error, "needs `queue_url` or `queue_name`"),
        (receiver("queue_nam: q"), Error, "did you mean `queue_name`"),
        (receiver("queue_name: a.b"), Error, "up to 80 letters"),
        (
            receiver("queue_name: q, queue_url: 'http://h/1/q'"),
            Error,
            "keep one",
        ),
        (
            receiver("queue_url: 'arn:aws:sqs:eu-west-1:1:q'"),
            Error,
            "HTTPS URL",
        ),
        (
            receiver("queue_url: 'http://u:secret@h/1/q'"),
            Error,
            "without a login",
        ),
        (
            receiver("queue_url: 'http://h/'"),
            Error,
            "must end in the queue's name",
        ),
        (
            receiver("queue_url: 'https://sqs.eu-west-1.amazonaws.com/1/q', region: us-east-1"),
            Error,
            "remove `region`",
        ),
        (
            receiver("queue_name: q, endpoint: 'localhost:4566'"),
            Error,
            "http://localhost:4566",
        ),
        (
            receiver("queue_name: q, wait_time_seconds: 21"),
            Error,
            "from 0 to 20",
        ),
        (
            receiver("queue_name: q, visibility_timeout: 1500ms"),
            Error,
            "whole seconds",
        ),
        (
            receiver("queue_name: q, visibility_timeout: 13h"),
            Error,
            "to 43200",
        ),
        (
            receiver("queue_name: q, auto_extend: true"),
            Notice,
            "always extended",
        ),
        (
            sender(
                "profile: p, access_key_id: a, secret_access_key: secret",
                "out",
            ),
            Error,
            "keep one",
        ),
        (
            receiver("queue_name: q, queue_tags: {a: b}"),
            Error,
            "keep one",
        ),
        (receiver("queue_tags: {}"), Error, "needs a tag"),
        (
            receiver("queue_name: q, queue_name_prefix: q"),
            Error,
            "add `queue_tags`",
        ),
        (sender("", ""), Error, "no queue is named"),
        (sender("", "a/b"), Error, "up to 80 letters"),
        (
            sender("queue_name: o.fifo, delay_seconds: 1", ""),
            Error,
            "set the delay on the queue",
        ),
        (
            sender("delay_seconds: 1", "o.fifo"),
            Error,
            "set the delay on the queue",
        ),
        (sender("message_group_id: a b", "out"), Error, "no space"),
        (
            sender("max_message_bytes: 2MiB", "out"),
            Error,
            "a size from",
        ),
    ] {
        let [diagnostic] = &loaded.diagnostics[..] else {
            panic!("{words}: {:#?}", loaded.diagnostics);
        };
        assert_eq!(diagnostic.severity, severity, "{diagnostic}");
        assert!(
            diagnostic.message.contains(words) && !diagnostic.message.contains("secret"),
            "{diagnostic}"
        );
    }
}

#[test]
fn a_queue_url_gives_the_region_and_any_unusual_endpoint() {
    for (origin, region, is_endpoint) in [
        (
            "https://sqs.us-west-1.amazonaws.com",
            Some("us-west-1"),
            false,
        ),
        (
            "https://sqs.cn-north-1.amazonaws.com.cn",
            Some("cn-north-1"),
            false,
        ),
        (
            "https://eu-west-1.queue.amazonaws.com",
            Some("eu-west-1"),
            false,
        ),
        (
            "https://sqs-fips.us-east-2.amazonaws.com",
            Some("us-east-2"),
            true,
        ),
        (
            "https://vpce-1.sqs.eu-west-1.vpce.amazonaws.com",
            Some("eu-west-1"),
            true,
        ),
        ("http://127.0.0.1:4566", None, true),
    ] {
        let plan = config(&format!("queue_url: '{origin}/1/q/'"), "", "out")
            .plan
            .unwrap();
        let options = plan
            .links
            .iter()
            .find_map(|link| (&*link.connector as &dyn Any).downcast_ref::<ReceiverOptions>())
            .unwrap();
        assert_eq!(options.service.region.as_deref(), region);
        assert_eq!(
            options.service.endpoint.as_deref(),
            is_endpoint.then_some(origin)
        );
        assert_eq!(options.queue.url, Some(format!("{origin}/1/q")));
    }
}

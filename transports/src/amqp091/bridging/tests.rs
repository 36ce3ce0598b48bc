//! What bridges on RabbitMQ compile to, and what is refused. Nothing connects.

use std::path::Path;

use shardbridge_core::bridges::Destination;
use shardbridge_core::compile::{Inputs, Loaded, load_with};
use shardbridge_core::routing::extension::Extensions;

use crate::amqp091::private_queue::{self, PrivateQueue};

fn load(sides: &str, file: &str) -> Loaded {
    let yaml = format!(
        "bridge: {{id: r}}\n\
         sessions: [{{id: s, transport: amqp091, options: {{session: {{broker_url: 'amqp://127.0.0.1'}}}}}}]\n\
         bridges: {{{}}}\n",
        sides.replace('{', "{session_id: s, ")
    );
    let inputs = Inputs {
        read: &|_| Ok(file.into()),
        retiring: &[],
        included: None,
    };
    let extensions = Extensions::with_transports(crate::built_in());
    load_with(
        Path::new("f.yaml"),
        yaml.as_bytes(),
        &extensions,
        &|_| None,
        inputs,
    )
}

/// The names and the entries are stored, at the broker and in the ledger, so they never change.
#[test]
fn each_source_that_is_copied_has_one_private_queue_in_the_ledger() {
    let loaded = load(
        "topics: {}, queues: {exchange: to apps, exchange_type: topic}",
        "[topic:A.>]\nqueue=X\nqueue=Y\n[queue:B.*]\ntopic=X\n[queue:C]\ntopic=X\n[queue:D]\ntopic=X consume=true",
    );
    assert_eq!(loaded.diagnostics, []);
    let links = loaded.plan.unwrap().links;
    let holdings = links.iter().filter_map(|link| link.connector.holdings());
    let entries: Vec<_> = holdings.flat_map(|held| held.entries).collect();
    let expected = [
        "topic:A.> shardbridge/r/topic:A.> A.*.# amq.topic",
        "queue:B.* shardbridge/r/queue:B.* B.* to apps",
        "queue:C shardbridge/r/queue:C C to apps",
    ];
    assert_eq!(entries, expected);
    for entry in expected {
        assert_eq!(PrivateQueue::from_entry(entry).unwrap().entry(), entry);
    }
    for foreign in ["t/#", "queue:C orders C amq.direct"] {
        assert!(PrivateQueue::from_entry(foreign).is_err(), "{foreign}");
    }
}

#[test]
fn long_names_give_private_queues_that_fit_and_differ() {
    let [first, second] = ["a", "b"].map(|end| {
        let source = Destination::parse(&format!("topic:{}{end}", "é".repeat(124)));
        private_queue::name("r", &source.unwrap())
    });
    assert!(first != second && first.len() <= 255, "{first}");
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    let long = format!("[topic:{}]\ntopic=B", "é".repeat(128));
    for (sides, file, reason) in [
        ("queues: {}", "[queue:A]\nqueue=B", "gives no second copy"),
        (
            "queues: {}",
            "[queue:A.*]\nqueue=B consume=true",
            "only through a topic exchange",
        ),
        (
            "queues: {exchange: amq.direct}",
            "[queue:A.>]\nqueue=B",
            "only through a topic exchange",
        ),
        (
            "queues: {}",
            "[queue:A]\nqueue=amq.B consume=true",
            "start with `amq.`",
        ),
        (
            "queues: {exchange: amq.fanout}",
            "",
            "need a direct or topic exchange",
        ),
        (
            "queues: {exchange: amq.direct, exchange_type: topic}",
            "",
            "has the type direct",
        ),
        (
            "topics: {exchange: ''}",
            "",
            "which the default exchange is not",
        ),
        ("topics: {}", &long, "has 256 bytes"),
    ] {
        let Loaded { plan, diagnostics } = load(sides, file);
        assert!(
            plan.is_none()
                && matches!(&diagnostics[..], [only] if only.to_string().contains(reason)),
            "{sides}: {diagnostics:#?}"
        );
    }
}

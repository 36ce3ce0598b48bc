//! A webhook's batches.

use serde_json::{Value, json};
use shardbridge_tests::Router;
use shardbridge_tests::http::{Response, Webhook};

use super::{config, feed, finish, numbered};

fn start(webhook: &Webhook, batch: Value) -> Router {
    Router::new(config(json!({"url": webhook.url("/"), "batch": batch})).address("out")).started()
}

fn elements(webhook: &Webhook) -> Vec<u64> {
    let accepted = webhook.accepted();
    (accepted.iter())
        .flat_map(|request| serde_json::from_value::<Vec<u64>>(request.json()).unwrap())
        .collect()
}

#[test]
fn batches_keep_the_order_and_their_size() {
    let webhook = Webhook::start();
    let mut router = start(&webhook, json!({"max_messages": 100, "max_wait": "1s"}));

    feed(&mut router, numbered(1000, 3));
    finish(&mut router);

    assert_eq!(elements(&webhook), Vec::from_iter(0..1000));
    let sizes = Vec::from_iter(
        webhook
            .requests()
            .iter()
            .map(|it| it.json().as_array().unwrap().len()),
    );
    assert_eq!(sizes.iter().max(), Some(&100));
}

#[test]
fn only_the_message_that_spoils_a_batch_is_dead_lettered() {
    for status in [400, 422, 500] {
        let webhook = Webhook::start();
        webhook.answer_with(move |request| {
            let is_spoilt = request.json().as_array().unwrap().contains(&json!(13));
            Some(Response::new(if is_spoilt { status } else { 200 }))
        });
        let mut router = start(&webhook, json!({"max_messages": 16}));

        feed(&mut router, numbered(400, 1));
        finish(&mut router);

        assert_eq!(
            elements(&webhook),
            Vec::from_iter((0..400).filter(|number| *number != 13))
        );
        assert_eq!(router.dead_letters().len(), 1);
    }
}

#[test]
fn a_payload_cannot_add_a_line() {
    let webhook = Webhook::start();
    let mut router = start(&webhook, json!({"format": "lines"}));

    feed(
        &mut router,
        ["{\n\"a\": 1\n}", "one\ntwo", "text"].map(|text| json!({"payload_text": text})),
    );
    finish(&mut router);

    let bodies = String::from_iter(webhook.accepted().iter().map(|it| it.text()));
    assert_eq!(bodies, "{ \"a\": 1 }\ntext\n");
    assert_eq!(router.dead_letters().len(), 1);
}

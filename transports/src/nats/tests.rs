use shardbridge_core::syntax::Severity::{Error, Warning};

use crate::common::checking::Parts;

const GOOD: Parts = Parts {
    transport: "nats",
    session: "url: 'nats://one'",
    topics: "{topic: 'orders.>'}",
    receiver: "durable: router",
    sender: "",
    address: "out",
};

#[test]
#[rustfmt::skip]
fn each_mistake_draws_one_message_that_names_the_fix_and_no_secret() {
    Parts { session: "url: 'one:4222, nats://two'", ..GOOD }.expect(None);
    let long = "s".repeat(4000);
    for (parts, severity, words) in [
        (Parts { session: "", ..GOOD }, Error, "url"),
        (Parts { session: "url: 'http://u:hunter2@one'", ..GOOD }, Error, "must start with `nats://`"),
        (Parts { session: "url: 'nats://u:hunter2@one', token: hunter2", ..GOOD }, Error, "more than one login"),
        (Parts { session: "url: one, password: hunter2", ..GOOD }, Error, "go together"),
        (Parts { session: "url: one, credentials: absent.creds", ..GOOD }, Error, "cannot read"),
        (Parts { session: "url: one, credentials: '-----BEGIN hunter2'", ..GOOD }, Error, "takes the path"),
        (Parts { topics: "", ..GOOD }, Error, "needs `topics` or a `stream`"),
        (Parts { topics: "{topic: a}, {topic: b}", ..GOOD }, Error, "one subject"),
        (Parts { topics: "{topic: 'orders/#'}", ..GOOD }, Error, "wildcards are `*` and `>`"),
        (Parts { topics: "{topic: 'a.>.b'}", ..GOOD }, Error, "last level"),
        (Parts { receiver: "", ..GOOD }, Error, "durable"),
        (Parts { receiver: "durable: a.b", ..GOOD }, Error, "no space"),
        (Parts { receiver: "jetstream: false, queue_group: g", ..GOOD }, Warning, "can lose messages"),
        (Parts { sender: "jetstream: false", ..GOOD }, Warning, "can lose messages"),
        (Parts { address: "a b", ..GOOD }, Error, "no space"),
        (Parts { address: "a..b", ..GOOD }, Error, "no empty level"),
        (Parts { address: "a.*", ..GOOD }, Error, "for subscriptions"),
        (Parts { address: "$JS.API.STREAM.DELETE.ORDERS", ..GOOD }, Error, "server's own"),
        (Parts { address: &long, ..GOOD }, Error, "3,900"),
    ] {
        parts.expect(Some((severity, words)));
    }
}

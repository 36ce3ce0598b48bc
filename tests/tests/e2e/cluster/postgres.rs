//! Leases in PostgreSQL.

use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::postgres::Postgres;
use shardbridge_tests::{Config, Router, Signal, wait_until};

use super::rig::{KEYS, rising_tokens};
use crate::rig::{assert_in_order_per_key, numbered};

#[test]
fn a_session_outlives_a_frozen_owner_a_killed_one_and_the_primary() {
    let (broker, mut primary) = (Mosquitto::start(), Postgres::start());
    let standby = primary.add_standby();
    let (publisher, subscriber) = (broker.client(), broker.client().subscribed_to("out/#"));
    let config = Config::mqtt_to_mqtt(&broker.url(), &broker.url())
        .holding()
        .set("sessions.source.session_mode", "exclusive")
        .set(
            "stores.lease",
            Postgres::lease_store(&[&primary, &standby], "3s"),
        );
    let replica =
        |name: &str| Router::new(config.clone().set("bridge.instance_id", name)).started();
    let pass = |round: usize| {
        let numbers = round * 50..(round + 1) * 50;
        publisher.publish_all(numbered(numbers.clone(), KEYS));
        subscriber.wait_for_numbers(numbers);
    };
    let cluster =
        |router: &Router| router.succeed(&["status", "--json"]).json_lines()[0]["cluster"].clone();

    let mut a = replica("a");
    a.process().wait_for_log("\"source\": connected");
    wait_until("the owner to subscribe", || {
        a.succeed(&["subscriptions", "list"])
            .stdout
            .contains("current")
    });
    a.wait_until_ready();
    let mut b = replica("b");
    pass(0);
    assert_eq!(cluster(&b)["store"], "postgres");

    a.process().pause();
    pass(1);
    a.process().signal(Signal::CONT);
    wait_until("the old owner to see the new one", || {
        cluster(&a)["sessions"][0]["owner"] == "b"
    });

    primary.crash();
    wait_until("the owner to miss the database", || {
        cluster(&b)["store_error"].is_string()
    });
    standby.sql("SELECT pg_promote()");
    pass(2);

    b.kill();
    pass(3);

    let received = subscriber.wait_for_numbers(0..200);
    assert_in_order_per_key(&received);
    assert!(rising_tokens(&received).len() >= 3);
}

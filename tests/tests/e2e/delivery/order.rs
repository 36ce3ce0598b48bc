//! What one connection delivered reaches each binding in that order, across topics.

use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::Kind;
use shardbridge_tests::{Flow, Router};

use crate::rig::{Rig, assert_in_order, numbered};

#[test]
fn order_holds_across_topics_and_shards() {
    for connections in ["single", "per_shard"] {
        let rig = Rig::start();
        let config = rig.config().set("sessions.target.connections", connections);
        let _router = Router::new(config).shards(4).started();

        rig.publisher.publish_all(numbered(0..3000, 400));

        assert_in_order(&rig.subscriber.wait_for_numbers(0..3000));
    }
}

#[test]
fn order_holds_through_the_outbox_and_a_restart_with_other_shards() {
    for mode in ["auto", "shared_outbox"] {
        let rig = Rig::start();
        let config = rig.config().set("routes.main.delivery_mode", mode);
        let mut router = Router::new(config).shards(4).started();
        rig.build_backlog(numbered(0..800, 400));
        router.kill();
        let _router = router.shards(3).started();
        rig.build_backlog(numbered(800..1600, 400));

        rig.target.heal();
        rig.publisher.publish_all(numbered(1600..2400, 400));

        assert_in_order(&rig.subscriber.wait_for_numbers(0..2400));
    }
}

#[test]
fn order_holds_across_a_reload_of_the_ordering_and_the_mode() {
    for [before, after] in [
        ["auto", "direct_hold"],
        ["direct_hold", "shared_outbox"],
        ["shared_outbox", "auto"],
    ] {
        let rig = Rig::start();
        let config = |mode, ordering| {
            (rig.config().set("routes.main.delivery_mode", mode))
                .set("routes.main.ordering", ordering)
        };
        let router = Router::new(config(before, "strict")).shards(4).started();
        rig.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
        rig.target.set_flow(ToServer, Flow::Stall);
        rig.publisher.publish_all(numbered(0..200, 3));
        rig.wait_for_source_publishes(200);

        router.write_config(config(after, "pipelined"));
        router.succeed(&["reload"]);
        rig.publisher.publish_all(numbered(200..400, 3));
        rig.wait_for_source_publishes(400);
        rig.target.heal();

        assert_in_order(&rig.subscriber.wait_for_numbers(0..400));
    }
}

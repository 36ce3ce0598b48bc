//! The two ways of `docs/guide/cluster.md` to drain the data directory of a host that is gone.

use std::fs;

use serde_json::json;
use shardbridge_tests::etcd::Etcd;
use shardbridge_tests::{Config, Router, wait_until};

use crate::rig::{Rig, Traffic};

const TRAFFIC: Traffic = Traffic {
    keys: 8,
    payload_bytes: 100,
};
const BACKLOG: usize = 500;

#[test]
fn a_rescued_outbox_drains_as_a_replica_or_on_its_own() {
    let (rig, etcd) = (Rig::start(), Etcd::start());
    let config = (rig.config().through_outbox())
        .set("stores.lease", etcd.lease_store("5s"))
        .set("sessions.source.session_mode", "exclusive")
        .set("sessions.target.session_mode", "exclusive");
    let mut lost = Router::new(&config).started();
    rig.build_backlog(TRAFFIC.messages(0..BACKLOG));
    lost.kill();
    rig.target.heal();
    let _survivor = Router::new(&config).started();
    let rescued = |config: &Config| {
        let router = Router::new(config).shards(1);
        let outbox = router.directory().join("shardbridge-data/outbox");
        fs::create_dir_all(&outbox).unwrap();
        for file in lost.outbox_files() {
            fs::copy(&file, outbox.join(file.file_name().unwrap())).unwrap();
        }
        router.succeed(&["store", "check"]);
        router
    };

    let mut replica = rescued(&config).started();
    TRAFFIC.assert_intact_and_in_order(&rig.subscriber.wait_for_numbers(0..BACKLOG));
    wait_until("the outbox to be empty", || {
        replica.succeed(&["status", "--json"]).json_lines()[0]["in_outbox"] == 0
    });
    replica.stop();

    let subscriber = rig.broker.client().subscribed_to("out/#");
    let alone = (rig.config().through_outbox())
        .remove("sessions.source")
        .set("receivers.in", json!({"id": "in", "transport": "stdio"}))
        .session("target", "client_id", "rescue");
    let log = rescued(&alone).succeed(&["run"]).stderr;
    assert!(log.contains("in_outbox=0"), "{log}");
    TRAFFIC.assert_intact_and_in_order(&subscriber.wait_for_numbers(0..BACKLOG));
}

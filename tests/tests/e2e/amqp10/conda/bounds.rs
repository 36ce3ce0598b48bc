//! What stays bounded: memory under pushback, and sessions.

use std::time::Duration;

use shardbridge_tests::amqp10::{data, numbered, with_header};
use shardbridge_tests::rabbitmq::unique_name;
use shardbridge_tests::{Router, holds_for};

use crate::amqp10::rig::Rig;

const MIB: usize = 1 << 20;

#[test]
fn large_messages_on_credit_meant_for_small_ones_wait_on_disk() {
    let (rig, count) = (Rig::conda(), 192);
    let config = rig.config().set("bridge.memory_budget", "8MiB");
    let mut router = Router::new(config).started();
    rig.send_numbered(0..100);
    rig.wait_for_depth(&rig.target, 100);
    rig.manager.delete_queue(&rig.target);
    let resident_bytes_max = router.process().resident_bytes() + 56 * MIB as u64;

    rig.send((0..count).map(|number| data(vec![number as u8; MIB / 2])));

    router.process().wait_for_log("stalled");
    holds_for(Duration::from_millis(500), "memory stays low", || {
        router.process().resident_bytes() < resident_bytes_max
    });
    rig.manager.declare_queue(&rig.target, Default::default());
    let mut received = rig.manager.subscribe(&rig.target).wait_for_messages(count);
    received.sort_by_key(|message| message.payload[0]);
    for (number, message) in received.iter().enumerate() {
        assert!(message.payload == vec![number as u8; MIB / 2], "{number}");
    }
    rig.assert_settled(&mut router);
}

#[test]
fn more_addresses_than_the_broker_allows_sessions_all_get_their_messages() {
    let (rig, exchange) = (Rig::conda(), unique_name("exchange"));
    rig.manager.declare_exchange(&exchange, "fanout");
    (rig.manager).bind(&rig.target, &exchange, "", Default::default());
    let address = format!("/exchanges/{exchange}/{{key}}");
    let mut router = Router::new(rig.config().address(&address)).started();

    rig.send((0..200).map(|number| with_header(numbered(number), "key", number as u32 % 100)));

    rig.wait_for_depth(&rig.target, 200);
    rig.assert_settled(&mut router);
    assert_eq!(rig.manager.ready_count(&rig.target), 200);
    assert!(!router.process().log().contains("keeps trying"));
}

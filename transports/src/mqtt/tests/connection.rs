//! Dialling, pinging, subscribing and closing.

use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::{Packet, RetainForwardRule};
use shardbridge_core::ports::{LinkSetup, LinkState};

use super::rig::{CONFIG, Config, Rig, publish, seconds, setup};
use crate::mqtt::codec::control::{DISCONNECT, PINGREQ, ack};
use crate::mqtt::codec::kind::{PINGRESP, PUBACK};

#[test]
fn every_broker_is_tried_before_the_wait_doubles_up_to_its_limit() {
    let mut rig = Config {
        login: "broker_urls: [one, 'two:1884'], client_id: c",
        session: "protocol_version: v5",
        ..CONFIG
    }
    .open();
    let mut waits = Vec::new();
    for _ in 0..20 {
        waits.push(rig.await_dial().as_millis());
        rig.hang_up();
    }
    assert_eq!(
        rig.machine.dialed[..3],
        ["one:1883", "two:1884", "one:1883"]
    );
    assert!(
        waits[1] == 0 && (80..=100).contains(&waits[2]) && (160..=200).contains(&waits[4]),
        "{waits:?}"
    );
    assert!((8000..=10_000).contains(&waits[18]), "{waits:?}");
}

#[test]
fn a_failure_to_connect_names_its_cause() {
    for (answer, words) in [
        (&b"\x20\x03\0\x86\0"[..], "bad user name or password"),
        (b"\x20\x02\0\x01", "`protocol_version`"),
        (b"\x20\x08\0\x87\x05\x1f\0\x02\x1b[", r#"(0x87): "\u{1b}[""#),
        (b"HTTP/1.1 400", "not MQTT"),
        (b"\x20\x06\0\0\x03\x21\0\0", "limit to zero"),
        (b"", "no answer within 10s"),
    ] {
        let mut rig = Config {
            session: "protocol_version: v5",
            ..CONFIG
        }
        .open();
        rig.run();
        rig.feed(answer);
        rig.pass(seconds(10));
        assert!(
            rig.cause().contains(words) && rig.cause().contains("one:1883"),
            "{}",
            rig.cause()
        );
    }
}

#[test]
fn being_evicted_again_and_again_backs_off() {
    let mut rig = CONFIG.up();
    let waits = [(); 7].map(|()| {
        rig.feed(b"\xe0\x01\x8e");
        assert!(rig.cause().contains("another client uses this `client_id`"));
        let wait = rig.await_dial();
        rig.connect(true, &[]);
        rig.pass(seconds(20));
        wait
    });
    assert!(
        waits[0] >= Duration::from_millis(800) && waits[6] >= seconds(24),
        "{waits:?}"
    );
}

#[test]
fn pings_follow_the_brokers_keep_alive_and_silence_ends_the_connection() {
    let mut rig = CONFIG.open();
    rig.connect(false, &[0x13, 0, 4]);
    rig.grant();
    for _ in 0..5 {
        rig.pass(seconds(3));
        assert_eq!(rig.bytes(), PINGREQ);
        rig.feed(&[PINGRESP, 0]);
    }
    rig.pass(seconds(7));
    assert!(rig.cause().contains("did not answer a ping"));
}

#[test]
fn it_subscribes_after_every_connect_and_asks_for_retained_values_only_if_the_session_may_be_new() {
    use RetainForwardRule::{Never, OnNewSubscribe};
    let mut rig = CONFIG.open();
    let rule = |rig: &mut super::rig::Rig, session_present| {
        rig.connect(session_present, &[]);
        assert_ne!(rig.link.state(), LinkState::Up);
        let rule = rig.grant().remove(0).filters.remove(0).retain_forward_rule;
        assert_eq!(rig.link.state(), LinkState::Up);
        rig.hang_up();
        rule
    };
    assert_eq!(
        [true, true, false, true].map(|session_present| rule(&mut rig, session_present)),
        [OnNewSubscribe, Never, OnNewSubscribe, Never]
    );
    // The CONNACK that said "no session" is lost, and the next finds that empty session present.
    rig.await_dial();
    rig.hang_up();
    assert_eq!(rule(&mut rig, true), OnNewSubscribe);
}

#[test]
fn subscriptions_keep_the_retain_flag_replay_nothing_and_spare_shares_no_local() {
    let receivers = &["{topic: in/#}, {topic: $share/g/in/#}"];
    let mut rig = Config {
        session: "no_local: true",
        receivers,
        ..CONFIG
    }
    .open();
    rig.connect(true, &[]);
    let filters: Vec<_> = rig
        .grant()
        .into_iter()
        .flat_map(|subscribe| subscribe.filters)
        .collect();
    assert!(
        filters
            .iter()
            .map(|filter| (&*filter.path, filter.nolocal))
            .eq([("$share/g/in/#", false), ("in/#", true)])
    );
    for filter in filters {
        assert!(
            filter.preserve_retain
                && filter.retain_forward_rule == RetainForwardRule::OnNewSubscribe
        );
    }
}

#[test]
fn more_filters_than_packet_ids_are_all_subscribed_to() {
    let topics: String = (0..600)
        .map(|index| format!("{{topic: in/{index}}},"))
        .collect();
    let mut rig = Config {
        receivers: &[&topics],
        ..CONFIG
    }
    .open();
    rig.connect(false, &[]);
    assert_eq!([(); 4].map(|()| rig.grant().len()), [255, 255, 90, 0]);
    assert_eq!(rig.link.state(), LinkState::Up);
}

#[test]
fn a_refused_subscription_is_visible_and_asked_for_again() {
    let mut rig = Config {
        session: "keep_alive: 0",
        ..CONFIG
    }
    .open();
    rig.connect(false, &[]);
    rig.answer_subscribes(0x87);
    rig.pass(seconds(5));
    assert!(
        rig.cause().contains("\"in/#\": not authorized"),
        "{}",
        rig.cause()
    );
    assert_eq!(rig.grant().len(), 1);
    assert_eq!(
        (rig.link.state(), rig.machine.dialed.len()),
        (LinkState::Up, 1)
    );
    rig.hang_up();
    rig.connect(false, &[]);
    rig.pass(seconds(30));
    assert!(rig.cause().contains("did not answer a SUBSCRIBE"));
}

#[test]
fn a_link_that_only_sends_leaves_the_session_and_its_messages_be() {
    let mut rig = Rig::new(
        CONFIG.links().remove(0),
        LinkSetup {
            receive: false,
            ..setup()
        },
    );
    rig.run();
    assert!(matches!(&rig.packets()[..], [Packet::Connect(connect, ..)] if !connect.clean_start));
    rig.feed(b"\x20\x03\x01\0\0");
    rig.feed(&publish("in/a", 1, 1, &vec![0; 3 << 20], None));
    assert_eq!(rig.link.state(), LinkState::Up);
    assert!(rig.bytes().is_empty() && rig.arrivals.is_empty());
    assert!(rig.machine.to_link.is_empty() && rig.machine.files.is_empty());
}

#[test]
fn closing_writes_the_last_acks_and_waits_for_the_broker_to_hang_up() {
    for broker_hangs_up in [true, false] {
        let mut rig = CONFIG.up();
        rig.feed(&publish("in/a", 1, 9, b"", None));
        rig.link.acknowledge(rig.arrivals[0].receipt);
        rig.link.close();
        rig.feed(b"\x62\x02\0\x01");
        assert_eq!(rig.bytes(), [&ack(PUBACK, 9)[..], &DISCONNECT].concat());
        assert!(rig.machine.is_open);
        if broker_hangs_up {
            rig.hang_up()
        } else {
            rig.pass(seconds(2))
        }
        assert_eq!(
            (rig.link.state(), rig.machine.is_open),
            (LinkState::Closed, false)
        );
    }
}

#[test]
fn a_broker_that_asks_without_reading_cannot_grow_the_output() {
    let mut rig = CONFIG.up();
    rig.machine.write_credit = Some(0);
    rig.feed(&b"\x62\x02\0\x01".repeat(300_000));
    assert!(rig.cause().contains("does not read"));
}

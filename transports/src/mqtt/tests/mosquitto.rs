//! What the link does only for a Mosquitto: it keeps up with the socket, and reads the count of drops.

use rumqttc::v5::mqttbytes::v5::Packet;
use shardbridge_core::ports::LinkState;

use super::rig::{CONFIG, Config, Rig, publish, seconds};
use crate::mqtt::drops::TOPIC;

/// The CONNACK properties of a stock Mosquitto.
const MOSQUITTO: &[u8] = &[0x22, 0, 10, 0x21, 0, 20];

fn up(config: Config<'_>, properties: &[u8]) -> Rig {
    let mut rig = config.open();
    rig.connect(false, properties);
    rig.grant();
    assert_eq!(rig.link.state(), LinkState::Up);
    rig
}

fn count(text: &str) -> Vec<u8> {
    publish(TOPIC, 0, 0, text.as_bytes(), None)
}

/// The packets other than pings of the next ten seconds.
fn questions(rig: &mut Rig) -> Vec<Packet> {
    rig.pass(seconds(10));
    let packets = rig.packets().into_iter();
    (packets.filter(|packet| !matches!(packet, Packet::PingReq(_)))).collect()
}

#[test]
fn a_full_router_reads_on_only_from_a_mosquitto_with_a_wide_window() {
    for (session, properties, reads_on) in [
        ("", MOSQUITTO, true),
        ("broker_kind: mosquitto", &[][..], true),
        ("", &[], false),
        ("broker_kind: other", MOSQUITTO, false),
        ("receive_maximum: 1024", MOSQUITTO, false),
    ] {
        let mut rig = up(Config { session, ..CONFIG }, properties);
        rig.room = 0;
        let burst = (1..=3000).flat_map(|id| publish("in/a", 1, id, &[0; 1000], None));
        rig.feed(&Vec::from_iter(burst));
        assert_eq!(rig.machine.to_link.is_empty(), reads_on, "{session}");
        rig.room = usize::MAX;
        rig.run();
        let ids = rig.arrivals.iter().map(|arrival| arrival.receipt.0 as u16);
        assert!(ids.eq(1..=3000));
    }
}

#[test]
fn the_rise_of_the_count_is_summed_over_restarts_and_nothing_of_it_arrives() {
    let mut rig = up(CONFIG, MOSQUITTO);
    rig.room = 0;
    assert_eq!(rig.link.broker_drops(), None);
    for (text, rise) in [("500", 0), ("530", 30), ("many", 30), ("4", 34), ("4", 34)] {
        count(text).chunks(1).for_each(|byte| rig.feed(byte));
        assert_eq!(rig.link.broker_drops(), Some(rise));
    }
    rig.room = usize::MAX;
    let asked = questions(&mut rig);
    assert!(rig.arrivals.is_empty() && !asked.is_empty());
    for pair in asked.chunks(2) {
        let [Packet::Subscribe(first), Packet::Unsubscribe(second)] = pair else {
            panic!("{pair:?}");
        };
        assert_eq!(
            (&*first.filters[0].path, &*second.filters[0]),
            (TOPIC, TOPIC)
        );
    }
}

#[test]
fn a_count_that_had_expired_has_risen_when_it_appears() {
    for receivers in [CONFIG.receivers, &["{topic: $SYS/#}"]] {
        let config = Config {
            receivers,
            ..CONFIG
        };
        let mut rig = up(config, MOSQUITTO);
        rig.pass(seconds(5));
        rig.answer_subscribes(0);
        rig.pass(seconds(5));
        assert_eq!(rig.link.broker_drops(), Some(0));
        rig.feed(&count("8"));
        assert_eq!(rig.link.broker_drops(), Some(8));
    }
}

#[test]
fn a_receiver_that_asks_for_the_count_gets_it_and_keeps_its_subscription() {
    let receivers = &["{topic: $SYS/#}"];
    let mut rig = up(
        Config {
            receivers,
            ..CONFIG
        },
        MOSQUITTO,
    );
    rig.feed(&[count("1"), publish(TOPIC, 1, 9, b"3", None)].concat());
    assert_eq!((rig.arrivals.len(), rig.link.broker_drops()), (2, Some(2)));
    assert_eq!(questions(&mut rig), []);
}

#[test]
fn other_brokers_are_not_asked_and_a_refusal_or_a_hang_up_does_no_harm() {
    assert_eq!(questions(&mut CONFIG.up()), []);

    let mut rig = up(CONFIG, MOSQUITTO);
    rig.pass(seconds(5));
    assert_eq!(rig.answer_subscribes(0x87).len(), 1);
    assert_eq!(rig.link.state(), LinkState::Up);

    let mut rig = CONFIG.open();
    rig.connect(false, MOSQUITTO);
    rig.hang_up();
    rig.connect(false, MOSQUITTO);
    assert_eq!(rig.grant().len(), 1);
    assert_eq!(questions(&mut rig), []);
}

//! From a PUBLISH to its arrival and its ack.

use std::ops::RangeInclusive;

use rumqttc::v5::mqttbytes::v5::PublishProperties;
use shardbridge_core::message::ReasonCode;
use shardbridge_core::ports::{Arrival, LinkState, Outcome};

use super::rig::{CONFIG, Config, Rig, publish, seconds};
use crate::mqtt::codec::control::{PINGREQ, ack};
use crate::mqtt::codec::kind::{PUBACK, PUBCOMP, PUBREC, PUBREL};

/// PUBLISHes of about 1 KB that start with their number.
fn numbered(qos: u8, numbers: RangeInclusive<u16>) -> Vec<u8> {
    let one = |number: u16| publish("in/a", qos, number, &number.to_be_bytes().repeat(500), None);
    numbers.map(one).collect::<Vec<_>>().concat()
}

fn numbers(rig: &Rig) -> Vec<u16> {
    let number =
        |arrival: &Arrival| u16::from_be_bytes(*arrival.envelope.payload().first_chunk().unwrap());
    rig.arrivals.iter().map(number).collect()
}

fn acknowledge_all(rig: &mut Rig) -> Vec<u8> {
    rig.bytes();
    rig.arrivals
        .drain(..)
        .for_each(|arrival| rig.link.acknowledge(arrival.receipt));
    rig.run();
    rig.bytes()
}

fn puback_each(ids: impl IntoIterator<Item = u16>) -> Vec<u8> {
    ids.into_iter().flat_map(|id| ack(PUBACK, id)).collect()
}

/// A link without room that awaits an answer, and so reads ahead.
fn reading_ahead(config: Config<'_>) -> Rig {
    let mut rig = config.up();
    rig.room = 0;
    rig.offer_all(0..1);
    rig
}

fn reopen(rig: &mut Rig) {
    rig.room = usize::MAX;
    rig.run();
}

fn identified(topic: &str, packet_id: u16, identifiers: &[usize]) -> Vec<u8> {
    let properties = PublishProperties {
        subscription_identifiers: identifiers.into(),
        ..Default::default()
    };
    publish(topic, 1, packet_id, b"", Some(properties))
}

#[test]
fn acks_are_held_and_never_cross_connections() {
    let mut rig = CONFIG.up();
    rig.machine.read_bytes_max = Some(1);
    rig.feed(&[numbered(1, 1..=1), numbered(0, 2..=2), numbered(2, 3..=3)].concat());
    assert_eq!((numbers(&rig), rig.bytes()), (vec![1, 2, 3], vec![]));
    assert_eq!(
        acknowledge_all(&mut rig),
        [ack(PUBACK, 1), ack(PUBREC, 3)].concat()
    );
    rig.feed(&ack(PUBREL, 3));
    assert_eq!(rig.bytes(), ack(PUBCOMP, 3));

    rig.feed(&numbered(1, 4..=5));
    rig.hang_up();
    rig.connect(true, &[]);
    rig.feed(&numbered(1, 4..=4));
    assert_eq!(acknowledge_all(&mut rig), ack(PUBACK, 4));
}

#[test]
fn overlapping_filters_give_each_receiver_one_copy_and_acks_stay_in_order() {
    let receivers = &[
        "{topic: in/+/b}, {topic: in/a/+}, {topic: in/a/b}",
        "{topic: in/a/b}",
    ];
    let mut rig = Config {
        receivers,
        ..CONFIG
    }
    .open();
    rig.connect(false, &[]);
    let ids: Vec<_> = rig
        .grant()
        .iter()
        .map(|subscribe| subscribe.properties.as_ref().unwrap().id.unwrap())
        .collect();
    assert_eq!(ids.len(), 3);
    // A copy each, one copy for all, a match of the second alone, and two from an earlier config.
    for (packet_id, identifier) in (1..).zip(&ids) {
        rig.feed(&identified("in/a/b", packet_id, &[*identifier]));
    }
    rig.feed(&identified("in/a/b", 4, &ids));
    rig.feed(&identified("in/a/c", 5, &ids[1..2]));
    rig.feed(&identified("in/a/b", 6, &[1]));
    rig.feed(&identified("old", 7, &[1]));
    let receivers: Vec<_> = rig
        .arrivals
        .iter()
        .map(|arrival| arrival.receivers.to_vec())
        .collect();
    assert_eq!(receivers, [&[0, 1][..], &[0, 1], &[0], &[0, 1], &[]]);
    assert_eq!(rig.bytes(), b"");
    assert_eq!(acknowledge_all(&mut rig), puback_each(1..=7));
}

#[test]
fn filters_that_all_overlap_still_give_one_copy() {
    let crossing = (0..70).map(|n| format!("{{topic: in/+/{n}}}, {{topic: in/{n}/+}}"));
    let topics = Vec::from_iter(crossing).join(", ");
    let receivers = &[&*topics];
    let mut rig = Config {
        receivers,
        ..CONFIG
    }
    .open();
    rig.connect(false, &[]);
    let granted = rig.grant();
    let id_of = |filter: &str| {
        let subscribe = granted.iter().find(|each| each.filters[0].path == filter);
        subscribe.unwrap().properties.as_ref().unwrap().id.unwrap()
    };
    // The first two are copies of one message, whose rival sorts last among the 70.
    rig.feed(&identified("in/5/9", 1, &[id_of("in/5/+")]));
    rig.feed(&identified("in/5/9", 2, &[id_of("in/+/9")]));
    rig.feed(&identified("in/5/x", 3, &[id_of("in/5/+")]));
    let sources = Vec::from_iter(rig.arrivals.iter().map(|arrival| arrival.envelope.source()));
    assert_eq!(sources, [b"in/5/9", b"in/5/x"]);
}

#[test]
fn a_copy_is_spare_only_if_its_rival_is_known_to_be_subscribed() {
    let mut rig = Config {
        receivers: &["{topic: in/+/b}, {topic: in/a/+}"],
        ..CONFIG
    }
    .open();
    rig.connect(true, &[]);
    let second = rig.answer_subscribes(0x87)[1]
        .properties
        .as_ref()
        .unwrap()
        .id
        .unwrap();
    rig.feed(&identified("in/a/b", 1, &[second]));
    assert_eq!(rig.arrivals[0].receivers[..], [0]);
}

#[test]
fn without_identifiers_the_topic_decides_and_covered_filters_are_not_asked_for() {
    let receivers = &["{topic: in/#}", "{topic: in/a}", "{topic: $share/g/x/+}"];
    let mut rig = Config {
        receivers,
        ..CONFIG
    }
    .open();
    rig.connect(false, &[0x29, 0]);
    assert!(
        rig.grant()
            .iter()
            .map(|subscribe| (&*subscribe.filters[0].path, subscribe.properties.is_some()))
            .eq([("$share/g/x/+", false), ("in/#", false)])
    );
    for (topic, expected) in [("in/a", &[0, 1][..]), ("in", &[0]), ("x/y", &[2])] {
        rig.feed(&publish(topic, 0, 0, b"", None));
        assert_eq!(rig.arrivals.pop().unwrap().receivers[..], *expected);
    }
}

#[test]
fn without_room_it_stops_reading_and_keeps_pinging() {
    let mut rig = Config {
        session: "keep_alive: 4",
        ..CONFIG
    }
    .up();
    rig.room = 10;
    rig.feed(&numbered(1, 1..=1000));
    rig.pass(seconds(60));
    assert_eq!((rig.link.state(), rig.arrivals.len()), (LinkState::Up, 10));
    assert_eq!(rig.bytes(), PINGREQ.repeat(20));
    assert!(rig.machine.to_link.len() > 900_000);
    reopen(&mut rig);
    assert!(numbers(&rig).into_iter().eq(1..=1000));
}

#[test]
fn an_answer_behind_a_backlog_is_reached_by_reading_ahead_in_order() {
    let mut rig = CONFIG.up();
    rig.room = 10;
    rig.feed(&numbered(1, 1..=5000));
    rig.offer_all(0..1);
    let sent = rig.publishes()[0].pkid;
    rig.feed(&[ack(PUBACK, sent).into(), numbered(1, 5001..=5100)].concat());
    assert_eq!(rig.take_outcomes(), [(0, Outcome::Accepted)]);
    assert_eq!((rig.arrivals.len(), rig.machine.open_files()), (10, 1));
    rig.pass(seconds(5));
    rig.room = 2000;
    rig.offer_all(1..2);
    rig.feed(&numbered(1, 5101..=8000));
    reopen(&mut rig);
    assert!(numbers(&rig).into_iter().eq(1..=8000));
    assert_eq!(acknowledge_all(&mut rig), puback_each(1..=8000));
    assert_eq!(rig.machine.open_files(), 0);
}

#[test]
fn scratch_files_are_given_back_as_they_are_read() {
    let mut rig = reading_ahead(CONFIG);
    let large = publish("in/a", 0, 0, &vec![7; 1_000_000], None);
    (0..80).for_each(|_| rig.feed(&large));
    assert_eq!(rig.machine.open_files(), 2);
    rig.room = 75;
    rig.run();
    assert_eq!((rig.arrivals.len(), rig.machine.open_files()), (75, 1));
}

#[test]
fn messages_read_ahead_are_skipped_only_if_the_broker_sends_them_again() {
    for (qos, session_present, expected) in [
        (1, true, &[9][..]),
        (0, true, &[2, 9]),
        (1, false, &[1, 2, 3, 9]),
    ] {
        let mut rig = reading_ahead(CONFIG);
        rig.feed(&[numbered(1, 1..=1), numbered(qos, 2..=2), numbered(2, 3..=3)].concat());
        rig.hang_up();
        rig.connect(session_present, &[]);
        rig.offer_all(0..1);
        rig.feed(&numbered(1, 9..=9));
        reopen(&mut rig);
        assert_eq!(numbers(&rig), expected);
        assert_eq!(acknowledge_all(&mut rig), ack(PUBACK, 9));
    }
}

#[test]
fn after_stopping_only_what_would_not_come_again_arrives() {
    for (entry, expected) in [("", &[2][..]), ("session_mode: ephemeral", &[1, 2])] {
        let mut rig = reading_ahead(Config { entry, ..CONFIG });
        rig.feed(&[numbered(1, 1..=1), numbered(0, 2..=2)].concat());
        rig.link.stop_receiving();
        rig.feed(&[numbered(1, 3..=3), ack(PUBACK, 4097).into()].concat());
        reopen(&mut rig);
        assert_eq!(numbers(&rig), expected);
        assert_eq!(rig.take_outcomes(), [(0, Outcome::Accepted)]);
    }
}

#[test]
fn a_full_disk_holds_acknowledged_traffic_back_and_sheds_only_qos_0() {
    let mut rig = reading_ahead(CONFIG);
    rig.machine.is_disk_full = true;
    rig.feed(&numbered(1, 1..=3000));
    rig.pass(seconds(3));
    assert!(rig.machine.to_link.len() > 1 << 20);
    rig.machine.is_disk_full = false;
    rig.pass(seconds(1));
    assert!(rig.machine.to_link.is_empty());
    reopen(&mut rig);
    assert!(numbers(&rig).into_iter().eq(1..=3000));

    let mut rig = reading_ahead(CONFIG);
    rig.machine.is_disk_full = true;
    rig.feed(&[numbered(0, 1..=3000), ack(PUBACK, 4097).into()].concat());
    assert_eq!(rig.take_outcomes(), [(0, Outcome::Accepted)]);
}

#[test]
fn oversize_messages_stream_through_scratch_and_keep_their_place() {
    let payload: Vec<_> = (0..1_500_000u32).map(|index| (index % 251) as u8).collect();
    let with = |user_properties| {
        Some(PublishProperties {
            user_properties,
            ..Default::default()
        })
    };
    let small = with(vec![("n".into(), "v".into())]);
    let huge = with(vec![("n".into(), "v".repeat(60_000)); 20]);
    for mut rig in [CONFIG.up(), reading_ahead(CONFIG)] {
        rig.machine.read_bytes_max = Some(3);
        let first = publish("in/a", 1, 1, &payload, small.clone());
        rig.feed(&first[..30]);
        rig.machine.read_bytes_max = None;
        let last = publish("in/a", 1, 3, b"end", huge.clone());
        rig.feed(&[&first[30..], &numbered(1, 2..=2), &last].concat());
        reopen(&mut rig);
        let kept = |index: usize| {
            let fault = rig.arrivals[index].fault.as_ref().unwrap();
            let range = fault.payload.as_ref().unwrap();
            let mut bytes = vec![0; range.length as usize];
            range.file.read_at(range.offset, &mut bytes).unwrap();
            assert_eq!(fault.reason.code, ReasonCode::TooLarge);
            bytes
        };
        assert!(kept(0) == payload && kept(2) == last[12..]);
        assert_eq!(rig.arrivals[0].envelope.header("n"), Some("v".into()));
        assert!(rig.arrivals[1].fault.is_none() && rig.arrivals[2].receivers[..] == [0]);
        assert_eq!(acknowledge_all(&mut rig), puback_each(1..=3));
        assert_eq!((rig.machine.files.len(), rig.machine.open_files()), (1, 0));
    }
}

#[test]
fn a_malformed_publish_arrives_whole_as_a_fault_and_is_acknowledged() {
    let mut rig = CONFIG.up();
    for packet in [
        &b"\x32\x08\0\x02in\0\x01\x01\x7f"[..],
        b"\x32\x06\0\x01\xff\0\x01\0",
        b"\x32\x05\0\0\0\x01\0",
    ] {
        rig.feed(packet);
        let arrival = &rig.arrivals[0];
        assert_eq!(
            arrival.fault.as_ref().unwrap().reason.code,
            ReasonCode::Malformed
        );
        assert_eq!(arrival.envelope.payload(), packet);
        assert_eq!(acknowledge_all(&mut rig), ack(PUBACK, 1));
    }
}

#[test]
fn what_the_broker_sent_before_a_write_failed_is_still_read() {
    let mut rig = CONFIG.up();
    rig.room = 0;
    rig.feed(&[&numbered(0, 1..=100)[..], b"\xe0\x01\x8b"].concat());
    rig.hang_up();
    rig.pass(std::time::Duration::from_millis(22_500));
    assert!(
        rig.cause().contains("server shutting down"),
        "{}",
        rig.cause()
    );
    reopen(&mut rig);
    assert!(numbers(&rig).into_iter().eq(1..=100));
}

//! From an offer to its outcome.

use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::Packet;
use shardbridge_core::message::{Envelope, Property, ReasonCode};
use shardbridge_core::ports::{Offer, Outcome};

use super::rig::{CONFIG, Config, seconds};
use crate::mqtt::codec::control::ack;
use crate::mqtt::codec::kind::{PUBACK, PUBCOMP, PUBREC, PUBREL};

#[test]
fn the_brokers_window_is_kept_and_a_batch_is_one_write() {
    let mut rig = CONFIG.open();
    assert_eq!(rig.offer_all(0..1), 0);
    rig.connect(false, &[0x21, 0, 5]);
    rig.machine.writes = 0;
    assert_eq!(rig.offer_all(0..9), 5);
    let sent = rig.publishes();
    assert_eq!((sent.len(), rig.machine.writes), (5, 1));
    rig.feed(
        &[
            ack(PUBACK, sent[3].pkid),
            ack(PUBACK, sent[3].pkid),
            ack(PUBACK, 1),
        ]
        .concat(),
    );
    assert_eq!(rig.take_outcomes(), [(3, Outcome::Accepted)]);
    assert_eq!(rig.offer_all(5..9), 1);
    rig.hang_up();
    assert_eq!(
        rig.take_outcomes(),
        [0, 1, 2, 4, 5].map(|number| (number, Outcome::Interrupted))
    );
}

#[test]
fn qos_1_ids_wrap_but_never_onto_one_in_flight() {
    let mut rig = CONFIG.up();
    rig.offer_all(0..1);
    let stuck = rig.publishes()[0].pkid;
    let mut count = 0;
    while rig.offer_all(1..5000) > 0 {
        let ids: Vec<_> = rig.publishes().iter().map(|publish| publish.pkid).collect();
        assert!(!ids.contains(&stuck));
        rig.feed(
            ids.iter()
                .map(|id| ack(PUBACK, *id))
                .collect::<Vec<_>>()
                .as_flattened(),
        );
        count += rig.take_outcomes().len();
    }
    assert!(count > 60_000);
    rig.feed(&ack(PUBACK, stuck));
    rig.offer_all(7..8);
    assert_eq!(rig.publishes()[0].pkid, stuck);
    rig.feed(&ack(PUBACK, stuck));
    assert_eq!(
        rig.take_outcomes(),
        [(0, Outcome::Accepted), (7, Outcome::Accepted)]
    );
}

#[test]
fn reason_codes_say_who_is_to_blame() {
    let mut rig = CONFIG.up();
    for (code, expected) in [
        (0x10, "Accepted"),
        (0x87, "AddressRefused"),
        (0x90, "Rejected"),
        (0x95, "Rejected"),
        (0x99, "Rejected"),
        (0x97, "Unavailable"),
        (0x89, "Unavailable"),
        (0x83, "Refused"),
        (0x80, "Refused"),
    ] {
        rig.offer_all(0..1);
        let [high, low] = rig.publishes()[0].pkid.to_be_bytes();
        rig.feed(&[PUBACK, 3, high, low, code]);
        assert!(
            format!("{:?}", rig.take_outcomes()[0].1).starts_with(expected),
            "{code:x}"
        );
    }
}

#[test]
fn qos_2_is_accepted_at_pubcomp_and_its_ids_wrap_only_when_drained() {
    let mut rig = Config {
        sender: "qos: 2",
        ..CONFIG
    }
    .up();
    assert_eq!(rig.offer_all(0..5000), 4096);
    assert!(
        rig.publishes()
            .iter()
            .map(|publish| publish.pkid)
            .eq(1..=4096)
    );
    rig.feed(&ack(PUBREC, 1));
    assert_eq!(
        (rig.bytes(), rig.take_outcomes()),
        (ack(PUBREL, 1).into(), vec![])
    );
    rig.feed(&ack(PUBCOMP, 1));
    assert_eq!(rig.take_outcomes(), [(0, Outcome::Accepted)]);
    assert_eq!(rig.offer_all(0..1), 0);
    (2..=4096).for_each(|id| rig.feed(&[ack(PUBREC, id), ack(PUBCOMP, id)].concat()));
    rig.offer_all(0..1);
    assert_eq!(rig.publishes()[0].pkid, 1);
}

#[test]
fn a_resumed_session_has_every_qos_2_id_released_before_one_is_used() {
    let mut rig = Config {
        sender: "qos: 2",
        ..CONFIG
    }
    .open();
    rig.connect(true, &[]);
    rig.feed(&ack(PUBREC, 7));
    let released = rig.packets().into_iter().filter_map(|packet| match packet {
        Packet::PubRel(release) => Some(release.pkid),
        _ => None,
    });
    assert!(released.eq(1..=4096));
    for id in 1..=4096u16 {
        assert_eq!(rig.offer_all(0..1), 0);
        rig.feed(&[&[PUBCOMP, 3][..], &id.to_be_bytes(), &[0x92]].concat());
    }
    assert_eq!((rig.offer_all(0..1), rig.take_outcomes()), (1, vec![]));
}

#[test]
fn qos_0_is_accepted_once_written_and_the_write_buffer_is_bounded() {
    let mut rig = Config {
        sender: "qos: 0",
        ..CONFIG
    }
    .up();
    rig.machine.write_credit = Some(150_000);
    let large = Envelope::new(vec![0; 100_000]);
    let taken = (0..100)
        .take_while(|number| matches!(rig.offer(*number, &large), Offer::Taken))
        .count();
    assert_eq!(taken, 6);
    rig.run();
    assert_eq!(rig.take_outcomes(), [(0, Outcome::Accepted)]);
    rig.visit(|link, turn| link.send_timed_out(turn));
    assert_eq!(
        rig.take_outcomes(),
        [1, 2, 3, 4, 5].map(|number| (number, Outcome::Interrupted))
    );
}

/// A deferred write that failed would lose a message whose source was already acknowledged.
#[test]
fn only_qos_0_forbids_deferred_writes() {
    for (sender, may_defer) in [("qos: 0", false), ("qos: 1", true)] {
        let mut rig = Config { sender, ..CONFIG }.up();
        rig.machine.may_defer_writes = true;
        assert!(matches!(rig.offer(0, &Envelope::new("x")), Offer::Taken));
        rig.run();
        assert_eq!(rig.machine.may_defer_writes, may_defer);
    }
}

#[test]
fn the_brokers_limits_on_qos_retain_and_size_are_honoured() {
    let mut retained = Envelope::new("");
    retained.set_property(Property::Retain, true);
    let mut rig = Config {
        sender: "qos: 2, retain: preserve",
        ..CONFIG
    }
    .up();
    rig.offer(0, &retained);
    rig.offer_all(1..2);
    assert!(
        rig.publishes()
            .iter()
            .map(|publish| publish.retain)
            .eq([true, false])
    );
    rig.hang_up();

    rig.connect(false, &[0x24, 1, 0x25, 0, 0x27, 0, 0, 0, 20]);
    rig.offer(0, &retained);
    assert!(matches!(
        rig.offer(1, &Envelope::new(vec![0; 10])),
        Offer::Taken
    ));
    let offer = rig.offer(2, &Envelope::new(vec![0; 11]));
    assert!(
        matches!(offer, Offer::Failed(Outcome::Rejected(reason)) if reason.code == ReasonCode::TooLarge)
    );
    assert!(
        rig.publishes()
            .iter()
            .map(|publish| (publish.qos as u8, publish.retain))
            .eq([(1, false); 2])
    );
    assert_eq!(rig.link.fields_adapted(), 1);
}

/// The broker closes the connection on two of the messages, before it has answered those ahead of them.
#[test]
fn messages_that_kill_the_connection_are_refused_and_the_rest_flow() {
    let mut rig = CONFIG.up();
    let mut queue: Vec<u32> = (0..10).collect();
    let (mut ended, mut delay) = (Vec::new(), Duration::ZERO);
    for _ in 0..40 {
        rig.offer_all(queue.clone());
        let sent = rig.publishes();
        if sent
            .iter()
            .any(|publish| publish.payload == "3" || publish.payload == "6")
        {
            rig.hang_up();
            delay += rig.await_dial();
            rig.connect(true, &[]);
        } else {
            sent.iter()
                .for_each(|publish| rig.feed(&ack(PUBACK, publish.pkid)));
        }
        for (number, outcome) in rig
            .take_outcomes()
            .into_iter()
            .filter(|(_, outcome)| *outcome != Outcome::Interrupted)
        {
            queue.retain(|queued| *queued != number);
            ended.push((number, matches!(outcome, Outcome::Refused(_))));
        }
    }
    assert!(
        ended
            .iter()
            .copied()
            .eq((0..10).map(|number| (number, number == 3 || number == 6))),
        "{ended:?}"
    );
    assert!(delay < seconds(1), "{delay:?}");
    assert_eq!(rig.offer_all(10..20), 10);

    // A retry waits for the others, goes alone, and is known at the first loss.
    assert_eq!((rig.offer_all(3..4), rig.offer_all(20..21)), (0, 0));
    for publish in rig.publishes() {
        rig.machine.to_link.extend(ack(PUBACK, publish.pkid));
    }
    rig.visit(|link, turn| link.poll(turn));
    assert_eq!((rig.take_outcomes().len(), rig.offer_all([3, 20])), (10, 1));
    rig.run();
    rig.hang_up();
    assert!(matches!(
        rig.take_outcomes()[..],
        [(3, Outcome::Refused(_))]
    ));
}

#[test]
fn a_broker_that_hangs_up_on_everything_is_redialled_with_backoff() {
    let mut rig = CONFIG.up();
    let waits = Vec::from_iter((0..20).map(|_| {
        rig.offer_all(0..5);
        rig.run();
        rig.hang_up();
        let wait = rig.await_dial();
        rig.connect(true, &[]);
        wait
    }));
    assert!(
        waits[14..].iter().all(|wait| *wait > seconds(2)),
        "{waits:?}"
    );
}

#[test]
fn a_message_that_is_never_answered_is_refused_at_the_third_timeout() {
    let mut rig = CONFIG.up();
    for is_last in [false, false, true] {
        rig.offer_all(0..1);
        rig.run();
        rig.visit(|link, turn| link.send_timed_out(turn));
        assert_eq!(
            matches!(rig.take_outcomes()[0].1, Outcome::Refused(_)),
            is_last
        );
        rig.connect(true, &[]);
    }
}

#[test]
fn shutdowns_and_evictions_convict_no_message() {
    for goodbye in [b"\xe0\x01\x8b", b"\xe0\x01\x8e"] {
        let mut rig = CONFIG.up();
        for _ in 0..5 {
            rig.offer_all(0..1);
            rig.run();
            rig.feed(goodbye);
            assert_eq!(rig.take_outcomes(), [(0, Outcome::Interrupted)]);
            rig.connect(true, &[]);
        }
    }
}

/// Mosquitto 2.0.11 acknowledges and discards what exceeds its limit, which 3.1.1 cannot announce.
#[test]
fn qos_2_on_version_3_keeps_to_mosquittos_default_window_unless_told_otherwise() {
    for (session, window, warnings) in [
        ("protocol_version: v3.1.1", 20, 2),
        ("protocol_version: v3.1.1, send_maximum: 5", 5, 1),
    ] {
        let config = Config {
            session,
            sender: "qos: 2",
            ..CONFIG
        };
        assert_eq!(config.load().diagnostics.len(), warnings);
        let mut rig = config.open();
        rig.run();
        rig.feed(b"\x20\x02\0\0");
        assert_eq!(rig.offer_all(0..100), window);
    }
}

//! Whose fault a refusal is: the message's or the target's.

use std::time::Duration;

use shardbridge_core::ports::Outcome;

use super::rig::{Rig, Source};
use super::{MINUTE, NOW, SECOND, numbers};

/// Every way to refuse that the target of a whole binding can be to blame for.
fn refusals() -> [Outcome; 4] {
    [
        Outcome::Refused("no".into()),
        Outcome::AddressRefused("no".into()),
        Outcome::AddressUnavailable("no".into()),
        no_room(None),
    ]
}

fn no_room(retry_after: Option<Duration>) -> Outcome {
    let cause = "no".into();
    Outcome::Unavailable { cause, retry_after }
}

fn refuse_if(is_bad: impl Fn(u64) -> bool, refusal: Outcome) -> impl Fn(u64) -> Outcome {
    move |number| {
        if is_bad(number) {
            refusal.clone()
        } else {
            Outcome::Accepted
        }
    }
}

fn dead(rig: &Rig) -> Vec<u64> {
    let mut dead: Vec<u64> = rig
        .dead_letters()
        .iter()
        .map(|letter| letter.0.parse().unwrap())
        .collect();
    dead.sort_unstable();
    dead
}

#[test]
fn a_target_that_refuses_everything_is_waited_for_with_few_sends_and_then_gets_all_in_order() {
    for refusal in refusals() {
        let mut rig = Rig::bridge(Source::Drops, "policy: {max_in_flight: 100}");
        rig.publish(3000, 1);
        rig.serve("t", MINUTE, |_| refusal.clone());
        assert_eq!(
            (rig.wire().acknowledged.len(), dead(&rig)),
            (3000, vec![]),
            "{refusal:?}"
        );
        assert!(
            rig.wire_of("t").sent.len() < 1000,
            "{refusal:?}: {}",
            rig.wire_of("t").sent.len()
        );
        assert_eq!(
            rig.survey()[0].targets[0].stall.as_deref(),
            Some("wire t: no")
        );

        assert_eq!(
            rig.serve("t", 35 * SECOND, |_| Outcome::Accepted),
            numbers(3000),
            "{refusal:?}"
        );
    }
}

#[test]
fn poison_delays_nothing_and_is_dead_lettered_whatever_it_draws() {
    for refusal in refusals().into_iter().chain([no_room(Some(SECOND))]) {
        for source in [Source::Drops, Source::Queues] {
            let mut rig = Rig::bridge(source, "");
            let target = refuse_if(|number| number == 0, refusal.clone());
            rig.publish(2000, 1);
            assert_eq!(
                rig.serve("t", SECOND * 3 / 2, &target).len(),
                1999,
                "{refusal:?}"
            );
            rig.serve("t", 20 * SECOND, &target);
            assert_eq!(
                rig.dead_letters(),
                [("0".into(), "refused: no".into(), 5)],
                "{refusal:?}"
            );
            assert_eq!(
                (rig.wire().acknowledged.len(), rig.in_outbox()),
                (2000, (0, 0))
            );
        }
    }
}

#[test]
fn a_lone_refused_message_waits_on_disk_until_another_gets_through() {
    for source in [Source::Drops, Source::Queues] {
        let mut rig = Rig::bridge(source, "");
        let target = refuse_if(|number| number == 0, Outcome::Refused("no".into()));
        rig.publish(1, 1);
        rig.serve("t", 2 * MINUTE, &target);
        assert_eq!(
            (rig.wire().acknowledged.len(), rig.in_outbox().0, dead(&rig)),
            (1, 1, vec![])
        );
        let status = &rig.survey()[0].targets[0];
        assert_eq!(
            (status.refused, status.stall.as_deref()),
            (1, Some("wire t: no"))
        );

        rig.publish(1, 1);
        assert_eq!(rig.serve("t", SECOND / 10, &target), [1]);
        rig.serve("t", 20 * SECOND, &target);
        assert_eq!((dead(&rig), rig.in_outbox().0), (vec![0], 0));
    }
}

#[test]
fn half_a_stream_that_is_refused_does_not_slow_the_other_half() {
    for (source, mode) in [
        (Source::Drops, "auto"),
        (Source::Queues, "auto"),
        (Source::Drops, "shared_outbox"),
    ] {
        let mut rig = Rig::bridge(source, &format!("delivery_mode: {mode}"));
        let target = refuse_if(
            |number| number % 2 == 0,
            Outcome::AddressRefused("no".into()),
        );
        rig.publish(6000, 2);
        let good = rig.serve("t", SECOND / 4, &target);
        assert!(
            good.into_iter().eq((1..6000).step_by(2)),
            "{source:?} {mode}"
        );
        rig.serve("t", 20 * SECOND, &target);
        assert!(
            dead(&rig).into_iter().eq((0..6000).step_by(2)),
            "{source:?} {mode}"
        );
    }
}

#[test]
fn a_run_of_poison_that_is_longer_than_the_window_is_got_past() {
    let mut rig = Rig::bridge(Source::Drops, "policy: {max_in_flight: 20}");
    let target = refuse_if(|number| number < 80, Outcome::Refused("no".into()));
    rig.publish(500, 1);
    assert!(rig.serve("t", MINUTE, &target).into_iter().eq(80..500));
    assert_eq!(dead(&rig), numbers(80));
}

#[test]
fn a_target_with_little_room_costs_no_dead_letter_and_few_refusals() {
    for refusal in refusals() {
        let mut rig = Rig::bridge(Source::Drops, "policy: {max_in_flight: 100}");
        rig.publish(600, 1);
        let (mut accepted, mut room) = (0, 0);
        for _ in 0..2400 {
            // Room comes at any point of a flight, and so some messages are singled out by chance.
            let mut chance = rig.chance.fork();
            room = (room + 3).min(10);
            accepted += rig
                .serve("t", SECOND / 10, |_| {
                    if room == 0 || chance.u8(..4) == 0 {
                        return refusal.clone();
                    }
                    room -= 1;
                    Outcome::Accepted
                })
                .len();
        }
        assert_eq!((accepted, dead(&rig)), (600, vec![]), "{refusal:?}");
        assert!(
            rig.wire_of("t").sent.len() < 6 * 600,
            "{refusal:?}: {}",
            rig.wire_of("t").sent.len()
        );
    }
}

#[test]
fn a_moment_without_room_keeps_the_order() {
    let mut rig = Rig::bridge(Source::Drops, "");
    rig.publish(1, 1);
    rig.run(NOW);
    rig.answer_on("t", |_| no_room(None));
    rig.run(NOW);
    rig.publish(5, 1);
    assert_eq!(rig.serve("t", SECOND, |_| Outcome::Accepted), numbers(6));
}

#[test]
fn a_full_queue_waits_for_room_while_other_addresses_go_on() {
    let mut rig = Rig::bridge(Source::Drops, "");
    let target = refuse_if(
        |number| number % 2 == 0,
        Outcome::AddressUnavailable("full".into()),
    );
    let mut good = 0;
    for _ in 0..60 {
        rig.publish(100, 2);
        good += rig.serve("t", SECOND, &target).len();
    }
    assert_eq!((good, dead(&rig)), (3000, vec![]));
    let late = rig.serve("t", 35 * SECOND, |_| Outcome::Accepted);
    assert!(late.into_iter().eq((0..6000).step_by(2)));
}

#[test]
fn an_outage_stops_the_attempts_of_a_message_that_was_singled_out_before_it() {
    let mut rig = Rig::bridge(Source::Drops, "");
    rig.publish(3, 1);
    rig.serve(
        "t",
        SECOND / 10,
        refuse_if(|number| number == 0, Outcome::Refused("no".into())),
    );
    rig.publish(5, 1);
    rig.serve("t", 2 * MINUTE, |_| Outcome::Refused("no".into()));
    assert_eq!(
        rig.serve("t", MINUTE, |_| Outcome::Accepted),
        [3, 4, 5, 6, 7, 0]
    );
}

#[test]
fn nothing_is_sent_for_as_long_as_the_target_has_asked() {
    let mut rig = Rig::bridge(Source::Drops, "");
    rig.publish(1, 1);
    rig.run(NOW);
    rig.answer_on("t", |_| no_room(Some(10 * SECOND)));
    rig.run(NOW);
    rig.publish(5, 1);
    assert_eq!(rig.serve("t", 9 * SECOND, |_| Outcome::Accepted), [0; 0]);
    assert_eq!(
        rig.serve("t", 2 * SECOND, |_| Outcome::Accepted),
        numbers(6)
    );
}

#[test]
fn poison_is_found_out_where_only_one_message_may_be_under_way() {
    for keys in [
        "ordering: strict",
        "delivery_mode: direct_hold, policy: {max_in_flight: 1}",
    ] {
        let mut rig = Rig::bridge(Source::Drops, keys);
        rig.publish(2, 3);
        rig.serve("t", 2 * MINUTE, |_| Outcome::Refused("no".into()));
        assert_eq!(dead(&rig), [0; 0], "{keys}");
        rig.publish(4, 3);
        let target = refuse_if(|number| number < 2, Outcome::Refused("no".into()));
        assert_eq!(rig.serve("t", 2 * MINUTE, target), [2, 3, 4, 5], "{keys}");
        assert_eq!(
            (dead(&rig), rig.wire().acknowledged.len()),
            (vec![0, 1], 6),
            "{keys}"
        );
    }
}

#[test]
fn an_outage_that_ends_while_the_link_rests_keeps_the_order() {
    for (count, probes) in [(20, 1), (20, 3), (300, 1), (300, 3)] {
        let mut rig = Rig::bridge(Source::Drops, "");
        rig.publish(count, 1);
        let refused = |_| Outcome::Refused("no".into());
        rig.serve("t", SECOND, refused);
        // The link goes down with the refusal of a probe, before what follows that is sent.
        for _ in 0..probes {
            while rig
                .wire_of("t")
                .unanswered
                .front()
                .is_none_or(|(_, number)| *number != 0)
            {
                rig.serve("t", SECOND / 100, refused);
            }
            rig.answer_on("t", refused);
        }
        rig.wire_of("t").is_down = true;
        rig.serve("t", SECOND / 2 * probes, refused);
        rig.wire_of("t").is_down = false;
        assert_eq!(
            rig.serve("t", MINUTE, |_| Outcome::Accepted),
            Vec::from_iter(0..count)
        );
    }
}

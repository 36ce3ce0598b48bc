//! Pauses, stalls, and counts that add up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shardbridge_core::ports::Outcome;

use super::rig::{Rig, config_text};
use super::{MINUTE, NOW, numbers};

#[test]
fn a_paused_route_finishes_its_sends_takes_nothing_more_and_resumes_in_order() {
    for mode in ["direct_hold", "shared_outbox"] {
        let mut rig = Rig::new(
            2,
            "out",
            &format!("delivery_mode: {mode}, policy: {{max_in_flight: 2}}"),
        );
        rig.publish(2, 1);
        rig.run(NOW);
        rig.set_paused(true);
        rig.publish(4, 1);
        rig.deliver_all();
        assert_eq!(rig.wire().sent, [0, 1], "{mode}");
        assert_eq!(rig.wire().acknowledged, [0, 1], "{mode}");

        rig.set_paused(false);
        rig.deliver_all();
        assert_eq!(rig.wire().sent, numbers(6), "{mode}");
    }
}

/// A reload used to admit all that waited on a link that it changed, paused or not.
#[test]
fn a_reload_lets_nothing_past_a_pause() {
    let second_route = |text: String| {
        text.replace(
            "routes: [",
            "routes: [{id: first, receiver_id: in, bindings: [b]}, ",
        )
    };
    let before = second_route(config_text(
        "persistent",
        "out",
        "delivery_mode: direct_hold",
    ));
    let after = before
        .replace("receivers: [", "receivers: [{id: new, session_id: s}, ")
        .replace(
            "routes: [",
            "routes: [{id: other, receiver_id: new, bindings: [b]}, ",
        );
    for can_adjust in [true, false] {
        let mut rig = Rig::of(Default::default(), 1, &before);
        rig.wire().can_adjust = can_adjust;
        rig.run(NOW);
        rig.set_paused(true);
        rig.publish(2, 1);
        rig.run(NOW);
        assert!(rig.wire().incoming.is_empty());
        rig.reload(&after);
        (0..5).for_each(|_| rig.run(MINUTE));
        assert!(!rig.is_reloading());
        assert!(rig.wire().sent.is_empty() && rig.wire().acknowledged.is_empty());

        rig.set_paused(false);
        rig.deliver_all();
        // A link that was replaced has left them to its source. Otherwise both routes of their receiver send them.
        let expected: &[u64] = if can_adjust { &[0, 0, 1, 1] } else { &[] };
        assert_eq!(rig.wire().sent, expected);
        assert_eq!(rig.wire().acknowledged.len(), expected.len() / 2);
    }
}

#[test]
fn a_binding_is_stalled_only_while_nothing_of_it_ends() {
    let mut rig = Rig::new(1, "out", "");
    let stall = |rig: &mut Rig| rig.survey()[0].targets[0].stall.clone();
    rig.run(MINUTE);
    rig.publish(1, 1);
    rig.run(NOW);
    rig.run(Duration::from_secs(2));
    assert_eq!(stall(&mut rig), None);

    rig.answer(|_| Outcome::AddressRefused("no such exchange".into()));
    rig.run(Duration::from_secs(2));
    assert_eq!(stall(&mut rig).as_deref(), Some("wire s: no such exchange"));

    rig.deliver_all();
    assert_eq!(stall(&mut rig), None);
}

#[test]
fn a_store_that_cannot_be_written_is_named_as_the_obstacle() {
    for (address, mode, cause) in [
        ("{missing}", "direct_hold", "cannot dead-letter"),
        ("out", "shared_outbox", "cannot write to the outbox"),
    ] {
        let mut rig = Rig::new(1, address, &format!("delivery_mode: {mode}"));
        rig.disk_is_full.store(true, Relaxed);
        rig.publish(1, 1);
        rig.run(NOW);
        assert!(
            rig.survey()[0].routes[0]
                .obstacle
                .as_ref()
                .unwrap()
                .starts_with(cause)
        );

        rig.disk_is_full.store(false, Relaxed);
        rig.deliver_all();
        assert_eq!(rig.survey()[0].routes[0].obstacle, None);
    }
}

#[test]
fn an_outbox_is_as_old_as_its_first_undelivered_message() {
    let mut rig = Rig::new(1, "out", "delivery_mode: shared_outbox");
    rig.publish(1, 1);
    rig.run(NOW);
    rig.publish(1, 1);
    rig.run(Duration::from_secs(7));
    assert_eq!(
        rig.survey()[0].targets[0].outbox_age,
        Duration::from_secs(7)
    );
    rig.deliver_all();
    assert_eq!(rig.survey()[0].targets[0].outbox_age, Duration::ZERO);
}

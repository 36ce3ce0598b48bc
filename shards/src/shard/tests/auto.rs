//! `auto`: the direct path, the way into the outbox, and the way back.

use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::message::Envelope;
use shardbridge_core::ports::{Outcome, Receipt};

use super::rig::{Rig, Source, bridge_text};
use super::{MINUTE, NOW, SECOND, numbers};
use crate::observe::metrics::TargetSnapshot;
use crate::store::{Disk, MemoryDisk};

const FAN_OUT: &str = "dispatch_mode: fan_out, resolver: {type: all}";

fn accept(_: u64) -> Outcome {
    Outcome::Accepted
}

fn binding(rig: &mut Rig, id: &str) -> TargetSnapshot {
    let mut targets = rig.survey().into_iter().flat_map(|shard| shard.targets);
    targets
        .find(|target| target.binding == id)
        .unwrap_or_default()
}

#[test]
fn a_target_that_keeps_up_causes_no_write_even_in_a_fan_out() {
    let disk = Arc::<MemoryDisk>::default();
    let mut rig = Rig::of(disk.clone(), 3, &bridge_text(Source::Drops, FAN_OUT));
    for round in 0..20 {
        rig.publish(300, 7);
        rig.run(NOW);
        rig.answer_on("t", accept);
        rig.run(Duration::from_millis(100));
        assert_eq!(rig.wire().acknowledged.len(), round * 300);
        rig.answer_on("u", accept);
    }
    rig.run(NOW);
    assert_eq!(rig.wire().acknowledged, numbers(6000));
    assert_eq!(
        [&rig.wire_of("t").sent, &rig.wire_of("u").sent],
        [&numbers(6000); 2]
    );
    assert_eq!(disk.list().unwrap(), [""; 0]);
}

#[test]
fn a_hung_target_frees_the_source_and_gets_each_message_once_and_in_order() {
    let mut rig = Rig::bridge(Source::Drops, "policy: {max_in_flight: 10}");
    rig.publish(50, 7);
    rig.run(NOW);
    assert!(rig.wire().acknowledged.is_empty());
    rig.run(SECOND);
    rig.publish(50, 7);
    rig.run(NOW);
    assert_eq!(rig.wire().acknowledged, numbers(100));
    assert_eq!((rig.in_outbox().0, rig.wire_of("t").sent.len()), (100, 10));
    assert!(binding(&mut rig, "b").is_through_outbox);

    // Messages go on coming throughout the return.
    for _ in 0..300 {
        rig.publish(1, 7);
        rig.serve("t", Duration::from_millis(10), accept);
    }
    rig.serve("t", SECOND, accept);
    assert_eq!(rig.wire_of("t").sent, numbers(400));
    assert_eq!(
        (rig.in_outbox(), binding(&mut rig, "b").is_through_outbox),
        ((0, 0), false)
    );
    rig.publish(1, 7);
    rig.run(NOW);
    assert_eq!((rig.in_outbox().0, rig.wire().acknowledged.len()), (0, 400));
}

#[test]
fn only_the_binding_whose_target_is_down_is_stored_and_that_at_once() {
    let mut rig = Rig::bridge(Source::Drops, FAN_OUT);
    rig.wire_of("u").is_down = true;
    rig.run(NOW);
    rig.publish(3000, 7);
    for _ in 0..4 {
        rig.run(NOW);
        rig.answer_on("t", accept);
    }
    assert_eq!(rig.wire().acknowledged, numbers(3000));
    assert_eq!(
        (rig.in_outbox().0, binding(&mut rig, "b").is_through_outbox),
        (3000, false)
    );

    rig.wire_of("u").is_down = false;
    assert_eq!(rig.serve("u", SECOND, accept), numbers(3000));
}

#[test]
fn a_narrow_window_that_is_filling_is_freed_within_milliseconds() {
    for (window, acknowledged) in [(20, 15), (1000, 0)] {
        let mut rig = Rig::bridge(Source::Drops, "");
        rig.wire().source_window = Some(window);
        rig.publish(15, 1);
        rig.run(NOW);
        rig.run(Duration::from_millis(10));
        assert_eq!(rig.wire().acknowledged.len(), acknowledged);
    }
}

#[test]
fn a_target_that_is_only_slower_counts_too_and_its_path_does_not_flap() {
    let mut rig = Rig::bridge(Source::Drops, "policy: {max_in_flight: 8}");
    let mut paths = Vec::new();
    for _ in 0..1000 {
        rig.publish(10, 3);
        rig.serve("t", Duration::from_millis(10), accept);
        assert!(rig.published - (rig.wire().acknowledged.len() as u64) < 600);
        paths.push(binding(&mut rig, "b").is_through_outbox);
    }
    paths.dedup();
    assert_eq!(paths, [false, true]);
    rig.serve("t", 4 * SECOND, accept);
    assert_eq!(rig.wire_of("t").sent, numbers(10_000));
}

#[test]
fn a_queue_is_left_alone_while_none_of_its_targets_takes_messages() {
    let mut rig = Rig::of(Arc::default(), 1, &bridge_text(Source::Queues, FAN_OUT));
    (rig.wire_of("t").is_down, rig.wire_of("u").is_down) = (true, true);
    rig.publish(5, 1);
    rig.run(NOW);
    rig.run(MINUTE);
    assert_eq!((rig.wire().incoming.len(), rig.in_outbox().0), (5, 0));
    let status = binding(&mut rig, "b");
    assert_eq!(
        (status.is_left_at_source, status.stall.as_deref()),
        (true, Some("wire t: it is down"))
    );

    // The one that is still down would now block the other.
    rig.wire_of("t").is_down = false;
    assert_eq!(rig.serve("t", 3 * SECOND, accept), numbers(5));
    assert_eq!((rig.wire().acknowledged.len(), rig.in_outbox().0), (5, 5));
}

#[test]
fn a_queue_keeps_what_it_has_delivered_unless_that_would_wear_it_out() {
    for (redeliveries, stored) in [(0, 0), (1, 10)] {
        let mut rig = Rig::bridge(Source::Queues, "");
        rig.publish(10, 1);
        rig.run(NOW);
        rig.wire().redeliveries = redeliveries;
        rig.serve("t", 10 * SECOND, |_| Outcome::Refused("500".into()));
        assert_eq!(
            (rig.in_outbox().0, rig.wire().acknowledged.len() as u64),
            (stored, stored)
        );
    }
}

#[test]
fn a_paused_route_holds_up_no_other_and_resumes_in_order() {
    for source in [Source::Drops, Source::Queues] {
        let text = bridge_text(source, "").replace(
            "routes: [",
            "routes: [{id: live, receiver_id: in, bindings: [c]}, ",
        );
        let mut rig = Rig::of(Arc::default(), 2, &text);
        rig.publish(2, 1);
        rig.run(NOW);
        rig.set_paused(true);
        rig.publish(3000, 7);
        rig.answer_on("t", accept);
        assert_eq!(rig.serve("u", SECOND, accept), numbers(3002), "{source:?}");
        assert_eq!(
            (rig.wire().acknowledged.len(), rig.wire_of("t").sent.len()),
            (3002, 2)
        );

        rig.set_paused(false);
        rig.serve("t", SECOND, accept);
        assert_eq!(
            (rig.wire_of("t").sent.clone(), rig.in_outbox()),
            (numbers(3002), (0, 0))
        );
    }
}

/// The route `live` brings what comes from `u` to the binding of `r`.
fn with_shared_binding(source: Source) -> String {
    bridge_text(source, "policy: {max_in_flight: 4}")
        .replace(
            "routes: [",
            "routes: [{id: live, receiver_id: other, bindings: [b]}, ",
        )
        .replace("receivers: [", "receivers: [{id: other, session_id: u}, ")
}

#[test]
fn a_paused_route_rests_beside_a_binding_that_another_goes_on_using() {
    let mut rig = Rig::of(Arc::default(), 2, &with_shared_binding(Source::Drops));
    rig.publish(10, 3);
    rig.run(NOW);
    rig.set_paused(true);
    rig.publish(3000, 7);
    let mut other = Envelope::new("9999");
    other.set_source("other");
    rig.wire_of("u").incoming.push_back((other, Receipt(0)));
    assert_eq!(
        rig.serve("t", SECOND, accept),
        [numbers(10), vec![9999]].concat()
    );
    assert_eq!(
        (rig.wire().acknowledged.len(), rig.in_outbox().0),
        (3010, 3000)
    );

    rig.set_paused(false);
    let mut accepted = Vec::new();
    for _ in 0..1200 {
        rig.publish(1, 7);
        accepted.extend(rig.serve("t", Duration::from_millis(10), accept));
    }
    accepted.extend(rig.serve("t", 5 * SECOND, accept));
    assert_eq!(
        (accepted, rig.in_outbox()),
        (numbers(4210)[10..].to_vec(), (0, 0))
    );
}

#[test]
fn what_rested_beside_a_binding_keeps_its_place_after_a_restart_with_any_config() {
    let shared = with_shared_binding(Source::Drops);
    for text in [&shared, &bridge_text(Source::Drops, "")] {
        let disk = Arc::<MemoryDisk>::default();
        let mut rig = Rig::of(disk.clone(), 1, &shared);
        rig.publish(20, 3);
        rig.run(NOW);
        rig.set_paused(true);
        rig.publish(20, 3);
        rig.run(NOW);
        assert_eq!(rig.wire().acknowledged.len(), 40);
        drop(rig);

        let mut rig = Rig::of(disk, 1, text);
        rig.published = 40;
        rig.publish(20, 3);
        assert_eq!(rig.serve("t", 2 * SECOND, accept), numbers(60));
    }
}

#[test]
fn a_route_that_is_removed_while_stalled_holds_up_no_other() {
    let live = "{id: live, receiver_id: in, bindings: [c], delivery_mode: direct_hold}";
    // Another route keeps the dead target's link open.
    let base = bridge_text(Source::Drops, "delivery_mode: direct_hold")
        .replace("receivers: [", "receivers: [{id: idle, session_id: u}, ")
        .replace(
            "bindings: [{",
            "bindings: [{id: d, sender_id: to-t, address: d}, {",
        )
        .replace(
            "routes: [",
            &format!("routes: [{live}, {{id: idle, receiver_id: idle, bindings: [d]}}, "),
        );
    let mut rig = Rig::of(Arc::default(), 1, &base);
    rig.wire_of("t").is_down = true;
    rig.publish(3000, 7);
    assert_eq!(rig.serve("u", SECOND, accept).len(), 1024);

    rig.reload(&base.replace(
        ", {id: r, receiver_id: in, bindings: [b], delivery_mode: direct_hold}",
        "",
    ));
    rig.serve("u", 2 * SECOND, accept);
    assert_eq!(
        (rig.wire().acknowledged.clone(), rig.in_outbox().0),
        (numbers(3000), 1024)
    );
    rig.wire_of("t").is_down = false;
    assert_eq!(rig.serve("t", SECOND, accept), numbers(1024));
}

#[test]
fn the_whole_order_holds_across_any_reload_of_the_mode_or_the_ordering() {
    let modes = ["auto", "direct_hold", "shared_outbox"];
    let variants = modes.map(|mode| {
        ["pipelined", "strict"].map(|ordering| {
            format!("delivery_mode: {mode}, ordering: {ordering}, policy: {{max_in_flight: 4}}")
        })
    });
    for before in variants.as_flattened() {
        for (after, wait) in variants
            .as_flattened()
            .iter()
            .flat_map(|after| [(after, NOW), (after, SECOND)])
        {
            let mut rig = Rig::of(Arc::default(), 3, &bridge_text(Source::Drops, before));
            rig.publish(12, 5);
            rig.run(NOW);
            rig.run(wait);
            rig.reload(&bridge_text(Source::Drops, after));
            rig.run(NOW);
            rig.publish(12, 5);
            rig.run(NOW);
            assert_eq!(
                rig.serve("t", SECOND, accept),
                numbers(24),
                "{before} to {after}"
            );
            assert_eq!(rig.wire().acknowledged, numbers(24));
        }
    }
}

/// Sources are dealt to the shards in the order of the config, and a sender joins the first that feeds it.
fn beside_another_source(text: &str) -> String {
    text.replace("sessions: [{id: s, transport: scripted}, {id: t, transport: scripted}, {id: u, transport: scripted}]",
                 "sessions: [{id: u, transport: scripted}, {id: s, transport: scripted}, {id: t, transport: scripted}]")
        .replace("receivers: [", "receivers: [{id: idle, session_id: u}, ")
        .replace("routes: [", "routes: [{id: idle, receiver_id: idle, bindings: [c]}, ")
}

#[test]
fn a_backlog_goes_first_when_restarts_move_its_binding_between_shards() {
    let (disk, text) = (Arc::<MemoryDisk>::default(), bridge_text(Source::Drops, ""));
    let moved = beside_another_source(&text);
    for (run, text) in [&text, &moved, &text, &text].into_iter().enumerate() {
        let mut rig = Rig::of(disk.clone(), 2, text);
        rig.wire_of("t").is_down = true;
        rig.published = run as u64 * 2000;
        rig.publish(2000, 7);
        rig.run(NOW);
        rig.run(SECOND);
        assert_eq!(rig.wire().acknowledged.len(), 2000);
    }
    assert_eq!(
        disk.list().unwrap().len(),
        3,
        "a start that moves nothing begins no file"
    );
    let mut rig = Rig::of(disk, 2, &moved);
    rig.published = 8000;
    rig.publish(10, 7);
    assert_eq!(rig.serve("t", SECOND, accept), numbers(8010));
}

#[test]
fn a_backlog_goes_first_when_a_reload_gives_its_binding_a_sender_on_another_shard() {
    let text = beside_another_source(&bridge_text(Source::Drops, "policy: {max_in_flight: 10}"));
    let mut rig = Rig::of(Arc::default(), 2, &text);
    rig.wire_of("t").is_down = true;
    rig.publish(100, 7);
    rig.run(NOW);
    rig.run(SECOND);
    rig.reload(&text.replace("id: b, sender_id: to-t", "id: b, sender_id: to-u"));
    rig.run(NOW);
    rig.publish(100, 7);
    assert_eq!(rig.serve("u", 2 * SECOND, accept), numbers(200));
    assert_eq!(rig.in_outbox(), (0, 0));
}

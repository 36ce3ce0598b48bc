//! A route's `policy`.

use std::time::Duration;

use super::{WAITS, duration_within, update};
use crate::config::{Key, Section, Setting, Shape};
use crate::plan::{Disposal, Policy};
use crate::time::Backoff;

const DISPOSAL: Shape = Shape::Choice(&["dlq", "drop"]);

/// The keys of a route's `policy`.
pub const POLICY_KEYS: &[Key] = &[
    Key::new(
        "max_in_flight",
        Shape::Integer,
        "The most messages under way to a target; 1024 by default.",
    ),
    Key::new(
        "max_replay_attempts",
        Shape::Integer,
        "How many refusals, while the target takes other messages, end a message's delivery; 5 by default.",
    ),
    Key::new(
        "backoff",
        Shape::Section(BACKOFF_KEYS),
        "The waits between attempts.",
    ),
    Key::new(
        "send_timeout",
        Shape::Duration,
        "How long a target may take to answer; 30s by default.",
    ),
    Key::new(
        "max_outbox_depth",
        Shape::Integer,
        "The most messages in a binding's outbox; no limit by default.",
    ),
    Key::new(
        "max_outbox_bytes",
        Shape::Size,
        "The most bytes in a binding's outbox; 10GiB by default.",
    ),
    Key::new(
        "on_expired",
        DISPOSAL,
        "For a message whose time ran out; `dlq` by default.",
    ),
    Key::new(
        "on_permanent_failure",
        DISPOSAL,
        "For a message that cannot be routed or delivered; `dlq` by default.",
    ),
    Key::new(
        "on_unmatched",
        DISPOSAL,
        "For a message that no rule takes; `dlq` by default.",
    ),
    Key::new(
        "on_filtered",
        DISPOSAL,
        "For a message that a filter drops; `drop` by default.",
    ),
    Key::new(
        "allow_unfenced",
        Shape::Flag,
        "Accepts an MQTT subscription that is neither shared nor exclusive, which each replica would get a copy of.",
    ),
    Key::new(
        "ack_after",
        Shape::Ignored,
        "`delivery_mode` decides when the source is acknowledged",
    ),
    Key::new(
        "replay_budget",
        Shape::Ignored,
        "only refusals use up attempts, and an outage uses none",
    ),
    Key::new(
        "depth_cache_ttl",
        Shape::Ignored,
        "the depth of an outbox is always exact",
    ),
    Key::new(
        "allow_retry_drop",
        Shape::Ignored,
        "a message is never dropped for want of a retry",
    ),
];

const BACKOFF_KEYS: &[Key] = &[
    Key::new("initial", Shape::Duration, "The first wait; 1s by default."),
    Key::new("max", Shape::Duration, "The longest wait; 30s by default."),
    Key::new(
        "multiplier",
        Shape::Number,
        "The growth of the wait per failure; 2 by default.",
    ),
    Key::new(
        "jitter",
        Shape::Number,
        "The share of a wait that chance may take off; 0.2 by default.",
    ),
    Key::new(
        "initial_interval",
        Shape::Duration,
        "GoBridge's name for `initial`.",
    ),
    Key::new(
        "max_interval",
        Shape::Duration,
        "GoBridge's name for `max`.",
    ),
];

pub(super) fn read(section: &Section<'_>) -> Policy {
    let mut policy = Policy {
        backoff: read_backoff(&section.section("backoff")),
        ..Policy::default()
    };
    update(
        &mut policy.max_in_flight,
        section,
        "max_in_flight",
        |count| count.integer(1..=1_000_000),
    );
    update(
        &mut policy.max_replay_attempts,
        section,
        "max_replay_attempts",
        |count| count.integer(1..=u32::MAX),
    );
    update(&mut policy.send_timeout, section, "send_timeout", wait);
    update(
        &mut policy.max_outbox_depth,
        section,
        "max_outbox_depth",
        |count| count.integer(1..=u64::MAX),
    );
    update(
        &mut policy.max_outbox_bytes,
        section,
        "max_outbox_bytes",
        |size| size.size(1..=1 << 50),
    );
    update(&mut policy.on_expired, section, "on_expired", disposal);
    update(
        &mut policy.on_permanent_failure,
        section,
        "on_permanent_failure",
        |setting| {
            let disposal = disposal(setting)?;
            if disposal == Disposal::Drop {
                setting.warn("`on_permanent_failure: drop` loses every message that cannot be delivered; use `dlq` to keep them");
            }
            Some(disposal)
        },
    );
    update(&mut policy.on_unmatched, section, "on_unmatched", disposal);
    update(&mut policy.on_filtered, section, "on_filtered", disposal);
    update(
        &mut policy.allow_unfenced,
        section,
        "allow_unfenced",
        Setting::flag,
    );
    policy
}

fn read_backoff(section: &Section<'_>) -> Backoff {
    let read_wait = |name: &str, gobridge_name: &str| {
        let (ours, theirs) = (section.get(name), section.get(gobridge_name));
        if let (Some(_), Some(theirs)) = (&ours, &theirs) {
            theirs.error(format!(
                "`{gobridge_name}` is another name for `{name}`; keep one of the two"
            ));
        }
        ours.or(theirs).as_ref().and_then(wait)
    };
    let initial = read_wait("initial", "initial_interval");
    let max = read_wait("max", "max_interval");
    if initial.zip(max).is_some_and(|(initial, max)| initial > max) {
        section.error("the backoff's `initial` is longer than its `max`; lower it, or raise `max`");
    }
    // A default gives way to what the user wrote.
    let mut backoff = Backoff::default();
    backoff.max = max.unwrap_or(backoff.max.max(initial.unwrap_or_default()));
    backoff.initial = initial.unwrap_or(backoff.initial.min(backoff.max));
    update(&mut backoff.multiplier, section, "multiplier", |factor| {
        factor.number(1.0..=1000.0)
    });
    update(&mut backoff.jitter, section, "jitter", |share| {
        share.number(0.0..=1.0)
    });
    backoff
}

fn wait(setting: &Setting<'_>) -> Option<Duration> {
    duration_within(setting, WAITS)
}

fn disposal(setting: &Setting<'_>) -> Option<Disposal> {
    setting.choice(&[("dlq", Disposal::DeadLetter), ("drop", Disposal::Drop)])
}

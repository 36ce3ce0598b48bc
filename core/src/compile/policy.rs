//! A route's `policy`.

use std::time::Duration;

use super::{WAITS, duration_within, update};
use crate::routing::{Disposal, Policy};
use crate::syntax::{Section, Setting};
use crate::time::Backoff;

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
        &mut policy.on_unreadable,
        section,
        "on_unreadable",
        |setting| {
            setting.choice(&[
                ("dlq", Some(Disposal::DeadLetter)),
                ("drop", Some(Disposal::Drop)),
                ("continue", None),
            ])
        },
    );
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

//! Compiling an entry of `routes`.

use super::context::RouteContext;
use super::fixed_addresses::FixedAddresses;
use super::loops::Guard;
use super::resolver::Resolver;
use super::shard_key::ShardKey;
use super::{DeliveryMode, Ordering, POLICY_KEYS, Route};
use crate::syntax::{Key, Section, Shape};

impl Route {
    /// The keys of a route.
    pub const KEYS: &[Key] = &[
        Key::new("id", Shape::Text, "The route's name."),
        Key::new(
            "receiver_id",
            Shape::Text,
            "The receiver whose messages it routes.",
        ),
        Key::new(
            "bindings",
            Shape::List(&Shape::Text),
            "The bindings that it can select.",
        ),
        Key::new(
            "delivery_mode",
            Shape::Choice(&["auto", "direct_hold", "shared_outbox"]),
            "Whether the source is acknowledged after the target (`direct_hold`), after the outbox (`shared_outbox`), or after the target for as long as that keeps up (`auto`, the default).",
        ),
        Key::new(
            "dispatch_mode",
            Shape::Choice(&["single", "fan_out"]),
            "Whether a message goes to one binding (`single`, the default) or may go to several.",
        ),
        Key::new(
            "processors",
            Shape::List(&Shape::Text),
            "The processors that each message goes through, in order, before the resolver.",
        ),
        Key::new(
            "resolver",
            Shape::Section(Resolver::KEYS),
            "Selects among the bindings.",
        ),
        Key::new(
            "shard_key",
            Shape::Text,
            "The field within whose value order is kept, or `none`. It lets a binding use several connections. By default the source's whole order is kept.",
        ),
        Key::new(
            "ordering",
            Shape::Choice(&["pipelined", "strict"]),
            "Whether a key may have many messages in flight (`pipelined`, the default) or one.",
        ),
        Key::new(
            "trust_bridge_headers",
            Shape::Flag,
            "Whether arriving `x-bridge.*` headers are kept. By default they are stripped.",
        ),
        Key::new(
            "policy",
            Shape::Section(POLICY_KEYS),
            "Limits, retries, and what becomes of undelivered messages.",
        ),
        Key::new(
            "session",
            Shape::Ignored,
            "`session_mode: exclusive` gives a session its lease, `stores.lease.options.lease_ttl` times that, and an outbox drains through each binding's sender, without polling",
        ),
    ];

    /// Compiles a route. Problems are reported on `entry`, whose keys the caller checks.
    pub fn read(id: &str, entry: &Section<'_>, context: RouteContext<'_>) -> Self {
        let mut delivery_mode = choice(
            entry,
            "delivery_mode",
            &[
                ("auto", DeliveryMode::Auto),
                ("direct_hold", DeliveryMode::DirectHold),
                ("shared_outbox", DeliveryMode::SharedOutbox),
            ],
        );
        let fans_out = choice(
            entry,
            "dispatch_mode",
            &[("single", false), ("fan_out", true)],
        );
        if let (Some(true), Some(DeliveryMode::DirectHold), Some(setting)) =
            (fans_out, delivery_mode, entry.get("dispatch_mode"))
        {
            setting.warn("it fans out, and under `direct_hold` one dead target would stop the others, so it runs as `auto`, which needs the outbox; remove `delivery_mode`");
            delivery_mode = Some(DeliveryMode::Auto);
        }
        let ordering = choice(
            entry,
            "ordering",
            &[
                ("pipelined", Ordering::Pipelined),
                ("strict", Ordering::Strict),
            ],
        );
        let trusted = entry
            .get("trust_bridge_headers")
            .and_then(|flag| flag.flag())
            .unwrap_or(false);
        let shard_key = ShardKey::read(entry, context.receiver, trusted);
        // A mistyped mode is one error, not two.
        let resolver = Resolver::read(entry, &context, fans_out.unwrap_or(true));
        resolver.warn_of_unused(entry, |id| context.processors.may_select(id));
        Self {
            id: id.into(),
            receiver_id: context.receiver.id.clone(),
            delivery_mode: delivery_mode.unwrap_or_default(),
            ordering: ordering.unwrap_or_default(),
            keeps_source_order: entry.get("shard_key").is_none(),
            resolver,
            key_follows_processors: shard_key
                .field()
                .is_some_and(|field| context.processors.may_write(field)),
            shard_key,
            processors: context.processors,
            trusts_bridge_headers: trusted,
            is_from_http: context.receiver.is_http,
            level_separator: context.receiver.level_separator,
            limits: context.limits,
            fixed_addresses: FixedAddresses::new(&context.bindings),
            guard: Guard::new(
                context.receiver.reads.clone(),
                &context.bindings,
                context.limits.max_hops,
            ),
            bindings: context.bindings,
            policy: context.policy,
        }
    }
}

/// The choice under `key`, the first if there is none, or `None` if it is wrong.
fn choice<T: Copy>(entry: &Section<'_>, key: &str, choices: &[(&str, T)]) -> Option<T> {
    let default = (!entry.is_misspelt(key)).then_some(choices[0].1);
    entry
        .get(key)
        .map_or(default, |setting| setting.choice(choices))
}

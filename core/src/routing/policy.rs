//! How a route delivers, retries and gives up.

use std::time::Duration;

use crate::syntax::{Key, Shape};
use crate::time::Backoff;

const DISPOSAL: Shape = Shape::Choice(&["dlq", "drop"]);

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
        "on_unreadable",
        Shape::Choice(&["dlq", "drop", "continue"]),
        "For a broken or binary payload from which a path is needed; `dlq` by default. With `continue` the path counts as missing.",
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

/// When the source is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryMode {
    /// Once the target has accepted the message or, when waiting for that would harm, once it is synced to the outbox.
    #[default]
    Auto,
    /// Once the target has accepted the message.
    DirectHold,
    /// Once the message is synced to the outbox.
    SharedOutbox,
}

impl DeliveryMode {
    /// Its name in a config.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::DirectHold => "direct_hold",
            Self::SharedOutbox => "shared_outbox",
        }
    }
}

/// How many messages of one key may be in flight to a binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ordering {
    /// Many, so a refused message can be overtaken.
    #[default]
    Pipelined,
    /// One.
    Strict,
}

/// What becomes of a message that is not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// It is dead-lettered.
    DeadLetter,
    /// It is counted as filtered, and forgotten.
    Drop,
}

/// A route's `policy`.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The most messages that the route has under way to a target.
    pub max_in_flight: usize,
    /// How many refusals, while the target takes other messages, end a message's delivery.
    pub max_replay_attempts: u32,
    /// The waits between attempts.
    pub backoff: Backoff,
    /// How long a target may take to answer.
    pub send_timeout: Duration,
    /// The most messages in a binding's outbox.
    pub max_outbox_depth: u64,
    /// The most bytes in a binding's outbox.
    pub max_outbox_bytes: u64,
    /// For a message whose time ran out.
    pub on_expired: Disposal,
    /// For a message that cannot be routed or delivered.
    pub on_permanent_failure: Disposal,
    /// For a message that no rule takes.
    pub on_unmatched: Disposal,
    /// For a message that a filter drops.
    pub on_filtered: Disposal,
    /// For a broken or binary payload from which a path is needed. `None` if the path counts as missing.
    pub on_unreadable: Option<Disposal>,
    /// Whether the user vouches that only one replica consumes the subscription.
    pub allow_unfenced: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_in_flight: 1024,
            max_replay_attempts: 5,
            backoff: Backoff::default(),
            send_timeout: Duration::from_secs(30),
            max_outbox_depth: u64::MAX,
            max_outbox_bytes: 10 << 30,
            on_expired: Disposal::DeadLetter,
            on_permanent_failure: Disposal::DeadLetter,
            on_unmatched: Disposal::DeadLetter,
            on_filtered: Disposal::Drop,
            on_unreadable: Some(Disposal::DeadLetter),
            allow_unfenced: false,
        }
    }
}

impl Policy {
    /// What becomes of a message that was not delivered for a reason of class `code`.
    pub fn disposal(&self, code: crate::message::ReasonCode) -> Disposal {
        use crate::message::ReasonCode;
        match code {
            ReasonCode::Filtered => self.on_filtered,
            ReasonCode::Unmatched => self.on_unmatched,
            ReasonCode::Expired => self.on_expired,
            ReasonCode::Unreadable => self.on_unreadable.unwrap_or(Disposal::DeadLetter),
            _ => self.on_permanent_failure,
        }
    }
}

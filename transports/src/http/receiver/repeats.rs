//! The idempotency keys that a receiver has seen, so that a repeated request is answered and not routed.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use http::StatusCode;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::Refusal;

/// About 10 MiB.
const KEYS_MAX: usize = 100_000;
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// A request's key and its body, as hashes.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    key: u128,
    body: u64,
}

impl Identity {
    pub fn new(key: &[u8], body: &[u8]) -> Self {
        Self {
            key: xxh3_128(key),
            body: xxh3_64(body),
        }
    }
}

struct Seen {
    body: u64,
    is_safe: bool,
}

#[derive(Default)]
pub(super) struct Repeats {
    seen: HashMap<u128, Seen>,
    /// The keys of messages that are safe, oldest first. The route's window bounds the others.
    accepted: VecDeque<(Instant, u128)>,
}

impl Repeats {
    /// Whether the request has been accepted before.
    pub fn has_accepted(&mut self, identity: Identity, now: Instant) -> Result<bool, Refusal> {
        while let Some((_, key)) = self
            .accepted
            .pop_front_if(|(since, _)| now - *since > KEPT_FOR)
        {
            self.seen.remove(&key);
        }
        match self.seen.get(&identity.key) {
            None => Ok(false),
            // A 200 would lose the other message.
            Some(seen) if seen.body != identity.body => Err(Refusal::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "this idempotency key came with another body before; give each message its own key",
            )),
            Some(seen) if seen.is_safe => Ok(true),
            Some(_) => Err(Refusal::new(
                StatusCode::CONFLICT,
                "the message with this idempotency key is not safe yet; send it again later",
            )),
        }
    }

    /// Notes that the shard has the message.
    pub fn submitted(&mut self, identity: Identity) {
        self.seen.insert(
            identity.key,
            Seen {
                body: identity.body,
                is_safe: false,
            },
        );
    }

    /// Notes that the message is safe.
    pub fn accepted(&mut self, identity: Identity, now: Instant) {
        if self.accepted.len() == KEYS_MAX
            && let Some((_, oldest)) = self.accepted.pop_front()
        {
            self.seen.remove(&oldest);
        }
        self.seen.insert(
            identity.key,
            Seen {
                body: identity.body,
                is_safe: true,
            },
        );
        self.accepted.push_back((now, identity.key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_forgotten_after_a_day_or_behind_too_many_others() {
        let (mut repeats, now) = (Repeats::default(), Instant::now());
        let identity = |number: usize| Identity::new(&number.to_le_bytes(), b"");
        (0..=KEYS_MAX).for_each(|number| repeats.accepted(identity(number), now));
        let mut knows = |number, later| repeats.has_accepted(identity(number), now + later).ok();
        assert_eq!(knows(0, Duration::ZERO), Some(false));
        assert_eq!(knows(1, KEPT_FOR), Some(true));
        assert_eq!(knows(KEYS_MAX, 2 * KEPT_FOR), Some(false));
        assert!(repeats.seen.is_empty());
    }
}

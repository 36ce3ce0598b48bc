//! The keys that a route's `dedupe` has seen made safe. All shards share them, and they outlast a reload.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use shardbridge_core::routing::Claim;
use shardbridge_core::time::Moment;

/// At about 100 bytes each.
const KEYS_MAX: usize = 900_000;

/// Unlike a `u128`, it needs no padding beside a moment.
type Key = [u8; 16];

#[derive(Default)]
pub(crate) struct SafeKeys(Mutex<Table>);

#[derive(Default)]
struct Table {
    ends: HashMap<Key, Moment>,
    /// From the oldest on.
    order: VecDeque<(Key, Moment)>,
    has_overflowed: bool,
}

impl SafeKeys {
    pub fn has(&self, claim: &Claim, now: Moment) -> bool {
        self.lock()
            .ends
            .get(&claim.key.to_le_bytes())
            .is_some_and(|end| *end > now)
    }

    /// Forgetting a key early can only let a repeat through.
    pub fn add(&self, claim: &Claim, route: &str, now: Moment) {
        let table = &mut *self.lock();
        while let is_full = table.order.len() >= KEYS_MAX
            && let Some((key, end)) = table.order.pop_front_if(|(_, end)| *end <= now || is_full)
        {
            if table.ends.get(&key) == Some(&end) {
                table.ends.remove(&key);
            }
            if end > now && !std::mem::replace(&mut table.has_overflowed, true) {
                tracing::warn!(
                    ?route,
                    "`dedupe` has reached its limit of {KEYS_MAX} keys, and forgets the oldest early; shorten its `window`"
                );
            }
        }
        let (key, end) = (claim.key.to_le_bytes(), now + claim.window);
        table.ends.insert(key, end);
        table.order.push_back((key, end));
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_key_counts_for_its_window_and_then_takes_no_memory() {
        let (keys, window) = (SafeKeys::default(), Duration::from_nanos(10));
        let (claim, at) = (|key| Claim { key, window }, Moment::from_nanos);
        keys.add(&claim(1), "r", at(0));
        assert_eq!(
            [
                keys.has(&claim(1), at(9)),
                keys.has(&claim(1), at(10)),
                keys.has(&claim(2), at(0))
            ],
            [true, false, false]
        );
        (2..1000).for_each(|key| keys.add(&claim(key), "r", at(key as u64)));
        assert_eq!(keys.lock().ends.len(), 10);
    }
}

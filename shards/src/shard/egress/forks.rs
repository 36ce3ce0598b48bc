//! Messages with several deliveries that end apart. The origin hears of the message once all have.

use slab::Slab;

use crate::shard::work::{Ending, ForkIndex, Origin, Waiter};

struct Fork {
    origin: Origin,
    awaited: usize,
    worst: Ending,
}

#[derive(Default)]
pub(super) struct Forks(Slab<Fork>);

impl Forks {
    /// The origin for each of `count` parts of a message on `shard`.
    #[inline]
    pub fn split(&mut self, origin: Origin, count: usize, shard: usize) -> Origin {
        if count == 1 {
            return origin;
        }
        self.open(origin, count, shard).1
    }

    /// As [`split`](Self::split), with a fork even for one part.
    pub fn open(&mut self, origin: Origin, count: usize, shard: usize) -> (ForkIndex, Origin) {
        let slot = self.0.insert(Fork {
            origin,
            awaited: count,
            worst: Ending::Safe,
        });
        let slot = slot.into();
        (
            slot,
            Origin {
                shard: shard as u16,
                waiter: Waiter::Fork { slot },
            },
        )
    }

    /// Ends one part. If it was the last, returns who waits for the whole and how that has ended.
    pub fn finish(&mut self, slot: ForkIndex, ending: Ending) -> Option<(Origin, Ending)> {
        let fork = &mut self.0[slot.into()];
        (fork.awaited, fork.worst) = (fork.awaited - 1, fork.worst.max(ending));
        let fork = (fork.awaited == 0).then(|| self.0.remove(slot.into()))?;
        Some((fork.origin, fork.worst))
    }
}

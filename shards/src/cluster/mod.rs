//! The coordinator: decides which replica has each exclusive session, and writes the fences.
//!
//! A lone replica grants itself everything, through [`Solo`]. In a cluster each replica runs a
//! [`Coordinator`], and none leads: all read the same keys, work out the same spread, and take or
//! give up their own part of it. Safety rests neither on their agreeing nor on the store's leases
//! ending on time. A session is taken only by a transaction that finds no other process's guard on
//! it, and a fence ends before its guard can be deleted: see `guard`.

mod backlog_note;
mod forget;
mod guard;
mod identity;
mod lease;
mod machine;
mod memory;
mod ownership;
mod records;
mod solo;
mod spread;
mod tenures;
#[cfg(test)]
mod tests;
mod thread;
mod words;

pub use forget::forget_stranded;
pub use identity::Identity;
pub use machine::{Coordinator, Step};
pub use memory::MemoryStore;
pub use ownership::{Owner, Ownership, OwnershipView, Replica, SessionOwnership, StrandedBacklog};
pub use solo::Solo;
pub use thread::CoordinatorThread;

use shardbridge_core::time::Moment;

/// The least token to begin with where earlier ones may be forgotten. The engine's clock starts at
/// the Unix time, and tokens rise more slowly than its milliseconds.
fn token_floor(now: Moment) -> u64 {
    now.as_nanos() / 1_000_000
}

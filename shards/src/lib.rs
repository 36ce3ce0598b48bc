//! The thread-per-core engine of Shardbridge.
//!
//! An [`Engine`] runs a compiled plan on shards that share nothing. Each is a state machine that
//! owns some links, exchanges batches with the others, and is advanced by a [`Driver`].

pub mod cluster;
mod driver;
mod engine;
pub mod observe;
mod shard;
pub mod store;
mod subscriptions;
mod topology;

pub use driver::Driver;
pub use engine::backlog::Backlog;
pub use engine::pulse::Pulse;
#[doc(hidden)]
pub use engine::stepped::{Disks, SteppedEngine};
pub use engine::{Engine, EngineError, EngineHandle, EngineOptions, SHARDS_MAX, Stopped};
pub use observe::latencies::{Bucket, Latencies};
pub use observe::metrics::{
    LinkSnapshot, OutboxUsage, RouteCounts, RouteSnapshot, ShardSnapshot, Snapshot, TargetSnapshot,
};
pub use observe::tap::{Sample, Tap};
#[doc(hidden)]
pub use shard::flaw::Flaw;
pub use shard::mail::control::{Event, Redrive, Redriven};
pub use store::book::LedgerError;
pub use subscriptions::Ledgers;
pub use topology::LinkChange;
pub use topology::fence::Fence;

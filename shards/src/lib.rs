//! The thread-per-core engine of Shardbridge.
//!
//! An [`Engine`] runs a compiled plan on shards that share nothing. Each is a state machine that
//! owns some links, exchanges batches with the others, and is advanced by a [`Driver`].

mod control;
pub mod coordinator;
mod doorbell;
mod driver;
mod engine;
mod fence;
mod flaw;
mod handoff;
mod latencies;
mod ledger;
pub mod metrics;
mod quota;
mod shard;
pub mod store;
mod tap;
mod topology;
mod work;
mod writer;

pub use control::{Event, Redrive, Redriven};
pub use driver::Driver;
pub use engine::backlog::Backlog;
pub use engine::changeover::LinkChange;
pub use engine::pulse::Pulse;
#[doc(hidden)]
pub use engine::stepped::{Disks, SteppedEngine};
pub use engine::{Engine, EngineError, EngineHandle, EngineOptions, SHARDS_MAX, Stopped};
pub use fence::Fence;
#[doc(hidden)]
pub use flaw::Flaw;
pub use latencies::{Bucket, Latencies};
pub use ledger::{LedgerError, Ledgers};
pub use metrics::{
    LinkSnapshot, OutboxUsage, RouteCounts, RouteSnapshot, ShardSnapshot, Snapshot, TargetSnapshot,
};
pub use tap::{Sample, Tap};

//! Several replicas on etcd.

mod failover;
mod outbox;
mod recovery;
mod rescue;
pub mod rig;
mod sharing;

//! Several replicas on etcd or PostgreSQL.

mod failover;
mod outbox;
mod postgres;
mod recovery;
mod rescue;
pub mod rig;
mod shared_outbox;
mod sharing;

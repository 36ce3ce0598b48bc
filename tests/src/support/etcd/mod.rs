//! A throwaway etcd of one or more members.

mod cluster;
mod gateway;

pub use cluster::{Etcd, EtcdSetup};
pub use gateway::Entry;

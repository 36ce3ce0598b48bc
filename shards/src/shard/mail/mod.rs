//! How other threads reach a shard: commands, batches of other shards, the answers of its writer, and its doorbell.

pub(crate) mod control;
pub(crate) mod doorbell;
pub(crate) mod handoff;
pub(crate) mod writer;

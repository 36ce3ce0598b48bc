//! What the commands measure with.
//!
//! A `trial` runs one child process (the [`subject`]: the router, or the byte `relay` that is its floor) between the
//! two sides of an MQTT `stub`, which verifies every message against a `workload`. The `generator` is a client of a
//! real MQTT broker, behind which run the router or its `peers`. `rabbitmq` does the like on RabbitMQ.

pub(crate) mod brokered;
pub(crate) mod cost;
pub(crate) mod cpus;
pub(crate) mod disk;
pub(crate) mod generator;
pub(crate) mod notes;
pub(crate) mod output;
pub(crate) mod peers;
pub(crate) mod rabbitmq;
pub(crate) mod relay;
pub(crate) mod replay;
pub mod report;
pub(crate) mod rig;
pub(crate) mod rounds;
pub(crate) mod stub;
pub mod subject;
pub(crate) mod summary;
pub mod table;
pub(crate) mod traffic;
pub(crate) mod trial;
pub mod usage;
pub mod watch;
pub(crate) mod workload;

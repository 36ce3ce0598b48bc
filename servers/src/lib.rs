//! Real brokers on loopback, their clients, and a proxy that puts faults in between. The bench tool measures
//! against them, and the tests check against them.
//!
//! Each starts on free ports and in a scratch directory, and stops when its value is dropped. A server that does not
//! start or answer is a panic, which prints its log.

mod certificates;
pub mod kafka;
pub mod mqtt;
pub mod nats;
mod ports;
pub mod postgres;
mod process;
mod proxy;
pub mod rabbitmq;
mod scratch;
pub mod wait;

pub use certificates::{Authority, Identity};
pub use ports::free_port;
pub use process::{Finished, Process, profile_directory};
pub use proxy::{Direction, Flow, Proxy, Seen};
pub use scratch::Scratch;
pub use wait::{holds_for, wait_for, wait_until};

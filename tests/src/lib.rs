//! The harness of the end-to-end tests: real servers, the `shardbridge` process, and faults between them.
//!
//! A test starts what it needs on free loopback ports and in scratch directories. Everything stops when its
//! value is dropped, and a failing test prints the log of each process. Helpers panic instead of returning
//! errors, as suits a test. The benchmark borrows the RabbitMQ helpers.

pub mod amqp10;
mod browser;
mod certificates;
mod config;
pub mod etcd;
pub mod fuzz;
pub mod http;
pub mod mqtt;
pub mod oracle;
mod ports;
mod process;
mod proxy;
pub mod rabbitmq;
mod router;
mod scratch;
pub mod servicebus;
mod small_disk;
pub mod sqs;
mod wait;

pub use browser::Browser;
pub use certificates::{Authority, Identity};
pub use config::Config;
pub use ports::free_port;
pub use process::{Finished, Process};
pub use proxy::{Direction, Flow, Proxy, Seen};
pub use router::{Io, Router, shardbridge};
pub use rustix::process::Signal;
pub use scratch::Scratch;
pub use small_disk::SmallDisk;
pub use wait::{holds_for, wait_for, wait_until};

/// Turns each `fn name(io: Io)` into the tests `name::uring` and `name::epoll`.
#[macro_export]
macro_rules! on_both_drivers {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn uring() {
                super::$name($crate::Io::Uring);
            }

            #[test]
            fn epoll() {
                super::$name($crate::Io::Epoll);
            }
        }
    )+};
}

//! The harness of the end-to-end tests: real servers, the `shardbridge` process, and faults between them.
//!
//! A test starts what it needs on free loopback ports and in scratch directories. Everything stops when its
//! value is dropped, and a failing test prints the log of each process. Helpers panic instead of returning
//! errors, as suits a test. Mosquitto, RabbitMQ and the proxy come from `shardbridge-servers`.

pub mod fuzz;
pub mod oracle;
mod support;

pub use rustix::process::Signal;
pub use shardbridge_servers::{
    Authority, Direction, Finished, Flow, Identity, Process, Proxy, Scratch, Seen, free_port,
    holds_for, nats, postgres, profile_directory, rabbitmq, wait, wait_for, wait_until,
};
pub use support::browser::Browser;
pub use support::config::Config;
pub use support::router::{Io, Router, shardbridge};
pub use support::small_disk::SmallDisk;
pub use support::{amqp10, etcd, http, kafka, mqtt, servicebus, sqs};

/// Turns each `fn name(io: Io)` into the tests `name::uring`, `name::epoll` and `name::glommio`.
#[macro_export]
macro_rules! on_each_driver {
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

            #[test]
            fn glommio() {
                super::$name($crate::Io::Glommio);
            }
        }
    )+};
}

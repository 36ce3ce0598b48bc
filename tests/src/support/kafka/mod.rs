//! Kafka: the mock or a real cluster, and a scripted [`Front`] that gives the mock what it lacks.

mod front;
mod sasl;

pub use front::Front;
pub use shardbridge_servers::kafka::*;

use crate::rabbitmq::unique_name;

/// Names a real cluster's brokers, without TLS or a login.
pub const VARIABLE: &str = "SHARDBRIDGE_TEST_KAFKA";

/// The cluster of one test.
pub enum Kafka {
    /// One broker of its own.
    Mock(Mock),
    /// The brokers of [`VARIABLE`].
    Real(String),
}

impl Kafka {
    /// The real one, if there is one.
    pub fn start() -> Self {
        std::env::var(VARIABLE).map_or_else(|_| Self::mocked(), Self::Real)
    }

    /// For a test that injects a fault.
    pub fn mocked() -> Self {
        Self::Mock(Mock::new(1).expect("a mock cluster"))
    }

    /// The mock of a [`mocked`](Self::mocked) cluster.
    #[track_caller]
    pub fn mock(&self) -> &Mock {
        match self {
            Self::Mock(mock) => mock,
            Self::Real(_) => panic!("this is a real cluster"),
        }
    }

    /// Its addresses.
    pub fn brokers(&self) -> String {
        match self {
            Self::Mock(mock) => mock.bootstrap_servers(),
            Self::Real(brokers) => brokers.clone(),
        }
    }

    /// A new topic with four partitions.
    pub fn topic(&self, stem: &str) -> Topic {
        match self {
            Self::Mock(mock) => Topic::on_mock(mock, stem, 4),
            Self::Real(brokers) => Topic::create(brokers, &unique_name(stem), 4),
        }
    }
}

//! Moves messages between two queues of one real RabbitMQ, with each of several [`contenders`].
//!
//! A contender runs once for all its trials, on queues of its own. A [`trial`] suspends it, fills
//! the source queue, times the drain, and then checks the target queue against the [`traffic`].
//! So only the broker and one contender are busy while the clock runs.
//!
//! Nodes and clients are those of the end-to-end tests, which panic if the broker itself fails.

pub mod contenders;
mod traffic;
pub mod trial;

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;
use shardbridge_servers::rabbitmq::{RabbitMq, RabbitMqSetup};

/// What is put into the source queue.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Load {
    /// The exact size of each JSON payload.
    pub payload_bytes: usize,
    /// The count of routing keys, which are used in turn.
    pub keys: u32,
    /// Whether the broker writes messages to disk before it confirms them.
    pub persistent: bool,
    /// The most messages that a contender holds unacknowledged.
    pub prefetch: u16,
}

impl Load {
    /// The load for which the targets are stated.
    pub const REFERENCE: Self = Self {
        payload_bytes: 256,
        keys: 1024,
        persistent: true,
        prefetch: 1000,
    };
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            payload_bytes,
            keys,
            prefetch,
            ..
        } = self;
        let mode = if self.persistent {
            "persistent"
        } else {
            "transient"
        };
        write!(
            formatter,
            "{mode}, {payload_bytes} B JSON, 3 headers, {keys} keys, prefetch {prefetch}, confirms"
        )
    }
}

/// The RabbitMQ that all nodes of a run use.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Build {
    /// Debian's rabbitmq-server package
    Debian,
    /// conda-forge's, where tests/run installs it or SHARDBRIDGE_TEST_CONDA_RABBITMQ says
    Conda,
}

impl Build {
    /// The settings of a node, with as many schedulers as it would have in production.
    pub fn node(self) -> Result<RabbitMqSetup> {
        let setup = match self {
            Self::Debian => RabbitMq::setup(),
            Self::Conda => RabbitMq::setup().conda_build(),
        };
        ensure!(
            setup.server_script().is_file(),
            "there is no RabbitMQ at {}; install rabbitmq-server, or let tests/run do it",
            setup.server_script().display()
        );
        // A suspended contender sends no heartbeats, and must keep its connections.
        Ok(setup.on_all_cores().setting("heartbeat = 0"))
    }
}

/// The version that a node logged as it started.
pub fn version_of(node: &RabbitMq) -> Option<String> {
    let log = node.log();
    let (_, rest) = log.split_once("Starting RabbitMQ ")?;
    rest.split_whitespace().next().map(str::to_owned)
}

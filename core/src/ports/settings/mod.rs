//! The settings of the router as a whole.

mod http;
mod lease;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use self::http::{ApiKey, HttpSettings, TlsFiles};
pub use self::lease::{ClusterSettings, LeaseStore};
use super::database::Database;
use crate::message::Limits;

/// The `bridge`, `http`, `stores` and `telemetry` sections.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The router's name.
    pub id: String,
    /// This replica's name, if the config gives one.
    pub instance_id: Option<String>,
    /// Where state lives.
    pub data_dir: PathBuf,
    /// The number of shards, if the config gives one.
    pub shards: Option<usize>,
    /// The most bytes of messages to hold in memory.
    pub memory_budget_bytes: usize,
    /// How long a drain may take.
    pub shutdown_timeout: Duration,
    /// The least level that is logged: `error`, `warn`, `info`, `debug` or `trace`.
    pub log_level: &'static str,
    /// The form of the log's lines.
    pub log_format: LogFormat,
    /// Whether the shards keep latency histograms.
    pub record_latency: bool,
    /// The limits on messages.
    pub limits: Limits,
    /// Where the outboxes are.
    pub outbox: StoreLocation,
    /// Where the dead-letter queue is.
    pub dlq: StoreLocation,
    /// The size at which the dead-letter queue pushes back.
    pub dlq_bytes_max: u64,
    /// Where the owners of exclusive sessions are decided.
    pub lease: LeaseStore,
    /// Where the ledger of subscriptions is, except what a cluster's store keeps of it.
    pub managed_subscriptions: StoreLocation,
    /// The HTTP servers.
    pub http: HttpSettings,
    /// Where traces go, if anywhere.
    pub telemetry: Option<Telemetry>,
}

/// The export of OpenTelemetry traces.
#[derive(Clone, PartialEq)]
pub struct Telemetry {
    /// Where spans are posted.
    pub traces_url: String,
    /// The share of the messages without a trace that get one.
    pub sample_ratio: f64,
    /// For each request.
    pub headers: Vec<(String, String)>,
}

/// The headers may hold a secret.
impl std::fmt::Debug for Telemetry {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.traces_url.fmt(formatter)
    }
}

impl Settings {
    /// The most shards that a router runs.
    pub const SHARDS_MAX: usize = 256;
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            id: "shardbridge".into(),
            instance_id: None,
            data_dir: "shardbridge-data".into(),
            shards: None,
            memory_budget_bytes: 256 << 20,
            shutdown_timeout: Duration::from_secs(30),
            log_level: "info",
            log_format: LogFormat::Text,
            record_latency: true,
            limits: Limits::default(),
            outbox: StoreLocation::DataDir,
            dlq: StoreLocation::DataDir,
            dlq_bytes_max: 10 << 30,
            lease: LeaseStore::Embedded(StoreLocation::DataDir),
            managed_subscriptions: StoreLocation::DataDir,
            http: HttpSettings::default(),
            telemetry: None,
        }
    }
}

/// The form of the log's lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    Text,
    /// One object a line.
    Json,
}

/// Where a store is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreLocation {
    /// In a folder of the data directory.
    DataDir,
    /// In this directory.
    Directory(PathBuf),
    /// Nowhere: the contents end with the process.
    Memory,
    /// In a database that replicas share.
    Database(Arc<dyn Database>),
}

impl StoreLocation {
    /// The directory of the store called `store`, if it has one.
    pub fn directory(&self, data_dir: &Path, store: &str) -> Option<PathBuf> {
        match self {
            Self::DataDir => Some(data_dir.join(store)),
            Self::Directory(directory) => Some(directory.clone()),
            Self::Memory | Self::Database(_) => None,
        }
    }

    /// Whether every replica reaches it.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Database(_))
    }
}

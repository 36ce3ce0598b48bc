//! Where a peer listens, and how to log in.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::ports::LinkSetup;
use xxhash_rust::xxh3::xxh3_64;

use crate::common::site;
use crate::net::dial::Rota;
use crate::net::url::{self, Security};

/// A SASL mechanism with its secrets.
#[derive(Clone, PartialEq)]
pub enum Login {
    Anonymous,
    Plain {
        username: String,
        password: String,
    },
    /// By the TLS client certificate.
    External,
}

/// Displays as `host:port`.
#[derive(Clone)]
pub struct Broker {
    pub host: String,
    pub port: u16,
    pub tls: Option<Security>,
    pub login: Login,
    /// The virtual host that the `open` frame asks for.
    pub hostname: String,
    /// Empty unless the config gives one, until [`for_link`](Self::for_link) fills it in.
    pub container_id: String,
    /// Whether its session has several links.
    pub is_shared: bool,
    pub rota: Rota,
    pub connect_timeout: Duration,
    /// Zero for none.
    pub idle_timeout: Duration,
    pub frame_bytes_max: u32,
}

impl Broker {
    /// An anonymous login without TLS, and every default.
    pub fn new(host: &str, port: u16) -> Self {
        Self {
            host: host.into(),
            port,
            tls: None,
            login: Login::Anonymous,
            hostname: host.into(),
            container_id: String::new(),
            is_shared: false,
            rota: Rota::default(),
            connect_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(60),
            frame_bytes_max: 128 << 10,
        }
    }
}

impl Broker {
    /// With the container id of one link. ActiveMQ and Solace know a client by that: it must be the same after a
    /// reconnect or a restart, and no two connections may have the same.
    pub fn for_link(&self, name: &str, setup: &LinkSetup) -> Arc<Self> {
        let mut own = self.clone();
        let hash = |parts: &[&dyn fmt::Debug]| xxh3_64(format!("{parts:?}").as_bytes());
        let (shard, stand_in) = (setup.shard, &setup.stand_in);
        if own.container_id.is_empty() {
            let home = std::path::absolute(&setup.data_dir).unwrap_or_default();
            let hash = hash(&[&*site::THIS_HOST, &home, &name, &shard, stand_in]);
            own.container_id = format!("shardbridge-{hash:016x}");
        } else if own.is_shared || stand_in.is_some() {
            own.container_id += &format!("-{:08x}", hash(&[&name, &shard, stand_in]) as u32);
        }
        Arc::new(own)
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&url::authority(&self.host, self.port))
    }
}

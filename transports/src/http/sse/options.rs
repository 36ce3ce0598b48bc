//! An SSE sender's options.

use std::time::Duration;

use shardbridge_core::ports::Endpoint;
use shardbridge_core::ports::settings::{ApiKey, Settings};

use crate::http::sending;
use crate::http::server::{read_api_key, read_path};

#[derive(Clone)]
pub(super) struct Options {
    pub name: String,
    pub path: String,
    pub api_key: Option<ApiKey>,
    pub accepts_loss: bool,
    pub heartbeat_interval: Duration,
    pub write_timeout: Duration,
    pub lag_bytes_max: u64,
    pub replay_bytes_max: u64,
    pub max_clients: usize,
}

impl Options {
    /// What is reported as wrong gets its default.
    pub fn read(endpoint: &Endpoint<'_>, settings: &Settings) -> Self {
        let options = &endpoint.options;
        let period = |key, default_s| {
            let setting = options.get(key);
            let period = setting.as_ref().and_then(|setting| {
                let period = setting.duration()?;
                let is_sane =
                    (Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&period);
                if !is_sane {
                    setting.error(format!(
                        "`{key}` is {}, but must be from 10ms to a day",
                        setting.shown()
                    ));
                }
                is_sane.then_some(period)
            });
            period.unwrap_or(Duration::from_secs(default_s))
        };
        let loss = options
            .get("at_most_once_accept_loss")
            .filter(|loss| loss.flag() == Some(true));
        if let Some(loss) = &loss {
            loss.warn("messages are lost while no client is connected; remove `at_most_once_accept_loss` to make them wait");
        }
        Self {
            name: sending::name(endpoint),
            path: options
                .get("path")
                .as_ref()
                .and_then(read_path)
                .unwrap_or_else(|| format!("/transport/http/senders/{}/events", endpoint.id)),
            api_key: read_api_key(options, settings),
            accepts_loss: loss.is_some(),
            heartbeat_interval: period("heartbeat_interval", 30),
            write_timeout: period("write_timeout", 15),
            lag_bytes_max: options
                .get("max_client_lag")
                .and_then(|lag| lag.size(64 << 10..=1 << 36))
                .unwrap_or(16 << 20),
            replay_bytes_max: options
                .get("replay_buffer")
                .and_then(|size| size.size(0..=1 << 32))
                .unwrap_or(4 << 20),
            max_clients: options
                .get("max_clients")
                .and_then(|most| most.integer(1..=1_000_000))
                .unwrap_or(usize::MAX),
        }
    }
}

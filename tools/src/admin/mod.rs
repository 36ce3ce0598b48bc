//! The admin server: health, metrics, the dashboard and the API.
//!
//! Everything under `/api/v1/admin` passes the [`guard`], as does the same under other names. The rest shows no message and is open.

mod api;
mod background;
mod bridges;
mod dashboard;
mod dlq;
mod guard;
mod health;
mod key;
mod latency;
mod metrics;
mod openapi;
mod reply;
mod tap;
mod topology;
mod watchdog;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use shardbridge_core::ports::settings::{ApiKey, Settings};
use shardbridge_transports::http::Reservation;
use shardbridge_transports::http::blocking::{Head, Reply, Server, Service, Serving};

use self::background::Background;
use self::guard::Guard;
use self::reply::Refusal;
use self::watchdog::Watchdog;
use crate::control::Running;

/// Room for the longest selector, or for some 50,000 ids.
const BODY_BYTES_MAX: usize = 1 << 20;

/// The bound addresses, before there is a router to serve.
pub(crate) struct Admin {
    /// Each with whether it serves only `/api/v1/monitor`.
    servers: Vec<(Server, bool)>,
    /// That of the first.
    address: SocketAddr,
    key: ApiKey,
}

impl Admin {
    /// Binds the admin and monitor addresses, if there are any, and finds or makes the API key.
    pub fn bind(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let http = &settings.http;
        let monitor = http
            .monitor_addr
            .filter(|_| http.monitor_addr != http.admin_addr);
        let (mut servers, mut first) = (Vec::new(), None);
        for (address, only_monitors) in [(http.admin_addr, false), (monitor, true)] {
            let Some(address) = address else { continue };
            let reservation = Reservation::bind(address).with_context(|| match only_monitors {
                true => format!("cannot serve the probes on {address}, so choose another `http.monitor_addr`"),
                false => format!("cannot serve the admin API on {address}, so choose another `--admin` or `http.admin_addr`"),
            })?;
            if !only_monitors && !address.ip().is_loopback() && http.tls.is_none() {
                tracing::warn!(
                    "the admin API's key will reach {address} in clear text; set `http.tls_cert_file` and `http.tls_key_file`"
                );
            }
            first.get_or_insert(reservation.address());
            let server = Server::new(reservation, http).map_err(|cause| anyhow!(cause))?;
            servers.push((server, only_monitors));
        }
        let Some(address) = first else {
            return Ok(None);
        };
        Ok(Some(Self {
            servers,
            address,
            key: key::configured_or_generated(settings)?,
        }))
    }

    /// Serves until the result is dropped.
    pub fn serve(self, settings: &Settings, router: Arc<Running>) -> anyhow::Result<Served> {
        let watchdog = Arc::new(Watchdog::spawn(router.engine.pulse())?);
        let serve = |(server, only_monitors): (Server, bool)| {
            let site = Site {
                router: router.clone(),
                guard: Guard {
                    key: self.key.clone(),
                    names: settings.http.admin_hosts.clone(),
                },
                watchdog: watchdog.clone(),
                background: Background::default(),
                only_monitors,
            };
            server.serve(site).map_err(|cause| anyhow!(cause))
        };
        Ok(Served {
            _serving: self
                .servers
                .into_iter()
                .map(serve)
                .collect::<Result<_, _>>()?,
            address: self.address,
            key: self.key,
        })
    }
}

/// Keeps the admin server open.
pub(crate) struct Served {
    _serving: Vec<Serving>,
    address: SocketAddr,
    key: ApiKey,
}

impl Served {
    /// The dashboard without TLS. The key is in the fragment, which a browser sends nowhere.
    pub fn sign_in_link(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let key = utf8_percent_encode(self.key.expose(), NON_ALPHANUMERIC);
        format!("http://{address}/#key={key}")
    }
}

struct Site {
    router: Arc<Running>,
    guard: Guard,
    watchdog: Arc<Watchdog>,
    background: Background,
    only_monitors: bool,
}

impl Service for Site {
    fn screen(&self, head: &Head) -> Result<usize, Reply> {
        let levels = levels(head);
        if self.only_monitors && !levels.starts_with(&["api", "v1", "monitor"]) {
            let cause = "this address serves only /api/v1/monitor/; use `http.admin_addr`";
            return Err(Refusal(404, cause.into()).into());
        }
        if let ["api", "v1", "admin", ..]
        | ["api", "v1", "monitor", "topology" | "routes" | "deephealth"] = levels[..]
        {
            self.guard
                .check(head, &self.router.reloader.plan().settings.http)?;
        }
        openapi::admit(&head.method, &levels)?;
        let stuck = self.watchdog.stuck_shards();
        match (head.method.as_str(), &levels[..]) {
            // Each would keep one of the few threads for as long as the shard is stuck.
            (
                _,
                ["metrics"]
                | ["api", "v1", "monitor", _]
                | ["api", "v1", "admin", "status" | "latency" | "reload"],
            ) if !stuck.is_empty() => Err(health::stuck(&stuck)),
            // It needs no thread, so that no load on the API can get the router restarted.
            (_, ["api", "v1", "monitor", "live"]) => Err(health::live()),
            // A message line may spell each byte of a message in base64, or escaped.
            ("POST", [.., "explain"]) | ("PUT", _) => {
                Ok(self.router.limits.max_message_bytes.saturating_mul(2))
            }
            ("POST", _) => Ok(BODY_BYTES_MAX),
            _ => Ok(0),
        }
    }

    fn answer(&self, head: &Head, body: &[u8]) -> Reply {
        let state = (&self.router, &self.background);
        let answer = match (head.method.as_str(), &levels(head)[..]) {
            (method, ["api", "v1", "admin", rest @ ..]) => {
                api::answer(state, method, rest, &head.query, body)
            }
            ("GET", ["metrics"]) => metrics::answer(&self.router),
            ("GET", ["api", "v1", "monitor", "ready" | "health"]) => {
                Ok(health::readiness(&self.router))
            }
            ("GET", ["api", "v1", "monitor", "topology" | "routes"]) => {
                api::answer(state, "GET", &["topology"], &[], body)
            }
            ("GET", ["api", "v1", "monitor", "deephealth"]) => {
                api::answer(state, "GET", &["status"], &[], body)
            }
            ("GET", ["api", "v1", "openapi.json"]) => Ok(openapi::description()),
            ("GET", [""]) => dashboard::page(),
            ("GET", ["assets", name]) => dashboard::asset(name),
            _ => Err(Refusal::no_such_path()),
        };
        answer.unwrap_or_else(Reply::from)
    }
}

fn levels(head: &Head) -> Vec<&str> {
    head.path.iter().map(String::as_str).collect()
}

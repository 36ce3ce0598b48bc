//! The settings of the router's HTTP servers.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::syntax::Setting;

/// The `http` section.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpSettings {
    /// Where HTTP receivers and SSE senders listen.
    pub listen_addr: SocketAddr,
    /// Where the admin server listens, if the config says.
    pub admin_addr: Option<SocketAddr>,
    /// Where the probes are served by themselves, if the config says.
    pub monitor_addr: Option<SocketAddr>,
    /// The key of the admin API, if the config gives one.
    pub admin_api_key: Option<ApiKey>,
    /// The key with which the admin API can only be read.
    pub monitor_api_key: Option<ApiKey>,
    /// The names, besides `localhost` and IP addresses, by which the admin API may be reached.
    pub admin_hosts: Vec<String>,
    /// With these, the servers speak TLS only.
    pub tls: Option<TlsFiles>,
    /// The most connections that one server keeps open.
    pub max_connections: usize,
    /// The size of a request's line and headers.
    pub max_header_bytes: usize,
    /// How long a handshake, a request's headers and its body may each take to arrive.
    pub read_timeout: Duration,
}

impl HttpSettings {
    /// The key of the admin or monitor address beside which `address` cannot be bound. Equal addresses share a socket.
    pub fn clash_with(&self, address: SocketAddr) -> Option<&'static str> {
        let covers = |wide: SocketAddr, narrow: SocketAddr| {
            wide.ip().is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4())
        };
        let clashes = |other: SocketAddr| {
            other != address
                && other.port() == address.port()
                && other.port() != 0
                && (covers(other, address) || covers(address, other))
        };
        [
            ("admin_addr", self.admin_addr),
            ("monitor_addr", self.monitor_addr),
        ]
        .into_iter()
        .find_map(|(key, other)| other.is_some_and(clashes).then_some(key))
    }
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            listen_addr: (Ipv4Addr::LOCALHOST, 8080).into(),
            admin_addr: None,
            monitor_addr: None,
            admin_api_key: None,
            monitor_api_key: None,
            admin_hosts: Vec::new(),
            tls: None,
            max_connections: 1024,
            max_header_bytes: 64 << 10,
            read_timeout: Duration::from_secs(30),
        }
    }
}

/// The PEM files of a server's identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The certificate chain.
    pub cert_file: PathBuf,
    /// The private key.
    pub key_file: PathBuf,
}

/// A secret that fits an HTTP header, and that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct ApiKey(String);

impl ApiKey {
    /// Reads one from the config. Errors do not show it.
    pub fn read(setting: &Setting<'_>) -> Option<Self> {
        let text = if setting.node.is_null() {
            ""
        } else {
            setting.text()?
        };
        let key = Self::new(text);
        if key.is_none() {
            let problem = match text.trim() {
                "" => "is empty; give it a value, or remove it",
                _ => "must be printable ASCII, to fit an HTTP header",
            };
            setting.error(format!("`{}` {problem}", setting.name));
        }
        key
    }

    /// `None` unless `text` is printable ASCII. Space around it, such as a file's last newline, is
    /// no part of it, as no header could carry that.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        (is_printable && !text.is_empty()).then(|| Self(text.into()))
    }

    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ApiKey(..)")
    }
}

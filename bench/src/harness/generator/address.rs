//! Where a broker is, and how to log in.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection};
use url::Url;

/// An MQTT broker.
#[derive(Clone)]
pub struct Address {
    /// `HOST:PORT`, with brackets around an IPv6 address.
    authority: String,
    /// The user's name and password.
    pub login: Option<(String, String)>,
    /// Whether its URL asks for TLS.
    pub is_secure: bool,
    /// Must be set if it does.
    pub tls: Option<Arc<ClientConfig>>,
}

impl Address {
    /// An anonymous broker on 127.0.0.1.
    pub fn loopback(port: u16) -> Self {
        Self {
            authority: format!("127.0.0.1:{port}"),
            login: None,
            is_secure: false,
            tls: None,
        }
    }

    /// A TLS session with it, if it needs one.
    pub fn tls_session(&self) -> anyhow::Result<Option<ClientConnection>> {
        let (host, _) = self.authority.rsplit_once(':').unwrap_or_default();
        let open = |config| {
            Ok(ClientConnection::new(
                config,
                host.trim_matches(['[', ']']).to_owned().try_into()?,
            )?)
        };
        self.tls.clone().map(open).transpose()
    }

    /// Looks the host up.
    pub fn resolve(&self) -> std::io::Result<impl Iterator<Item = SocketAddr>> {
        self.authority.to_socket_addrs()
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const HINT: &str = "write tcp://HOST:PORT, or ssl://HOST:PORT for TLS";
        let url = Url::parse(text).map_err(|error| format!("{error}; {HINT}"))?;
        let (is_secure, usual_port) = match url.scheme() {
            "tcp" | "mqtt" => (false, 1883),
            "ssl" | "tls" | "mqtts" => (true, 8883),
            _ => {
                return Err(format!(
                    "the generator speaks MQTT over TCP or TLS only; {HINT}"
                ));
            }
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a URL takes no login; use --username".to_owned());
        }
        let host = url
            .host_str()
            .ok_or_else(|| format!("there is no host; {HINT}"))?;
        let port = url.port().unwrap_or(usual_port);
        Ok(Self {
            authority: format!("{host}:{port}"),
            login: None,
            is_secure,
            tls: None,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}://{}",
            if self.is_secure { "ssl" } else { "tcp" },
            self.authority
        )
    }
}

//! Where a broker is, and how to log in.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use url::Url;

const DEFAULT_PORT: u16 = 1883;

/// An MQTT broker on plain TCP.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// `HOST:PORT`, with brackets around an IPv6 address.
    authority: String,
    /// The user's name and password.
    pub login: Option<(String, String)>,
}

impl Address {
    /// An anonymous broker on 127.0.0.1.
    pub fn loopback(port: u16) -> Self {
        Self {
            authority: format!("127.0.0.1:{port}"),
            login: None,
        }
    }

    /// Looks the host up.
    pub fn resolve(&self) -> std::io::Result<impl Iterator<Item = SocketAddr>> {
        self.authority.to_socket_addrs()
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const HINT: &str = "write tcp://HOST:PORT";
        let url = Url::parse(text).map_err(|error| format!("{error}; {HINT}"))?;
        if !matches!(url.scheme(), "tcp" | "mqtt") {
            return Err(format!(
                "the generator speaks MQTT over plain TCP only; {HINT}"
            ));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a URL takes no login; use --username".to_owned());
        }
        let host = url
            .host_str()
            .ok_or_else(|| format!("there is no host; {HINT}"))?;
        let port = url.port().unwrap_or(DEFAULT_PORT);
        Ok(Self {
            authority: format!("{host}:{port}"),
            login: None,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "tcp://{}", self.authority)
    }
}

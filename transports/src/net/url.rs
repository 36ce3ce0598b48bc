//! A server's URL in the config. It may hold a password, so no message repeats it.

use std::cell::OnceCell;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use shardbridge_core::syntax::{Section, Setting};
use url::{Host, Url};

use super::tls;

/// How to secure a connection, and the name to verify.
pub type Security = (Arc<ClientConfig>, ServerName<'static>);

/// The URLs of one protocol.
pub struct Protocol {
    /// The schemes without TLS, of which the first is the usual one, and their default port.
    pub plain: (&'static [&'static str], u16),
    /// The same with TLS.
    pub secure: (&'static [&'static str], u16),
    /// The host of a URL that has none, if that is allowed.
    pub default_host: Option<&'static str>,
    /// Whether anything may follow the port.
    pub has_path: bool,
    /// Ends an error with how to write one.
    pub form: &'static str,
}

/// A URL that names a server.
pub struct ServerUrl {
    pub url: Url,
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

impl Protocol {
    /// An error follows the name of the key.
    pub fn parse(&self, text: &str) -> Result<ServerUrl, String> {
        let wrong = |problem: &str| format!("{problem}; {}", self.form);
        let url = Url::parse(text).map_err(|error| wrong(&format!("is not a URL ({error})")))?;
        let is_tls = self.secure.0.contains(&url.scheme());
        if !text.contains("://") || !(is_tls || self.plain.0.contains(&url.scheme())) {
            let (plain, secure) = (self.plain.0[0], self.secure.0[0]);
            return Err(wrong(&format!(
                "must start with `{plain}://` or `{secure}://`"
            )));
        }
        let has_more =
            !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some();
        if has_more && !self.has_path {
            return Err(wrong("has something after its host and port"));
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => self
                .default_host
                .ok_or_else(|| wrong("has no host"))?
                .into(),
        };
        let port = url
            .port()
            .unwrap_or(if is_tls { self.secure.1 } else { self.plain.1 });
        if port == 0 {
            return Err(wrong("has the port 0"));
        }
        Ok(ServerUrl {
            url,
            host,
            port,
            is_tls,
        })
    }
}

impl ServerUrl {
    pub fn username(&self) -> Option<String> {
        Some(self.url.username())
            .filter(|name| !name.is_empty())
            .map(decode)
    }

    pub fn password(&self) -> Option<String> {
        self.url.password().map(decode)
    }
}

/// A session's `tls` section. It is loaded once, by the first URL that needs it.
pub struct TlsOptions<'a> {
    pub section: Section<'a>,
    config: OnceCell<Option<Arc<ClientConfig>>>,
}

impl<'a> TlsOptions<'a> {
    pub fn of(session: &Section<'a>) -> Self {
        Self {
            section: session.section("tls"),
            config: OnceCell::new(),
        }
    }

    /// `None` for a plain URL, or after a fault of the section has been reported. An error is the URL's.
    pub fn secure(
        &self,
        server: &ServerUrl,
        protocol: &Protocol,
    ) -> Result<Option<Security>, String> {
        if !server.is_tls {
            let scheme = protocol.secure.0[0];
            return match tls::is_requested(&self.section) {
                true => Err(format!(
                    "is not encrypted, but `tls` is set; start it with `{scheme}://`"
                )),
                false => Ok(None),
            };
        }
        let name = ServerName::try_from(server.host.clone()).map_err(
            |_| "has a host that no certificate can name; use a DNS name or an IP address",
        )?;
        let config = self
            .config
            .get_or_init(|| tls::client_config(&self.section));
        Ok(config.clone().map(|config| (config, name)))
    }
}

/// A session's `broker_url`, or each of its `broker_urls`. `example` is for the error if it has neither.
pub fn broker_urls<'a>(session: &Section<'a>, example: &str) -> Vec<Setting<'a>> {
    let mut settings = session.list("broker_urls");
    match session.get("broker_url") {
        Some(single) if !settings.is_empty() => {
            single.error("set `broker_url` or `broker_urls`, not both")
        }
        Some(single) => settings.push(single),
        None if settings.is_empty() => session.error(format!(
            "`options.session.broker_url` is missing; add it, as in `broker_url: {example}`"
        )),
        None => {}
    }
    settings
}

pub fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

/// `host:port`, with brackets around an IPv6 address.
pub fn authority(host: &str, port: u16) -> String {
    match host.contains(':') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    }
}

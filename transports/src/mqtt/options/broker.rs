//! Broker URLs. They may hold a password, so no message repeats one.

use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use shardbridge_core::config::{Section, Setting};
use url::{Host, Url};

use crate::mqtt::codec::Qos;
use crate::mqtt::codec::control::Terms;
use crate::net::tls;

/// What AWS IoT Core needs on port 443 to tell MQTT from HTTP, with a client certificate and with a login.
const AWS_ALPN: [&str; 2] = ["x-amzn-mqtt-ca", "mqtt"];

/// The brokers that need ways of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerKind {
    Mosquitto,
    RabbitMq,
    AwsIot,
    Other,
}

/// Where a broker listens. Displays as `host:port`.
#[derive(Clone)]
pub struct Broker {
    pub host: String,
    pub port: u16,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// `None` leaves it to the CONNACK.
    pub kind: Option<BrokerKind>,
}

impl Broker {
    /// MQTT has no field for a broker's name, so its default terms stand in for one.
    pub fn kind(&self, terms: &Terms) -> BrokerKind {
        self.kind.unwrap_or(match *terms {
            Terms {
                topic_alias_maximum: 10,
                ..
            } => BrokerKind::Mosquitto,
            Terms {
                qos_max: Qos::One,
                shares_available: false,
                ..
            } => BrokerKind::RabbitMq,
            Terms {
                qos_max: Qos::One,
                receive_maximum: 100,
                identifiers_available: false,
                ..
            } => BrokerKind::AwsIot,
            _ => BrokerKind::Other,
        })
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

/// The brokers of a session, with the login that their URLs hold.
#[derive(Default)]
pub struct Brokers {
    pub all: Vec<Broker>,
    pub username: Option<String>,
    pub password: Option<String>,
}

impl Brokers {
    pub fn read(session: &Section<'_>) -> Self {
        let mut settings = session.list("broker_urls");
        match session.get("broker_url") {
            Some(single) if !settings.is_empty() => single.error("set `broker_url` or `broker_urls`, not both"),
            Some(single) => settings.push(single),
            None if settings.is_empty() => session.error(
                "`options.session.broker_url` is missing; add it, as in `broker_url: tcp://localhost:1883`",
            ),
            None => {}
        }
        let tls_section = session.section("tls");
        let mut tls_config = None;
        let kind = session.get("broker_kind").and_then(|setting| {
            setting.choice(&[
                ("auto", None),
                ("mosquitto", Some(BrokerKind::Mosquitto)),
                ("rabbitmq", Some(BrokerKind::RabbitMq)),
                ("aws_iot", Some(BrokerKind::AwsIot)),
                ("other", Some(BrokerKind::Other)),
            ])?
        });
        let (protocols, server_name) = (read_alpn(&tls_section), read_server_name(&tls_section));
        let mut brokers = Self::default();
        for setting in settings {
            let Some(text) = setting.text() else { continue };
            let (url, mut broker, name) = match parse(text.trim()) {
                Ok(parts) => parts,
                Err(cause) => {
                    setting.error(format!("`{}` {cause}", setting.name));
                    continue;
                }
            };
            broker.kind = kind;
            if let Some(name) = name {
                let name = server_name.clone().unwrap_or(name);
                broker.kind = kind.or(is_aws_iot(&name.to_str()).then_some(BrokerKind::AwsIot));
                let config = tls_config.get_or_insert_with(|| tls::client_config(&tls_section));
                broker.tls = config.as_deref().cloned().map(|mut config| {
                    config.alpn_protocols.clone_from(&protocols);
                    if protocols.is_empty()
                        && broker.port == 443
                        && broker.kind == Some(BrokerKind::AwsIot)
                    {
                        let has_no_certificate = !config.client_auth_cert_resolver.has_certs();
                        config
                            .alpn_protocols
                            .push(AWS_ALPN[usize::from(has_no_certificate)].into());
                    }
                    (Arc::new(config), name)
                });
            } else if tls::is_requested(&tls_section) {
                setting
                    .error("`tls` is set, but this URL is not encrypted; start it with `ssl://`");
            }
            let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
            let login = (
                Some(url.username())
                    .filter(|name| !name.is_empty())
                    .map(decode),
                url.password().map(decode),
            );
            if brokers.all.is_empty() {
                (brokers.username, brokers.password) = login;
            } else if (&login.0, &login.1) != (&brokers.username, &brokers.password) {
                setting.error("the URLs differ in their login, but a session has one; set `username` and `password`");
            }
            brokers.all.push(broker);
        }
        brokers
    }
}

fn is_aws_iot(host: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let stem = host.trim_end_matches('.').trim_end_matches(".cn");
    stem.contains(".iot.") && stem.ends_with(".amazonaws.com")
}

/// One name or a list.
fn read_alpn(tls: &Section<'_>) -> Vec<Vec<u8>> {
    let single = tls
        .get("alpn")
        .filter(|setting| setting.node.scalar().is_some());
    let settings = single.map_or_else(|| tls.list("alpn"), |single| vec![single]);
    let read = |setting: &Setting<'_>| {
        let name = setting.text()?;
        if !(1..=255).contains(&name.len()) {
            setting.error("a name in `alpn` has 1 to 255 bytes, as in `alpn: [mqtt]`");
        }
        Some(name.into())
    };
    settings.iter().filter_map(read).collect()
}

fn read_server_name(tls: &Section<'_>) -> Option<ServerName<'static>> {
    let setting = tls.get("server_name")?;
    let name = ServerName::try_from(setting.text()?.to_owned());
    name.map_err(|_| {
        setting
            .error("`server_name` must be a DNS name or an IP address, without a scheme or a port")
    })
    .ok()
}

/// The URL, its broker, and the name to verify if it selects TLS.
fn parse(text: &str) -> Result<(Url, Broker, Option<ServerName<'static>>), String> {
    const FORM: &str = "write it like `tcp://host:1883` or `ssl://host:8883`";
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("tcp://{text}"))
    };
    let url = url.map_err(|error| format!("is not a URL ({error}); {FORM}"))?;
    let is_tls = match url.scheme() {
        "tcp" | "mqtt" => false,
        "ssl" | "tls" | "mqtts" | "mqtt+ssl" | "tcps" => true,
        "ws" | "wss" => {
            return Err(format!(
                "asks for WebSockets, which are not supported; {FORM}"
            ));
        }
        _ => return Err(format!("has an unknown scheme; {FORM}")),
    };
    if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
        return Err(format!("has something after the port; {FORM}"));
    }
    let host = match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        Some(host) => host.to_string(),
        None => return Err(format!("has no host; {FORM}")),
    };
    let port = url.port().unwrap_or(if is_tls { 8883 } else { 1883 });
    if port == 0 {
        return Err(format!("has the port 0; {FORM}"));
    }
    let name = is_tls
        .then(|| ServerName::try_from(host.clone()))
        .transpose();
    let name = name
        .map_err(|_| "has a host that no certificate can name; use a DNS name or an IP address")?;
    Ok((
        url,
        Broker {
            host,
            port,
            tls: None,
            kind: None,
        },
        name,
    ))
}

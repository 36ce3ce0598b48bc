//! Broker URLs. They may hold a password, so no message repeats one.

use std::fmt;
use std::sync::Arc;

use ::url::Position;
use rustls::pki_types::ServerName;
use shardbridge_core::syntax::{Section, Setting};

use crate::mqtt::codec::Qos;
use crate::mqtt::codec::control::Terms;
use crate::net::url::{self, Protocol, Security, ServerUrl, TlsOptions};
use crate::net::websocket::Upgrade;

const MQTT: Protocol = Protocol {
    plain: (&["tcp", "mqtt"], 1883),
    secure: (&["ssl", "tls", "mqtts", "mqtt+ssl", "tcps"], 8883),
    default_host: None,
    has_path: false,
    form: "write it like `tcp://host:1883` or `ssl://host:8883`",
};
const WEBSOCKET: Protocol = Protocol {
    plain: (&["ws"], 80),
    secure: (&["wss"], 443),
    default_host: None,
    has_path: true,
    form: "write it like `ws://host:8080/mqtt` or `wss://host/mqtt`",
};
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
    pub tls: Option<Security>,
    pub websocket: Option<Upgrade>,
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
        formatter.write_str(&url::authority(&self.host, self.port))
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
        let (settings, tls) = (
            url::broker_urls(session, "tcp://localhost:1883"),
            TlsOptions::of(session),
        );
        let kind = session.get("broker_kind").and_then(|setting| {
            setting.choice(&[
                ("auto", None),
                ("mosquitto", Some(BrokerKind::Mosquitto)),
                ("rabbitmq", Some(BrokerKind::RabbitMq)),
                ("aws_iot", Some(BrokerKind::AwsIot)),
                ("other", Some(BrokerKind::Other)),
            ])?
        });
        let (protocols, server_name) = (read_alpn(&tls.section), read_server_name(&tls.section));
        let mut brokers = Self::default();
        for setting in settings {
            let Some(text) = setting.text() else { continue };
            let read = parse(text.trim()).and_then(|server| {
                let protocol = if is_websocket(server.url.scheme()) {
                    &WEBSOCKET
                } else {
                    &MQTT
                };
                Ok((tls.secure(&server, protocol)?, server))
            });
            let (security, server) = match read {
                Ok(parts) => parts,
                Err(cause) => {
                    setting.error(format!("`{}` {cause}", setting.name));
                    continue;
                }
            };
            let login = (server.username(), server.password());
            let mut broker = Broker {
                websocket: is_websocket(server.url.scheme()).then(|| Upgrade {
                    authority: server.url[Position::BeforeHost..Position::AfterPort].into(),
                    path: server.url[Position::BeforePath..Position::AfterQuery].into(),
                    protocol: "mqtt",
                }),
                host: server.host,
                port: server.port,
                tls: None,
                kind,
            };
            if let Some((config, name)) = security {
                let name = server_name.clone().unwrap_or(name);
                broker.kind = kind.or(is_aws_iot(&name.to_str()).then_some(BrokerKind::AwsIot));
                let mut config = Arc::unwrap_or_clone(config);
                config.alpn_protocols.clone_from(&protocols);
                if protocols.is_empty()
                    && broker.websocket.is_none()
                    && broker.port == 443
                    && broker.kind == Some(BrokerKind::AwsIot)
                {
                    let has_no_certificate = !config.client_auth_cert_resolver.has_certs();
                    config
                        .alpn_protocols
                        .push(AWS_ALPN[usize::from(has_no_certificate)].into());
                }
                broker.tls = Some((Arc::new(config), name));
            }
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

fn is_websocket(scheme: &str) -> bool {
    scheme.eq_ignore_ascii_case("ws") || scheme.eq_ignore_ascii_case("wss")
}

fn parse(text: &str) -> Result<ServerUrl, String> {
    match text.split_once("://") {
        None => MQTT.parse(&format!("tcp://{text}")),
        Some((scheme, _)) if is_websocket(scheme) => WEBSOCKET.parse(text),
        Some(_) => MQTT.parse(text),
    }
}

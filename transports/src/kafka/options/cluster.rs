//! A session's options: where the cluster is, and who we are there. Nothing here is `Debug`.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use shardbridge_core::syntax::{Key, Section, Setting, Shape};

use super::properties::{self, CLASSIC_ONLY, COMMON};
use crate::common::site;
use crate::net::tls;
use crate::net::url::{self, Protocol};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::new("brokers", Shape::Any, "Some brokers of the cluster, each as `host:port`, in a list or with commas between them."),
    Key::new("tls", Shape::Section(tls::KEYS), "Turns TLS on. `enable: true` trusts the system's authorities."),
    Key::new("sasl", Shape::Section(&[
        Key::new("mechanism", Shape::Text, "`PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`."),
        Key::new("username", Shape::Text, "The user's name."),
        Key::new("password", Shape::Text, "The password."),
    ]), "The login."),
    Key::new("properties", Shape::Any, "Other properties of librdkafka, by name."),
];

/// The schemes are the names of listeners, as a broker's own config has them.
const LISTENER: Protocol = Protocol {
    plain: (&["plaintext", "kafka"], 9092),
    secure: (&["ssl"], 9093),
    default_host: None,
    has_path: false,
    form: "write it like `host:9092`",
};

pub struct Cluster {
    /// For logs.
    pub brokers: String,
    /// For the loop marker.
    pub location: String,
    properties: BTreeMap<String, String>,
}

impl Cluster {
    pub fn read(session: &Section<'_>) -> Self {
        let tls = session.section("tls");
        let is_tls = tls::is_requested(&tls);
        let brokers = read_brokers(session, is_tls);
        let named = Vec::from_iter(
            brokers
                .iter()
                .map(|(host, port)| url::authority(host, *port)),
        );
        let mut cluster = Self {
            brokers: named.join(","),
            location: (brokers
                .iter()
                .map(|(host, port)| site::authority(host, *port))
                .min())
            .unwrap_or_default(),
            properties: BTreeMap::new(),
        };
        if is_tls {
            cluster.read_tls(&tls);
        }
        let has_login = session.get("sasl").is_some();
        if has_login {
            cluster.read_sasl(&session.section("sasl"), is_tls);
        }
        let protocol = match (has_login, is_tls) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        cluster.set("security.protocol", protocol);
        let own = session.section("properties");
        (cluster.properties).extend(
            own.entries()
                .filter_map(|setting| properties::read(&setting)),
        );
        cluster
    }

    /// The config of a client with these `defaults`.
    pub fn client_config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let is_classic = (self.properties.get("group.protocol"))
            .is_none_or(|it| it.eq_ignore_ascii_case("classic"));
        let mut config = ClientConfig::new();
        for (name, value) in COMMON.iter().chain(defaults) {
            if is_classic || !CLASSIC_ONLY.contains(name) {
                config.set(*name, *value);
            }
        }
        config.extend(self.properties.clone());
        config.set("bootstrap.servers", &self.brokers);
        config.set_log_level(RDKafkaLogLevel::Info);
        config
    }

    fn read_tls(&mut self, tls: &Section<'_>) {
        // OpenSSL reads the files again for each client. This reports what is wrong with them.
        tls::client_config(tls);
        for (stem, property) in [
            ("ca_cert", "ssl.ca"),
            ("cert", "ssl.certificate"),
            ("key", "ssl.key"),
        ] {
            let text = tls.get(&format!("{stem}_pem")).and_then(|it| it.text());
            let file = tls.get(&format!("{stem}_file")).and_then(|it| it.path());
            match (text, file) {
                (Some(text), _) => self.set(&format!("{property}.pem"), text),
                (None, Some(file)) => {
                    self.set(&format!("{property}.location"), &file.to_string_lossy())
                }
                (None, None) if stem == "ca_cert" => self.set("ssl.ca.location", "probe"),
                (None, None) => {}
            }
        }
    }

    fn read_sasl(&mut self, sasl: &Section<'_>, is_tls: bool) {
        if let Some(setting) = sasl.require("mechanism", "SCRAM-SHA-512")
            && let Some(text) = setting.text()
        {
            let name = text.to_ascii_uppercase().replace('_', "-");
            if !MECHANISMS.contains(&name.as_str()) {
                setting.error("`mechanism` must be `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`");
            } else if name == "PLAIN" && !is_tls {
                setting
                    .warn("`PLAIN` shows the password to the network; add `tls: {enable: true}`");
            }
            self.set("sasl.mechanism", &name);
        }
        for (key, example) in [
            ("username", "router"),
            ("password", "\"${KAFKA_PASSWORD}\""),
        ] {
            if let Some(text) = sasl.require(key, example).and_then(|it| it.text()) {
                self.set(&format!("sasl.{key}"), text);
            }
        }
    }

    fn set(&mut self, name: &str, value: &str) {
        self.properties.insert(name.into(), value.into());
    }
}

fn read_brokers(session: &Section<'_>, is_tls: bool) -> Vec<(String, u16)> {
    let settings = match session.get("brokers") {
        Some(single) if single.node.scalar().is_some() => vec![single],
        _ => session.list("brokers"),
    };
    if settings.is_empty() {
        session.error(
            "`options.session.brokers` is missing; add it, as in `brokers: [\"localhost:9092\"]`",
        );
    }
    let read = |setting: &Setting<'_>, text: &str| {
        let (scheme, place) = text.split_once("://").unwrap_or(("plaintext", text));
        // No URL has an underscore in its scheme.
        let scheme = scheme.to_ascii_lowercase().replace("sasl_", "");
        let problem = match LISTENER.parse(&format!("{scheme}://{place}")) {
            Ok(_) if place.contains('@') => "has a login; put that under `sasl`".into(),
            Ok(server) if server.is_tls && !is_tls => {
                "is a TLS listener; add `tls: {enable: true}`".into()
            }
            Ok(server) => return Some((server.host, server.port)),
            Err(problem) => problem,
        };
        setting.error(format!("an entry of `brokers` {problem}"));
        None
    };
    // Other clients take them as one text, with commas.
    let entries = settings.iter().flat_map(|setting| {
        let texts = setting.text().into_iter().flat_map(|text| text.split(','));
        texts.filter_map(move |text| read(setting, text.trim()))
    });
    entries.collect()
}

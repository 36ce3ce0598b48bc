//! The `connection` section: where a namespace is, and who we are there.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use shardbridge_core::syntax::Section;

use super::{ConnectionString, entra, given, refuse_flag};
use crate::amqp10::connection::Broker;
use crate::http::oauth::Tokens;
use crate::net::tls;
use crate::servicebus::token::Credential;

const HOUR: Duration = Duration::from_secs(3600);

/// Where tokens come from.
pub enum Identity {
    SharedAccess(Credential),
    Entra(Box<Tokens>),
}

pub struct Namespace {
    pub string: ConnectionString,
    pub identity: Identity,
    pub broker: Arc<Broker>,
    pub token_lifetime: Duration,
}

impl Namespace {
    pub fn read(options: &Section<'_>) -> Option<Arc<Self>> {
        let connection = options.section("connection");
        let token_lifetime = read_time(&connection, "token_lifetime", 2..=86_400).unwrap_or(HOUR);
        let timeout = read_time(&connection, "connect_timeout", 1..=3600);
        refuse_flag(
            &connection,
            "insecure_skip_verify",
            "the server is always verified; trust its authority with `tls.ca_cert_file`",
        );
        let string = read_endpoint(options)?;
        let identity = read_identity(&connection, &string)?;
        let certificates = connection.section("tls");
        if string.is_emulator && tls::is_requested(&certificates) {
            certificates.error("`UseDevelopmentEmulator=true` means no TLS; remove that, or `tls`");
        }
        let mut broker = Broker::new(&string.host, string.port);
        broker.connect_timeout = timeout.unwrap_or(broker.connect_timeout);
        if !string.is_emulator {
            let name = ServerName::try_from(string.host.clone())
                .map_err(|_| connection.error("the namespace's host is no DNS name; correct it"));
            let beside =
                ["ca_pem", "client_cert_pem", "client_key_pem"].map(|key| connection.get(key));
            broker.tls = Some((tls::client_config_or(&certificates, beside)?, name.ok()?));
        }
        Some(Arc::new(Self {
            string,
            identity,
            broker: Arc::new(broker),
            token_lifetime,
        }))
    }
}

/// An anonymous login, since tokens follow. A config with errors never runs, and so needs no host.
pub fn broker(namespace: Option<&Namespace>) -> Arc<Broker> {
    namespace.map_or_else(
        || Arc::new(Broker::new("", 0)),
        |namespace| namespace.broker.clone(),
    )
}

fn read_endpoint(options: &Section<'_>) -> Option<ConnectionString> {
    let connection = options.section("connection");
    let (setting, parsed) = match (
        given(&connection, "connection_string"),
        given(&connection, "namespace"),
    ) {
        (Some(_), Some(namespace)) => {
            namespace.error("`connection_string` names the namespace too; keep one");
            return None;
        }
        (Some(setting), None) => {
            let parsed = ConnectionString::parse(setting.text()?);
            (setting, parsed)
        }
        (None, Some(setting)) => {
            let parsed = ConnectionString::of_namespace(setting.text()?);
            (setting, parsed)
        }
        (None, None) => {
            let advice = "Service Bus needs a `connection_string` under `connection`, as in `connection: {connection_string: \"${SERVICEBUS_CONNECTION}\"}`, or a `namespace` and a login by Entra ID";
            match options.get("connection") {
                Some(_) => connection.error(advice),
                None => options.error(advice),
            }
            return None;
        }
    };
    parsed
        .map_err(|problem| setting.error(format!("`{}` {problem}", setting.name)))
        .ok()
}

fn read_identity(connection: &Section<'_>, string: &ConnectionString) -> Option<Identity> {
    let is_managed = string.is_managed_identity || entra::is_managed(connection);
    match (&string.credential, is_managed || entra::is_requested(connection)) {
        (Some(_), true) => connection.error("the connection string has a key, so a login by Entra ID would not be used; keep one"),
        (None, false) if given(connection, "namespace").is_none() => connection.error("`connection_string` has no `SharedAccessKey`; copy the whole string from the shared access policy"),
        (None, _) => {
            let issuer = entra::read(connection, is_managed)?;
            return Some(Identity::Entra(Box::new(Tokens::new(issuer))));
        }
        (Some(credential), false) => {
            if let (Credential::Signature(_), Some(setting)) = (credential, connection.get("connection_string")) {
                setting.notice("a `SharedAccessSignature` cannot be renewed, so messages wait once it expires");
            }
            return Some(Identity::SharedAccess(credential.clone()));
        }
    }
    None
}

fn read_time(section: &Section<'_>, key: &str, seconds: RangeInclusive<u64>) -> Option<Duration> {
    let setting = section.get(key)?;
    let time = setting.duration()?;
    if !seconds.contains(&time.as_secs()) {
        let (shown, least, most) = (setting.shown(), seconds.start(), seconds.end() / 3600);
        setting.error(format!(
            "`{key}` is {shown}, but must be from {least}s to {most}h"
        ));
        return None;
    }
    Some(time)
}

//! Connection strings. Any part of a mistyped one may be the key, so errors quote none.

use url::{Host, Url};

use crate::servicebus::entity;
use crate::servicebus::token::Credential;

const FORM: &str =
    "Endpoint=sb://NAME.servicebus.windows.net/;SharedAccessKeyName=...;SharedAccessKey=...";

/// The parts that have a meaning here, in the order in which [`split`] returns them.
const PARTS: [&str; 8] = [
    "Endpoint",
    "SharedAccessKeyName",
    "SharedAccessKey",
    "SharedAccessSignature",
    "EntityPath",
    "UseDevelopmentEmulator",
    "TransportType",
    "Authentication",
];

/// What a connection string says.
#[derive(Clone)]
pub struct ConnectionString {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// The host, with the port if one was given, as tokens and link addresses have it.
    pub authority: String,
    /// An emulator has no TLS.
    pub is_emulator: bool,
    /// None where Entra ID gives the tokens.
    pub credential: Option<Credential>,
    pub is_managed_identity: bool,
    /// The only entity that the credential is for.
    pub entity: Option<String>,
}

impl ConnectionString {
    /// From a namespace's host or bare name, or its URL as the Azure portal shows it.
    pub fn of_namespace(text: &str) -> Result<Self, String> {
        let host = text.split_once("://").map_or(text, |(_, rest)| rest);
        let host = host.trim_end_matches('/').trim_end_matches(":443");
        let domain = if host.contains(['.', ':']) {
            ""
        } else {
            ".servicebus.windows.net"
        };
        (Self::parse(&format!("Endpoint=sb://{host}{domain}/")).ok())
            .filter(|_| !text.contains(';'))
            .ok_or_else(|| "must be a host like `NAME.servicebus.windows.net`".into())
    }

    /// The error completes the sentence "`connection_string` ...".
    pub fn parse(text: &str) -> Result<Self, String> {
        let [
            endpoint,
            name,
            key,
            signature,
            path,
            emulator,
            transport,
            login,
        ] = split(text)?;
        let is_managed = |login: &str| {
            login
                .replace(' ', "")
                .eq_ignore_ascii_case("ManagedIdentity")
        };
        if !login.is_none_or(is_managed) {
            return Err("may set `Authentication` only to `Managed Identity`".into());
        }
        let is_emulator = match emulator.map(str::to_ascii_lowercase).as_deref() {
            None | Some("false") => false,
            Some("true") => true,
            Some(_) => return Err("must set `UseDevelopmentEmulator` to `true` or `false`".into()),
        };
        let is_tcp = |kind: &str| matches!(&*kind.to_ascii_lowercase(), "amqp" | "amqptcp");
        if !transport.is_none_or(is_tcp) {
            return Err(
                "asks for a transport other than AMQP over TCP; remove `TransportType`".into(),
            );
        }
        let endpoint =
            endpoint.ok_or_else(|| format!("has no `Endpoint`; write it as `{FORM}`"))?;
        let url = Url::parse(endpoint).ok().filter(is_namespace).ok_or(
            "needs an `Endpoint` like `sb://NAME.servicebus.windows.net/`, with a `;` after it",
        )?;
        if !path.is_none_or(|path| entity::is_name(path) || entity::is_subscription(path)) {
            return Err(format!("has a bad `EntityPath`: {}", entity::NAME_RULE));
        }
        Ok(Self {
            host: match url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                _ => url.host_str().unwrap_or_default().into(),
            },
            port: url.port().unwrap_or(if is_emulator { 5672 } else { 5671 }),
            authority: url.authority().to_ascii_lowercase(),
            is_emulator,
            credential: credential(name, key, signature)?,
            is_managed_identity: login.is_some(),
            entity: path.map(String::from),
        })
    }
}

/// The values of [`PARTS`]. Other parts are skipped, as Microsoft's libraries skip them.
fn split(text: &str) -> Result<[Option<&str>; PARTS.len()], String> {
    let text = text.trim();
    if text.is_empty() {
        return Err(format!("is empty; write it as `{FORM}`"));
    }
    if text.starts_with(['"', '\'']) {
        return Err("starts with a quote; remove the quotes from the value".into());
    }
    let mut values = [None; PARTS.len()];
    let parts = (1..).zip(text.split(';'));
    for (number, part) in parts.filter(|(_, part)| !part.trim().is_empty()) {
        let (name, value) = part
            .split_once('=')
            .ok_or_else(|| format!("has no `=` in its part {number}; write it as `{FORM}`"))?;
        let (name, value) = (name.trim(), value.trim());
        let position = PARTS
            .iter()
            .position(|known| known.eq_ignore_ascii_case(name));
        if let Some(position) = position.filter(|_| !value.is_empty())
            && values[position].replace(value).is_some()
        {
            return Err(format!("has `{}` twice; keep one", PARTS[position]));
        }
    }
    Ok(values)
}

/// The host is logged, so it must not have swallowed the parts after a missing `;`.
fn is_namespace(url: &Url) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte);
    matches!(url.scheme(), "sb" | "amqps")
        && url.host_str().is_some_and(|host| !host.is_empty())
        && url.authority().bytes().all(is_plain)
        && matches!(url.path(), "" | "/")
        && url.query().is_none()
        && url.fragment().is_none()
}

fn credential(
    name: Option<&str>,
    key: Option<&str>,
    signature: Option<&str>,
) -> Result<Option<Credential>, &'static str> {
    match (name, key, signature) {
        (_, Some(_), Some(_)) => {
            Err("has both `SharedAccessKey` and `SharedAccessSignature`; keep one")
        }
        (_, None, Some(token)) => Credential::from_signature(token).map(Some).ok_or(
            "needs a `SharedAccessSignature` like `SharedAccessSignature sr=...&sig=...&se=...&skn=...`",
        ),
        (Some(_), Some(key), None) if key.contains(char::is_whitespace) => {
            Err("has a space or a line break inside `SharedAccessKey`; write the key in one piece, with a `;` after it")
        }
        (Some(name), Some(key), None) => Ok(Some(Credential::from_key(name, key))),
        (None, Some(_), None) => Err("has no `SharedAccessKeyName`; add the name of the key's policy"),
        (None, None, None) => Ok(None),
        (Some(_), None, None) => Err("has no `SharedAccessKey`; copy the whole string from the shared access policy"),
    }
}

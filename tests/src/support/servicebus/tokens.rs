//! Shared access keys, and the signatures made with them.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ring::hmac;

/// The name of the key that may do everything.
pub const KEY_NAME: &str = "RootManageSharedAccessKey";
/// That key. Like a real one, it looks like base64, ends in `=`, and signs as the text that it is.
pub const KEY: &str = "c2NyaXB0ZWQ+c2VydmljZS9idXMrdGVzdC9rZXkrMDE=";

/// The namespace's host. Any port may follow, so that a proxy can stand before it.
pub(super) const HOST: &str = "127.0.0.1";

/// What a key allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rights {
    /// Sending only.
    Send,
    /// Receiving only.
    Listen,
    /// Both.
    Manage,
}

pub(super) struct Key {
    pub secret: String,
    /// An entity's path, or empty for the namespace.
    pub scope: String,
    pub rights: Rights,
}

/// What a login or a token lets one connection do.
pub(super) struct Grant {
    pub scope: String,
    pub rights: Rights,
    pub expires_ms: i64,
}

impl Grant {
    /// `needed` is `None` where any right will do.
    pub fn allows(&self, path: &str, needed: Option<Rights>) -> bool {
        covers(&self.scope, path)
            && now_ms() < self.expires_ms
            && needed.is_none_or(|needed| [needed, Rights::Manage].contains(&self.rights))
    }
}

pub(super) fn now_ms() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.expect("the clock is past 1970").as_millis() as i64
}

/// The entity's path in a link's address or a URI of this namespace. Paths ignore case.
pub(super) fn path_of(address: &str) -> Option<String> {
    let path = match address.split_once("://") {
        None => address,
        Some((_, rest)) => {
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            (authority.split(':').next() == Some(HOST)).then_some(path)?
        }
    };
    Some(path.trim_matches('/').to_lowercase())
}

fn covers(scope: &str, path: &str) -> bool {
    let rest = path.strip_prefix(scope);
    scope.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn signature(secret: &str, encoded_resource: &str, expiry: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let text = format!("{encoded_resource}\n{expiry}");
    STANDARD.encode(hmac::sign(&key, text.as_bytes()))
}

/// A shared access signature for the URI `resource`.
pub fn sign(resource: &str, key_name: &str, key: &str, expires: SystemTime) -> String {
    let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let expiry = expires.duration_since(UNIX_EPOCH).expect("after 1970");
    let (resource, expiry) = (escape(resource), expiry.as_secs().to_string());
    let signature = signature(key, &resource, &expiry);
    let (signature, name) = (escape(&signature), escape(key_name));
    format!("SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={name}")
}

/// Checks a token that is put for the URI `audience`.
pub(super) fn verify(
    keys: &HashMap<String, Key>,
    token: &str,
    audience: &str,
) -> Result<Grant, &'static str> {
    const MALFORMED: &str = "MalformedToken: The token is not a shared access signature.";
    let fields = token.strip_prefix("SharedAccessSignature ");
    let fields = fields.ok_or(MALFORMED)?.split('&');
    let fields: HashMap<_, _> = fields.filter_map(|field| field.split_once('=')).collect();
    let raw = |name| fields.get(name).copied().ok_or(MALFORMED);
    // As in any query string, a `+` that was not escaped is a space.
    let decoded = |name| {
        let text = raw(name)?.replace('+', " ");
        Ok::<_, &str>(percent_decode_str(&text).decode_utf8_lossy().into_owned())
    };
    let expiry: u32 = raw("se")?.parse().map_err(|_| MALFORMED)?;
    let (resource, claimed) = (decoded("sr")?, decoded("sig")?);

    let key = match keys.get(&decoded("skn")?) {
        Some(key) if signature(&key.secret, raw("sr")?, raw("se")?) == claimed => key,
        _ => return Err("InvalidSignature: The token has an invalid signature."),
    };
    let expires_ms = i64::from(expiry) * 1000;
    if expires_ms <= now_ms() {
        return Err("ExpiredToken: The token is expired.");
    }
    let in_namespace = |uri: &str| path_of(uri).filter(|_| uri.contains("://"));
    match (in_namespace(&resource), in_namespace(audience)) {
        (Some(resource), Some(scope))
            if covers(&key.scope, &resource) && covers(&resource, &scope) =>
        {
            Ok(Grant {
                scope,
                rights: key.rights,
                expires_ms,
            })
        }
        _ => Err("InvalidAudience: The token does not cover the audience."),
    }
}
